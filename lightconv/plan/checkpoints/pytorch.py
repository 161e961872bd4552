"""Where PyTorch's training scripts put the state dict, and what they wrap its names in.

A slash joins the keys of nested dicts, and a dot the modules within a state dict:

    state_dict/module.fc.weight      optimizer/state/0/exp_avg      ema/fc.weight
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import partial

from lightconv.core.spelling import option
from lightconv.core.tensor import Tensor
from lightconv.core.text import examples, quote
from lightconv.plan.checkpoints.averages import Model, Named, Pairs
from lightconv.plan.checkpoints.contents import (
    AVERAGE,
    OPTIMIZER,
    OUTSIDE,
    RANDOM,
    RECORD,
    Contents,
    is_record,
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
}
_PARAMETER = re.compile(r"(?:^|[./])(?:weight|bias)$")

# torch.compile, FSDP, activation checkpointing and Lightning wrap a module at any depth.
_INNER_WRAPPER = re.compile(
    r"(?<![^.])_(?:orig_mod|fsdp_wrapped_module|checkpoint_wrapped_module|forward_module)\."
)
_OUTER_WRAPPERS = ("module.", "online_model.")
"""Of DataParallel and ema-pytorch. A model may call a part so, so all its names must have one."""
_AVERAGES_WRAPPERS = (*_OUTER_WRAPPERS, "ema_model.", "averaged_model.", "shadow/", "state_dict/")
_AVERAGING_COUNTERS = ("n_averaged", "initted", "step")

_AVERAGES_APART = re.compile(rf"(?:[^/]*/)*?{AVERAGE}/")
_AVERAGES_WITHIN = re.compile(rf"(?:[^.]*\.)??{AVERAGE}\.|ema_(?=\w+$)")
"""In the state dict itself: a module near its top, or MMCV's buffers."""
_PLAIN_COPY = re.compile(r"online_model\.|collected_params/")
_LISTED = re.compile(r"shadow_params/\d+")


def contents(tensors: Mapping[str, Tensor], start: str) -> Contents:
    """Sort a file's tensors. The model's names begin with `start`, if the user has said so."""
    is_told = bool(start)
    found = Contents(state_of_unread=partial(_state_of_unread, start))
    for name, tensor in tensors.items():
        is_wanted = is_told and name.startswith(start)
        if not is_wanted and (kind := tensor.state or _state_of(name.split("/")[:-1])):
            found.state[name] = kind
    rest = {name: tensor for name, tensor in tensors.items() if name not in found.state}

    apart = _groups(rest, _AVERAGES_APART)
    averaged = {tensor.name for group in apart.values() for tensor in group.values()}
    plain = {name: tensor for name, tensor in rest.items() if name not in averaged}
    if not is_told:
        start = _wrapper(plain if any(tensor.shape for tensor in plain.values()) else rest)
    if not start and "" not in _state_dicts(plain):
        _note_rivals(rest, found)
        return found

    inside = _within(rest, start)
    model = _without_averages(_unwrapped(inside, _OUTER_WRAPPERS, found), found)
    model = _unwrapped(model, _OUTER_WRAPPERS, found)
    found.names = {tensor.name: name for name, tensor in model.items()}
    for key, group in apart.items():
        if not start.startswith(key):
            _note_averages(group, key, Model(model), found)
    _note_others(rest, found, is_told=is_told, has_wrapper=bool(start))
    return found


def _state_of(keys: list[str]) -> str:
    """The kind of training state that lies under these keys, or an empty string."""
    kinds = (
        kind for key in keys for pattern, kind in _STATE_KEYS.items() if pattern.fullmatch(key)
    )
    return next(kinds, "")


def _state_of_unread(start: str, name: str) -> str:
    if start:
        is_around = start.startswith(f"{name}/") or not name
        return "" if name.startswith(start) or is_around else OUTSIDE
    return _state_of(name.split("/"))


def _groups(tensors: Named, beginning: re.Pattern[str]) -> dict[str, dict[str, Tensor]]:
    """By the start of their names that the pattern takes, tensors by the rest."""
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        if start := beginning.match(name):
            groups[start[0]][name[start.end() :]] = tensor
    return groups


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
    return {name.removeprefix(start): t for name, t in tensors.items() if name.startswith(start)}


def _unwrapped(tensors: Named, wrappers: Collection[str], found: Contents) -> Named:
    """By their names without what wrapping modules add. A wrapper's own counters go to `found`."""
    names = {_INNER_WRAPPER.sub("", name): tensor for name, tensor in tensors.items()}
    if len(names) < len(tensors):
        return tensors
    for wrapper in wrappers:
        inside = _within(names, wrapper)
        beside = {name: tensor for name, tensor in names.items() if not name.startswith(wrapper)}
        is_averaging = wrappers is _AVERAGES_WRAPPERS
        if inside and all(
            not tensor.shape if is_averaging else name in _AVERAGING_COUNTERS
            for name, tensor in beside.items()
        ):
            found.state |= {tensor.name: RECORD for tensor in beside.values()}
            return _unwrapped(inside, wrappers, found)
    return names


def _without_averages(state_dict: Named, found: Contents) -> Named:
    """The state dict less the averages in it. A module that is only called so stays."""
    groups = _groups(state_dict, _AVERAGES_WITHIN)
    suspects = {tensor.name for group in groups.values() for tensor in group.values()}
    model = Model({name: t for name, t in state_dict.items() if t.name not in suspects})
    for key, group in groups.items():
        trial = Contents(state_of_unread=found.state_of_unread)
        _note_averages(group, key, model, trial)
        if trial.averages and all(trial.averages.values()):
            found.averages |= trial.averages
            found.state |= trial.state
    return {name: tensor for name, tensor in state_dict.items() if not _is_noted(tensor, found)}


def _note_averages(group: Named, key: str, model: Model, found: Contents) -> None:
    """Enter all that was saved under `key` as an average or as state."""
    averages = {name: tensor for name, tensor in group.items() if not _PLAIN_COPY.match(name)}
    averages = dict(_unwrapped(averages, _AVERAGES_WRAPPERS, found))
    listed = [tensor for name, tensor in averages.items() if _LISTED.fullmatch(name)]
    pairs: Pairs | None = (
        model.pair_by_order(listed) if listed else model.pair_by_name(averages, key)
    )
    unpaired = {tensor.name: None for tensor in averages.values() if tensor.shape}
    found.averages |= unpaired if pairs is None else pairs
    others = (tensor.name for tensor in group.values() if tensor.name not in found.averages)
    found.state |= dict.fromkeys(others, RECORD)


def _note_others(tensors: Named, found: Contents, *, is_told: bool, has_wrapper: bool) -> None:
    """What lies beside the model is dropped if it is state, and else keeps its stored name."""
    kept = []
    for name, tensor in tensors.items():
        if name in found.names or _is_noted(tensor, found):
            continue
        if kind := _state_of(name.split("/")) or (RECORD if is_record(tensor) else ""):
            found.state[name] = kind
        elif is_told:
            found.state[name] = OUTSIDE
        else:
            kept.append(name)
    if kept and has_wrapper:
        wrapper = next(iter(found.names)).rpartition("/")[0]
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
