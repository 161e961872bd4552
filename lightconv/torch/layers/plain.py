"""Layers in which each weight becomes one parameter: dense, convolution, table, normalisation."""

from __future__ import annotations

from collections.abc import Iterator

from lightconv.core.expression import permute
from lightconv.core.role import Use
from lightconv.torch.layers import conv, evidence, norm
from lightconv.torch.model import (
    BIASES,
    CONVOLUTION,
    DENSE,
    KERNELS,
    Choices,
    Left,
    Outcome,
    Parameter,
    SourceLayer,
    Weight,
)

_MAIN_LEAVES = (*KERNELS, *conv.DEPTHWISE_PARTS, *conv.POINTWISE_PARTS, *evidence.TABLES)
"""What the frameworks call the tensor that PyTorch calls `weight`."""
_FOLDED = {
    "yes": "A batch norm was folded into {layers}, so the twin must have none there, and needs "
    "a bias.",
    "perhaps": "TFLite has no batch norms. Any that followed {layers} was folded into the weights, "
    "so the twin must have none there.",
}


def convert(layer: SourceLayer, choices: Choices) -> Iterator[Outcome]:
    """A parameter or a reason for each weight. Raises NoTwin if the whole layer has no twin."""
    weights = layer.weights.values()
    if any(weight.role.has_only_a_position for weight in weights):
        yield from map(_guess, weights)
        return
    evidence.require_plain_layer(layer)
    for weight in weights:
        yield norm.convert(weight, layer, choices) or _convert(weight, layer, choices)
    yield from norm.constants(layer)


def _guess(weight: Weight) -> Left:
    """A guess is never written, but it makes a better rule to start from."""
    likely = weight.role.likely_part
    reason = "the file does not tell which of its layer's weights it is"
    return Left(
        weight=weight,
        reason=f"{reason}; perhaps its {likely}" if likely else reason,
        may_be_kernel=likely in ("", *KERNELS),
        leaf="weight" if likely in _MAIN_LEAVES else norm.LEAVES.get(likely, likely),
    )


def _convert(weight: Weight, layer: SourceLayer, choices: Choices) -> Outcome:
    if weight.part in BIASES:
        leaf = "pointwise.bias" if conv.is_separable(layer) else "bias"
        return Parameter(leaf=leaf, value=weight.value, weights=(weight,), twin="bias")
    if weight.rank < 2:
        leaf = "weight" if weight.part == "embeddings" else weight.part
        return Parameter(leaf=leaf, value=weight.value, weights=(weight,), twin="as stored")
    finding = evidence.find(weight, layer, choices)
    if isinstance(finding, Left):
        return finding
    if not weight.value.dtype.is_float and (finding.use is not Use.TABLE or _has_scale(layer)):
        return Left(weight=weight, reason="integers whose quantization the file does not describe")

    settings = {**weight.role.settings, **layer.settings}
    folded = _FOLDED.get(str(settings.get("folded_batch_norm")))
    remarks: tuple[str, ...] = (folded,) if folded else ()
    features = None
    if finding.use is Use.TABLE:
        twin, value = "Embedding", weight.value
    elif finding.use is Use.DENSE:
        twin = DENSE
        value = weight.value if finding.outputs_first else permute(weight.value, (1, 0))
        features = (value.shape[1], value.shape[0])
    else:
        twin, value = CONVOLUTION, conv.conv_weight(weight, finding.use, layer)
        features = conv.channels(value, weight, finding.use, layer)
        if weight.part not in conv.POINTWISE_PARTS:
            remarks += tuple(conv.remarks(settings, finding.use))
    return Parameter(
        leaf=_kernel_leaf(weight, layer, finding.use),
        value=value,
        weights=(weight,),
        twin=twin,
        features=features,
        spans_inputs=twin == DENSE,
        remarks=remarks,
    )


def _has_scale(layer: SourceLayer) -> bool:
    """Whether a table of integers is quantized, as Keras 3's is, and no table of indices."""
    return any(part.endswith("_scale") for part in layer.weights)


def _kernel_leaf(weight: Weight, layer: SourceLayer, use: Use) -> str:
    """A conventional leaf becomes `weight`. Any other, such as `W1`, stays."""
    if weight.part not in _MAIN_LEAVES:
        return weight.part
    if not conv.is_separable(layer) or use is Use.TABLE:
        return "weight"
    return "depthwise.weight" if use is Use.DEPTHWISE else "pointwise.weight"
