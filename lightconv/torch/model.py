"""A layer as the source has it, and what becomes of its weights."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from lightconv.core.expression import Expr
from lightconv.core.layout import Shape
from lightconv.core.role import Layer, Origin, Role
from lightconv.core.spelling import option
from lightconv.graph.model import Use
from lightconv.graph.operations import Operation
from lightconv.torch.layouts import BIASES, KERNELS

DENSE, CONVOLUTION = "Linear", "convolution"
NONE = "none"
"""Among the globs of an option, it says that no other layer is such a one."""
_DENSE_NAME = re.compile(r"dense|fc|fully|linear|proj|logit|output|softmax|mapping", re.IGNORECASE)
AnyOperation = TypeVar("AnyOperation", bound=Operation)


@dataclass(frozen=True, kw_only=True, slots=True)
class SourceWeight:
    """One tensor of a layer."""

    key: str
    name: str
    """What rules match, such as `lstm/lstm_cell/kernel`."""
    part: str
    """Its place in the layer, such as `kernel`, `query/bias` or `backward/recurrent_kernel`."""
    value: Expr
    role: Role

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def rank(self) -> int:
        return len(self.value.shape)

    @property
    def use(self) -> Use | None:
        return self.role.use


@dataclass(frozen=True, kw_only=True, eq=False, slots=True)
class SourceLayer:
    """The tensors that make up one layer, and all that the source tells of it."""

    name: str
    """With slashes. It is empty for the tensors that have no scope."""
    weights: Mapping[str, SourceWeight]
    """By part."""
    told: Layer
    """What the file says of it, such as its class and what it computes."""
    origin: Origin
    may_be_flax: bool
    """Whether it is from a file of plain arrays, which any framework could have written."""
    is_jax: bool
    """Whether that file's format or its keys show that it is JAX's."""
    is_haiku: bool
    scopes: tuple[str, ...]
    """Its scope by attribute names and by layer names, as far as the source has them."""
    all_parts: Mapping[str, Collection[str]]
    """The parts of every layer of the source, by the layer's name."""

    @property
    def kernel(self) -> SourceWeight | None:
        return self.first_of(KERNELS)

    @property
    def bias(self) -> SourceWeight | None:
        return self.first_of(BIASES)

    def first_of(self, parts: Collection[str]) -> SourceWeight | None:
        return next((self.weights[part] for part in parts if part in self.weights), None)

    @property
    def kind(self) -> str:
        """The Keras class, or empty if the source does not tell."""
        return self.told.kind

    def operation(self, kind: type[AnyOperation]) -> AnyOperation | None:
        """What its config or else its graph says that it computes, if that is of this kind."""
        told = [self.told.operation, *(weight.role.operation for weight in self.weights.values())]
        return next((operation for operation in told if isinstance(operation, kind)), None)

    @property
    def own_names(self) -> list[str]:
        """The last component of each scope."""
        return [scope.rpartition("/")[2] for scope in self.scopes]

    def is_called(self, pattern: re.Pattern[str]) -> bool:
        return any(pattern.fullmatch(name) for name in self.own_names)

    def mentions(self, pattern: re.Pattern[str]) -> bool:
        return any(pattern.search(name) for name in self.own_names)

    @property
    def sounds_dense(self) -> bool:
        return self.mentions(_DENSE_NAME)


@dataclass(frozen=True, kw_only=True, slots=True)
class Parameter:
    """A parameter or buffer of the PyTorch twin."""

    leaf: str
    """Its name within the twin, such as `weight` or `out_proj.bias`."""
    value: Expr
    weights: tuple[SourceWeight, ...]
    """What it is made from. A constant lists the weight beside which it is written."""
    twin: str
    """What the layer was taken for, such as `LSTM`."""
    is_constant: bool = False
    features: tuple[int, int] | None = None
    """On the weight that takes a layer's inputs, how many features or channels go in and out."""
    spans_inputs: bool = False
    """Whether its last axis runs over the layer's inputs, and so follows a Flatten's order."""
    needs: str = ""
    """An option on which its value depends, and that neither the source nor the user has given."""
    remarks: tuple[str, ...] = ()
    """Notices in which `{layers}` stands for all the layers that have the same one."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Left:
    """A weight that is not converted, and why."""

    weight: SourceWeight
    reason: str
    may_be_kernel: bool = False
    """Whether the rule that is suggested for it permutes it as a kernel."""
    leaf: str | None = None
    """What that rule calls it, if not by its part."""
    remedy: str = ""
    has_no_twin: bool = False
    """Whether that goes for its whole layer."""
    depthwise: bool | None = None
    """If the option of that name would settle it, whether it looks like a depthwise kernel."""


Outcome = Parameter | Left


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The options of the recipe that affect a layer's tensors."""

    splits_attention: bool = False
    has_custom_twin: bool = False
    flatten: str = ""
    forget_bias: float | None = None
    """For every TF1 LSTM cell, whatever its graph says."""
    assumes_forget_bias: bool = False
    """Whether a cell that no graph describes has TF1's default."""
    reset_after: bool | None = None
    depthwise_keys: Collection[str] = field(default_factory=frozenset)
    lists_depthwise: bool = False
    """The user has named depthwise layers, so a kernel that does not look like one is none."""
    rest_is_plain: bool = False
    """The user has said that no other kernel is depthwise, whatever it looks like."""
    transposed_keys: Collection[str] = field(default_factory=frozenset)
    rest_is_not_transposed: bool = False
    transpose_kernel: bool | None = None
    rest_is_not_stacked: bool = False


class NoTwin(Exception):
    """PyTorch has no module that computes this layer, or the source does not tell which does.

    The text is the reason, as a clause about any one of the layer's tensors.
    """

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(reason)
        self.remedy = remedy


def custom_twin_remedy() -> str:
    return (
        "The usual remedy for a layer that torch.nn cannot compute is a module of your own. "
        f"Pass {option(twin='custom')} to write its weights."
    )


def require_module(twin: str, differences: Sequence[str], choices: Choices) -> tuple[str, ...]:
    """Raise NoTwin if a layer has settings that `torch.nn`'s module lacks, such as `cell_clip=3`.

    If the user has a module of their own, return a remark on what it must do.
    """
    if not differences:
        return ()
    settings = " and ".join(dict.fromkeys(differences))
    if not choices.has_custom_twin:
        reason = f"part of a layer with {settings}, which nn.{twin} cannot compute"
        raise NoTwin(reason, custom_twin_remedy())
    return (f"The twin of {{layers}} needs {settings}, which nn.{twin} does not have.",)
