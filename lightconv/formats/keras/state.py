"""Training state in Keras's files, and the moving averages (EMA) among an optimizer's variables."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from lightconv.core.role import Layer, Role
from lightconv.core.tensor import Tensor
from lightconv.formats.keras.config import Node
from lightconv.formats.keras.parts import COMPOSITES, PARTS

OPTIMIZER, METRIC = "optimizer slot", "metric"

Finding = tuple[str, Role | str]
"""A tensor's name, with its role or with the kind of training state that it is."""

_NOT_TRAINED = ("moving_mean", "moving_variance", "mean", "variance", "count")
_INNER_LAYERS = ["", "forward", "backward", "query", "key", "value", "output"]
_KERAS_2_AVERAGE = re.compile(r"optimizer_weights/(?:[^/]+/)?average/(.+)")
_KERAS_3_AVERAGE = re.compile(r"optimizer_weights/(?:[^/]+/)?([^/]+)_average")


def averages_by_name(
    tensors: Mapping[str, Tensor], variables: Mapping[str, str]
) -> dict[str, str | None]:
    """Each average in an `.h5` file, with the tensor that it follows, or None if that is unsure.

    `variables` has the variable's name for each tensor that is a weight.
    """
    owners = defaultdict(list)
    for name, variable in variables.items():
        for spelling in {variable, variable.replace("/", "_")}:
            owners[spelling, tensors[name].shape].append(name)
    averages = {}
    for name, tensor in tensors.items():
        if match := _KERAS_2_AVERAGE.fullmatch(name) or _KERAS_3_AVERAGE.fullmatch(name):
            namesakes = owners[match[1], tensor.shape]
            averages[name] = namesakes[0] if len(namesakes) == 1 else None
    return averages


def averages_by_position(
    tensors: Mapping[str, Tensor], model: Node, is_keras_2: bool
) -> dict[str, str | None]:
    """The same for a `.keras` file whose optimizer has `use_ema`.

    After its step count, and in Keras 3 its learning rate, the optimizer has one average for each
    trainable weight, in the model's order.
    """
    trained = list(_trained_weights(tensors, model))
    first = 1 if is_keras_2 else 2
    schedule = tensors.get("optimizer/vars/1")
    if schedule and schedule.shape:
        first = 1  # A learning rate that follows a schedule is no variable.
    names = [f"optimizer/vars/{first + position}" for position in range(len(trained))]
    shapes = [tensors[name].shape for name in names if name in tensors]
    is_all_known = all(_is_known(tensor.role) for tensor in tensors.values() if tensor.role)
    if trained and is_all_known and shapes == [weight.shape for weight in trained]:
        return {name: weight.name for name, weight in zip(names, trained, strict=True)}
    first_name = f"optimizer/vars/{first}"
    return {first_name: None} if first_name in tensors else {}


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
