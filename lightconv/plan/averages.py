"""Finding exponential moving averages (EMA), and the variable that each one follows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping

from lightconv.core.catalog import ObjectGraph
from lightconv.core.names import SHADOW_SUFFIX, VARIABLE_SUFFIX, tails
from lightconv.core.tensor import Tensor

SHADOW = "EMA shadow"
"""The kind of training state that an average is."""

_KERAS_AVERAGES = "_model_variables_moving_average"


def tf1_shadows(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """Each shadow of TF1's kind, with its variable's name. That need not have been saved."""
    shadows = {}
    for shadow in tensors:
        if not shadow.endswith(SHADOW_SUFFIX):
            continue
        stem = shadow.removesuffix(SHADOW_SUFFIX)
        if owner := _tf1_owner(stem, tensors):
            shadows[shadow] = owner
        elif stem not in tensors:
            shadows[shadow] = stem
    return shadows


def _tf1_owner(stem: str, tensors: Mapping[str, Tensor]) -> str | None:
    shape = tensors[stem + SHADOW_SUFFIX].shape
    for name in tails(stem):
        # A shorter name that has its own shadow is another variable, not this one's.
        is_taken = name != stem and name + SHADOW_SUFFIX in tensors
        if not is_taken and name in tensors and tensors[name].shape == shape:
            return name
    return None


def keras_averages(
    tensors: Mapping[str, Tensor], object_graph: Callable[[], ObjectGraph | None]
) -> dict[str, str | None]:
    """The key of each average of a Keras optimizer with `use_ema=True`, and its variable's key.

    The variable is None if the checkpoint does not tell which it is.
    """
    stated = {name: tensor for name, tensor in tensors.items() if tensor.state == SHADOW}
    if stated:  # One of Keras's own files, whose reader has paired them.
        return {
            name: tensor.average_of if tensor.average_of in tensors else None
            for name, tensor in stated.items()
        }
    if not any(map(_may_be_keras_average, tensors)):
        return {}  # This spares most sources the parsing of their graph.
    graph = object_graph()
    if graph is None:
        return {}
    # Keras 3 lists the variables in the order of their averages. Keras 2 has no such list.
    pairs = graph.paired_lists(_KERAS_AVERAGES, "_trainable_variables")
    keys_by_name = defaultdict(list)
    for key, full_name in graph.full_names.items():
        if key in tensors:
            keys_by_name[full_name, tensors[key].shape].append(key)

    averages: dict[str, str | None] = {}
    for average, owner in pairs.items():
        if average not in tensors:
            continue
        shape = tensors[average].shape
        if owner is None:
            # Keras 2 calls the average of `dense/kernel` `Adam/average/dense/kernel`.
            owner_name = f"/{graph.full_names[average]}".partition("/average/")[2]
            namesakes = keys_by_name[owner_name, shape]
            owner = namesakes[0] if len(namesakes) == 1 else None
        fits = owner is not None and owner in tensors and tensors[owner].shape == shape
        averages[average] = owner if fits else None
    return averages


def _may_be_keras_average(key: str) -> bool:
    in_optimizer_list = "/_variables/" in f"/{key}" or _KERAS_AVERAGES in key
    return in_optimizer_list and key.endswith(VARIABLE_SUFFIX)
