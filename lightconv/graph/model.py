"""A graph is a list of nodes, each after those that it reads, and the values between them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from lightconv.graph.operations import Activation, Operation

Dims = tuple[int | None, ...]
"""A shape, in which a size that is free or unknown is None."""
Numbers = tuple[int | float | None, ...]
LSTM_GATES = ("input", "forget", "cell", "output")
"""As PyTorch, Keras and TFLite order them."""
TF1_LSTM_GATES = ("input", "cell", "forget", "output")

MOST_NUMBERS = 32
NUMBER_CODES = {"int32": "i", "int64": "q", "float32": "f", "float64": "d"}
"""The types of the constants whose elements a graph holds, with their `struct` codes."""


class Use(Enum):
    """What the network does with a tensor. Each value reads well in a message."""

    DENSE = "a dense layer's kernel"
    CONVOLUTION = "a convolution's kernel"
    DEPTHWISE = "a depthwise convolution's kernel"
    TRANSPOSED_CONVOLUTION = "a transposed convolution's kernel"
    TABLE = "an embedding table"
    EINSUM = "the kernel of an einsum that is no dense layer"
    LSTM = "the joined kernels of a TF1 LSTM cell"
    BIAS = "a bias"
    SCALE = "a normalisation's scale"
    SHIFT = "a normalisation's shift"
    MEAN = "a running mean"
    VARIANCE = "a running variance"
    SLOPE = "a PReLU's slope"


class Form(Enum):
    """How a value relates to the stored tensor that it comes from."""

    SAME = auto()
    TRANSPOSED = auto()
    REARRANGED = auto()
    CUT = auto()


class Stored(NamedTuple):
    """A tensor of the source, by its stored name."""

    name: str
    shape: tuple[int, ...]
    form: Form = Form.SAME
    is_rounded: bool = False
    """Whether a fake quantization has changed its values on the way."""


class Weight(NamedTuple):
    """A stored tensor as one node reads it."""

    name: str
    shape: tuple[int, ...]
    use: Use | None = None
    """None in a Keras layer, whose class tells it."""
    outputs_first: bool = False
    """Whether a kernel's first axis is its outputs, where TensorFlow has them last.

    A dense kernel is then (out, in) and a convolution's (out, height, width, in), as in TFLite.
    A depthwise kernel is (1, height, width, out), which has its outputs last all the same.
    """
    is_rounded: bool = False


class Segment(NamedTuple):
    """A run of a layer's inputs that is a feature map, flattened with its channels last.

    Inputs that are no such map have one position.
    """

    positions: int
    channels: int


class Constant(NamedTuple):
    """What a value that no node computes is made of."""

    dtype: str
    name: str = ""
    """Its stored name, whether or not it is a weight. Without one, its numbers are all known."""
    is_fixed: bool = False
    """Whether it is known that training did not change it."""


@dataclass(eq=False, slots=True)
class Value:
    """A tensor that flows between nodes. A constant has no node."""

    shape: Dims | None = None
    """None if not even its rank is known."""
    node: Node | None = None
    readers: list[Node] = field(default_factory=list)
    stored: Stored | None = None
    numbers: Numbers | None = None
    """Its elements, if they are few and follow from constants and shapes, or stand in a config."""
    constant: Constant | None = None
    bounds: tuple[float, float] | None = None
    """If it is quantized, the least and the greatest real value that it can hold."""

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    def size(self, dim: int) -> int | None:
        shape = self.shape or ()
        return shape[dim] if -len(shape) <= dim < len(shape) else None


@dataclass(eq=False, slots=True)
class ModelCall:
    """One call of a model within another. Its nodes follow each other."""

    name: str
    """After those of the models around it, as its layers' names begin."""
    own_name: str
    """What the model itself is called, which differs if a TimeDistributed wraps it."""
    outer: ModelCall | None
    outputs: Sequence[Value] = ()


def lineage(model: ModelCall | None) -> list[ModelCall]:
    """The model and those around it, outermost first."""
    return [*lineage(model.outer), model] if model else []


@dataclass(eq=False, slots=True)
class Node:
    """One call of a layer. Those of a shared layer have the same name and weights."""

    name: str
    operation: Operation
    inputs: list[Value]
    outputs: list[Value]
    weights: Mapping[str, Weight]
    """By part, such as `kernel` or `forward/bias`."""
    activation: Activation | None = None
    """It is applied to the first output."""
    time_dims: int = 0
    """How many axes after the batch count as more of it, as in Keras's TimeDistributed."""
    unread: Mapping[str, object] | None = None
    """The source's settings that may change its result, and that the operation has no field for."""
    keywords: tuple[str, ...] = ()
    """What its last inputs are, such as `mask`, if their places do not tell."""
    model: ModelCall | None = None
    """The innermost nested model that it is part of."""

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def positional(self) -> list[Value]:
        return self.inputs[: len(self.inputs) - len(self.keywords)]


class Signature(NamedTuple):
    """A way to call a graph. Its ends go by name, in the order in which a caller has them."""

    inputs: Sequence[tuple[str, Value]]
    outputs: Sequence[tuple[str, Value]]


@dataclass(eq=False)
class Graph:
    nodes: list[Node]
    """All that a file computes, which can be more than leads to the outputs."""
    outputs: list[Value]
    unused: set[str] = field(default_factory=set)
    """Stored tensors that a converter made up, and that some node has no more use for."""
    inputs: Sequence[Value] = ()
    """In the order in which a caller passes them, if the file tells it."""
    signatures: Mapping[str, Signature] = field(default_factory=dict)

    def needed(self) -> list[Node]:
        """The nodes that the outputs depend on."""
        reached = {value.node for value in self.outputs}
        for node in reversed(self.nodes):
            if node in reached:
                reached.update(value.node for value in node.inputs)
        return [node for node in self.nodes if node in reached]
