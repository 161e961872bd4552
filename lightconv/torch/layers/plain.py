"""Layers in which each weight becomes one parameter: dense, convolution, table, normalisation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from lightconv.core.role import Use
from lightconv.core.text import examples
from lightconv.torch.layers import conv, dense, evidence, norm
from lightconv.torch.model import (
    BIASES,
    KERNELS,
    Choices,
    Left,
    NoTwin,
    Outcome,
    Parameter,
    SourceLayer,
    Weight,
)

DENSE, CONVOLUTION = "Linear", "convolution"
_RELEASED_KERNELS = (*KERNELS, *conv.DEPTHWISE_PARTS, *conv.POINTWISE_PARTS, "embeddings")


def convert(layer: SourceLayer, choices: Choices) -> Iterator[Outcome]:
    """A parameter or a reason for each weight. Raises NoTwin if the whole layer has no twin."""
    if any(_has_only_a_position(weight) for weight in layer.weights.values()):
        raise NoTwin("the file does not tell which of its layer's weights it is")
    evidence.require_plain_layer(layer)
    # Version 0.1.0 went by such signs, where a class or a graph has now shown them to be wrong.
    was_left = evidence.why_no_convolution(layer) is not None
    for weight in layer.weights.values():
        outcome = norm.convert(weight, layer, choices) or _convert(weight, layer, choices)
        if was_left and isinstance(outcome, Parameter):
            outcome = replace(outcome, is_new=True)
        yield outcome
    yield from norm.constants(layer, choices)


def _has_only_a_position(weight: Weight) -> bool:
    return weight.role.part.isdigit() and weight.role.variable is None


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
    is_new = weight.part not in _RELEASED_KERNELS
    if is_new and finding.use is not Use.TABLE and not weight.value.dtype.is_float:
        return Left(weight=weight, reason="a kernel of integers; try --dequantize")

    settings = {**weight.role.settings, **layer.settings}
    remarks = (*finding.remarks, *_deployment_remarks(settings))
    if finding.use is Use.TABLE:
        twin, value = "Embedding", weight.value
    elif finding.use is Use.DENSE:
        flattened = dense.feature_map(weight, layer, choices)
        twin = DENSE
        value = dense.linear_weight(
            weight.value, outputs_first=finding.outputs_first, flattened=flattened
        )
    else:
        twin, value = CONVOLUTION, conv.conv_weight(weight, finding.use, layer)
        if weight.part not in conv.POINTWISE_PARTS:
            remarks += tuple(conv.remarks(settings, finding.use))
    return Parameter(
        leaf=_kernel_leaf(weight, layer, finding.use),
        value=value,
        weights=(weight,),
        twin=twin,
        is_new=is_new,
        remarks=remarks,
    )


def _deployment_remarks(settings: Mapping[str, object]) -> Iterator[str]:
    """What a converter to TFLite or TensorFlow.js did to the layer."""
    folded = settings.get("folded_batch_norm")
    if folded == "yes":
        yield (
            "A batch norm was folded into {layers}, so the twin must have none there, and needs "
            "a bias."
        )
    elif folded == "perhaps":
        yield (
            "TFLite has no batch norms. Any that followed {layers} was folded into the weights, "
            "so the twin must have none there."
        )
    if isinstance(shared := settings.get("shared"), tuple) and shared:
        names = examples(shared)
        yield f"The twin of {{layers}} also needs {names}, stored once for several layers."


def _kernel_leaf(weight: Weight, layer: SourceLayer, use: Use) -> str:
    """A conventional leaf becomes `weight`. Any other, such as `W1`, stays."""
    if weight.part not in _RELEASED_KERNELS + evidence.TABLES:
        return weight.part
    if not conv.is_separable(layer) or use is Use.TABLE:
        return "weight"
    return "depthwise.weight" if use is Use.DEPTHWISE else "pointwise.weight"
