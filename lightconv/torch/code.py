"""The pieces of a PyTorch module's code, before anything in it has its final name.

A variable is spelt `_v7` and a member of the module `_m3`. Code holds only such tokens, numbers and
our own words, so no text of a file can become code.
"""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from lightconv.core.expression import Expr
from lightconv.graph.model import Dims, ModelCall, Node
from lightconv.torch.layouts import Axes

VARIABLE = re.compile(r"\b_v\d+\b")
MEMBER = re.compile(r"\b_m\d+\b")
TOKEN = re.compile(r"\b_[vm]\d+\b")

DEFAULTS = {
    **dict.fromkeys(["stride", "dilation", "groups", "depth_multiplier"], "1"),
    **dict.fromkeys(["padding", "output_padding"], "0"),
    **dict.fromkeys(["bias", "affine", "elementwise_affine", "track_running_stats"], "True"),
    "bidirectional": "False",
    "momentum": "0.1",
}
"""Keywords that have one default in every class which takes them."""


@dataclass(frozen=True, slots=True)
class Variable:
    """A tensor of the code, which holds a value of the graph."""

    name: str
    dtype: str
    axes: Axes = ()
    """For each of its axes, which one of the source's it is. Empty if their order is the same."""
    remake: Callable[[Axes], Variable | None] | None = field(default=None, compare=False)
    """Makes it anew in another order of axes, if that needs no move."""

    def __str__(self) -> str:
        return self.name

    def dim(self, dim: int) -> int:
        """Where it has this axis of the source."""
        return self.axes.index(range(len(self.axes))[dim]) if self.axes else dim

    def dims(self, dims: Sequence[int]) -> Axes:
        return tuple(sorted(map(self.dim, dims)))

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


@dataclass(frozen=True, slots=True)
class Sizes:
    """Whole numbers that follow from shapes. Each is known, or is the name of a Python `int`."""

    items: tuple[int | str, ...]
    shape: Dims | None = None
    """None for a vector."""


@dataclass(frozen=True, slots=True)
class Argument:
    name: str
    text: str
    is_keyword: bool


@dataclass(frozen=True, slots=True)
class Constructor:
    """The expression that makes a member. It has every argument, also those at their defaults."""

    callee: str
    arguments: tuple[Argument, ...] = ()
    wrapper: str = "{}"
    """Such as `nn.Parameter({})`."""
    variant: str = ""
    """Sets apart what a reader would not take for one kind of layer, though the class is one."""

    def __str__(self) -> str:
        listed = [
            f"{argument.name}={argument.text}" if argument.is_keyword else argument.text
            for argument in self.arguments
            if not argument.is_keyword or argument.text not in ("None", DEFAULTS.get(argument.name))
        ]
        return self.wrapper.format(f"{self.callee}({', '.join(listed)})")


def constructor(callee: str, positional: Mapping[str, object], **keywords: object) -> Constructor:
    """A keyword that is None is left out of the code, as is one at its default."""
    arguments = [Argument(name, literal(value), False) for name, value in positional.items()]
    arguments += [Argument(name, literal(value), True) for name, value in keywords.items()]
    return Constructor(callee, tuple(arguments))


@dataclass(eq=False, slots=True)
class Member:
    """A layer, a parameter or a buffer that a module holds."""

    name: str
    """As the source has it, so it is no identifier yet."""
    constructor: Constructor
    tensors: Mapping[str, Expr] = field(default_factory=dict)
    """By their keys within it. That of a parameter or a buffer is empty."""

    @property
    def has_kernel(self) -> bool:
        """Whether it is a dense, convolutional, recurrent or such a layer, and no small step."""
        is_small = any(word in self.constructor.callee for word in ("Norm", "PReLU", "torch."))
        return not is_small and any(len(tensor.shape) > 1 for tensor in self.tensors.values())


@dataclass(frozen=True, slots=True)
class Statement:
    """`targets = expression`, in a `forward`."""

    targets: str
    expression: str
    node: Node | None = None
    """What it is part of. None for a move of axes, which lies between two layers."""
    model: ModelCall | None = None
    carried: str = ""
    """If it calls each member of a list in turn, the operand that each result replaces."""

    @property
    def writes(self) -> list[str]:
        return VARIABLE.findall(self.targets)

    @property
    def reads(self) -> list[str]:
        return VARIABLE.findall(self.expression)

    @property
    def members(self) -> list[str]:
        return MEMBER.findall(self.expression)


def invoke(callee: object, *positional: object, **keywords: object) -> str:
    """A call of a function. A keyword that is None is left out."""
    listed = [literal(value) for value in positional]
    listed += [f"{name}={literal(value)}" for name, value in keywords.items() if value is not None]
    return f"{callee}({', '.join(listed)})"


def literal(value: object) -> str:
    """A value as `ruff format` would leave it. A `str` is code already."""
    if isinstance(value, float):
        return _number(value)
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    return str(value)


def one_or_all(sizes: Sequence[int]) -> int | tuple[int, ...]:
    """PyTorch takes one number for a setting that is the same along each axis."""
    return sizes[0] if len(set(sizes)) == 1 else tuple(sizes)


def one_or_several(dims: Sequence[int]) -> int | tuple[int, ...]:
    return dims[0] if len(dims) == 1 else tuple(dims)


def _number(value: float) -> str:
    """The shortest text that gives the same float32."""
    if not math.isfinite(value):
        return "torch.nan" if math.isnan(value) else "-torch.inf" if value < 0 else "torch.inf"
    for digits in range(1, 10):
        rounded = float(f"{value:.{digits}g}")
        if _as_float32(rounded) == _as_float32(value):
            break
    return repr(rounded).replace("e+", "e")


def _as_float32(value: float) -> bytes | float:
    try:
        return struct.pack("<f", value)
    except OverflowError:
        return value
