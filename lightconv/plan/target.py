"""The model that is to load an output: its names, their shapes, and which of them are tied."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lightconv.core.catalog import Catalog
from lightconv.core.layout import Shape
from lightconv.core.spelling import flag
from lightconv.core.tensor import Span, Tensor
from lightconv.core.text import quote
from lightconv.errors import UsageError

# Where training scripts put the model's weights, beside the optimizer and the epoch.
_WRAPPERS = ("state_dict/", "model_state_dict/", "model/", "module/", "net/")


@dataclass(frozen=True, kw_only=True)
class Target:
    """What `--like` and `draft` compare a plan with."""

    label: str
    shapes: Mapping[str, Shape]
    """In the order in which the model gives them."""
    tied: Sequence[Sequence[str]] = ()
    """Groups of names that are one tensor, so that any of them fills all."""

    @classmethod
    def of_catalog(cls, catalog: Catalog) -> Target:
        """From a safetensors or PyTorch file."""
        if catalog.format == "pytorch":
            tensors = _state_dict(catalog.tensors)
            shapes = {name: tensor.shape for name, tensor in tensors.items()}
            places = ((name, _place_in_file(tensor)) for name, tensor in tensors.items())
            return cls(label=catalog.label, shapes=shapes, tied=_groups(places))

        shapes = {name: tensor.shape for name, tensor in catalog.tensors.items()}
        # save_model writes tied weights once, and notes each omitted name with its twin.
        twins = {name: name for name in shapes}
        for omitted, kept in catalog.metadata.items():
            if kept in catalog.tensors and omitted not in shapes:
                shapes[omitted] = shapes[kept]
                twins[omitted] = kept
        return cls(label=catalog.label, shapes=shapes, tied=_groups(twins.items()))

    @classmethod
    def of_object(cls, model: object) -> Target:
        """From a thing with `state_dict()`, or a mapping of names to shapes or things with one.

        Raises UsageError for anything else.
        """
        state_dict = getattr(model, "state_dict", None)
        state = state_dict() if callable(state_dict) else model
        if not isinstance(state, Mapping):
            raise UsageError(
                f"{flag('like')} must be a path, a mapping of names to tensors, or a model with "
                f"state_dict(), not of type {type(model).__name__}."
            )
        # PyTorch keeps whatever a module's get_extra_state() returns under this name.
        values = {str(name): state[name] for name in state if not _is_extra_state(str(name))}
        return cls(
            label=f"the given {type(model).__name__}",
            shapes={name: _shape_of(name, value) for name, value in values.items()},
            tied=_groups((name, _place_in_memory(value)) for name, value in values.items()),
        )


def _state_dict(tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """The model's own tensors, if the file nests them in a training checkpoint."""
    for wrapper in _WRAPPERS:
        inside = {
            name.removeprefix(wrapper): tensor
            for name, tensor in tensors.items()
            if name.startswith(wrapper)
        }
        if inside:
            return inside
    return tensors


def _groups(places: Iterable[tuple[str, Hashable | None]]) -> list[list[str]]:
    """The names that share a place. None is no place."""
    sharers = defaultdict(list)
    for name, place in places:
        if place is not None:
            sharers[place].append(name)
    return [names for names in sharers.values() if len(names) > 1]


def _place_in_file(tensor: Tensor) -> Hashable | None:
    payload = tensor.boxes[0].payload if tensor.boxes else None
    if not isinstance(payload, Span) or not payload.length:
        return None
    return (payload.file, payload.offset, tensor.shape, tensor.order)


def _place_in_memory(value: Any) -> Hashable | None:
    """Only PyTorch's tensors tell. Those that are empty or on the `meta` device lie at 0."""
    try:
        address = value.data_ptr()
        return (address, tuple(value.shape), value.stride()) if address else None
    except (AttributeError, RuntimeError):
        return None


def _is_extra_state(name: str) -> bool:
    return name.rpartition(".")[2] == "_extra_state"


def _shape_of(name: str, value: Any) -> Shape:
    try:
        return tuple(int(size) for size in getattr(value, "shape", value))
    except (TypeError, ValueError, RuntimeError):
        raise UsageError(
            f"{flag('like')} gives {quote(name)} as a {type(value).__name__}, which has no known "
            "shape."
        ) from None
