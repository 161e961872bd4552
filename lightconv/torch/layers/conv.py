"""The kernels of convolutions: their layouts, and the signs that tell a depthwise one."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from enum import Enum, auto

from lightconv.core.expression import Expr, flip, permute, reshape
from lightconv.core.role import Origin, Use
from lightconv.torch.model import SourceLayer, Weight

DEPTHWISE_PARTS = ("depthwise_kernel", "depthwise_weights")
POINTWISE_PARTS = ("pointwise_kernel", "pointwise_weights")

_DEFAULT_DEPTHWISE_NAME = re.compile(r"depthwise_conv[12]d(?:_\d+)?")
_DEPTHWISE_NAME = re.compile(r"depthwise|(?:^|_)dw(?:conv)?\d*(?:_|$)", re.IGNORECASE)
_OTHER_NAME = re.compile(r"^conv[123]d(?:_\d+)?$|transpose|deconv|pointwise", re.IGNORECASE)


def is_separable(layer: SourceLayer) -> bool:
    return bool(layer.first_of(DEPTHWISE_PARTS) and layer.first_of(POINTWISE_PARTS))


def torch_order(rank: int) -> tuple[int, ...]:
    """A kernel's axes in PyTorch's order: the last, the last but one, then the spatial ones."""
    return (rank - 1, rank - 2, *range(rank - 2))


def conv_weight(kernel: Weight, use: Use, layer: SourceLayer) -> Expr:
    """A plain, transposed or depthwise kernel in PyTorch's layout."""
    value, rank = kernel.value, kernel.rank
    if use is Use.DEPTHWISE:
        # Channels and multiplier merge first, which keeps each channel's filters together.
        *window, channels, multiplier = kernel.shape
        if kernel.role.outputs_first:
            window, channels = [*window[1:], channels], 1
        value = reshape(value, (*window, 1, channels * multiplier))
        value = permute(value, torch_order(rank))
    elif not kernel.role.outputs_first:
        value = permute(value, torch_order(rank))
    elif use is Use.TRANSPOSED_CONVOLUTION:
        value = permute(value, (rank - 1, *range(rank - 1)))
    else:
        value = permute(value, (0, rank - 1, *range(1, rank - 1)))
    if layer.settings.get("backend") == "theano":
        # Theano convolves, where TensorFlow and PyTorch correlate.
        for axis in range(2, rank):
            value = flip(value, axis)
    return value


def remarks(settings: Mapping[str, object], use: Use) -> Iterator[str]:
    """What the convolution does that its twin will not do by default."""
    strides = _sizes(settings.get("strides"))
    dilation = _sizes(settings.get("dilation_rate"))
    needs = [f"stride={strides}"] if strides else []
    needs += [f"dilation={dilation}"] if dilation else []
    if settings.get("groups", 1) != 1:
        needs.append(f"groups={settings['groups']}")
    padding = settings.get("padding")
    if padding == "causal":
        needs.append("all its padding before the sequence (`causal`)")
    elif padding == "same" and use is Use.TRANSPOSED_CONVOLUTION:
        needs.append("its output cut to the input's size times the stride (`same`)")
    elif padding == "same" and strides:
        needs.append("TensorFlow's `same` padding, which puts an odd row or column at the end")
    elif padding == "same":
        needs.append('padding="same"')
    if needs:
        yield f"The twin of {{layers}} needs {' and '.join(needs)}."


def _sizes(setting: object) -> tuple[object, ...] | None:
    """A setting with one size for each spatial axis, or None if they are all 1."""
    sizes = tuple(setting) if isinstance(setting, list | tuple) else ()
    return sizes if any(size != 1 for size in sizes) else None


class Signs(Enum):
    """What a kernel's names and shapes say, where neither a class nor a graph tells its kind."""

    PLAIN = auto()
    """Plain or transposed, which are laid out alike."""
    DEPTHWISE = auto()
    PROBABLY_PLAIN = auto()
    """Nothing speaks for a depthwise one, but nothing rules it out."""
    UNKNOWN = auto()


def signs(kernel: Weight, layer: SourceLayer) -> Signs:
    """What kind of convolution has this `kernel` or `weights` of rank 3 to 5.

    A depthwise kernel is [k…, channels, multiplier], and its bias has channels * multiplier values.
    A plain one's bias fits its last axis, and a transposed one's the last but one.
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
    if layer.mentions(_OTHER_NAME):
        return Signs.PLAIN
    is_pointwise = set(window) == {1}
    if layer.mentions(_DEPTHWISE_NAME) and not is_pointwise:
        return Signs.DEPTHWISE if multiplier == 1 else Signs.UNKNOWN
    if origin is Origin.TF1:
        return Signs.PLAIN
    # A multiplier of 1 is the rule for depthwise layers, and one filter is rare among the others.
    if multiplier == 1 and (origin is Origin.KERAS_3 or layer.bias is not None):
        return Signs.UNKNOWN
    return Signs.PROBABLY_PLAIN


def may_not_be_conv1d(kernel: Weight, layer: SourceLayer) -> bool:
    """Whether only its rank makes it a Conv1D. Without a bias, other layers look just the same."""
    says_conv = any("conv" in name.lower() for name in layer.own_names)
    return kernel.rank == 3 and layer.bias is None and not says_conv
