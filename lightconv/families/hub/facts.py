"""What is known of a model: from its tensors, from the files shipped with it, and from options."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog
from lightconv.core.text import examples, quote
from lightconv.errors import PlanError, SourceError
from lightconv.families.hub.model import Shapes
from lightconv.locate.source import Source

SINGLE_FILE = "write a single .safetensors file, which needs no config"
"""The way out of any trouble with a config, for the end of a message."""


@dataclass(frozen=True, kw_only=True)
class Facts:
    """The questions that a family may ask about one planned conversion."""

    shapes: Shapes
    """Those of the tensors that are written."""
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

    def rows(self, name: str) -> int:
        """The first size of a matrix. Raises PlanError if no such matrix is written."""
        return self._matrix(name)[0]

    def columns(self, name: str) -> int:
        """The second size of a matrix. Raises PlanError if no such matrix is written."""
        return self._matrix(name)[1]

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

    def option(self, key: str) -> str | None:
        """The value of `--option key=...`, if it has one."""
        values = self.options.get(key)
        return values[0] if values else None

    def file(self, *globs: str) -> Blob | None:
        """The shipped file that matches the earliest glob. Raises SourceError if several do."""
        for glob in globs:
            names = [name for name in self.source.side_files if fnmatchcase(name, glob)]
            if len(names) > 1:
                raise SourceError(
                    f"several files beside the checkpoint could be meant: {examples(names)}. "
                    "Move the wrong ones away."
                )
            if names:
                return self.source.side_files[names[0]]
        return None

    def _matrix(self, name: str) -> tuple[int, int]:
        match self.shapes.get(name):
            case (rows, columns):
                return rows, columns
        raise PlanError(
            f"config.json takes its sizes from the matrix {quote(name)}, which is not among the "
            f"outputs. Keep it, or {SINGLE_FILE}."
        )


def positive(key: str, text: str, divides: int = 0) -> int:
    """Return `text` as a number. Raises PlanError unless it is above zero and divides `divides`."""
    if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) == 0:
        wanted = "be a positive whole number"
    elif divides % int(text):
        wanted = f"divide the model's width, {divides}"
    else:
        return int(text)
    raise PlanError(f"{key} is {quote(text)}, and must {wanted}. Correct it with --option.")
