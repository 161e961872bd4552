"""The normalisation layers, and PReLU, which like them has one value for each channel."""

from __future__ import annotations

import re
from collections.abc import Iterator

from lightconv.core.dtypes import FLOAT32
from lightconv.core.expression import fill, reshape
from lightconv.core.scalars import has_arithmetic
from lightconv.torch.layers import dense
from lightconv.torch.model import Choices, NoTwin, Parameter, SourceLayer, Weight

LEAVES = {
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_GROUP_NORM = re.compile(r"group_normalization(?:_\d+)?")
_LAYER_NORM = re.compile(r"layer_normalization(?:_\d+)?")
_PYTORCH_EPSILON = 1e-5
_KEPT_NAME = (
    "The vector of {{layers}} keeps the name `{part}`, as in version 0.1.0. "
    "--option layers=all calls it `weight`, as nn.{twin} does."
)


def convert(weight: Weight, layer: SourceLayer, choices: Choices) -> Parameter | None:
    """The parameter for this weight of a normalisation or a PReLU, or None if it is no such.

    Raises NoTwin for a PReLU with a slope for each position.
    """
    if weight.part in LEAVES:
        return _parameter(LEAVES[weight.part], weight, layer, choices, twin=_twin(layer))
    if layer.kind == "Normalization" and weight.part in ("mean", "variance") and weight.rank == 1:
        return _parameter(weight.part, weight, layer, choices, twin="as stored")
    if _is_scale(weight, layer):
        return _newly_named(weight, layer, choices, twin="LayerNorm")
    if weight.part == "alpha" and len(layer.weights) == 1 and layer.name and weight.rank:
        # Keras keeps an axis of size 1 for each one along which the slope is shared.
        if weight.value.size not in (weight.shape[0], weight.shape[-1]):
            raise NoTwin("a PReLU's slope for each position, where nn.PReLU has one for a channel")
        return _newly_named(weight, layer, choices, twin="PReLU")
    return None


def constants(layer: SourceLayer, choices: Choices) -> Iterator[Parameter]:
    """Ones for a scale, or zeros for a shift, where the twin has both or neither."""
    gamma, beta = layer.weights.get("gamma"), layer.weights.get("beta")
    present = gamma or beta
    if present is None or (gamma and beta):
        return
    is_group_norm = _is_of_class(layer, "GroupNormalization", _GROUP_NORM)
    needs_both = is_group_norm or (beta and _is_of_class(layer, "LayerNormalization", _LAYER_NORM))
    if "moving_mean" in layer.weights or (needs_both and not choices.keeps_released_names):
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


def _is_scale(weight: Weight, layer: SourceLayer) -> bool:
    """Whether it is what Flax's normalisations, and Keras's RMSNormalization, call `scale`."""
    has_usual_parts = len(layer.weights) <= 2 and layer.weights.keys() <= {"scale", "bias"}
    return weight.part == "scale" and weight.rank == 1 and has_usual_parts and bool(layer.name)


def _newly_named(weight: Weight, layer: SourceLayer, choices: Choices, twin: str) -> Parameter:
    """The `weight` of the twin, unless version 0.1.0 wrote it under its own name."""
    if choices.keeps_released_names and weight.rank == 1:
        remark = _KEPT_NAME.format(part=weight.part, twin=twin)
        return _parameter(weight.part, weight, layer, choices, twin=twin, remarks=(remark,))
    if weight.rank == 1:
        return _parameter("weight", weight, layer, choices, twin=twin)
    vector = reshape(weight.value, (weight.value.size,))
    return Parameter(leaf="weight", value=vector, weights=(weight,), twin=twin, is_new=True)


def _parameter(
    leaf: str,
    weight: Weight,
    layer: SourceLayer,
    choices: Choices,
    *,
    twin: str,
    remarks: tuple[str, ...] = (),
) -> Parameter:
    value = weight.value
    if flattened := dense.feature_map(weight, layer, choices):
        value = dense.channels_first(value, flattened)
    remarks += tuple(_remarks(weight, layer))
    return Parameter(leaf=leaf, value=value, weights=(weight,), twin=twin, remarks=remarks)


def _twin(layer: SourceLayer) -> str:
    if "moving_mean" in layer.weights:
        return "BatchNorm"
    return "GroupNorm" if layer.kind == "GroupNormalization" else "normalisation"


def _remarks(weight: Weight, layer: SourceLayer) -> Iterator[str]:
    """What the normalisation does that its twin will not do by default."""
    settings = {**weight.role.settings, **layer.settings}
    needs = []
    epsilon = settings.get("epsilon")
    if isinstance(epsilon, float) and f"{epsilon:g}" != f"{_PYTORCH_EPSILON:g}":
        needs.append(f"eps={epsilon:g}")
    if layer.kind == "GroupNormalization" and "groups" in settings:
        groups = settings["groups"]
        needs.append(f"num_groups={weight.value.size if groups == -1 else groups}")
    if needs:
        yield f"The twin of {{layers}} needs {' and '.join(needs)}."
