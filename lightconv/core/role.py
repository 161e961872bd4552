"""What a file says of a tensor's purpose. A format sets it, so that recipes need know no format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING

from lightconv.core.names import join

if TYPE_CHECKING:
    from lightconv.graph.model import Segment, Use
    from lightconv.graph.operations import Operation


class Origin(Enum):
    """Which kinds of convolution could have stored a `kernel` in the way that it is stored."""

    PLAIN = auto()
    """Keras's plain or transposed convolution, and not its depthwise one."""
    TF1 = auto()
    """Any code at all, for it is known only by its name."""
    KERAS_3 = auto()
    """Any convolution, since it may be from Keras 3, which calls a depthwise kernel `kernel`."""


@dataclass(eq=False, slots=True)
class Layer:
    """A layer of the framework that wrote the file. Its tensors share one instance."""

    name: str
    """As the framework calls it, with the names of the models around it before slashes."""
    kind: str = ""
    """The Keras class, such as `Conv2D`, or empty if the file does not tell."""
    settings: Mapping[str, object] = field(default_factory=dict)
    """Its Keras config, as far as the file holds it. Only the format reads this."""
    operation: Operation | None = None
    """What that config says that it computes. It waits for `Catalog.describe`."""
    origin: Origin = Origin.KERAS_3
    is_theano: bool = False
    """Theano convolves where the others correlate, so its kernels are flipped in space."""
    may_have_hard_gates: bool = False
    """Its Keras gave a cell's gates `hard_sigmoid` by default."""
    is_operator: bool = False
    """Its parts are the inputs of one operator, so that its name is no evidence."""
    has_folded_norm: bool | None = False
    """Whether a converter folded a batch norm into it. None if it may have, and does not tell."""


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
    """As `Weight.outputs_first`."""
    operation: Operation | None = None
    """That of the node which reads it, or None if no graph shows one."""
    flattened: tuple[Segment, ...] | None = None
    """The parts of its layer's inputs, if a flattened feature map is among them.

    It is empty if the graph shows that there is no such map, and None if that cannot be told.
    """
    producer: str | None = None
    """For a bias or a norm's weight, the stored name of the kernel whose result it is applied to.

    Nothing lies between the two but that kernel's bias, and nothing else reads the result. It is
    empty if the graph shows that there is no such kernel, and None if no graph tells.
    """
    variable: Variable | None = None
    others: tuple[Role, ...] = ()
    """Its further places, where a converter merged equal weights. Each gets a copy of it."""

    @property
    def full_name(self) -> str:
        """Its part within its layer's name, such as `stem/kernel`."""
        return join(self.layer.name if self.layer else "", self.part)

    @property
    def has_only_a_position(self) -> bool:
        """Whether the file tells just its place among its layer's weights."""
        return self.part.isdigit() and self.variable is None
