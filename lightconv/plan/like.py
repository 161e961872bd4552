"""`--like`: comparing a plan with the weights of the model that is to load it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import prod

from lightconv.core.catalog import Catalog
from lightconv.core.layout import Shape
from lightconv.core.text import count, listing, nearest
from lightconv.errors import PlanError
from lightconv.plan.model import Output

_MOST_HINTS = 100
_MOST_CANDIDATES = 2000

Axes = tuple[int, ...]
Shapes = Mapping[str, Sequence[Shape]]
"""Each name with the shape that it has, and then those that it could be given."""


def require_like(outputs: Sequence[Output], model: Catalog) -> None:
    """Raise PlanError, listing every difference, unless the names and shapes are the model's."""
    wanted = {name: tensor.shape for name, tensor in model.tensors.items()}
    planned = {output.name: output for output in outputs}
    supplied = set(planned)
    # save_model writes tied weights once, and notes each omitted name with its twin.
    for omitted, kept in model.metadata.items():
        if kept in model.tensors and omitted in planned:
            supplied.add(kept)
            wanted.setdefault(omitted, wanted[kept])

    missing = {
        name: [shape]
        for name, shape in wanted.items()
        if name not in supplied and name.rpartition(".")[2] != "num_batches_tracked"
    }
    extra = {name: _possible_shapes(planned[name]) for name in planned if name not in wanted}
    differing = [
        _describe_difference(name, output.shape, wanted[name])
        for name, output in planned.items()
        if name in wanted and wanted[name] != output.shape
    ]
    sections = {
        "missing, which the model has": _with_nearest(missing, extra),
        "extra, which the model lacks": _with_nearest(extra, missing),
        "of another shape": differing,
    }
    paragraphs = [
        f"{count(len(lines), 'tensor')} {heading}:{listing(lines)}"
        for heading, lines in sections.items()
        if lines
    ]
    if paragraphs:
        opening = f"the output would not load like {model.label}."
        remedy = "Rename, permute or drop these in a recipe file."
        raise PlanError("\n".join([opening, *paragraphs, remedy]))


def _possible_shapes(output: Output) -> list[Shape]:
    """Its shape, and if it is still as TensorFlow stored it, those it would have as a kernel."""
    shapes = [output.shape]
    if output.shape == output.tensor.shape:
        shapes += [_permuted(output.shape, axes) for axes in _kernel_orders(len(output.shape))]
    return shapes


def _with_nearest(tensors: Shapes, others: Shapes) -> list[str]:
    """A line for each tensor, naming the most similar of the others that its shape allows."""
    others_by_shape = defaultdict(list)
    for name, shapes in others.items():
        for shape in shapes:
            others_by_shape[shape].append(name)
    lines: list[str] = []
    for name, shapes in tensors.items():
        line = f"{name} {list(shapes[0])}"
        if len(lines) < _MOST_HINTS:
            candidates = [other for shape in shapes for other in others_by_shape[shape]]
            if close := nearest(name, candidates[:_MOST_CANDIDATES]):
                close_shape = others[close][0]
                remark = "" if close_shape == shapes[0] else f" {list(close_shape)}"
                line += f"  (nearest: {close}{remark})"
        lines.append(line)
    return lines


def _describe_difference(name: str, found: Shape, wanted: Shape) -> str:
    line = f"{name}  is {list(found)}, should be {list(wanted)}"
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
    if rank < 2:
        return []
    spatial = range(rank - 2)
    return [(rank - 1, rank - 2, *spatial), (rank - 2, rank - 1, *spatial)]


def _usual_orders(rank: int) -> list[Axes]:
    """The permutations worth suggesting, likeliest first. Each keeps the spatial axes in order.

    Swapping height and width fits any square kernel, and gives a model that is silently wrong.
    """
    if rank < 2:
        return []
    swap_inputs_and_outputs = (1, 0, *range(2, rank))
    channels_first = (0, rank - 1, *range(1, rank - 1))
    return [*_kernel_orders(rank), swap_inputs_and_outputs, channels_first]


def _permuted(shape: Shape, axes: Axes) -> Shape:
    return tuple(shape[axis] for axis in axes)
