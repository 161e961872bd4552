"""The kernels of convolutions: their layouts, and the signs that tell a depthwise one."""

from __future__ import annotations

import re
from enum import Enum, auto

from lightconv.core.expression import Expr, flip, permute, reshape
from lightconv.core.role import Origin
from lightconv.graph.model import Use
from lightconv.torch.layouts import (
    DEPTHWISE_KERNELS,
    POINTWISE_KERNELS,
    kernel_axes,
    outputs_first_axes,
)
from lightconv.torch.model import SourceLayer, SourceWeight

_DEFAULT_DEPTHWISE_NAME = re.compile(r"depthwise_conv[12]d(?:_\d+)?")
_DEPTHWISE_NAME = re.compile(r"depthwise|(?:^|_)dw(?:conv)?\d*(?:_|$)", re.IGNORECASE)
_DEFAULT_PLAIN_NAME = re.compile(r"conv[123]d(?:_transpose)?(?:_\d+)?")
_TRANSPOSED_NAME = re.compile(r"transpose|deconv|tconv|convt(?![a-z])|^up|_up", re.IGNORECASE)
_FLAX_NAME = re.compile(r"(?P<kind>[A-Z][A-Za-z]*)_\d+")
_STACKED_SCOPE = re.compile(r"(?:^|/)(?:Checkpoint)?(?:Scan|Vmap)[A-Z]")
_PROJECTION_NAME = re.compile(r"^(?:query|key|value|out|q|k|v|kv|qkv)$")
_CONV_NAME = re.compile(r"conv", re.IGNORECASE)


def is_separable(layer: SourceLayer) -> bool:
    return bool(layer.first_of(DEPTHWISE_KERNELS) and layer.first_of(POINTWISE_KERNELS))


def conv_weight(kernel: SourceWeight, use: Use, layer: SourceLayer) -> Expr:
    """A plain, transposed or depthwise kernel in PyTorch's layout."""
    value, rank = kernel.value, kernel.rank
    if use is Use.DEPTHWISE:
        # Channels and multiplier merge first, which keeps each channel's filters together.
        *window, channels, multiplier = kernel.shape
        if kernel.role.outputs_first:
            window, channels = [*window[1:], channels], 1
        value = reshape(value, (*window, 1, channels * multiplier))
        value = permute(value, kernel_axes(rank))
    elif not kernel.role.outputs_first:
        value = permute(value, kernel_axes(rank))
    else:
        first, second, *window = outputs_first_axes(rank)
        # PyTorch has a transposed convolution's inputs first.
        is_transposed = use is Use.TRANSPOSED_CONVOLUTION
        value = permute(
            value, (second, first, *window) if is_transposed else (first, second, *window)
        )
    if layer.told.is_theano and use is not Use.DEPTHWISE:
        # For a depthwise kernel, Keras made up for Theano's flip at every call.
        for axis in range(2, rank):
            value = flip(value, axis)
    return value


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
    if layer.is_called(_DEFAULT_PLAIN_NAME):
        return Signs.PLAIN
    is_pointwise = set(window) == {1}
    if layer.mentions(_DEPTHWISE_NAME) and not is_pointwise:
        return Signs.PROBABLY_DEPTHWISE
    if origin is Origin.TF1:
        return Signs.PLAIN
    # A multiplier of 1 is the rule for depthwise layers, and one filter is rare among the others.
    is_usual = multiplier == 1 and not layer.mentions(_TRANSPOSED_NAME)
    return Signs.PROBABLY_DEPTHWISE if is_usual else Signs.PROBABLY_PLAIN


def why_in_doubt(kernel: SourceWeight, layer: SourceLayer) -> str | None:
    """Why a kernel of rank 3 to 5 that is known only by its leaf may not have Keras's axes."""
    may_be_flax = layer.may_be_flax and kernel.part == "kernel"
    if may_be_flax and (reason := _why_flax_differs(kernel, layer)):
        return reason
    # A bias rules out Keras's other layers of this rank, but not Flax's DenseGeneral.
    is_unconfirmed = layer.bias is None or may_be_flax
    if kernel.rank == 3 and is_unconfirmed and not layer.mentions(_CONV_NAME):
        return "only its rank suggests a Conv1D; an einsum's kernel or stacked ones look the same"
    return None


def _why_flax_differs(kernel: SourceWeight, layer: SourceLayer) -> str | None:
    """Flax calls all its kernels `kernel`, and a layer that has no name after its class."""
    bias, (*_, last_but_one, last) = layer.bias, kernel.shape
    has_keras_bias = bias is not None and last != last_but_one and bias.shape == (last_but_one,)
    is_keras = has_keras_bias or layer.is_called(_DEFAULT_PLAIN_NAME)
    if layer.mentions(_TRANSPOSED_NAME) and not is_keras:
        return "may be a transposed convolution's, whose axes Flax and Keras store differently"
    classes = [found["kind"] for found in map(_FLAX_NAME.fullmatch, layer.own_names) if found]
    if classes and classes[0] != "Conv":
        return f"a kernel of Flax's {classes[0]} that is no matrix, or several stacked by scan"
    if _STACKED_SCOPE.search(layer.name) or (bias is None and kernel.rank == 5):
        return "may be several kernels that Flax's scan has stacked"
    is_projection = layer.sounds_dense or layer.mentions(_PROJECTION_NAME)
    if bias is None and is_projection and not layer.mentions(_CONV_NAME):
        return "may be the kernel of Flax's DenseGeneral, or several stacked by scan"
    return None
