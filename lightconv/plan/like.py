"""`--like`: comparing a plan with the weights of the model that is to load it."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from lightconv.catalog import Catalog
from lightconv.errors import PlanError
from lightconv.layout import Shape
from lightconv.plan.model import Output
from lightconv.text import count, listing, nearest

_MOST_HINTS = 100


def require_like(outputs: Sequence[Output], model: Catalog) -> None:
    wanted = {name: tensor.shape for name, tensor in model.tensors.items()}
    planned = {output.name: output.shape for output in outputs}
    # save_model writes tied weights once, and notes each omitted name with its twin.
    tied = {
        name: kept for name, kept in model.metadata.items() if kept in wanted and name in planned
    }
    supplied = planned.keys() | tied.values()
    wanted |= {name: wanted[kept] for name, kept in tied.items() if name not in wanted}

    missing = [
        name
        for name in wanted
        if name not in supplied and name.rpartition(".")[2] != "num_batches_tracked"
    ]
    extra = [name for name in planned if name not in wanted]
    differing = [
        f"{name}  is {list(shape)}, should be {list(wanted[name])}"
        + _shape_hint(shape, wanted[name])
        for name, shape in planned.items()
        if wanted.get(name, shape) != shape
    ]
    sections = {
        "missing, which the model has": _with_hints(missing, wanted, extra),
        "extra, which the model lacks": _with_hints(extra, planned, missing),
        "of another shape": differing,
    }
    if missing or extra or differing:
        lists = (f"\n{count(len(v), 'tensor')} {k}:{listing(v)}" for k, v in sections.items() if v)
        raise PlanError(
            f"the output would not load like {model.label}.{''.join(lists)}\n"
            "Rename, permute or drop these in a recipe file."
        )


def _with_hints(names: list[str], shapes: dict[str, Shape], others: list[str]) -> list[str]:
    lines = []
    for number, name in enumerate(names):
        close = nearest(name, others[:2000]) if number < _MOST_HINTS else None
        lines.append(f"{name} {list(shapes[name])}" + (f"  (nearest: {close})" if close else ""))
    return lines


def _shape_hint(found: Shape, wanted: Shape) -> str:
    if sorted(found) != sorted(wanted):
        return "  (the same number of elements)" if prod(found) == prod(wanted) else ""
    # Of the permutations that fit, TensorFlow's usual ones are the likeliest to be right.
    rank = len(found)
    usual = [(rank - 1, rank - 2, *range(rank - 2)), (rank - 2, rank - 1, *range(rank - 2))]
    free = list(range(rank))
    any_fit = tuple(free.pop([found[axis] for axis in free].index(size)) for size in wanted)
    axes = next(axes for axes in [*usual, any_fit] if tuple(found[a] for a in axes) == wanted)
    return f"  (a further permute = {list(axes)} would fit)"
