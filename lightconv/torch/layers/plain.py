"""Layers in which each weight becomes one parameter: dense, convolution, table, normalisation."""

from __future__ import annotations

from collections.abc import Iterator

from lightconv.core.expression import permute, reshape
from lightconv.graph.model import Use
from lightconv.torch.layers import conv, evidence, norm
from lightconv.torch.layouts import BIASES, KERNELS, LEAVES, kernel_axes
from lightconv.torch.model import (
    CONVOLUTION,
    DENSE,
    Choices,
    Left,
    Outcome,
    Parameter,
    SourceLayer,
    SourceWeight,
)

_FOLDED = {
    True: "A batch norm was folded into {layers}, so the twin must have none there, and needs "
    "a bias.",
    None: "TFLite has no batch norms. Any that followed {layers} was folded into the weights, "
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


def _guess(weight: SourceWeight) -> Left:
    """A guess is never written, but it makes a better rule to start from."""
    likely = weight.role.likely_part
    reason = "the file does not tell which of its layer's weights it is"
    return Left(
        weight=weight,
        reason=f"{reason}; perhaps its {likely}" if likely else reason,
        may_be_kernel=likely in ("", *KERNELS),
        leaf=LEAVES.get(likely, likely),
    )


def _convert(weight: SourceWeight, layer: SourceLayer, choices: Choices) -> Outcome:
    if weight.part in BIASES:
        leaf = "pointwise.bias" if conv.is_separable(layer) else "bias"
        # A converter may have shaped it for its addition, as (1, 1, channels).
        is_shaped = weight.use is Use.BIAS and weight.rank > 1 and weight.value.size in weight.shape
        value = reshape(weight.value, (weight.value.size,)) if is_shaped else weight.value
        return Parameter(leaf=leaf, value=value, weights=(weight,), twin="bias")
    is_one_number = weight.value.size == 1 and weight.use is None and weight.part not in LEAVES
    if weight.rank < 2 or is_one_number or weight.use is Use.BIAS:
        leaf = "weight" if weight.part == "embeddings" else weight.part
        return Parameter(leaf=leaf, value=weight.value, weights=(weight,), twin="as stored")
    finding = evidence.find(weight, layer, choices)
    if isinstance(finding, Left):
        return finding
    if not weight.value.dtype.is_float and (finding.use is not Use.TABLE or _has_scale(layer)):
        return Left(weight=weight, reason="integers whose quantization the file does not describe")

    folded = _FOLDED.get(layer.told.has_folded_norm)
    features = None
    if finding.use is Use.TABLE:
        twin, value = "Embedding", weight.value
    elif finding.use is Use.DENSE:
        twin = DENSE
        value = weight.value if finding.outputs_first else permute(weight.value, kernel_axes(2))
        features = (value.shape[1], value.shape[0])
    else:
        twin = CONVOLUTION
        outputs_first, is_theano = weight.role.outputs_first, layer.told.is_theano
        value = conv.in_layout(
            weight.value, finding.use, outputs_first=outputs_first, is_theano=is_theano
        )
        features = conv.channels(value, weight, finding.use, layer)
    return Parameter(
        leaf=_kernel_leaf(weight, layer, finding.use),
        value=value,
        weights=(weight,),
        twin=twin,
        features=features,
        spans_inputs=twin == DENSE,
        remarks=(folded,) if folded else (),
    )


def _has_scale(layer: SourceLayer) -> bool:
    """Whether a table of integers is quantized, as Keras 3's is, and no table of indices."""
    return any(part.endswith("_scale") for part in layer.weights)


def _kernel_leaf(weight: SourceWeight, layer: SourceLayer, use: Use) -> str:
    """A conventional leaf becomes `weight`. Any other, such as `W1`, stays."""
    if LEAVES.get(weight.part) != "weight":
        return weight.part
    if not conv.is_separable(layer) or use is Use.TABLE:
        return "weight"
    return "depthwise.weight" if use is Use.DEPTHWISE else "pointwise.weight"
