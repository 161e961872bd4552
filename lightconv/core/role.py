"""What a file says of a tensor's purpose. A format sets it, so that recipes need know no format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto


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


class Origin(Enum):
    """Which kinds of convolution could have stored a `kernel` in the way that it is stored."""

    PLAIN = auto()
    """Keras's plain or transposed convolution, and not its depthwise one."""
    TF1 = auto()
    """Any code at all, for it is known only by its name."""
    KERAS_3 = auto()
    """Any convolution, since it may be from Keras 3, which calls a depthwise kernel `kernel`."""


@dataclass(frozen=True, eq=False)
class Layer:
    """A layer of the framework that wrote the file. Its tensors share one instance."""

    name: str
    """As the framework calls it, with the names of the models around it before slashes."""
    kind: str = ""
    """The Keras class, such as `Conv2D`, or empty if the file does not tell."""
    settings: Mapping[str, object] = field(default_factory=dict)
    """The Keras config, such as `reset_after`, as far as the file holds it."""
    flattened: tuple[int, ...] | None = None
    """The convolutions' feature map, channels last and without a batch axis, that it takes flat.

    It is empty if the network shows that the layer takes no such map, and None if that cannot be
    told, or if the layer takes one whose place among its inputs is unknown.
    """
    origin: Origin = Origin.KERAS_3


@dataclass(frozen=True, kw_only=True, slots=True)
class Variable:
    """What a TF2 checkpoint calls a variable. Unlike its key, training changes none of these."""

    name: str
    """Its `path`, or its `full_name` where the path holds only a position in a list of layers."""
    path: str
    """By attribute names, such as `model/stem/kernel`. No two variables share one."""
    full_name: str = ""
    """By the names of its layers, such as `net/conv2d/kernel`."""
    origin: Origin = Origin.KERAS_3


@dataclass(frozen=True)
class Role:
    """The evidence on one tensor: its layer, the operation that reads it, or both."""

    layer: Layer | None = None
    part: str = ""
    """Its name within `layer`, such as `kernel`, `query/bias` or `backward/recurrent_kernel`."""
    likely_part: str = ""
    """Where `part` is only a position, what names and shapes suggest. It is never acted on."""
    use: Use | None = None
    """What the operations that read it make of it."""
    outputs_first: bool = False
    """Whether a kernel's first axis is its outputs, where TensorFlow has them last.

    A dense kernel is then (out, in) and a convolution's (out, height, width, in), as in TFLite.
    A depthwise kernel is (1, height, width, out), which has its outputs last all the same.
    """
    settings: Mapping[str, object] = field(default_factory=dict)
    """What the operation that reads it is set to, in Keras's words, such as `strides`."""
    flattened: tuple[int, ...] | None = None
    """As `Layer.flattened`, where a graph tells it."""
    producer: str | None = None
    """For a bias or a norm's weight, the stored name of the kernel whose result it is applied to.

    Nothing lies between the two but that kernel's bias, and nothing else reads the result. It is
    empty if the graph shows that there is no such kernel, and None if no graph tells.
    """
    variable: Variable | None = None
    others: tuple[Role, ...] = ()
    """Its further places, where a converter merged equal weights. Each gets a copy of it."""

    @property
    def has_only_a_position(self) -> bool:
        """Whether the file tells just its place among its layer's weights."""
        return self.part.isdigit() and self.variable is None
