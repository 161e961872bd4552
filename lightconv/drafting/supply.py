"""What a draft decides for one target tensor."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lightconv.drafting.layers import Layer, Weight
from lightconv.drafting.layouts import Operation


@dataclass(frozen=True)
class Supply:
    """A target, and the source and operations that give it, or else a constant."""

    target: Weight
    source: Weight | None = None
    operations: Sequence[Operation] = ()
    fill: int = 0
    doubt: str | None = None
    """What is uncertain about this tensor even if its layer is paired rightly."""

    @property
    def operands(self) -> list[Weight]:
        return list(_weights_in(self.operations))

    @property
    def sources(self) -> list[Weight]:
        return list(dict.fromkeys([self.source, *self.operands])) if self.source else []


@dataclass(frozen=True)
class Port:
    """The supplies of one target layer, which become one rule where they can."""

    supplies: Sequence[Supply]
    doubt: str | None = None
    """Why the source layer may be the wrong one."""
    rivals: Sequence[Layer] = ()
    note: str = ""
    """A comment for its rule."""


def _weights_in(value: object) -> Iterator[Weight]:
    if isinstance(value, Weight):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _weights_in(item)
