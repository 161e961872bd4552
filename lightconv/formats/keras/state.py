"""Training state in Keras's files, and the moving averages (EMA) among an optimizer's variables."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from lightconv.core.role import Layer, Role
from lightconv.core.tensor import Tensor
from lightconv.formats.keras.config import Node
from lightconv.formats.keras.parts import COMPOSITES, PARTS

OPTIMIZER, METRIC, AVERAGE = "optimizer slot", "metric", "EMA shadow"

Finding = tuple[str, Role | str]
"""A tensor's name, with its role or with the kind of training state that it is."""

_NOT_TRAINED = ("moving_mean", "moving_variance", "mean", "variance", "count")
_INNER_LAYERS = ["", "forward", "backward", "query", "key", "value", "output"]
_KERAS_2_AVERAGE = re.compile(r"optimizer_weights/(?:[^/]+/)?average/(.+)")
_KERAS_3_AVERAGE = re.compile(r"optimizer_weights/(?:[^/]+/)?([^/]+)_average")


def averages_by_name(tensors: Mapping[str, Tensor], variables: Mapping[str, str]) -> dict[str, str]:
    """Each average in an `.h5` file, with the tensor that it follows, or an empty name if unsure.

    `variables` has the variable's name for each tensor that is a weight.
    """
    owners = defaultdict(list)
    for name, variable in variables.items():
        if name in tensors:
            for spelling in {variable, variable.replace("/", "_")}:
                owners[spelling, tensors[name].shape].append(name)
    averages = {}
    for name, tensor in tensors.items():
        if match := _KERAS_2_AVERAGE.fullmatch(name) or _KERAS_3_AVERAGE.fullmatch(name):
            namesakes = owners[match[1], tensor.shape]
            averages[name] = namesakes[0] if len(namesakes) == 1 else ""
    return averages


def uses_averages(config_text: str | bytes) -> bool:
    """Whether a `.keras` file's config, which must parse, has an optimizer with `use_ema`."""
    match json.loads(config_text):
        case {"compile_config": {"optimizer": {"config": {"use_ema": True}}}}:
            return True
    return False


def averages_by_position(tensors: Mapping[str, Tensor], model: Node) -> dict[str, str]:
    """Each average in a `.keras` file that uses them, as `averages_by_name` gives them.

    After its step count, and perhaps its learning rate, the optimizer has one average for each
    trainable weight, in the model's order.
    """
    is_all_known = all(_is_known(tensor.role) for tensor in tensors.values() if tensor.role)
    trained = list(_trained_weights(tensors, model)) if is_all_known else []
    second = tensors.get("optimizer/vars/1")
    has_learning_rate = second is not None and not second.shape
    first = 2 if has_learning_rate else 1
    names = [f"optimizer/vars/{first + position}" for position in range(len(trained))]
    shapes = [tensors[name].shape for name in names if name in tensors]
    if trained and shapes == [weight.shape for weight in trained]:
        return {name: weight.name for name, weight in zip(names, trained, strict=True)}
    first_name = f"optimizer/vars/{first}"
    return {first_name: ""} if first_name in tensors else {}


def _is_known(role: Role) -> bool:
    if role.layer is None or role.part.isdigit():
        return False
    return bool(role.layer.settings) and (role.layer.kind in PARTS or role.layer.kind in COMPOSITES)


def _trained_weights(tensors: Mapping[str, Tensor], model: Node) -> Iterator[Tensor]:
    by_layer: dict[Layer | None, list[tuple[int, str]]] = defaultdict(list)
    for name, tensor in tensors.items():
        if tensor.role and tensor.role.part not in _NOT_TRAINED:
            inner_layer = tensor.role.part.rpartition("/")[0]
            by_layer[tensor.role.layer].append((_INNER_LAYERS.index(inner_layer), name))
    for node in model.descendants():
        if node.layer.settings.get("trainable", True):
            yield from (tensors[name] for _, name in sorted(by_layer[node.layer]))
