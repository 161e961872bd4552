"""The model that is to load an output, and how a plan differs from its names and shapes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from lightconv.core.catalog import Catalog
from lightconv.core.expression import sources
from lightconv.core.folding import LONGEST_UNFOLDED, natural_key
from lightconv.core.layout import Shape
from lightconv.core.spelling import flag
from lightconv.core.tensor import Span, Tensor
from lightconv.core.text import nearest, quote
from lightconv.errors import PlanError, UsageError
from lightconv.plan import checkpoints
from lightconv.plan.problems import DRAFT, Listed, paragraph
from lightconv.recipes.mapper import Output
from lightconv.torch.layouts import Axes, depthwise_axes, kernel_axes, outputs_first_axes

_MOST_CANDIDATES = 2000

Shapes = Mapping[str, Sequence[Shape]]
"""Each name with the shape that it has, and then those that it could be given."""


@dataclass(frozen=True, kw_only=True)
class Target:
    """What `like` gives: a model's names, their shapes, and which of them are tied."""

    label: str
    shapes: Mapping[str, Shape]
    """In the order in which the model gives them."""
    tied: Sequence[Sequence[str]] = ()
    """Groups of names that are one tensor, so that any of them fills all."""

    @classmethod
    def of_catalog(cls, catalog: Catalog) -> Target:
        """From a safetensors or PyTorch file."""
        if catalog.format == "pytorch":
            tensors = _state_dict(catalog)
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


def _state_dict(catalog: Catalog) -> Mapping[str, Tensor]:
    """The model's own tensors, by its names for them, if the file is a training checkpoint."""
    tensors = checkpoints.opened(catalog).tensors.values()
    wrapped = {tensor.model_name: tensor for tensor in tensors if tensor.model_name}
    is_nested = any("/" in tensor.name for tensor in wrapped.values())
    return wrapped if is_nested else {t.model_name or t.name: t for t in tensors if not t.state}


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


def require_like(outputs: Sequence[Output], target: Target) -> None:
    """Raise PlanError, listing every difference, unless the names and shapes are the target's."""
    wanted = target.shapes
    planned = {output.name: output for output in outputs}
    missing = {name: [wanted[name]] for name in _unfilled(target, planned)}
    extra = {name: _possible_shapes(planned[name]) for name in planned if name not in wanted}
    different = [
        Listed(name, _describe_difference(output.shape, wanted[name]))
        for name, output in planned.items()
        if name in wanted and wanted[name] != output.shape
    ]
    sections = {
        "missing": (_with_nearest(missing, extra), "missing, which the model has"),
        "extra": (_with_nearest(extra, missing), "extra, which the model lacks"),
        "different": (different, "of another shape"),
    }
    lines, problems = [], {}
    for kind, (entries, what) in sections.items():
        if entries:
            lines.append(paragraph(entries, what))
            problems[kind] = sorted((entry.name for entry in entries), key=natural_key)
    if problems:
        opening = f"the output would not load like {target.label}."
        remedy = f"Rename, permute or drop these in a recipe file. {DRAFT}"
        raise PlanError("\n".join([opening, *lines, remedy]), problems)


def _unfilled(target: Target, planned: Collection[str]) -> list[str]:
    """The target's names that loading would not fill, with one name for tied weights."""
    covered = set(planned)
    for group in target.tied:
        is_filled = not covered.isdisjoint(group)
        covered.update(group if is_filled else group[1:])
    unfilled = [name for name in target.shapes if name not in covered]
    # PyTorch's batch norm loads without its counter.
    return [name for name in unfilled if name.rpartition(".")[2] != "num_batches_tracked"]


def _possible_shapes(output: Output) -> list[Shape]:
    """Its shape, and if it is still as TensorFlow stored it, those it would have as a kernel."""
    shapes = [output.shape]
    if [tensor.shape for tensor in sources(output.expression)] == shapes:
        shapes += [_permuted(output.shape, axes) for axes in _kernel_orders(len(output.shape))]
    return shapes


def _with_nearest(tensors: Shapes, others: Shapes) -> list[Listed]:
    """An entry for each tensor, naming the most similar of the others that its shape allows."""
    if len(tensors) > LONGEST_UNFOLDED:
        # A hint of its own for each would keep the list from folding.
        return [Listed(name, f" {list(shapes[0])}") for name, shapes in tensors.items()]
    others_by_shape = defaultdict(list)
    for name, shapes in others.items():
        for shape in shapes:
            others_by_shape[shape].append(name)
    entries = []
    for name, shapes in tensors.items():
        remark = f" {list(shapes[0])}"
        candidates = [other for shape in shapes for other in others_by_shape[shape]]
        if close := nearest(name, candidates[:_MOST_CANDIDATES]):
            close_shape = others[close][0]
            if close_shape != shapes[0]:
                close += f" {list(close_shape)}"
            remark += f"  (nearest: {close})"
        entries.append(Listed(name, remark))
    return entries


def _describe_difference(found: Shape, wanted: Shape) -> str:
    line = f"  is {list(found)}, should be {list(wanted)}"
    for axes in _usual_orders(len(found)):
        if _permuted(found, axes) == wanted:
            return f"{line}  (a further permute = {list(axes)} would fit)"
    if sorted(found) == sorted(wanted):
        return f"{line}  (the same sizes in an unusual order: check the rule's permute)"
    if prod(found) == prod(wanted):
        return f"{line}  (the same number of elements)"
    return line


def _kernel_orders(rank: int) -> list[Axes]:
    """How TensorFlow's kernels become PyTorch's: dense or plain first, and then depthwise."""
    return [kernel_axes(rank), depthwise_axes(rank)] if rank >= 2 else []


def _usual_orders(rank: int) -> list[Axes]:
    """The permutations worth suggesting, likeliest first. Each keeps the spatial axes in order.

    Swapping height and width fits any square kernel, and gives a model that is silently wrong.
    """
    if rank < 2:
        return []
    swap_inputs_and_outputs = (1, 0, *range(2, rank))
    return [*_kernel_orders(rank), swap_inputs_and_outputs, outputs_first_axes(rank)]


def _permuted(shape: Shape, axes: Axes) -> Shape:
    return tuple(shape[axis] for axis in axes)
