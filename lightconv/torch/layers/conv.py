"""Convolutions: their twins, their kernels' layouts, and the signs that tell a depthwise one."""

from __future__ import annotations

import re
from dataclasses import replace
from enum import Enum, auto

from lightconv.core.expression import Expr, flip, permute, reshape
from lightconv.core.role import Origin
from lightconv.graph import operations as ops
from lightconv.graph.model import Use
from lightconv.graph.shapes import spatial
from lightconv.torch.call import Call
from lightconv.torch.code import DEFAULTS, Variable, constructor, invoke, one_or_all
from lightconv.torch.layers import padding
from lightconv.torch.layers.products import linear_layer
from lightconv.torch.layouts import (
    DEPTHWISE_KERNELS,
    POINTWISE_KERNELS,
    kernel_axes,
    outputs_first_axes,
)
from lightconv.torch.model import NoTwin, SourceLayer, SourceWeight

_DEFAULT_DEPTHWISE_NAME = re.compile(r"depthwise_conv[12]d(?:_\d+)?")
_DEPTHWISE_NAME = re.compile(r"depthwise|(?:^|_)dw(?:conv)?\d*(?:_|$)", re.IGNORECASE)
DEFAULT_PLAIN_NAME = re.compile(r"conv[123]d(?:_transpose)?(?:_\d+)?")
TRANSPOSED_NAME = re.compile(r"transpose|deconv|tconv|convt(?![a-z])|^up|_up", re.IGNORECASE)
CONV_NAME = re.compile(r"conv", re.IGNORECASE)
_OF_SEQUENCES = (ops.LayerNorm, ops.Dropout, ops.Conv, ops.Linear, ops.Elementwise, ops.Recurrent)


def conv(call: Call, window: ops.Conv) -> Variable:
    if call.count > 1:
        return _with_computed_kernel(call, window)
    is_depthwise = window.depth_multiplier is not None
    part = "depthwise_kernel" if "depthwise_kernel" in call.node.weights else "kernel"
    weight = weight_of(call, part, Use.DEPTHWISE if is_depthwise else Use.CONVOLUTION, window)
    outputs, inputs_of_group = weight.shape[:2]
    groups = outputs // window.depth_multiplier if window.depth_multiplier else window.groups or 1
    bias = _bias(call, outputs)
    if _is_dense(call, window) and groups == 1:
        return linear_layer(call, call.floats(), reshape(weight, weight.shape[:2]), bias)

    x = call.feature_map(len(window.stride), window.channels_first)
    x, sides = padding.before_window(call, x, window)
    made_by = constructor(
        f"nn.Conv{len(window.stride)}d",
        sizes_of(inputs_of_group * groups, outputs, window),
        **settings_of(window, sides),
        groups=groups,
        bias=bias is not None,
    )
    is_pointwise = set(weight.shape[2:]) == {1}
    variant = "grouped" if groups > 1 else "pointwise" if is_pointwise else ""
    return call.apply(replace(made_by, variant=variant), x, {"weight": weight, "bias": bias})


def _with_computed_kernel(call: Call, window: ops.Conv) -> Variable:
    """As with spectral normalisation, or a kernel that another network gives."""
    rank = len(window.stride)
    is_as_in_tensorflow = call.shape(1)[:rank] == window.kernel_size
    if call.count > 2 or "kernel" in call.node.weights or not is_as_in_tensorflow:
        raise NoTwin("the graph computes its kernel or its bias")
    if window.depth_multiplier:
        kernel = call.let(f"{call.floats(1)}.flatten(2).movedim(2, 0).unsqueeze(1)")
    else:
        kernel = call.floats(1, kernel_axes(rank + 2))
    bias = call.optional_weight("bias")
    held = [call.parameter(reshape(bias, (bias.size,)), "_bias")] if bias else []
    x, sides = padding.before_window(call, call.feature_map(rank, window.channels_first), window)
    settings = {**settings_of(window, sides), "groups": window.groups}
    stated = {key: value for key, value in settings.items() if str(value) != DEFAULTS[key]}
    return call.let(invoke(f"F.conv{rank}d", x, kernel, *held, **stated), x)


def separable_conv(call: Call, window: ops.SeparableConv) -> Variable:
    rank = len(window.stride)
    depthwise = weight_of(call, "depthwise_kernel", Use.DEPTHWISE, window)
    one_position = replace(window, kernel_size=(1,) * rank)
    pointwise = weight_of(call, "pointwise_kernel", Use.CONVOLUTION, one_position)
    outputs = pointwise.shape[0]
    bias = _bias(call, outputs)
    x, sides = padding.before_window(call, call.feature_map(rank, window.channels_first), window)
    made_by = constructor(
        f"SeparableConv{rank}d",
        sizes_of(depthwise.shape[0] // window.depth_multiplier, outputs, window),
        **settings_of(window, sides),
        depth_multiplier=window.depth_multiplier,
        bias=bias is not None,
    )
    tensors = {"depthwise.weight": depthwise, "pointwise.weight": pointwise, "pointwise.bias": bias}
    return call.apply(made_by, x, tensors)


def conv_transpose(call: Call, window: ops.ConvTranspose) -> Variable:
    """PyTorch crops both ends alike, and can give some back at the end. More is cut off after."""
    rank = len(window.stride)
    if isinstance(window.padding, str) or len(call.node.inputs[0].shape or ()) not in (0, rank + 2):
        raise NoTwin("the file does not tell the size of its result")
    if call.count > 1 and not (window.is_sized or _only_takes_sizes(call)):
        raise NoTwin("the graph computes its kernel or its bias")
    weight = weight_of(call, "kernel", Use.TRANSPOSED_CONVOLUTION, window)
    inputs, outputs = weight.shape[:2]
    bias = _bias(call, outputs)
    if window.is_sized:  # It gives as much as could be asked for.
        spare = tuple(stride - 1 for stride in window.stride)
        window = replace(window, padding=((0, 0),) * rank, output_padding=spare)
    assert not isinstance(window.padding, str)
    pairs = zip(window.padding, window.output_padding or (0,) * rank, strict=True)
    given_back = [start - end + added for (start, end), added in pairs]
    axes = zip(given_back, window.stride, window.dilation, strict=True)
    if any(size >= max(steps) for size, *steps in axes):
        raise NoTwin("its output_padding is as large as its stride")
    made_by = constructor(
        f"nn.ConvTranspose{rank}d",
        sizes_of(inputs, outputs, window),
        **settings_of(window, tuple(start for start, _ in window.padding)),
        output_padding=one_or_all([max(size, 0) for size in given_back]),
        bias=bias is not None,
    )
    x = call.feature_map(rank, window.channels_first)
    x = call.apply(made_by, x, {"weight": weight, "bias": bias})
    if window.is_sized:
        size = spatial(call.sizes(1, rank + 2), window.channels_first)
        return call.let(invoke("crop_transposed", x, size, window.stride), x)
    surplus = {dim: (0, -size) for dim, size in enumerate(given_back, start=2) if size < 0}
    return padding.cropped(call, x, surplus) if surplus else x


def locally_connected(call: Call, window: ops.LocallyConnected) -> Variable:
    """Its kernel is [positions, window and inputs, outputs] in Keras's first implementation."""
    kernel, result = call.weight("kernel"), call.node.output.shape or ()
    if len(kernel.shape) != 3 or window.channels_first or not all(result[1:] or [None]):
        raise NoTwin("it is not of Keras's first implementation, with its channels last")
    *positions, outputs = (size or 0 for size in result[1:])
    x, sizes = call.floats(), window.kernel_size or ()
    for dim, (size, stride) in enumerate(zip(sizes, window.stride, strict=True), start=1):
        x = call.let(f"{x}.unfold({dim}, {size}, {stride})")
    weight = call.parameter(
        reshape(kernel, (*positions, *sizes, call.size(-1), outputs)), "_weight"
    )
    places, offsets = "hw"[: len(sizes)], "kl"[: len(sizes)]
    equation = f'"b{places}i{offsets},{places}{offsets}io->b{places}o"'
    x = call.let(invoke("torch.einsum", equation, x, weight))
    bias = call.optional_weight("bias")
    return call.let(f"{x} + {call.parameter(bias, '_bias')}") if bias else x


def sizes_of(inputs: int, outputs: int, window: ops.Window) -> dict[str, object]:
    """The positional arguments of a convolution's class."""
    kernel_size = one_or_all(window.kernel_size or ())
    return {"in_channels": inputs, "out_channels": outputs, "kernel_size": kernel_size}


def settings_of(window: ops.Window, sides: ops.Sizes) -> dict[str, object]:
    """The keywords of a convolution's class that place its windows."""
    stated = {"stride": window.stride, "padding": sides, "dilation": window.dilation}
    return {key: one_or_all(sizes) for key, sizes in stated.items()}


def weight_of(call: Call, part: str, use: Use, window: ops.Window) -> Expr:
    """One of a node's kernels, in PyTorch's layout."""
    if part == "kernel" and "W" in call.node.weights:
        part, kernel = "W", _keras_1_kernel(call.weight("W"), window)
    else:
        kernel = call.weight(part)
    outputs_first = call.node.weights[part].outputs_first
    weight = in_layout(kernel, use, outputs_first=outputs_first, is_theano=call.is_theano(part))
    return reshape(weight, (*weight.shape[:2], *(window.kernel_size or ())))


def _keras_1_kernel(stored: Expr, window: ops.Window) -> Expr:
    """It had its outputs first if the channels were, and a 1-D one had a further axis of size 1."""
    sizes = window.kernel_size or ()
    outputs_first = window.channels_first
    if len(sizes) == 1:
        outputs = getattr(window, "out_channels", None)
        is_last = stored.shape[:2] == (*sizes, 1) and stored.shape[-1] == outputs
        outputs_first = stored.shape[2:] == (*sizes, 1) and stored.shape[0] == outputs
        if is_last == outputs_first:
            raise NoTwin("the shape of its kernel does not tell the order of its axes")
    if outputs_first:
        stored = permute(stored, (*range(2, len(stored.shape)), 1, 0))
    return reshape(stored, (*sizes, *stored.shape[-2:]))


def _bias(call: Call, outputs: int) -> Expr | None:
    bias = call.optional_weight("bias")
    return bias and reshape(bias, (outputs,))


def _is_dense(call: Call, window: ops.Conv) -> bool:
    """Whether it reads one step at a time of a sequence that has its features last, as attention's.

    As a convolution it would need two moves of axes.
    """
    is_of_one_step = (window.kernel_size, window.stride) == ((1,), (1,))
    source = call.node.inputs[0].node
    follows_sequence = source is not None and isinstance(source.operation, _OF_SEQUENCES)
    is_last = not window.channels_first and not call.held().axes
    return is_of_one_step and is_last and follows_sequence and window.padding == ((0, 0),)


def _only_takes_sizes(call: Call) -> bool:
    """Whether its further input is its result's shape, which the crop already accounts for."""
    return call.count == 2 and "kernel" in call.node.weights and call.shape(1) == (call.rank(),)


def is_separable(layer: SourceLayer) -> bool:
    return bool(layer.first_of(DEPTHWISE_KERNELS) and layer.first_of(POINTWISE_KERNELS))


def in_layout(kernel: Expr, use: Use, *, outputs_first: bool, is_theano: bool) -> Expr:
    """A plain, transposed or depthwise kernel in PyTorch's layout."""
    rank = len(kernel.shape)
    if use is Use.DEPTHWISE:
        # Channels and multiplier merge first, which keeps each channel's filters together.
        *window, channels, multiplier = kernel.shape
        if outputs_first:
            window, channels = [*window[1:], channels], 1
        # Keras made up for Theano's flip of such a kernel at every call.
        return permute(reshape(kernel, (*window, 1, channels * multiplier)), kernel_axes(rank))
    first, second, *window = outputs_first_axes(rank) if outputs_first else kernel_axes(rank)
    if outputs_first and use is Use.TRANSPOSED_CONVOLUTION:
        first, second = second, first  # PyTorch has its inputs first.
    weight = permute(kernel, (first, second, *window))
    for axis in range(2, rank) if is_theano else ():
        weight = flip(weight, axis)
    return weight


def channels(value: Expr, kernel: SourceWeight, use: Use, layer: SourceLayer) -> tuple[int, int]:
    """The channels into and out of a convolution whose weight in PyTorch's layout is `value`."""
    first, second = value.shape[:2]
    if use is Use.DEPTHWISE:
        return first if kernel.role.outputs_first else kernel.shape[-2], first
    bias_fits_second = layer.bias is not None and layer.bias.shape == (second,)
    is_transposed = use is Use.TRANSPOSED_CONVOLUTION or bias_fits_second
    return (first, second) if is_transposed else (second, first)


class Signs(Enum):
    """What a kernel's names and shapes say, where neither a class nor a graph tells its kind."""

    PLAIN = auto()
    """Plain or transposed, which are laid out alike."""
    DEPTHWISE = auto()
    PROBABLY_PLAIN = auto()
    """Nothing speaks for a depthwise one, but nothing rules it out."""
    PROBABLY_DEPTHWISE = auto()


def signs(kernel: SourceWeight, layer: SourceLayer) -> Signs:
    """What kind of convolution has this `kernel` or `weights` of rank 3 to 5.

    A depthwise kernel is [k…, channels, multiplier], and its bias has channels * multiplier values.
    A plain one's bias fits its last axis, and a transposed one's the last but one. Of names, only
    those that Keras derives from its classes settle anything.
    """
    if layer.origin is not Origin.TF1 and layer.is_called(_DEFAULT_DEPTHWISE_NAME):
        return Signs.DEPTHWISE
    origin = layer.origin if kernel.part == "kernel" else Origin.TF1
    *window, channels, multiplier = kernel.shape
    # Keras has no three-dimensional depthwise layer, and with one channel the layouts are equal.
    if origin is Origin.PLAIN or len(window) > 2 or channels == 1 or kernel is not layer.kernel:
        return Signs.PLAIN
    if layer.bias is not None:
        if layer.bias.shape != (channels * multiplier,):
            return Signs.PLAIN
        if multiplier > 1:
            return Signs.DEPTHWISE
    if layer.is_called(DEFAULT_PLAIN_NAME):
        return Signs.PLAIN
    is_pointwise = set(window) == {1}
    if layer.mentions(_DEPTHWISE_NAME) and not is_pointwise:
        return Signs.PROBABLY_DEPTHWISE
    if origin is Origin.TF1:
        return Signs.PLAIN
    # A multiplier of 1 is the rule for depthwise layers, and one filter is rare among the others.
    is_usual = multiplier == 1 and not layer.mentions(TRANSPOSED_NAME)
    return Signs.PROBABLY_DEPTHWISE if is_usual else Signs.PROBABLY_PLAIN


def why_in_doubt(kernel: SourceWeight, layer: SourceLayer) -> str | None:
    """Why a kernel of rank 3 to 5 that is known only by its leaf may not have Keras's axes."""
    may_be_flax = layer.may_be_flax and kernel.part == "kernel"
    # A bias rules out Keras's other layers of this rank, but not Flax's DenseGeneral.
    is_unconfirmed = layer.bias is None or may_be_flax
    if kernel.rank == 3 and is_unconfirmed and not layer.mentions(CONV_NAME):
        return "only its rank suggests a Conv1D; an einsum's kernel or stacked ones look the same"
    return None
