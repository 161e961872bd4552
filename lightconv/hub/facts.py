"""What is known of a model: from its tensors, from the files shipped with it, and from options."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from lightconv.errors import PlanError, SourceError
from lightconv.files import File
from lightconv.locate.kinds import Kind
from lightconv.locate.tree import kind_of, read_small
from lightconv.plan.model import Plan
from lightconv.text import examples, printable, quote


class Facts:
    def __init__(self, plan: Plan, shipped: Mapping[str, File]) -> None:
        self._shapes = {output.name: output.shape for output in plan.outputs}
        self._options, self._shipped = plan.options, shipped
        self.notices: list[str] = []
        self.config: dict[str, Any] = {}
        """The shipped one, once `read_config` has found it."""
        self._config_name, self._config_label = "", ""

    def has(self, name: str) -> bool:
        return name in self._shapes

    def matrix(self, name: str) -> tuple[int, int]:
        match self._shapes.get(name):
            case (rows, columns):
                return rows, columns
        raise PlanError(
            f"config.json takes its sizes from the matrix {quote(name)}, which is not among the "
            "outputs. Keep it, or write a single .safetensors file, which needs no config."
        )

    def count(self, prefix: str) -> int:
        """How many numbered scopes follow `prefix`."""
        numbered = re.compile(rf"{re.escape(prefix)}(\d+)\.").match
        numbers = {int(found[1]) for found in map(numbered, self._shapes) if found}
        if numbers != set(range(len(numbers))):
            raise PlanError(
                f"config.json cannot describe a gap among the layers {quote(prefix + 'N')}. Keep "
                "them all, or write a single .safetensors file, which needs no config."
            )
        return len(numbers)

    def option(self, key: str) -> str | None:
        return self._options[key][0] if self._options.get(key) else None

    def file(self, *globs: str) -> File | None:
        """The shipped file that matches the first glob that any does."""
        for glob in globs:
            names = [name for name in self._shipped if fnmatchcase(name, glob)]
            if len(names) > 1:
                raise SourceError(
                    f"several files beside the checkpoint could be meant: {examples(names)}. "
                    "Move the wrong ones away."
                )
            if names:
                return self._shipped[names[0]]
        return None

    def read_config(self, *globs: str) -> None:
        self._config_name = globs[0]
        if file := self.file(*globs):
            self.config, self._config_label = json_object(file), file.label

    def agree(self, sizes: Mapping[str, int]) -> None:
        """Require that the shipped config says nothing else than these sizes of the tensors."""
        wrong = [
            f"{key} is {quote(self.config[key])} there and {size} in the tensors"
            for key, size in sizes.items()
            if self.config.get(key, size) not in (size, None)
        ]
        if wrong:
            raise PlanError(
                f"{self._config_label} contradicts the checkpoint: {'; '.join(wrong)}. Put the "
                "right config beside it, or move this one away and use --option."
            )

    def ask(self, *keys: str) -> list[str]:
        """What no tensor can tell. A wrong guess would load without a warning."""
        values = [self.option(key) or self.config.get(key) for key in keys]
        if unknown := [key for key, value in zip(keys, values, strict=True) if value is None]:
            absent = f"and there is no {self._config_name} beside the checkpoint"
            raise PlanError(
                f"config.json needs {' and '.join(unknown)}, which the tensors do not tell, "
                f"{f'nor does {self._config_label}' if self._config_label else absent}. "
                f"Pass {' '.join(f'--option {key}=...' for key in unknown)}."
            )
        for key, value in zip(keys, values, strict=True):
            if str(self.config.get(key, value)) != str(value):
                self.notices.append(
                    f"--option {key} overrides {quote(self.config[key])} in {self._config_label}."
                )
        return list(map(str, values))


def positive(key: str, text: str, divides: int = 0) -> int:
    number = int(text) if re.fullmatch(r"[0-9]{1,9}", text) else 0
    if number == 0 or divides % number:
        wanted = f"divide the model's width, {divides}" if number else "be a positive whole number"
        raise PlanError(f"{key} is {quote(text)}, and must {wanted}. Correct it with --option.")
    return number


def content(file: File) -> bytes:
    kind = kind_of(file)
    data = read_small(file)
    # A vocabulary may well begin with a tag, such as <pad>.
    is_page = kind is Kind.WEB_PAGE and re.match(rb"(?i)\W*<(?:!doctype|html|\?xml)", data)
    if kind in (Kind.EMPTY, Kind.LFS_POINTER) or is_page:
        raise SourceError(f"{file.label} {kind.value}")
    return data


def text(file: File) -> str:
    try:
        return content(file).decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise SourceError(f"{file.label} is not UTF-8 text. Save it as UTF-8.") from None


def json_object(file: File) -> dict[str, Any]:
    try:
        parsed = json.loads(text(file))
    except (ValueError, RecursionError) as error:
        raise SourceError(
            f"{file.label} is not valid JSON: {printable(error)}. Correct it."
        ) from None
    if not isinstance(parsed, dict):
        raise SourceError(f"{file.label} is not a JSON object. Replace it with the model's own.")
    return parsed
