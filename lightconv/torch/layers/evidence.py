"""What a matrix or kernel is for, from the best evidence at hand.

That is its layer's class, or else the operation that reads it, or else its name. Where only a
leaf such as `kernel` speaks for a layout and other signs speak against it, nothing is guessed.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from lightconv.graph import operations as ops
from lightconv.graph.model import Use
from lightconv.torch.layers import conv, jax
from lightconv.torch.layouts import DEPTHWISE_KERNELS, KERNELS, POINTWISE_KERNELS, TABLES
from lightconv.torch.model import Choices, Left, NoTwin, SourceLayer, SourceWeight

_CONVOLUTIONS = (Use.CONVOLUTION, Use.TRANSPOSED_CONVOLUTION)
_RANKS = {Use.DENSE: (2,), Use.DEPTHWISE: (3, 4, 5), Use.TABLE: range(2, 33)}
_RANKS |= dict.fromkeys(_CONVOLUTIONS, (2, 3, 4, 5))
_CLASS_USES = {"Dense": Use.DENSE, "Embedding": Use.TABLE}
_CLASS_USES |= {f"Conv{rank}D": Use.CONVOLUTION for rank in (1, 2, 3)}
_CLASS_USES |= {f"Conv{rank}DTranspose": Use.TRANSPOSED_CONVOLUTION for rank in (1, 2, 3)}
_CLASS_USES |= {f"DepthwiseConv{rank}D": Use.DEPTHWISE for rank in (1, 2)}

_ATTENTION = re.compile(r"query|key|value|attention_output|_(?:query|key|value|output)_dense")
_EINSUM = re.compile(r"einsum_dense(?:_\d+)?")
_LOCALLY_CONNECTED = re.compile(r"locally_connected[12]d(?:_\d+)?")
_TABLE_NAME = re.compile(r"embed|(?:^|_)emb(?:_|$)|lookup", re.IGNORECASE)
_MAYBE_TABLE = "probably an embedding table, which unlike a dense kernel must not be transposed"
_DEPTHWISE_DOUBTS = {
    conv.Signs.PROBABLY_DEPTHWISE: "looks like a depthwise kernel, but the file does not tell",
    conv.Signs.PROBABLY_PLAIN: "looks like a plain kernel, but Keras 3 stores depthwise ones alike",
}


@dataclass(frozen=True, kw_only=True)
class Finding:
    """What a weight is taken for."""

    use: Use
    outputs_first: bool = False


def is_surely_plain(layer: SourceLayer) -> bool:
    """Whether the file itself says that the layer is no cell, whatever it is called.

    A TF2 checkpoint does not count: the layers within a cell are part of that cell there.
    """
    is_in_checkpoint = any(weight.role.variable for weight in layer.weights.values())
    return layer.told.is_operator or (layer.kind in _CLASS_USES and not is_in_checkpoint)


def require_plain_layer(layer: SourceLayer) -> None:
    """Raise NoTwin if the layer is not the dense layer or convolution that its leaves suggest."""
    if layer.told.is_operator:
        return
    if layer.kind.startswith("LocallyConnected") or (
        layer.kernel and not layer.kind and layer.is_called(_LOCALLY_CONNECTED)
    ):
        raise NoTwin("part of a locally connected layer, which PyTorch does not have")
    kernel, bias = layer.kernel, layer.bias
    if kernel is None or layer.kind in _CLASS_USES or _by_einsum(kernel, layer):
        return
    if kernel.use is Use.EINSUM or isinstance(layer.told.operation, ops.Einsum):
        raise NoTwin("part of an einsum layer that is no dense layer")
    if _by_operation(kernel):
        return
    if reason := why_no_convolution(layer):
        raise NoTwin(reason)
    is_einsum = layer.kind == "EinsumDense" or layer.is_called(_EINSUM)
    if is_einsum and kernel.rank > 2:
        raise NoTwin("part of an einsum layer")
    if kernel.rank != 2:
        return
    rows, columns = kernel.shape
    if bias and bias.shape == (rows,) and rows != columns:
        raise NoTwin(
            "its bias fits the first axis of its kernel, where a dense layer has its inputs"
        )
    if is_einsum and bias is None:
        raise NoTwin("part of an einsum layer, whose equation decides which axis holds the outputs")


def why_no_convolution(layer: SourceLayer) -> str | None:
    """What its name or its bias says that a layer with a `kernel` of rank 3 or more is instead."""
    kernel, bias = layer.weights.get("kernel"), layer.weights.get("bias")
    if kernel is None or kernel.rank < 3 or layer.told.is_operator:
        return None
    if kernel.rank == 3 and layer.is_called(_ATTENTION):
        return "part of an attention layer"
    if layer.is_called(_EINSUM) or (bias and bias.rank > 1):
        return "part of an einsum layer"
    return None


def find(weight: SourceWeight, layer: SourceLayer, choices: Choices) -> Finding | Left:
    """What this weight of rank 2 or more is for, or why that cannot be told."""
    told = _by_class(weight, layer) or _by_einsum(weight, layer) or _by_operation(weight)
    if told:
        return told
    if weight.key in choices.depthwise_keys and weight.part in KERNELS and 3 <= weight.rank <= 5:
        return Finding(use=Use.DEPTHWISE)
    return _by_name(weight, layer, choices)


def _by_class(weight: SourceWeight, layer: SourceLayer) -> Finding | None:
    use = _CLASS_USES.get(layer.kind)
    is_main_weight = weight.part in ("kernel", "depthwise_kernel", "embeddings")
    return Finding(use=use) if use and is_main_weight and weight.rank in _RANKS[use] else None


def _by_einsum(weight: SourceWeight, layer: SourceLayer) -> Finding | None:
    """An einsum over its input's last axis, such as `abc,cd->abd`, is a dense layer."""
    told = (layer.told.operation, weight.role.operation)
    einsum = next((one for one in told if isinstance(one, ops.Einsum)), ops.Einsum(equation=""))
    terms = re.fullmatch(r"([.\w]*)(\w),(\w\w)->\1(\w)", einsum.equation.replace(" ", ""))
    if terms is None or weight.rank != 2 or weight.part == "bias":
        return None
    _, inputs, kernel, outputs = terms.groups()
    has_dense_bias = einsum.bias_dims in (None, outputs)
    if inputs == outputs or {inputs, outputs} != set(kernel) or not has_dense_bias:
        return None
    return Finding(use=Use.DENSE, outputs_first=kernel[0] == outputs)


def _by_operation(weight: SourceWeight) -> Finding | None:
    if weight.use is None or weight.rank not in _RANKS.get(weight.use, ()):
        return None
    return Finding(use=weight.use, outputs_first=weight.role.outputs_first)


def _use_of_leaf(weight: SourceWeight) -> Use | None:
    if weight.part in TABLES:
        return Use.TABLE
    if weight.part in DEPTHWISE_KERNELS and 3 <= weight.rank <= 5:
        return Use.DEPTHWISE
    if weight.part in KERNELS + POINTWISE_KERNELS and weight.rank <= 5:
        return Use.DENSE if weight.rank == 2 else Use.CONVOLUTION
    return None


def _by_name(weight: SourceWeight, layer: SourceLayer, choices: Choices) -> Finding | Left:
    use = _use_of_leaf(weight)
    if use is None:
        return Left(weight=weight, reason="its name does not tell its layout", may_be_kernel=True)
    if weight.use in _RANKS or weight.role.outputs_first:
        return Left(weight=weight, reason="the graph does not read it as its name suggests")
    if weight.part not in KERNELS:
        return Finding(use=use)
    if use is Use.DENSE:
        if _may_be_table(layer):
            return Left(weight=weight, reason=_MAYBE_TABLE, leaf="weight")
        return Finding(use=use)

    signs = conv.signs(weight, layer)
    if signs is conv.Signs.DEPTHWISE:
        return Finding(use=Use.DEPTHWISE)
    if doubt := jax.doubt(weight, layer, choices):
        return doubt
    if reason := conv.why_in_doubt(weight, layer):
        return Left(weight=weight, reason=reason, may_be_kernel=True, leaf="weight")
    looks_depthwise = signs is conv.Signs.PROBABLY_DEPTHWISE
    is_settled = choices.rest_is_plain or (choices.lists_depthwise and not looks_depthwise)
    if signs is conv.Signs.PLAIN or is_settled:
        return Finding(use=use)
    return Left(weight=weight, reason=_DEPTHWISE_DOUBTS[signs], depthwise=looks_depthwise)


def _may_be_table(layer: SourceLayer) -> bool:
    """Whether the layer's `weights` are more likely an embedding table than a dense kernel."""
    # Slim's dense layers also say `weights`, and have a bias or a batch norm.
    is_bare = "weights" in layer.weights and layer.bias is None
    has_norm = f"{layer.name}/BatchNorm" in layer.all_parts
    return is_bare and not has_norm and layer.mentions(_TABLE_NAME) and not layer.sounds_dense
