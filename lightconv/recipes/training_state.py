"""Telling optimizer state and counters from weights. Whatever is not surely state stays."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping

from lightconv.catalog import ObjectGraph, Tensor
from lightconv.recipes.names import SHADOW_SUFFIX, VARIABLE_SUFFIX, scopes, tails, without_suffix

Tensors = Mapping[str, Tensor]

SLOT, SCALAR, COUNTER = "optimizer slot", "optimizer setting", "training counter"
SHADOW = "EMA shadow"

_OPTIMIZERS = "Adam|Momentum|RMSProp|Adagrad|Adadelta|Ftrl|ProximalAdagrad|AdagradDA"
_SLOT_LEAF = re.compile(rf"(?:{_OPTIMIZERS})(?:_\d+)?|adam_[mv]")
_COUNTER_LEAF = re.compile(r"global_step|beta[12]_power(?:_\d+)?|current_loss_scale|good_steps")
_KERAS_SLOT = re.compile(r"(?:^|/)_variables/\d+(?:/|$)")


def find(tensors: Tensors, object_graph: Callable[[], ObjectGraph | None]) -> dict[str, str]:
    """The names that are training state, each with what kind."""
    by_name = {name: t for name, t in tensors.items() if not name.endswith(VARIABLE_SUFFIX)}
    by_path = {without_suffix(name): t for name, t in tensors.items() if name not in by_name}
    state = dict(_name_based(by_name)) | dict(_estimator(by_name))
    shadows = shadowed(tensors)
    state.update((shadow, SHADOW) for shadow, name in shadows.items() if name in tensors)
    state.update(
        (path + VARIABLE_SUFFIX, why) for path, why in _object_based(by_path, object_graph)
    )
    return state


def shadowed(tensors: Tensors) -> dict[str, str]:
    """Each EMA shadow with its variable's name. That variable need not have been saved."""
    found = {}
    for shadow, tensor in tensors.items():
        if shadow.endswith(SHADOW_SUFFIX):
            stem = shadow.removesuffix(SHADOW_SUFFIX)
            # A shorter name that has its own shadow is another variable, not this one's.
            owners = (
                name for name in tails(stem) if name == stem or name + SHADOW_SUFFIX not in tensors
            )
            owner = next((name for name in owners if _has_shape(tensors, name, tensor)), None)
            if owner or stem not in tensors:
                found[shadow] = owner or stem
    return found


def _has_shape(tensors: Tensors, name: str, slot: Tensor) -> bool:
    return name in tensors and tensors[name].shape == slot.shape


def _name_based(tensors: Tensors) -> Iterator[tuple[str, str]]:
    for name, tensor in tensors.items():
        scope, _, leaf = name.rpartition("/")
        if _SLOT_LEAF.fullmatch(leaf):
            if any(_has_shape(tensors, owner, tensor) for owner in tails(scope)):
                yield name, SLOT
        elif name.endswith(("_slot_v", "_momentum")):
            owner = name.removesuffix("_slot_v" if name.endswith("v") else "_momentum")
            if _has_shape(tensors, owner, tensor):
                yield name, SLOT
        elif name.endswith(("_slot_vr", "_slot_vc")):  # Adafactor's factored moments.
            if name[: -len("_slot_vr")] in tensors:
                yield name, SLOT
        elif not tensor.shape and _COUNTER_LEAF.fullmatch(leaf):
            yield name, COUNTER


def _estimator(tensors: Tensors) -> Iterator[tuple[str, str]]:
    """A Keras optimizer in an Estimator keeps `OPT/VAR/slot` and its settings in `OPT`."""
    candidates = {name.removesuffix("/decay") for name in tensors if name.endswith("/decay")}
    optimizers = set()
    for name, tensor in tensors.items() if candidates else ():
        for scope in candidates.intersection(scopes(name)):
            if _has_shape(tensors, name[len(scope) + 1 :].rpartition("/")[0], tensor):
                optimizers.add(scope)
                yield name, SLOT
    for name, tensor in tensors.items() if optimizers else ():
        if not tensor.shape and name.rpartition("/")[0] in optimizers:
            yield name, SCALAR


def _object_based(
    tensors: Tensors, object_graph: Callable[[], ObjectGraph | None]
) -> Iterator[tuple[str, str]]:
    optimizers = {
        scope
        for scope, _, leaf in (path.rpartition("/") for path in tensors)
        if leaf == "_iterations" or (leaf == "iter" and f"{scope}/decay" in tensors)
    }
    for path, tensor in tensors.items():
        optimizer = next((scope for scope in scopes(path) if scope in optimizers), None)
        if "/.OPTIMIZER_SLOT/" in path:
            yield path, SLOT
        elif "/keras_api/metrics/" in f"/{path}":
            yield path, "metric"
        elif not tensor.shape and path.rpartition("/")[2] in ("save_counter", "global_step"):
            yield path, COUNTER
        elif "/_trainable_variables/" in path:
            continue  # After training, this is where Keras 3 keeps the only copy of each weight.
        elif optimizer and _KERAS_SLOT.search(path[len(optimizer) :]):
            yield path, SLOT
        elif optimizer and not tensor.shape:
            yield path, SCALAR
        elif "int" in tensor.dtype.name and len(tensor.shape) == 1 and (graph := object_graph()):
            full_name = graph.full_names.get(path + VARIABLE_SUFFIX, "")
            if full_name.rpartition("/")[2] == "seed_generator_state":
                yield path, "random seed"
