"""The kernels of Flax and Haiku whose axes are not Keras's, and when a kernel may be one.

ConvTranspose                          (window…, in, out), and not flipped
ConvTranspose(transpose_kernel=True)   (window…, out, in), as Keras's
Haiku's ConvNDTranspose                (window…, out, in), and not flipped
DenseGeneral                           (inputs…, outputs…), with a bias of (outputs…)
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from lightconv.core.expression import flip, permute, reshape
from lightconv.core.spelling import option
from lightconv.torch.layers import conv
from lightconv.torch.layers.products import linear_weight
from lightconv.torch.layouts import kernel_axes
from lightconv.torch.model import (
    CONVOLUTION,
    DENSE,
    NONE,
    Choices,
    Left,
    NoTwin,
    Parameter,
    SourceLayer,
    SourceWeight,
)

_CLASS = re.compile(r"(?:Checkpoint|Remat|Scan|Vmap)*(?P<kind>[A-Z][A-Za-z]*)_\d+")
_HAIKU_TRANSPOSED = re.compile(r"conv(?:[123]_d|_nd)_transpose(?:_\d+)?")
_HAIKU_PLAIN = re.compile(r"(?:depthwise_)?conv(?:[123]_d|_nd)(?:_\d+)?")
_UPSAMPLING_SCOPE = re.compile(r"(?:^|/)(?:dec|gen|up)", re.IGNORECASE)
_EINSUM = re.compile(r"einsum", re.IGNORECASE)
_PROJECTION = re.compile(r"^(?:query|key|value|out|q|k|v|kv|qkv)$")


def require_twin(layer: SourceLayer) -> None:
    """Raise NoTwin for an einsum, and for the variables of Flax's WeightNorm and SpectralNorm."""
    if not layer.is_jax:
        return
    if layer.name.endswith("/kernel"):  # Theirs are named after the kernel that they rescale.
        raise NoTwin("rescales a kernel at each call, so that kernel is wrong without it")
    if layer.kernel and layer.mentions(_EINSUM):
        raise NoTwin("part of an einsum layer, whose equation decides its axes")


def recognises(layer: SourceLayer, choices: Choices) -> bool:
    kernel = layer.weights.get("kernel")
    is_ordinary = layer.may_be_flax and layer.weights.keys() <= {"kernel", "bias"}
    if not (kernel and is_ordinary and kernel.rank > 2 and kernel.value.dtype.is_float):
        return False
    return _is_transposed(kernel, layer, choices) or _is_dense_general(kernel, layer)


def convert(layer: SourceLayer, choices: Choices) -> Iterator[Parameter]:
    """The parameters of `nn.ConvTransposeNd` or `nn.Linear`."""
    kernel, bias = layer.weights["kernel"], layer.bias
    if _is_transposed(kernel, layer, choices):
        yield _transposed(kernel, layer, choices)
    else:
        assert bias
        value = linear_weight(kernel.value, input_axes=kernel.rank - bias.rank)
        yield Parameter(leaf="weight", value=value, weights=(kernel,), twin=DENSE)
    if bias:
        vector = reshape(bias.value, (bias.value.size,))
        yield Parameter(leaf="bias", value=vector, weights=(bias,), twin="bias")


def _class_of(layer: SourceLayer) -> str:
    """Flax names a layer after its class, unless it is given a name."""
    classes = (found["kind"] for found in map(_CLASS.fullmatch, layer.own_names) if found)
    return next(classes, "")


def _has_outputs_first(kernel: SourceWeight, layer: SourceLayer) -> bool | None:
    """Whether the bias shows that a kernel ends in (out, in). None if it shows nothing."""
    *_, last_but_one, last = kernel.shape
    if layer.bias is None or last == last_but_one:
        return None
    return layer.bias.shape == (last_but_one,)


def _is_transposed(kernel: SourceWeight, layer: SourceLayer, choices: Choices) -> bool:
    usual_biases = [(size,) for size in kernel.shape[-2:]]
    if kernel.rank > 5 or (layer.bias and layer.bias.shape not in usual_biases):
        return False
    if kernel.key in choices.transposed_keys:
        return True
    if layer.is_haiku:
        return layer.is_called(_HAIKU_TRANSPOSED) or bool(_has_outputs_first(kernel, layer))
    return _class_of(layer) == "ConvTranspose"


def _transposed(kernel: SourceWeight, layer: SourceLayer, choices: Choices) -> Parameter:
    """PyTorch's weight is (in, out, window…), and it flips the window as it applies it."""
    is_swapped = layer.is_haiku or _has_outputs_first(kernel, layer)
    if is_swapped is None:
        is_swapped = choices.transpose_kernel
    last, last_but_one, *window = kernel_axes(kernel.rank)
    channels = (last, last_but_one) if is_swapped else (last_but_one, last)
    value = permute(kernel.value, (*channels, *window))
    if layer.is_haiku or not is_swapped:
        for axis in range(2, kernel.rank):
            value = flip(value, axis)
    return Parameter(
        leaf="weight",
        value=value,
        weights=(kernel,),
        twin=CONVOLUTION,
        features=(value.shape[0], value.shape[1]),
        needs="transpose_kernel" if is_swapped is None else "",
    )


def _is_dense_general(kernel: SourceWeight, layer: SourceLayer) -> bool:
    """Only its bias tells where its inputs end. A stack of dense layers may have the same."""
    bias = layer.bias
    if bias is None or not 0 < bias.rank < kernel.rank or kernel.shape[-bias.rank :] != bias.shape:
        return False
    may_be_stack = bias.rank > 1 and kernel.shape[0] == bias.shape[0]
    return _class_of(layer) == "DenseGeneral" or (
        layer.is_jax and bias.rank > 1 and not may_be_stack
    )


def doubt(kernel: SourceWeight, layer: SourceLayer, choices: Choices) -> Left | None:
    """Why a kernel of rank 3 to 5 in a tree of arrays may be no plain convolution's."""
    if not (layer.may_be_flax and kernel.part == "kernel"):
        return None

    def left(reason: str, remedy: str = "") -> Left:
        return Left(weight=kernel, reason=reason, remedy=remedy, may_be_kernel=True, leaf="weight")

    kind = _class_of(layer)
    if kind not in ("", "Conv"):
        return left(f"a kernel of Flax's {kind} that is no matrix, or several stacked by scan")
    if not (kind or choices.rest_is_not_transposed) and _may_be_transposed(kernel, layer):
        return left(
            "may be a transposed convolution's, whose axes Flax and Keras store differently",
            "Name the layers that are transposed convolutions of Flax or Haiku, as in "
            f"{option(transposed=f'NAME,{NONE}')}. If none is, pass {option(transposed=NONE)}.",
        )
    if layer.bias is None and kernel.rank == 5 and not choices.rest_is_not_stacked:
        return left(
            "may be several kernels that Flax's scan has stacked",
            f"Pass {option(scan='SCOPE')} for a stack, or {option(scan=NONE)} if there is none.",
        )
    # Other libraries call any array `w`, such as an einsum's.
    is_projection = layer.sounds_dense or layer.mentions(_PROJECTION) or layer.is_haiku
    if layer.bias is None and is_projection and not layer.mentions(conv.CONV_NAME):
        return left("may be the kernel of Flax's DenseGeneral, or several stacked by scan")
    return None


def _may_be_transposed(kernel: SourceWeight, layer: SourceLayer) -> bool:
    """By its name, or because it would load as one, and lies or looks as they usually do."""
    if _has_outputs_first(kernel, layer) or layer.is_called(conv.DEFAULT_PLAIN_NAME):
        return False  # Keras's, or laid out as that is.
    if layer.is_called(_HAIKU_PLAIN):
        return False
    *window, inputs, outputs = kernel.shape
    is_typical = _UPSAMPLING_SCOPE.search(layer.name) or all(size % 2 == 0 for size in window)
    would_load = layer.is_jax and inputs == outputs
    return layer.mentions(conv.TRANSPOSED_NAME) or bool(would_load and is_typical)
