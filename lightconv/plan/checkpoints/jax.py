"""Where the training scripts of Flax, T5X and Haiku put a model's variables in their tree.

params/fc/kernel      batch_stats/bn/mean      opt_state/0/mu/fc/kernel      step
optimizer/target/fc/kernel      optimizer/state/param_states/fc/kernel/v_row
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from lightconv.core.names import with_slash
from lightconv.core.tensor import Tensor
from lightconv.plan.checkpoints.averages import Model
from lightconv.plan.checkpoints.contents import (
    AVERAGE,
    OPTIMIZER,
    OUTSIDE,
    RANDOM,
    RECORD,
    Contents,
    Named,
    below,
    is_record,
    renamed,
)

_COLLECTION = r"params|batch_stats"
_HOLDER = r"(?:train_|model_)?state|model|_?optimizer|target|variables|flax_mutables|items|default"
_OF_THE_MODEL = re.compile(
    rf"(?:(?:{_HOLDER}|{_COLLECTION}|[01])/)*(?:{_COLLECTION}|(?<=optimizer/)target)/"
)
"""The keys before the names of a tree's one model."""
_OF_ONE_MODEL = re.compile(rf"(?<=/)(?:(?:{_COLLECTION})/)+(?=[^/]+/)")
"""A collection in one of several models, as in `actor/params/fc/kernel`."""
_HAIKU_HOLDER = re.compile(r"(?:(?:model_|net_)?state|[01])/")
"""Haiku's statistics lie in a tree of their own, often as the second of `(params, state)`."""
_HAIKU_METHOD = re.compile(r"(?<![^/])~/")
"""Haiku puts this after a module that made another in its constructor."""
_HAIKU_STATISTIC = re.compile(r"/(?:mean|var)_ema/(average|hidden|counter)$")
_NNX_LEAF = re.compile(r"/(?:raw_)?value$")

_MOMENTS = r"mu|nu|m|v|trace|momentum|velocity|exp_avg(?:_sq)?|v_row|v_col|sum_of_squares"
_OPTIMIZER = re.compile(
    r"(?<![^/])(?:(?:\w+_)?(?:opt|optim|optimizer)_states?|param_states"
    rf"|(?:\w*_)?(?:opt|optim|optimizer)/(?:{_MOMENTS}|\d+|count|step|state|inner_state))(?![^/])"
)
_MOMENT = re.compile(rf"(?<![^/])(?:{_MOMENTS})/")
_RANDOM = re.compile(r"(?<![a-z])(?:p?rngs?|key)(?![a-z])", re.IGNORECASE)
_AVERAGES = re.compile(rf"(?:[^/]+/)??{AVERAGE}/")


def contents(tensors: Mapping[str, Tensor], wrapper: str) -> Contents:
    """Sort a tree's leaves. The model's names begin with `wrapper`, if the user has given one."""
    found = Contents()
    named = _without_nnx_leaves(tensors)
    if wrapper:
        found.state = {name: OUTSIDE for name in tensors if not name.startswith(wrapper)}
        named = below(named, wrapper)

    weights = {_model_name(name) for name in named if _is_in_collection(name)}
    optimizers = _with_moments_and_count(named)
    rest = {}
    for name, tensor in named.items():
        if kind := tensor.state or _state_of(name, tensor, optimizers, weights):
            found.state[tensor.name] = kind
        else:
            rest[name] = tensor

    model = _by_model_names(_without_averages(rest, found))
    holder = _lone_holder(model, is_training=bool(found.state))
    model = {name.removeprefix(holder): tensor for name, tensor in model.items()}
    found.names = {tensor.name: name for name, tensor in model.items()}
    return found


def _lone_holder(model: Named, *, is_training: bool) -> str:
    """The key beside the training state under which a model without collections lies, if any."""
    tops = {name.partition("/")[0] + "/" for name in model}
    is_bare = not any(_is_in_collection(tensor.name) for tensor in model.values())
    return tops.pop() if is_training and is_bare and tops in ({"model/"}, {"target/"}) else ""


def _without_nnx_leaves(tensors: Named) -> Named:
    """NNX saves each variable as a dict with its `value`."""
    arrays = [name for name, tensor in tensors.items() if len(tensor.shape) > 1]
    if not (arrays and all(map(_NNX_LEAF.search, arrays))):
        return tensors
    return renamed(tensors, {name: _NNX_LEAF.sub("", name) for name in tensors})


def _before_collection(name: str) -> str:
    """The keys that the training script chose. Below a collection, the model has named them."""
    collection = _OF_THE_MODEL.match(name) or _OF_ONE_MODEL.search(name)
    return name[: collection.end()] if collection else name


def _is_in_collection(name: str) -> bool:
    return _before_collection(name) != name


def _state_of(
    name: str, tensor: Tensor, optimizers: Collection[str], weights: Collection[str]
) -> str:
    """The kind of training state, or an empty string. `weights` are the names in collections."""
    outer = _before_collection(name)
    if _OPTIMIZER.search(outer):
        return OPTIMIZER
    # A model may call its own layers as the moments are, as a variational autoencoder does.
    moment = _MOMENT.search(outer)
    if moment and name[: moment.start()] in optimizers:
        return OPTIMIZER
    if moment and _model_name(name[moment.end() :]) in weights:
        return OPTIMIZER
    if statistic := _HAIKU_STATISTIC.search(name):
        return "" if statistic[1] == "average" else "moving average's bias correction"
    if tensor.dtype.name == "uint32" and _RANDOM.search(name):
        return RANDOM
    scope, _, leaf = name.rpartition("/")
    is_count = leaf == "count" and with_slash(scope) in optimizers
    is_step = name in ("step", "state/step") and not tensor.shape
    is_beside_model = bool(weights) and outer == name and is_record(tensor)
    return RECORD if is_count or is_step or is_beside_model else ""


def _with_moments_and_count(tensors: Named) -> set[str]:
    """What the names begin with in each state of an optax optimizer, whatever its key is."""
    moments = filter(None, (_MOMENT.search(_before_collection(name)) for name in tensors))
    starts = {moment.string[: moment.start()] for moment in moments}
    return {start for start in starts if f"{start}count" in tensors}


def state_by_name(name: str) -> str:
    """The kind of training state that a name alone shows, or an empty string."""
    return OPTIMIZER if _OPTIMIZER.search(_before_collection(name)) else ""


def _without_averages(tensors: Named, found: Contents) -> Named:
    """The tree less each set of averages whose weights are in it. A lone set is the model."""
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    plain = {}
    for name, tensor in tensors.items():
        start = _AVERAGES.match(_before_collection(name))
        if start and not _HAIKU_STATISTIC.search(name):
            groups[start[0]][name[start.end() :]] = tensor
        else:
            plain[name] = tensor
    if len(groups) == 1 and all(len(tensor.shape) < 2 for tensor in plain.values()):
        (alone,) = groups.values()
        return {**plain, **alone} if plain.keys().isdisjoint(alone) else tensors

    model = Model(_by_model_names(plain))
    for key, group in groups.items():
        if pairs := model.pair_by_name(_by_model_names(group), key):
            found.averages |= pairs
            found.state |= {t.name: RECORD for t in group.values() if t.name not in pairs}
        else:
            plain |= {key + name: tensor for name, tensor in group.items()}
    return plain


def _by_model_names(tensors: Named) -> Named:
    names = {name: _model_name(name) for name in tensors}
    if any(map(_HAIKU_STATISTIC.search, tensors)):
        names = {name: _without_haiku_holder(inner) for name, inner in names.items()}
    return renamed(tensors, names)


def _without_haiku_holder(name: str) -> str:
    holder = _HAIKU_HOLDER.match(name)
    return name[holder.end() :] if holder else name


def _model_name(name: str) -> str:
    """The name without collections, and the keys that hold those."""
    start = _OF_THE_MODEL.match(name)
    inner = name[start.end() :] if start else _OF_ONE_MODEL.sub("", name, 1)
    return _HAIKU_METHOD.sub("", inner)
