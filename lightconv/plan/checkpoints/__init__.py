"""Finding the model in a training checkpoint of PyTorch or JAX, beside what else was saved.

Keys stay as they are stored, so that rules and filters see what `inspect` lists. What is found
goes on each tensor: its `model_name`, or its `state` and what it is the average of.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module

from lightconv.core.catalog import Catalog
from lightconv.core.spelling import option
from lightconv.core.tensor import Tensor
from lightconv.core.text import did_you_mean, examples
from lightconv.errors import PlanError
from lightconv.plan.checkpoints.contents import AVERAGE, OUTSIDE, Contents
from lightconv.plan.training_state import SHADOW

NO_WRAPPER = "none"
_MAY_BE_WRAPPED = re.compile(r"mod(?:ule)?\.")
"""Looking for this alone is much quicker than opening a checkpoint."""
_TREE_FORMATS = ("flax", "npz", "orbax", "pickle", "safetensors")


@dataclass(frozen=True, kw_only=True)
class Opened:
    """A catalog's tensors, with what a training checkpoint shows of each."""

    tensors: Mapping[str, Tensor]
    unread_state: Mapping[str, str] = field(default_factory=dict)
    """Those of the catalog's unread names that are training state, each with what kind."""
    has_averages: bool = False
    notices: tuple[str, ...] = ()


def opened(
    catalog: Catalog, wrapper: str = "", *, names_trees: bool = False, finds_averages: bool = True
) -> Opened:
    """Open the usual wrappers, or the one that is named. Raises PlanError if it is not there.

    A tree of JAX's gets its `model_name`s only with `names_trees`, since they are PyTorch's.
    Without `finds_averages`, those are weights like any other.
    """
    is_pytorch = _has_pytorch_names(catalog)
    if wrapper == NO_WRAPPER or not (is_pytorch or catalog.format in _TREE_FORMATS):
        return Opened(tensors=catalog.tensors)
    # Their patterns would cost other formats 4 ms.
    framework = import_module(f"{__name__}.{'pytorch' if is_pytorch else 'jax'}")
    start = _start_of(wrapper, catalog) if wrapper else ""
    contents: Contents = framework.contents(catalog.tensors, start)
    if not (is_pytorch or names_trees):
        contents.names.clear()
    if not finds_averages:
        contents.averages.clear()
    unread = {
        name: _outside(start, name) if start else framework.state_by_name(name)
        for name, entry in catalog.unread.items()
        if entry.prefix != ""
    }
    return Opened(
        tensors=_annotated(catalog.tensors, contents),
        unread_state={name: kind for name, kind in unread.items() if kind},
        has_averages=bool(contents.averages),
        notices=tuple(contents.notices),
    )


def is_of_pytorch_training(catalog: Catalog) -> bool:
    """Whether it has PyTorch's names, and its model loads only once it is opened.

    A safetensors file holds one state dict, so there only a wrapper's names count.
    """
    if not _has_pytorch_names(catalog):
        return False
    is_one_state_dict = catalog.format == "safetensors"
    if is_one_state_dict and not any(map(_MAY_BE_WRAPPED.search, catalog.tensors)):
        return False
    tensors = opened(catalog).tensors.values()
    has_state = not is_one_state_dict and any(tensor.state for tensor in tensors)
    has_model = not all(tensor.state for tensor in tensors)
    return has_model and (has_state or any(tensor.model_name for tensor in tensors))


def mentions_averages(pattern: str) -> bool:
    """Whether a rule's pattern has a key such as `model_ema`, and so is meant for averages."""
    return re.search(rf"(?<!\w){AVERAGE}(?![a-zA-Z])", pattern) is not None


def _has_pytorch_names(catalog: Catalog) -> bool:
    if catalog.format == "safetensors":
        return not any("/" in name for name in catalog.tensors)
    return catalog.format == "pytorch"


def _start_of(wrapper: str, catalog: Catalog) -> str:
    """What the names in this wrapper begin with."""
    for separator in "/.":
        start = wrapper.removesuffix(separator) + separator
        if any(name.startswith(start) for name in catalog.tensors):
            return start
    tops = list(dict.fromkeys(name.partition("/")[0] for name in catalog.tensors))
    hint = did_you_mean(wrapper, tops) or f" Its keys are like {examples(tops)}."
    raise PlanError(f"no tensor of {catalog.label} lies under {option(wrapper=wrapper)}.{hint}")


def _outside(start: str, name: str) -> str:
    """Why what has this name is dropped, unless it lies in the wrapper or holds that."""
    return "" if name.startswith(start) or start.startswith(f"{name}/") else OUTSIDE


def _annotated(tensors: Mapping[str, Tensor], contents: Contents) -> Mapping[str, Tensor]:
    changed = {}
    for name, model_name in contents.names.items():
        if model_name != name:
            changed[name] = tensors[name]._replace(model_name=model_name)
    for name, kind in contents.state.items():
        changed[name] = tensors[name]._replace(state=tensors[name].state or kind)
    for name, owner in contents.averages.items():
        changed[name] = tensors[name]._replace(state=SHADOW, average_of=owner or "")
    return {**tensors, **changed} if changed else tensors
