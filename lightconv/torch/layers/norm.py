"""The normalisation layers, and PReLU, which like them has one value for each channel."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from lightconv.core.dtypes import FLOAT32, has_arithmetic
from lightconv.core.expression import fill, reshape
from lightconv.graph import operations as ops
from lightconv.torch.layouts import NORM_LEAVES
from lightconv.torch.model import Choices, Parameter, SourceLayer, SourceWeight, require_module

_TWINS = {"GroupNormalization": "GroupNorm", "LayerNormalization": "LayerNorm"}
_GROUP_NORM = re.compile(r"group_normalization(?:_\d+)?")
_LAYER_NORM = re.compile(r"layer_normalization(?:_\d+)?")


def convert(weight: SourceWeight, layer: SourceLayer, choices: Choices) -> Parameter | None:
    """The parameter for this weight of a normalisation or a PReLU, or None if it is no such.

    Raises NoTwin if `torch.nn` has no module that computes the layer.
    """
    if weight.part in NORM_LEAVES:
        twin = _twin(layer)
        told = layer.operation(ops.LayerNorm)
        differences = ["rms_scaling"] if told and told.rms_scaling else []
        remarks = require_module(twin, differences, choices)
        return _parameter(NORM_LEAVES[weight.part], weight, twin=twin, remarks=remarks)
    if layer.kind == "Normalization" and weight.part in ("mean", "variance") and weight.rank == 1:
        return _parameter(weight.part, weight, twin="as stored")
    if _is_scale(weight, layer):
        return _parameter("weight", weight, twin="LayerNorm")
    if weight.part == "alpha" and len(layer.weights) == 1 and layer.name and weight.rank:
        # Keras keeps an axis of size 1 for each one along which the slope is shared.
        is_vector = weight.value.size in (weight.shape[0], weight.shape[-1])
        differences = [] if is_vector else ["a slope for each position"]
        remarks = require_module("PReLU", differences, choices)
        slope = _parameter("weight", weight, twin="PReLU", remarks=remarks)
        return (
            replace(slope, value=reshape(slope.value, (slope.value.size,))) if is_vector else slope
        )
    return None


def constants(layer: SourceLayer) -> Iterator[Parameter]:
    """Ones for a scale, or zeros for a shift, where the twin has both or neither."""
    gamma, beta = layer.weights.get("gamma"), layer.weights.get("beta")
    present = gamma or beta
    if present is None or (gamma and beta):
        return
    is_group_norm = _is_of_class(layer, "GroupNormalization", _GROUP_NORM)
    needs_both = is_group_norm or (beta and _is_of_class(layer, "LayerNormalization", _LAYER_NORM))
    if "moving_mean" in layer.weights or needs_both:
        dtype = present.value.dtype if has_arithmetic(present.value.dtype) else FLOAT32
        yield Parameter(
            leaf="bias" if gamma else "weight",
            value=fill(0 if gamma else 1, dtype, present.shape),
            weights=(present,),
            twin=_twin(layer),
            is_constant=True,
        )


def _is_of_class(layer: SourceLayer, kind: str, default_name: re.Pattern[str]) -> bool:
    """Where the file holds no classes, the name that Keras made up for a layer tells its class."""
    return layer.kind == kind if layer.kind else layer.is_called(default_name)


def _is_scale(weight: SourceWeight, layer: SourceLayer) -> bool:
    """Whether it is what Flax's normalisations, and Keras's RMSNormalization, call `scale`."""
    has_usual_parts = len(layer.weights) <= 2 and layer.weights.keys() <= {"scale", "bias"}
    return weight.part == "scale" and weight.rank == 1 and has_usual_parts and bool(layer.name)


def _parameter(
    leaf: str, weight: SourceWeight, *, twin: str, remarks: tuple[str, ...] = ()
) -> Parameter:
    return Parameter(
        leaf=leaf,
        value=weight.value,
        weights=(weight,),
        twin=twin,
        spans_inputs=weight.rank == 1,
        remarks=remarks,
    )


def _twin(layer: SourceLayer) -> str:
    if "moving_mean" in layer.weights:
        return "BatchNorm"
    return _TWINS.get(layer.kind, "normalisation")
