"""What is known of a model: from its tensors, from the files shipped with it, and from options."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog
from lightconv.core.layout import Shape
from lightconv.core.spelling import option
from lightconv.core.text import quote
from lightconv.errors import PlanError
from lightconv.families.pretrained import shipped
from lightconv.families.pretrained.model import Shapes
from lightconv.locate.source import Source

SINGLE_FILE = "write a single .safetensors file, which needs no config"
"""The way out of any trouble with a config, for the end of a message."""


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


def positive(key: str, text: str, divides: int = 0) -> int:
    """Return `text` as a number. Raises PlanError unless it is above zero and divides `divides`."""
    if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) == 0:
        wanted = "be a positive whole number"
    elif divides % int(text):
        wanted = f"divide the model's width, {divides}"
    else:
        return int(text)
    raise PlanError(f"{key} is {quote(text)}, and must {wanted}. Correct it with {option()}.")
