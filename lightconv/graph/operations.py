"""What a node can compute. An operation is of a layer's size, and has PyTorch's words.

Axes are counted as in the source, with the batch first. A setting is None if the file does not
tell it.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache
from types import EllipsisType
from typing import Literal, NamedTuple

Sizes = tuple[int, ...]
Margins = tuple[tuple[int, int], ...]
"""For each axis, what is added before it and after it."""
Padding = Margins | Literal["same", "valid", "causal"]
"""A word stands only until the builder knows the size that it depends on."""


class Computed(NamedTuple):
    """A whole number that the graph computes: one element of one of the node's inputs."""

    position: int
    element: int = 0


Index = tuple[int | Computed | slice | EllipsisType | None, ...]


@dataclass(frozen=True, kw_only=True)
class Operation:
    """Its fields are its settings."""

    @property
    def name(self) -> str:
        return _snake_case(type(self).__name__)


@cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


@dataclass(frozen=True)
class Function(Operation):
    """An operation that stands for several of PyTorch's functions, and goes by their names."""

    function: str

    @property
    def name(self) -> str:
        return self.function


@dataclass(frozen=True)
class Unknown(Operation):
    """A layer or an operator that has no row in its format's table. Its node keeps its edges."""

    kind: str
    """What the format calls it."""
    is_opaque: bool = False
    """Whether it may hold any layers, as one of a custom class does."""


@dataclass(frozen=True, kw_only=True)
class Input(Operation):
    dtype: str | None = None


# Functions of each element.


@dataclass(frozen=True, kw_only=True)
class Activation(Function):
    """Such as `relu`. One that the file does not spell out is `custom`.

    `hardsigmoid` is PyTorch's and Keras 3's. `hard_sigmoid` is that of earlier Keras, with a slope
    of 0.2.
    """

    negative_slope: float | None = None
    min_val: float | None = None
    max_val: float | None = None
    threshold: float | None = None
    alpha: float | None = None
    beta: float | None = None
    value: float | None = None
    approximate: str | None = None
    dim: int | Sizes | None = None
    zeroes_masked: bool = False
    """Whether a softmax gives zeros, and not equal shares, where its mask hides a whole row."""


@dataclass(frozen=True)
class Elementwise(Function):
    """Such as `add`, `rsqrt` or `where`, of inputs that are broadcast against each other."""


@dataclass(frozen=True, kw_only=True)
class AddBias(Operation):
    channels_first: bool = False


@dataclass(frozen=True, kw_only=True)
class Rescale(Operation):
    scale: float | tuple[float, ...]
    offset: float | tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class Identity(Operation):
    in_training: str | None = None
    """The class of a layer that acts only in training and has no twin, as GaussianNoise does."""


@dataclass(frozen=True, kw_only=True)
class Dropout(Operation):
    p: float | None
    """None if a second input has it, or with `is_given_keep`, the share that is kept."""
    is_given_keep: bool = False
    drops_channels: bool = False
    channels_first: bool = False
    noise_shape: tuple[int | None, ...] | None = None
    training: bool = False
    """Whether the model calls it so that it is on at inference too."""


@dataclass(frozen=True, kw_only=True)
class Cast(Operation):
    dtype: str | None = None


@dataclass(frozen=True, kw_only=True)
class Bitcast(Operation):
    """It reads the bits of the `given` type as another of the same width."""

    given: str
    dtype: str


@dataclass(frozen=True, kw_only=True)
class Bucketize(Operation):
    """It counts the boundaries that are no greater than each element."""

    boundaries: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class FakeQuantize(Operation):
    """It rounds to the values that a quantized model would have.

    Without `min_val` and `max_val`, two further inputs have the range.
    """

    bits: int | None = None
    narrow_range: bool = False
    min_val: float | None = None
    max_val: float | None = None

    @property
    def steps(self) -> int:
        """From the least of its values to the greatest."""
        return (1 << (self.bits or 0)) - 1 - self.narrow_range


@dataclass(frozen=True)
class Random(Function):
    """`rand` or `randn`. Its input is the shape."""


@dataclass(frozen=True, kw_only=True)
class Masking(Operation):
    mask_value: float


@dataclass(frozen=True, kw_only=True)
class Prelu(Operation):
    shared_dims: Sizes | None = None


# Products.


@dataclass(frozen=True, kw_only=True)
class Linear(Operation):
    out_features: int | None = None


@dataclass(frozen=True, kw_only=True)
class TernaryLinear(Operation):
    """It rounds its kernel to -1, 0 and 1."""

    threshold: float | None = None


@dataclass(frozen=True, kw_only=True)
class Matmul(Operation):
    transposes_input: bool = False
    transposes_other: bool = False


@dataclass(frozen=True, kw_only=True)
class Einsum(Operation):
    equation: str
    bias_dims: str | None = None


@dataclass(frozen=True, kw_only=True)
class Dot(Operation):
    """For each sample, the product of two inputs along one axis of each."""

    dims: Sizes
    normalize: bool = False
    eps: float | None = None


@dataclass(frozen=True, kw_only=True)
class Embedding(Operation):
    num_embeddings: int | None = None
    embedding_dim: int | None = None
    mask_zero: bool = False


@dataclass(frozen=True, kw_only=True)
class Unembedding(Operation):
    """The scores of a table's rows, with a bound that they approach as tanh does."""

    num_embeddings: int | None = None
    soft_cap: float | None = None


@dataclass(frozen=True, kw_only=True)
class MultiheadAttention(Operation):
    """Its inputs are the queries, the values, and perhaps the keys."""

    num_heads: int | None = None
    num_key_heads: int | None = None
    """If groups of the queries' heads share their keys and values."""
    head_dim: int | None = None
    value_dim: int | None = None
    output_shape: Sizes | None = None
    dims: Sizes | None = None
    dropout: float | None = None
    sliding_window: int | None = None
    is_causal: bool = False
    need_weights: bool = False
    """Whether the attention's weights are a second output."""
    has_gate: bool = False
    zeroes_masked: bool = False


@dataclass(frozen=True, kw_only=True)
class Attention(Operation):
    """One head with no projections. Inputs and settings are as `MultiheadAttention` has them."""

    score: str
    """`dot`, `concat` or `additive`."""
    dropout: float | None = None
    is_causal: bool = False
    need_weights: bool = False
    zeroes_masked: bool = False


# Windows that slide over a feature map.


@dataclass(frozen=True, kw_only=True)
class Window(Operation):
    """Each of its sizes has a number for each spatial axis."""

    kernel_size: Sizes | None
    stride: Sizes
    padding: Padding
    dilation: Sizes
    channels_first: bool = False

    @property
    def reaches(self) -> Sizes:
        """How far its kernel spans along each axis."""
        pairs = zip(self.kernel_size or (), self.dilation, strict=True)
        return tuple((size - 1) * dilation + 1 for size, dilation in pairs)


def split_margin(total: int) -> tuple[int, int]:
    """Padding at the start and at the end. TensorFlow puts an odd row or column at the end."""
    return total // 2, total - total // 2


@dataclass(frozen=True, kw_only=True)
class Conv(Window):
    out_channels: int | None = None
    groups: int | None = 1
    depth_multiplier: int | None = None
    """If it is depthwise, and then the builder fills in its `groups` and `out_channels`."""


@dataclass(frozen=True, kw_only=True)
class SeparableConv(Window):
    out_channels: int | None = None
    depth_multiplier: int = 1


@dataclass(frozen=True, kw_only=True)
class ConvTranspose(Window):
    """Its `padding` is cut from the result, and its `output_padding` is added at the end."""

    out_channels: int | None = None
    output_padding: Sizes | None = None
    is_sized: bool = False
    """Whether a second input tells the shape of its result, and so what is cut off."""


@dataclass(frozen=True, kw_only=True)
class LocallyConnected(Window):
    """A convolution with a kernel of its own at each position."""

    out_channels: int | None = None


@dataclass(frozen=True, kw_only=True)
class MaxPool(Window):
    """Padding never wins."""


@dataclass(frozen=True, kw_only=True)
class AvgPool(Window):
    count_include_pad: bool | None = False


@dataclass(frozen=True)
class AdaptivePool(Function):
    """`adaptive_avg_pool` or `adaptive_max_pool`."""

    size: Sizes
    channels_first: bool = False


@dataclass(frozen=True, kw_only=True)
class CenterCrop(Operation):
    """An image that is too small is cut to the proportions of `size`, and enlarged."""

    size: Sizes
    channels_first: bool = False


@dataclass(frozen=True, kw_only=True)
class Interpolate(Operation):
    mode: str
    size: Sizes | None = None
    """Without this and `scale_factor`, the second input has it."""
    scale_factor: Sizes | None = None
    align_corners: bool | None = False
    half_pixel_centers: bool | None = True
    antialias: bool = False
    fit: str | None = None
    """Whether the image is first brought to the new proportions, by `crop` or by `pad`."""
    fill_value: float | None = None
    channels_first: bool = False


@dataclass(frozen=True, kw_only=True)
class Blocks(Function):
    """`depth_to_space`, `space_to_batch` or their inverses. PyTorch's shuffles order otherwise."""

    block_size: Sizes
    padding: Margins | None = None
    channels_first: bool = False


@dataclass(frozen=True, kw_only=True)
class Unfold(Window):
    """The elements of each window become the channels of its position."""


# Signals.


@dataclass(frozen=True, kw_only=True)
class Spectrogram(Operation):
    """Its weights are the waves with which each channel is convolved."""

    window: Conv
    mode: str
    keeps_channels: bool = False
    """Whether they stay an axis of their own, after the frequencies."""


@dataclass(frozen=True, kw_only=True)
class MelSpectrogram(Operation):
    n_fft: int
    win_length: int
    hop_length: int
    window: str
    n_mels: int
    sample_rate: float
    f_min: float
    f_max: float
    power: float
    top_db: float | None
    """None unless it gives decibels."""
    min_power: float
    ref_power: float


@dataclass(frozen=True, kw_only=True)
class AutoContrast(Operation):
    """It stretches each channel of each image to this range."""

    low: float
    high: float


# Normalisations.


@dataclass(frozen=True, kw_only=True)
class Norm(Operation):
    """Its weights run along `dims`."""

    eps: float | None
    dims: Sizes = (-1,)


@dataclass(frozen=True, kw_only=True)
class BatchNorm(Norm):
    momentum: float | None = None
    """The share of a new batch, as in PyTorch. Keras states the rest."""
    training: bool = False
    """Whether the model calls it so that it uses each batch's statistics at inference too."""


@dataclass(frozen=True, kw_only=True)
class LayerNorm(Norm):
    rms_scaling: bool = False
    """It divides by the deviation from the mean and does not centre, so it is no `RmsNorm`."""


@dataclass(frozen=True, kw_only=True)
class RmsNorm(Norm):
    """It divides by the root of the mean square."""


@dataclass(frozen=True, kw_only=True)
class GroupNorm(Norm):
    num_groups: int | None
    """It is -1 for a group of each channel, until the builder knows their number."""


@dataclass(frozen=True, kw_only=True)
class Standardize(Norm):
    """It uses a fixed mean and variance, which are its weights unless they are stated here."""

    mean: float | tuple[float, ...] | None = None
    variance: float | tuple[float, ...] | None = None
    invert: bool = False


@dataclass(frozen=True, kw_only=True)
class LocalResponseNorm(Operation):
    size: int
    alpha: float
    beta: float
    k: float


@dataclass(frozen=True, kw_only=True)
class Normalize(Operation):
    """It divides by the length, or by `eps` if that is more."""

    dims: Sizes
    eps: float = 1e-6


# Sequences.


@dataclass(frozen=True, kw_only=True)
class Recurrent(Function):
    """`lstm`, `gru`, `rnn` or `conv_lstm`. Further inputs and outputs are states."""

    hidden_size: int | None = None
    activation: Activation | None = None
    gate_activation: Activation | None = None
    reset_after: bool | None = None
    forget_bias: float | None = None
    """What a cell of TF1 adds to its forget gate, outside its bias."""
    gates: tuple[str, ...] | None = None
    """Their order in a joined kernel."""
    cell_clip: float | None = None
    proj_clip: float | None = None
    """A bound that the graph computes is NaN."""
    return_sequences: bool | None = None
    return_state: bool = False
    go_backwards: bool = False
    stateful: bool = False
    time_major: bool = False
    zeroes_masked: bool = False
    """Whether a step that the mask hides gives zeros, and not the output before it."""
    dropout: float | None = None
    recurrent_dropout: float | None = None
    conv: Conv | None = None
    below: tuple[Recurrent, ...] | None = None
    """The cells that it is stacked upon, first to last."""
    cell_name: str | None = None
    """What the parts of its weights call it, if it is one of a stack."""
    backward: Recurrent | None = None
    merge: str | None = None
    """How the two directions are joined: `concat`, `sum`, `mul`, `ave`, or `none`."""


# Moving elements.


@dataclass(frozen=True, kw_only=True)
class Reduce(Function):
    """Such as `mean`, `amax` or `argmax`. Global pooling is one."""

    dims: Sizes | None
    """None stands for all, until the builder knows how many there are."""
    keepdim: bool = False


@dataclass(frozen=True)
class Accumulate(Function):
    """`cumsum` or `cumprod`."""

    dim: int
    exclusive: bool = False
    reverse: bool = False


@dataclass(frozen=True, kw_only=True)
class Topk(Operation):
    """Along the last axis. Its outputs are the values and their indexes."""

    k: int


@dataclass(frozen=True, kw_only=True)
class Rfft(Operation):
    """Over the last axes, which are cut or padded to `lengths`."""

    lengths: Sizes


@dataclass(frozen=True, kw_only=True)
class Reshape(Operation):
    shape: tuple[int | None, ...] | None
    """A size that is None is the batch's in Keras, and else comes from the second input."""


@dataclass(frozen=True, kw_only=True)
class Flatten(Operation):
    moves_channels_last: bool = False
    """Keras's does so first, if it is told that they come first."""


@dataclass(frozen=True, kw_only=True)
class MergeTime(Operation):
    """The axes after the batch become more of it."""

    dims: int


@dataclass(frozen=True, kw_only=True)
class SplitTime(Operation):
    """It undoes a `MergeTime`. A second input has the sizes that were merged, if one is free."""

    dims: int


@dataclass(frozen=True, kw_only=True)
class Squeeze(Operation):
    dims: Sizes | None


@dataclass(frozen=True, kw_only=True)
class Unsqueeze(Operation):
    dim: int | None


@dataclass(frozen=True, kw_only=True)
class Permute(Operation):
    dims: Sizes


@dataclass(frozen=True)
class Movedim(Function):
    """`movedim` or `transpose`, until the builder knows the rank and makes it a `Permute`."""

    source: Sizes
    destination: Sizes


@dataclass(frozen=True, kw_only=True)
class Flip(Operation):
    dims: Sizes


@dataclass(frozen=True, kw_only=True)
class FlipSequences(Operation):
    """It reverses the first steps of each sample. A second input has their numbers."""

    dim: int
    batch_dim: int


@dataclass(frozen=True, kw_only=True)
class Band(Operation):
    """It keeps so many diagonals of each matrix on either side, or all if that is negative."""

    below: int
    above: int


@dataclass(frozen=True, kw_only=True)
class Roll(Operation):
    shifts: Sizes
    dims: Sizes


@dataclass(frozen=True, kw_only=True)
class Cat(Operation):
    dim: int | None


@dataclass(frozen=True, kw_only=True)
class Stack(Operation):
    dim: int


@dataclass(frozen=True, kw_only=True)
class Split(Operation):
    """Into equal `chunks`, unless it has `sizes`."""

    dim: int | None
    chunks: int
    sizes: Sizes | None = None


@dataclass(frozen=True, kw_only=True)
class Unbind(Operation):
    dim: int
    chunks: int


@dataclass(frozen=True, kw_only=True)
class Slice(Operation):
    index: Index


@dataclass(frozen=True, kw_only=True)
class Pad(Operation):
    """Its `padding` begins at the axis `first_dim`. A negative one crops."""

    padding: Margins | None
    """None if the second input has it. A last input is the value to pad with."""
    first_dim: int = 0
    mode: str = "constant"


@dataclass(frozen=True, kw_only=True)
class Tile(Operation):
    repeats: tuple[int | None, ...]
    """One that is None comes from the second input."""


@dataclass(frozen=True, kw_only=True)
class Expand(Operation):
    shape: tuple[int | None, ...]
    """A size that is None comes from the second input."""


@dataclass(frozen=True, kw_only=True)
class RepeatInterleave(Operation):
    repeats: int
    dim: int


@dataclass(frozen=True, kw_only=True)
class RepeatVector(Operation):
    """It makes a sequence of `steps` equal vectors."""

    steps: int


@dataclass(frozen=True, kw_only=True)
class IndexSelect(Operation):
    dim: int | None


@dataclass(frozen=True, kw_only=True)
class GatherNd(Operation):
    """The last axis of its second input holds indexes into the first axes of the first."""


@dataclass(frozen=True, kw_only=True)
class TakeAlongDim(Operation):
    """Its second input has the indexes. Axes that this lacks at its end are taken whole."""

    dim: int


@dataclass(frozen=True, kw_only=True)
class OneHot(Operation):
    """Two further inputs are what stands for one and for zero."""

    num_classes: int | None
    dim: int = -1
    replaces_single: bool = False
    """Whether the classes take the place of a last axis of size 1."""


@dataclass(frozen=True, kw_only=True)
class CountTokens(Operation):
    """How often each class occurs along the last axis, or with `is_binary`, whether it does."""

    num_classes: int
    is_binary: bool = False


@dataclass(frozen=True, kw_only=True)
class Arange(Operation):
    """Its inputs are the start, the end and the step."""


@dataclass(frozen=True, kw_only=True)
class FullLike(Operation):
    value: float
    dtype: str | None = None


@dataclass(frozen=True, kw_only=True)
class Size(Operation):
    """Its input's shape, as a vector."""


@dataclass(frozen=True, kw_only=True)
class SizeOf(Operation):
    """One element of that."""

    dim: int


@dataclass(frozen=True, kw_only=True)
class Nonzero(Operation):
    """A row of indexes for each element that is true."""


@dataclass(frozen=True)
class Control(Function):
    """A step of a loop or a branch: `enter`, `switch`, `merge`, `next_iteration` or `exit`.

    A loop's body stands once between its `enter` and `exit` nodes, without the edges back.
    """


# Control flow, as a port sees it.


@dataclass(frozen=True, kw_only=True)
class Branch(Operation):
    """Its inputs are a condition, its result if that holds, and its result if not."""


@dataclass(frozen=True, kw_only=True)
class Loop(Operation):
    """Its outputs are the last values of its variables.

    Its inputs are their first values, then each `Carried`, then their values after a step, and
    last the condition on which it goes on.
    """


@dataclass(frozen=True, kw_only=True)
class Carried(Operation):
    """A loop's variable at the start of any step. Its input is the first value."""


@dataclass(frozen=True, kw_only=True)
class EmptyList(Operation):
    """Its input is the length. A list that is filled counts as a tensor of one more axis."""


@dataclass(frozen=True, kw_only=True)
class SetItem(Operation):
    """Its inputs are a list, a place and the new item."""


@dataclass(frozen=True, kw_only=True)
class Length(Operation):
    """That of a list."""
