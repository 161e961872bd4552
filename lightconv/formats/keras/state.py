"""Training state in Keras's files, and the moving averages (EMA) among an optimizer's variables."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import count, islice

from lightconv.core.role import Layer, Role
from lightconv.core.tensor import Tensor
from lightconv.formats.keras.config import Config
from lightconv.formats.keras.parts import COMPOSITES, FLOAT8_STATE, PARTS, without_number
from lightconv.formats.keras.scopes import PROJECTIONS

OPTIMIZER, METRIC, AVERAGE = "optimizer slot", "metric", "EMA shadow"
POWER_ITERATION = "state of a spectral normalisation"

Finding = tuple[str, Role | str]
"""A tensor's name, with its role or with the kind of training state that it is."""

_SEED = "random seed"
_STATE_PARTS = {
    "seed_generator_state": _SEED,
    "StateVar": _SEED,
    "rnn_state": "recurrent state",
    "vector_u": POWER_ITERATION,
    **dict.fromkeys(["true_positives", "true_negatives", "total_confusion_matrix"], METRIC),
    **dict.fromkeys(["false_positives", "false_negatives"], METRIC),
}
_RANDOM_CLASS = re.compile(r"Random(?!Fourier)\w+|\w*Dropout(\dD)?|GaussianNoise")
_NOT_TRAINED = ("moving_mean", "moving_variance", "mean", "variance", "count")
_INNER_LAYERS = ["", "forward", "backward", *PROJECTIONS]
_INNER_OPTIMIZER = "optimizer/inner_optimizer"
_KERAS_2_AVERAGE = re.compile(r"optimizer_weights/(?:[^/]+/)?average/(.+)")
_KERAS_3_AVERAGE = re.compile(r"optimizer_weights/(?:[^/]+/){0,2}([^/]+)_average")


def among_weights(roles: Mapping[str, Role], tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """The state that Keras saves as if it were a layer's weights, by name, with what kind."""
    scopes: dict[tuple[Layer | None, str], dict[str, str]] = defaultdict(dict)
    found = {}
    for name, role in roles.items():
        scope, _, leaf = role.part.rpartition("/")
        scopes[role.layer, scope][leaf] = name
        is_random = role.layer is not None and _RANDOM_CLASS.fullmatch(role.layer.kind)
        if kind := _STATE_PARTS.get(without_number(leaf)):
            found[name] = kind
        elif is_random and not tensors[name].dtype.is_float:
            found[name] = _SEED
    for names in scopes.values():
        if all(leaf in names for leaf in FLOAT8_STATE):
            found |= {names[leaf]: "float8 scaling" for leaf in FLOAT8_STATE}
    return found


def averages_by_name(tensors: Mapping[str, Tensor], variables: Mapping[str, str]) -> dict[str, str]:
    """Each average in an `.h5` file, with the tensor that it follows, or an empty name if unsure.

    `variables` has the variable's name for each tensor that is a weight.
    """
    owners = defaultdict(list)
    for name, variable in variables.items():
        if name in tensors:
            for as_saved in {variable, variable.replace("/", "_")}:
                owners[as_saved, tensors[name].shape].append(name)
    averages = {}
    for name, tensor in tensors.items():
        if match := _KERAS_2_AVERAGE.fullmatch(name) or _KERAS_3_AVERAGE.fullmatch(name):
            namesakes = owners[match[1], tensor.shape]
            averages[name] = namesakes[0] if len(namesakes) == 1 else ""
    return averages


def averages_by_position(tensors: Mapping[str, Tensor], model: Config) -> dict[str, str]:
    """Each average in a `.keras` file, as `averages_by_name` gives them.

    After its step count, and perhaps its learning rate, the optimizer has one average for each
    trainable weight, in the model's order.
    """
    if not _uses_averages(model):
        return {}
    slots = {name.replace("\\", "/"): tensor for name, tensor in tensors.items() if tensor.state}
    # Under mixed precision, the optimizer is within one that scales the loss.
    group = _INNER_OPTIMIZER if f"{_INNER_OPTIMIZER}/vars/0" in slots else "optimizer"
    layers = {node.layer for node in model.descendants()}
    roles = [tensor.role for tensor in tensors.values() if tensor.role]
    is_all_known = all(role.layer in layers and _is_known(role) for role in roles)
    trained = list(_trained_weights(tensors, model)) if is_all_known else []
    second = slots.get(f"{group}/vars/1")
    has_learning_rate = second is not None and not second.shape
    positions = count(2 if has_learning_rate else 1)
    in_order = (slots.get(f"{group}/vars/{position}") for position in positions)
    averages = list(filter(None, islice(in_order, len(trained) or 1)))
    if [average.shape for average in averages] == [weight.shape for weight in trained]:
        return {one.name: weight.name for one, weight in zip(averages, trained, strict=True)}
    return {average.name: "" for average in averages[:1]}


def _uses_averages(model: Config) -> bool:
    match model.fields.get("compile_config"):
        case {"optimizer": {"config": {"use_ema": True}}}:
            return True
        case {"optimizer": {"config": {"inner_optimizer": {"config": {"use_ema": True}}}}}:
            return True
    return False


def _is_known(role: Role) -> bool:
    if role.layer is None or role.part.isdigit():
        return False
    return role.layer.kind in PARTS or role.layer.kind in COMPOSITES


def _trained_weights(tensors: Mapping[str, Tensor], model: Config) -> Iterator[Tensor]:
    by_layer: dict[Layer | None, list[tuple[int, str]]] = defaultdict(list)
    for name, tensor in tensors.items():
        if tensor.role and tensor.role.part not in _NOT_TRAINED:
            inner_layer = tensor.role.part.rpartition("/")[0]
            by_layer[tensor.role.layer].append((_INNER_LAYERS.index(inner_layer), name))
    for node in model.descendants():
        if node.layer.settings.get("trainable", True):
            yield from (tensors[name] for _, name in sorted(by_layer[node.layer]))
