"""What a family's `files` is told of a model, and what it returns."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog
from lightconv.core.layout import Shape
from lightconv.core.spelling import option
from lightconv.core.text import MOST_LISTED, count, examples, listing, quote
from lightconv.errors import PlanError
from lightconv.families.pretrained import shipped
from lightconv.families.pretrained.shapes import Shapes
from lightconv.locate.format import Source

Config = dict[str, Any]

SINGLE_FILE = "write a single .safetensors file, which needs no config"
"""The way out of any trouble with a config, for the end of a message."""


@dataclass(frozen=True, kw_only=True)
class FolderFiles:
    """The files of a model folder, other than its weights."""

    files: Mapping[str, bytes]
    """Their content, by their names below the folder, with forward slashes."""
    originals: Sequence[Path] = ()
    """The source's files that were carried over, and must not be replaced."""
    notices: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Facts:
    """The questions that a family may ask about one planned conversion."""

    shapes: Shapes
    """Those of the tensors that are written."""
    written_sources: Collection[str]
    """The stored names of the tensors that they are made from."""
    options: Mapping[str, Sequence[str]]
    source: Source
    catalog: Catalog
    output: Path
    dtype: str | None
    """What floats are cast to, if they are."""
    notices: list[str] = field(default_factory=list)
    """Grows as the family finds things that the user should know."""

    def has(self, name: str) -> bool:
        """Whether a tensor of this name is written."""
        return name in self.shapes

    def shape(self, name: str, *, rank: int) -> Shape:
        """The shape of a tensor. Raises PlanError if none of this name and rank is written."""
        if name in self.shapes and len(self.shapes[name]) == rank:
            return self.shapes[name]
        raise PlanError(
            f"config.json takes its sizes from {quote(name)}, and the outputs have no such tensor "
            f"of rank {rank}. Keep it, or {SINGLE_FILE}."
        )

    def rows(self, name: str) -> int:
        """The first size of a matrix. Raises PlanError if no such matrix is written."""
        return self.shape(name, rank=2)[0]

    def columns(self, name: str) -> int:
        """The second size of a matrix. Raises PlanError if no such matrix is written."""
        return self.shape(name, rank=2)[1]

    def count(self, prefix: str) -> int:
        """How many numbered scopes follow `prefix`. Raises PlanError if they leave a gap."""
        numbered = re.compile(rf"{re.escape(prefix)}(\d+)\.")
        numbers = {int(found[1]) for found in map(numbered.match, self.shapes) if found}
        if numbers != set(range(len(numbers))):
            raise PlanError(
                f"config.json cannot describe a gap among the layers {quote(prefix + 'N')}. Keep "
                f"them all, or {SINGLE_FILE}."
            )
        return len(numbers)

    def require_shapes(self, expected: Shapes) -> None:
        """Raise PlanError if a tensor has another shape than the model's, or is absent.

        A tensor that the model does not have is allowed, since `from_pretrained` passes over it.
        """
        wrong = [
            f"{name} is {list(self.shapes[name])}, and the model has {list(shape)}"
            for name, shape in expected.items()
            if self.has(name) and self.shapes[name] != shape
        ]
        if wrong:
            raise PlanError(
                "the folder would not load, because config.json cannot describe "
                f"{count(len(wrong), 'tensor')}. For a model class of your own, {SINGLE_FILE}."
                f"{listing(wrong)}"
            )
        absent = [name for name in expected if not self.has(name)]
        if absent:
            raise PlanError(
                f"the model in config.json has {count(len(absent), 'tensor')} that the folder "
                "would lack, and to which transformers would give random values: "
                f"{examples(absent)}. Keep them, or {SINGLE_FILE}."
            )

    def option(self, key: str) -> str | None:
        """The value of `--option key=...`, if it has one."""
        values = self.options.get(key)
        return values[0] if values else None

    def file(self, *globs: str, unless: Sequence[str] = ()) -> Blob | None:
        """The shipped file that matches the earliest glob. Raises SourceError if several do."""
        return shipped.find(self.source.side_files, globs, unless=unless)

    def vocabulary_file(self, *globs: str) -> Blob | None:
        """As `file`, but None if the user asked for no tokenizer."""
        return None if self.option("tokenizer") == "none" else self.file(*globs)


class OriginalConfig:
    """The config that a model was trained with, which is empty if no such file is shipped.

    Each key is used, refused, or named by `report` as left out.
    """

    def __init__(
        self, facts: Facts, *globs: str, unless: Sequence[str] = (), read: Callable[[Blob], Config]
    ) -> None:
        """Read the file that matches `globs`, of which the first is its usual name."""
        self._facts = facts
        file = facts.file(*globs, unless=unless)
        self.is_shipped = file is not None
        self.label = file.label if file else globs[0]
        """What messages call the file."""
        self._values = read(file) if file else {}
        self._unread = set(self._values)

    def get(self, key: str) -> Any:
        """The value of `key`, or None. The key then counts as used."""
        self._unread.discard(key)
        return self._values.get(key)

    def leave_out(self, *keys: str) -> None:
        """Count these keys as unused again, so that the report names them."""
        self._unread.update(keys)

    def ignore(self, *keys: str) -> None:
        """Go on as if the file lacked these keys, which have no bearing on this model."""
        for key in keys:
            self._values.pop(key, None)
            self._unread.discard(key)

    def require_sizes(self, sizes: Mapping[str, int]) -> None:
        """Raise PlanError if the file contradicts these sizes, which the tensors have."""
        wrong = [
            f"{key} is {quote(self.get(key))} there and {size} in the tensors"
            for key, size in sizes.items()
            if self.get(key) not in (size, None)
        ]
        if wrong:
            raise PlanError(
                f"{self.label} contradicts the checkpoint: {'; '.join(wrong)}. Put the "
                f"right config beside it, or move this one away and use {option()}."
            )

    def require_supported(self, supported: Mapping[str, object]) -> None:
        """Raise PlanError if a key has any value but the only one that transformers computes."""
        for key, value in supported.items():
            if self.get(key) not in (value, None):
                raise self.unsupported(key)

    def unsupported(self, key: str) -> PlanError:
        """The error for a setting that would make transformers compute something else."""
        return no_class_error(
            f"{self.label} sets {key} to {quote(self.get(key))}, which this model in transformers "
            "cannot do: the folder would load, and give wrong results"
        )

    def require(self, **usual: str | int | None) -> list[str]:
        """The values of keys that no tensor can tell, each from an option or else from the file.

        Raises PlanError if neither has one, since a wrong guess would load without a warning.
        The message offers the `usual` value of each key, where there is one.
        """
        values = {key: self._chosen(key) for key in usual}
        unknown = [key for key, value in values.items() if value is None]
        if not unknown:
            return [str(value) for value in values.values()]
        if self.is_shipped:
            nor = f"nor does {self.label}"
        else:
            nor = f"and there is no {self.label} beside the checkpoint"
        flags = option(**{key: usual[key] or "N" for key in unknown})
        advice = "if the model was trained as usual, or else its own values"
        if not all(usual[key] for key in unknown):
            advice = f"{advice}. No number is usual for N at this size"
        raise PlanError(
            f"config.json needs {', '.join(unknown)}, which the tensors do not tell, {nor}. "
            f"Pass {flags} {advice}.",
            {"options": unknown},
        )

    def chosen_or(self, key: str, released: str | int) -> str:
        """The option `key`, or else the file's value, or else the one that every release has."""
        return self._chosen(key) or str(released)

    def carry(self, fixed: Mapping[str, float | bool | str]) -> Config:
        """The file's values for these keys. An absent one gets the original code's `fixed` one."""
        return {**fixed, **self.carry_if_set({key: type(value) for key, value in fixed.items()})}

    def carry_if_set(self, types: Mapping[str, type]) -> Config:
        """The file's values for those of these keys that it has."""
        present = [key for key in types if self.get(key) is not None]
        return {key: self._typed(key, types[key]) for key in present}

    def report(self) -> None:
        """Add a notice of the keys that were left out."""
        if self._unread:
            keys = examples(sorted(self._unread), MOST_LISTED)
            self._facts.notices.append(f"Left out of config.json, from {self.label}: {keys}.")

    def _chosen(self, key: str) -> str | None:
        stated = self.get(key)
        return self._facts.option(key) or (None if stated is None else str(stated))

    def _typed(self, key: str, wanted: type) -> object:
        value = self.get(key)
        if wanted is float and type(value) in (int, float, str):
            # Configs that were written from YAML or from flags hold numbers as text.
            try:
                value = float(value)
            except (ValueError, OverflowError):
                value = math.nan
        is_not_finite = isinstance(value, float) and not math.isfinite(value)
        if type(value) is not wanted or is_not_finite:
            raise PlanError(
                f"{self.label} sets {key} to {quote(self.get(key))}, which is not a valid "
                f"{wanted.__name__}. Correct it."
            )
        return value


def positive(key: str, text: str, divides: int = 0) -> int:
    """Return `text` as a number. Raises PlanError unless it is above zero and divides `divides`."""
    if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) == 0:
        wanted = "be a positive whole number"
    elif divides % int(text):
        wanted = f"divide the model's width, {divides}"
    else:
        return int(text)
    raise PlanError(f"{key} is {quote(text)}, and must {wanted}. Correct it with {option()}.")


def no_class_error(cause: str) -> PlanError:
    """The error for a model that converts, and that no class of transformers computes."""
    return PlanError(f"{cause}. For a model class of your own, {SINGLE_FILE}.")
