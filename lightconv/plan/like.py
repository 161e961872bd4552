"""`--like`: comparing a plan with the weights of the model that is to load it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from math import prod

from lightconv.core.expression import sources
from lightconv.core.folding import LONGEST_UNFOLDED, natural_key
from lightconv.core.layout import Shape
from lightconv.core.text import nearest
from lightconv.errors import PlanError
from lightconv.plan.lists import Entry, paragraph
from lightconv.plan.paragraphs import DRAFT
from lightconv.plan.target import Target
from lightconv.recipes.mapper import Output

_MOST_CANDIDATES = 2000

Axes = tuple[int, ...]
Shapes = Mapping[str, Sequence[Shape]]
"""Each name with the shape that it has, and then those that it could be given."""


def require_like(outputs: Sequence[Output], target: Target) -> None:
    """Raise PlanError, listing every difference, unless the names and shapes are the target's."""
    wanted = target.shapes
    planned = {output.name: output for output in outputs}
    missing = {name: [wanted[name]] for name in _unfilled(target, planned)}
    extra = {name: _possible_shapes(planned[name]) for name in planned if name not in wanted}
    different = [
        Entry(name, _describe_difference(output.shape, wanted[name]))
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


def _with_nearest(tensors: Shapes, others: Shapes) -> list[Entry]:
    """An entry for each tensor, naming the most similar of the others that its shape allows."""
    if len(tensors) > LONGEST_UNFOLDED:
        # A hint of its own for each would keep the list from folding.
        return [Entry(name, f" {list(shapes[0])}") for name, shapes in tensors.items()]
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
        entries.append(Entry(name, remark))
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
