"""What `lightconv.compare` returns. It needs no PyTorch."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from lightconv.core.text import count, examples, printable

_MOST_SHOWN = 12
_LAYER_NAME = re.compile(r" in '[^']*'")
_OPENINGS = {
    "in": "the inputs agree and the outputs differ {}.",
    "before": "the inputs differ {}.",
    "around": "the inputs differ in form or in value, and the outputs differ {}.",
    "output": "an output differs {}.",
}


@dataclass(frozen=True, kw_only=True)
class Divergence:
    """A place at which the module parts from the source, though all before it was made to agree."""

    layer: str
    """The source's name for the layer or the output."""
    module: str
    """The user's module with weights at or before whose output it shows. Empty for an output."""
    place: str
    """`in` that layer, `before` it, `around` it if that is not known, or at an `output`."""
    difference: float
    """The largest there. Infinite if the shapes differ, or the module raised."""
    cause: str

    def __str__(self) -> str:
        amount = f"by {self.difference:.2g}" if self.difference < math.inf else "altogether"
        opening = _OPENINGS[self.place].format(amount)
        return f"{printable(self.module or self.layer)}: {opening} {self.cause}"


@dataclass(frozen=True, kw_only=True)
class ComparedLayer:
    """One call of a module with weights, beside that of the source's layer."""

    layer: str
    module: str
    input_difference: float | None
    """None if the two take their inputs in different forms, or one side has none."""
    output_difference: float | None
    """With the same inputs."""
    agrees: bool


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """How a module compares with the network of a source."""

    source: str
    agrees: bool | None
    """Whether every output agrees, and all that leads to it. None if the source cannot tell."""
    largest: float | None
    """The largest difference of an output, when each network runs by itself."""
    first: Divergence | None = None
    divergences: list[Divergence] = field(default_factory=list)
    """`first`, and the later ones."""
    layers: list[ComparedLayer] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    """What was not compared, and why."""

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def __repr__(self) -> str:
        return f"<Comparison with {self.source!r}: {self.first or self._verdict()}>"

    def lines(self) -> Iterator[str]:
        """Each cause once, the verdict, and the notices."""
        alike = defaultdict(list)
        for divergence in self.divergences:
            alike[_LAYER_NAME.sub("", divergence.cause)].append(divergence)
        for first, *others in list(alike.values())[:_MOST_SHOWN]:
            names = [other.module or other.layer for other in others]
            yield f"{first} The same at {examples(names)}." if others else str(first)
        if len(alike) > _MOST_SHOWN:
            yield f"And {count(len(alike) - _MOST_SHOWN, 'more cause')}."
        yield self._verdict()
        yield from self.notices

    def _verdict(self) -> str:
        agreeing = sum(layer.agrees for layer in self.layers)
        layers = f"{agreeing:,} of {count(len(self.layers), 'pair')} of layers agree"
        if self.largest is None:
            return f"The outputs could not be compared{f'; {layers}' * bool(self.layers)}."
        if self.agrees:
            return f"The outputs agree to {self.largest:.2g}, and {layers}."
        amount = f"by up to {self.largest:.2g}" if self.largest < math.inf else "altogether"
        return f"The outputs differ {amount}; {layers}."
