"""What decides on tensors, and what it can decide.

A recipe is a chain of mappers: its TOML rules, a family's own code, `torch`'s layers, and `keep`.
Each is handed the keys that those before it left. A mapper takes a tensor by reading it in an
`Output`, or by naming it in a `Drop`, `Refuse` or `Misfit`. All others go on down the chain.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from lightconv.core.catalog import Catalog
from lightconv.core.dtypes import DType
from lightconv.core.expression import Dequantize, Expr, Stored, dequantize, sources, stored
from lightconv.core.layout import Shape
from lightconv.core.tensor import Tensor

Options = Mapping[str, Sequence[str]]
"""The values of each option that was given or has a default."""


def single(options: Options, option: str) -> str:
    """The value of an option that takes one, or an empty string."""
    return "".join(options.get(option, ()))


@dataclass(frozen=True, kw_only=True)
class Weights:
    """What every mapper of a chain may look at."""

    catalog: Catalog
    """For its format, label, metadata and object graph."""
    tensors: Mapping[str, Tensor]
    """By key, all but training state. Those that are taken or filtered out are here too.

    A key is the stored name, unless `ema` or `dequantize` put the tensor in another's place.
    One layer of a stack that the option `scan` divided is `NAME[2]`, by name too.
    """
    options: Options = field(default_factory=dict)
    scope: str = ""
    """The start of the model's keys, by the option `scope`. Those outside it are never left."""
    dequantizes: bool = False

    def value(self, key: str) -> Expr:
        """The tensor as it enters the chain. Every output is built from these."""
        tensor = self.tensors[key]
        if self.dequantizes and tensor.quantization:
            return dequantize(stored(tensor), tensor.quantization)
        return stored(tensor)


@dataclass(frozen=True, slots=True)
class Output:
    """A tensor to write. It takes every source that its expression reads."""

    name: str
    expression: Expr
    origin: str = ""
    """The rule or layer that asks for it, such as `my.toml, rule 2, line 9` or `torch: Conv2D`."""

    @property
    def sources(self) -> tuple[str, ...]:
        """By their stored names. A constant has none.

        The minimum and maximum that a graph's `Dequantize` node reads are among them.
        """
        if isinstance(self.expression, Stored):
            return (self.expression.tensor.name,)
        names = [tensor.name for tensor in sources(self.expression)]
        return tuple(dict.fromkeys([*names, *_ranges(self.expression)]))

    @property
    def shape(self) -> Shape:
        return self.expression.shape

    @property
    def dtype(self) -> DType:
        return self.expression.dtype

    @property
    def nbytes(self) -> int:
        return self.expression.nbytes


def _ranges(expression: Expr) -> Iterator[str]:
    if isinstance(expression, Dequantize):
        yield from expression.quantization.inputs
    for operand in expression.operands:
        yield from _ranges(operand)


@dataclass(frozen=True, slots=True)
class Drop:
    """A tensor that is knowingly left out."""

    key: str
    reason: str


@dataclass(frozen=True, slots=True)
class Refuse:
    """A tensor which shows that the recipe is not for this model."""

    key: str
    reason: str


@dataclass(frozen=True, slots=True)
class Misfit:
    """Tensors that a rule or layer is meant for, and whose shapes or dtypes do not allow it."""

    keys: tuple[str, ...]
    problem: str


@dataclass(frozen=True, slots=True)
class Unmatched:
    """Why a mapper leaves a tensor. It is shown if nothing later in the chain takes the tensor."""

    key: str
    reason: str = ""
    suggestion: str = ""
    """A rule to start from, in TOML."""
    remedy: str = ""
    """A line for each flag or command that settles it, and perhaps other tensors with it."""


@dataclass(frozen=True, slots=True)
class Missing:
    """A source that the conversion cannot do without."""

    name: str
    own_rule: str | None = None
    """Where the user's recipe file asks for it, or None if a built-in recipe does."""


@dataclass(frozen=True, slots=True)
class LacksOperands:
    """Tensors that a rule would join or combine with sources that are absent."""

    keys: tuple[str, ...]
    absent: tuple[str, ...]
    origin: str


@dataclass(frozen=True, slots=True)
class Question:
    """What the source does not tell and the result depends on. It stops the plan."""

    option: str
    """The option that answers it."""
    text: str
    """Sentences that give each flag to paste, and say which is the usual one."""
    keys: tuple[str, ...] = ()
    """The tensors whose outputs depend on the answer."""


@dataclass(frozen=True, slots=True)
class Doubt:
    """A rule that took effect and is still marked with `doubt`."""

    where: str
    reason: str

    def __str__(self) -> str:
        return f"{self.where}: {self.reason}"


@dataclass(frozen=True, slots=True)
class Notice:
    """A sentence on a result that is right whether or not the user reads it."""

    text: str


@dataclass(frozen=True, slots=True)
class Waived:
    """An absent tensor that would be missing, or filled in, but for a filter."""

    name: str


@dataclass(frozen=True, slots=True)
class IdleRule:
    """A rule of the user's that matched nothing."""

    message: str
    stranded: Sequence[str] = ()
    """If the cause is known, the keys of the tensors that the rule would take once mended."""


Decision = (
    Output
    | Drop
    | Refuse
    | Misfit
    | Unmatched
    | Missing
    | LacksOperands
    | Question
    | Doubt
    | Notice
    | Waived
    | IdleRule
)


class Mapper(Protocol):
    """One link of the chain. It is made from the `Weights`."""

    def map(self, left: Sequence[str]) -> Iterable[Decision]:
        """Decide on any of these keys. It may be called more than once, so it keeps no state.

        An output that reads no source is skipped if an earlier mapper wrote that name.
        """


@dataclass(frozen=True, kw_only=True, slots=True)
class Rename:
    """What a rule with `use = "torch"` asks for one tensor.

    With `start = "block_3/"` and `to = "stages.1."`, what would be `block_3.conv.weight` is
    `stages.1.conv.weight`. If `start` reaches into a layer, `to` replaces the layer's whole name.
    """

    start: str
    """The beginning of the tensor's layer name that the rule took."""
    to: str
    origin: str
