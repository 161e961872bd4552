"""Where PyTorch's training scripts put the state dict, and what they wrap its names in.

A slash joins the keys of nested dicts, and a dot the modules within a state dict:

    state_dict/module.fc.weight      optimizer/state/0/exp_avg      ema/fc.weight
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from lightconv.core.spelling import option
from lightconv.core.tensor import Tensor
from lightconv.core.text import examples, quote
from lightconv.plan.checkpoints.averages import Model, Pairs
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

_USUAL_WRAPPER = re.compile(
    r"(?:model|net|network|module)(?:_?(?:state(?:_?dict)?|dict|params|weights))?"
    r"|state_?dict|params|weights",
    re.IGNORECASE,
)
_STATE_KEYS = {
    re.compile(r"(?:\w+_)?optim(?:izers?)?(?:_\w+)?"): OPTIMIZER,
    re.compile(r"(?:\w+_)?(?:rng|random_states?)(?:_\w+)?"): RANDOM,
    re.compile(r"(?:\w+_)?schedulers?(?:_\w+)?|callbacks|loops|message_hub|extra_state"): RECORD,
    re.compile(r"(?:\w+_)?hyper_parameters|hparams"): "hyperparameter",
    # Lightning's WeightAveraging puts its averages in `state_dict`.
    re.compile(r"current_model_state"): "the weight in training, whose average is the model",
}
_PARAMETER = re.compile(r"(?:^|[./])(?:weight|bias)$")

# torch.compile, FSDP, activation checkpointing and Lightning wrap a module at any depth.
_INNER_WRAPPER = re.compile(
    r"(?<![^.])_(?:orig_mod|fsdp_wrapped_module|checkpoint_wrapped_module|forward_module)\."
)
_OUTER_WRAPPERS = re.compile(r"(?:module\.|online_model\.)+")
"""Of DataParallel and ema-pytorch. A model may call a part so, so all its names must have one."""
_AVERAGES_WRAPPERS = re.compile(r"(?:(?:module|ema_model|averaged_model)\.|shadow/|state_dict/)+")
_AVERAGING_COUNTERS = ("n_averaged", "initted", "step")

_AVERAGES_APART = re.compile(rf"(?:[^/]*/)*?{AVERAGE}/")
_AVERAGES_WITHIN = re.compile(rf"(?:[^.]*\.)??{AVERAGE}\.|ema_(?=\w+$)")
"""In the state dict itself: a module near its top, or MMCV's buffers."""
_PLAIN_COPY = re.compile(r"online_model\.|collected_params/")
_LISTED = re.compile(r"shadow_params/\d+")


def contents(tensors: Mapping[str, Tensor], wrapper: str) -> Contents:
    """Sort a file's tensors. The model's names begin with `wrapper`, if the user has given one."""
    found = Contents()
    for name, tensor in tensors.items():
        is_wanted = wrapper and name.startswith(wrapper)
        if not is_wanted and (kind := tensor.state or _state_of(name.split("/")[:-1])):
            found.state[name] = kind
    rest = {name: tensor for name, tensor in tensors.items() if name not in found.state}

    apart = _groups(rest, _AVERAGES_APART)
    plain = _outside(apart, rest)
    state_dicts = _state_dicts(plain)
    start = wrapper or _wrapper(plain if state_dicts else rest)
    if not start and "" not in state_dicts:
        _note_rivals(rest, found)
        return found

    state_dict = _unwrapped(_within(rest, start), found)
    # What the averages followed may have a wrapper of its own.
    state_dict = _unwrapped(_without_averages(state_dict, found), found)
    found.names = {tensor.name: name for name, tensor in state_dict.items()}
    model = Model(state_dict)
    for key, group in apart.items():
        if not start.startswith(key):
            _note_averages(group, _pairs(group, key, model), found)
    _note_others(rest, start, found, drops_all=bool(wrapper))
    return found


def state_by_name(name: str) -> str:
    """The kind of training state that a name alone shows, or an empty string."""
    return _state_of(name.split("/"))


def _state_of(keys: list[str]) -> str:
    """The kind of training state that lies under these keys, or an empty string."""
    kinds = (
        kind for key in keys for pattern, kind in _STATE_KEYS.items() if pattern.fullmatch(key)
    )
    return next(kinds, "")


def _groups(tensors: Named, beginning: re.Pattern[str]) -> dict[str, dict[str, Tensor]]:
    """By the start of their names that the pattern takes, tensors by the rest."""
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        if start := beginning.match(name):
            groups[start[0]][name[start.end() :]] = tensor
    return groups


def _outside(groups: Mapping[str, Named], tensors: Named) -> Named:
    grouped = {tensor.name for group in groups.values() for tensor in group.values()}
    return {name: tensor for name, tensor in tensors.items() if tensor.name not in grouped}


def _state_dicts(tensors: Named) -> list[str]:
    """The start of each dict that holds more than numbers and scores. The top one's is empty."""
    names = (name for name, tensor in tensors.items() if tensor.shape and not is_record(tensor))
    return list(dict.fromkeys(name[: name.rfind("/") + 1] for name in names))


def _wrapper(tensors: Named) -> str:
    """The start of the one dict that is the model's. Empty if there is none, or no wrapper."""
    starts = _state_dicts(tensors)
    if any(_PARAMETER.search(name) for name in tensors if "/" not in name):
        return ""
    usual = [start for start in starts if start and _USUAL_WRAPPER.fullmatch(start.split("/")[-2])]
    if len(usual) == 1:
        return usual[0]
    is_alone = len(starts) == 1 and any(map(_PARAMETER.search, tensors))
    return starts[0] if is_alone else ""


def _within(tensors: Named, start: str) -> Named:
    """The tensors of one state dict, by their names in it. The top one has no others below it."""
    if not start:
        return {name: tensor for name, tensor in tensors.items() if "/" not in name}
    return below(tensors, start)


def _without_inner_wrappers(tensors: Named) -> Named:
    return renamed(tensors, {name: _INNER_WRAPPER.sub("", name) for name in tensors})


def _unwrapped(state_dict: Named, found: Contents) -> Named:
    """By the names without what wrapping modules add. A wrapper's own counters go to `found`."""
    state_dict = _without_inner_wrappers(state_dict)
    counters = {name: state_dict[name] for name in _AVERAGING_COUNTERS if name in state_dict}
    start = _shared_start(state_dict.keys() - counters.keys(), _OUTER_WRAPPERS)
    if not start:
        return state_dict
    found.state |= {tensor.name: RECORD for tensor in counters.values()}
    return below(state_dict, start)


def _shared_start(names: Collection[str], wrappers: re.Pattern[str]) -> str:
    """The wrappers that all these names begin with."""
    shared = wrappers.match(os.path.commonprefix(list(names)))  # noqa: RUF071 (they are no paths)
    return shared[0] if shared else ""


def _without_averages(state_dict: Named, found: Contents) -> Named:
    """The state dict less the averages in it. A module that is only called so stays."""
    groups = _groups(state_dict, _AVERAGES_WITHIN)
    model = Model(_outside(groups, state_dict))
    for key, group in groups.items():
        if pairs := _pairs(group, key, model):
            _note_averages(group, pairs, found)
    return {name: tensor for name, tensor in state_dict.items() if not _is_noted(tensor, found)}


def _pairs(group: Named, key: str, model: Model) -> Pairs | None:
    """The weight of each average that was saved under `key`, or None unless each has one."""
    averages = _without_inner_wrappers(_averages_in(group))
    if listed := [tensor for name, tensor in averages.items() if _LISTED.fullmatch(name)]:
        return model.pair_by_order(listed)
    start = _shared_start([name for name in averages if averages[name].shape], _AVERAGES_WRAPPERS)
    return model.pair_by_name(below(averages, start), key)


def _averages_in(group: Named) -> Named:
    return {name: tensor for name, tensor in group.items() if not _PLAIN_COPY.match(name)}


def _note_averages(group: Named, pairs: Pairs | None, found: Contents) -> None:
    """Enter each tensor of the group as an average, or as the state of the averaging."""
    unpaired = {tensor.name: None for tensor in _averages_in(group).values() if tensor.shape}
    found.averages |= pairs or unpaired
    others = (tensor.name for tensor in group.values() if tensor.name not in found.averages)
    found.state |= dict.fromkeys(others, RECORD)


def _note_others(tensors: Named, start: str, found: Contents, *, drops_all: bool) -> None:
    """What lies beside the model is dropped if it is state, and else keeps its stored name."""
    kept = []
    for name, tensor in tensors.items():
        if name in found.names or _is_noted(tensor, found):
            continue
        if kind := state_by_name(name) or (RECORD if is_record(tensor) else ""):
            found.state[name] = kind
        elif drops_all:
            found.state[name] = OUTSIDE
        else:
            kept.append(name)
    if kept and (wrapper := start.removesuffix("/")):
        found.notices.append(
            f"These lie beside the model in {quote(wrapper)}, and keep their stored names: "
            f"{examples(kept)}. {option(wrapper=wrapper)} leaves them out."
        )


def _note_rivals(tensors: Named, found: Contents) -> None:
    keys = [start.removesuffix("/") for start in _state_dicts(tensors)]
    if len(keys) > 1 and any(map(_PARAMETER.search, tensors)):
        found.notices.append(
            f"The file has several state dicts, which keep their keys: {examples(keys, 5)}. "
            f"To get one as its model loads it, name it, as in {option(wrapper=keys[0])}."
        )


def _is_noted(tensor: Tensor, found: Contents) -> bool:
    return tensor.name in found.state or tensor.name in found.averages
