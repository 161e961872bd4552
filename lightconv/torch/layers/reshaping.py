"""Operations that give the same elements another shape. Most need no move of a map's axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from lightconv.graph import operations as ops
from lightconv.graph.model import Dims
from lightconv.torch.call import Call, plain_if_sorted, second
from lightconv.torch.code import Variable, invoke
from lightconv.torch.layouts import Axes
from lightconv.torch.model import NoTwin


def reshape(call: Call, operation: ops.Reshape) -> Variable:
    given, result = call.node.inputs[0].shape, call.node.output.shape
    if operation.shape is None:
        raise NoTwin("the file does not tell how many axes it gives")
    if not operation.shape:
        return call.let(f"{call.held()}.reshape(())", call.held(), axes=())
    keeps_batch = call.count == 1 and operation.shape[0] is None
    if given is not None and result is not None:
        free = (given[keeps_batch:].count(None), result[keeps_batch:].count(None))
        if _long_sizes(given) == _long_sizes(result) and max(free) <= 1:
            places = zip(_long_axes(given), _long_axes(result), strict=True)
            return _with_other_unit_axes(call, dict(places), len(result))

    x = _in_order(call)
    sizes: list[int | str]
    if keeps_batch and result and None not in result[1:]:
        sizes = [-1, *(size or 0 for size in result[1:])]
    elif keeps_batch:
        sizes = [f"{x}.shape[0]", *(size or 0 for size in operation.shape[1:])]
    elif result and result.count(None) == 1 and 0 not in result:
        sizes = [size or -1 for size in result]
    elif result and given and result[0] == given[0] == 1 and all(result):
        sizes = [-1, *(size or 0 for size in result[1:])]  # TFLite fixes a free batch at 1.
    else:
        sizes = call.filled_in(operation.shape)
    return call.let(invoke(f"{x}.reshape", *sizes), x, axes=())


def flatten(call: Call, operation: ops.Flatten) -> Variable:
    rank = call.node.inputs[0].rank
    if rank == 2:
        return call.input()
    if operation.moves_channels_last and call.rank() > 2:
        x = call.input(0, (0, *range(2, call.rank()), 1))
    else:
        x = _in_order(call)
    return call.let(f"{x}.unsqueeze(1)" if rank == 1 else f"{x}.flatten(1)", x, axes=())


def squeeze(call: Call, operation: ops.Squeeze) -> Variable:
    if operation.dims and call.node.inputs[0].shape is None:
        return call.let(invoke(f"{call.input()}.squeeze", *operation.dims), call.input())
    if operation.dims is None:
        # A free batch that happens to be 1 would go too, as it did in the source.
        if call.node.inputs[0].shape is None or None in call.shape():
            return call.let(f"{call.input()}.squeeze()", call.input())
        dims = [dim for dim, size in enumerate(call.shape()) if size == 1]
    else:
        dims = [range(call.rank())[dim] for dim in operation.dims]
    kept = [axis for axis in range(call.rank()) if axis not in dims]
    return _with_other_unit_axes(call, {axis: at for at, axis in enumerate(kept)}, len(kept))


def unsqueeze(call: Call, operation: ops.Unsqueeze) -> Variable:
    if operation.dim is None:
        raise NoTwin("the graph computes its axis")
    rank = call.node.inputs[0].rank
    if rank is None:
        return call.let(f"{call.input()}.unsqueeze({operation.dim})", call.input())
    new = range(rank + 1)[operation.dim]
    # Axes that were just added can be made anew, along with this one.
    kept = _long_axes(call.shape()) if call.held().remake else range(rank)
    places = {axis: axis + (axis >= new) for axis in kept}
    return _with_other_unit_axes(call, places, rank + 1)


def permute(call: Call, operation: ops.Permute) -> Variable:
    """Nothing moves: the axes that the variable has just stand for others."""
    x, rank = call.held(), len(operation.dims)
    dims = [range(rank)[dim] for dim in operation.dims]
    axes = [dims.index(axis) for axis in x.axes or range(rank)]
    return Variable(x.name, x.dtype, plain_if_sorted(axes))


def merge_time(call: Call, operation: ops.MergeTime) -> Variable:
    x, dims = call.held(), operation.dims
    if x.axes and x.axes[: dims + 1] != tuple(range(dims + 1)):
        x = call.input()
    axes = (0, *(axis - dims for axis in x.axes[dims + 1 :]))
    return call.let(f"{x}.flatten(0, {dims})", x, axes=axes)


def split_time(call: Call, operation: ops.SplitTime) -> Variable:
    x, dims = call.held(), operation.dims
    if x.axes[:1] not in ((), (0,)):
        x = call.input()
    if call.count > 1:
        whole = call.held(1)
        steps: Sequence[object] = [f"{whole}.shape[{whole.dim(1 + at)}]" for at in range(dims)]
    else:
        steps = (call.node.output.shape or ())[1 : 1 + dims]
    axes = (*range(dims + 1), *(axis + dims for axis in x.axes[1:]))
    return call.let(invoke(f"{x}.unflatten", 0, (-1, *steps)), x, axes=axes if x.axes else ())


def _in_order(call: Call) -> Variable:
    """The input with its elements in the source's order. Axes of size 1 may lie anywhere."""
    x = call.held()
    if not x.axes or call.node.inputs[0].shape is None:
        return call.input()
    long_axes = _long_axes(call.shape())
    is_in_order = x.axes[0] == 0 and [axis for axis in x.axes if axis in long_axes] == long_axes
    return x if is_in_order else call.input()


def _long_axes(shape: Dims) -> list[int]:
    """Those that are not surely of size 1, and the first, which may be a batch that was fixed."""
    return [axis for axis, size in enumerate(shape) if size != 1 or axis == 0]


def _long_sizes(shape: Dims) -> list[int | None]:
    return [shape[axis] for axis in _long_axes(shape)]


def _with_other_unit_axes(call: Call, places: Mapping[int, int], rank: int) -> Variable:
    """The input with only the axes in `places`, each at its new place among so many.

    The new axes, of size 1, can go anywhere, so a reader may have them made where it needs them.
    """
    x = call.held()
    held = x.axes or tuple(range(call.rank()))
    make = partial(_indexed, call, x, [places.get(axis) for axis in held], rank)
    kept = [places[axis] for axis in held if axis in places]
    new = [axis for axis in range(rank) if axis not in kept]
    orders = [(), second(-1, rank) if rank > 2 else (), (*kept, *new)]
    result = next(filter(None, map(make, orders)))
    return replace(result, remake=make) if result.name != x.name else result


def _indexed(
    call: Call, x: Variable, becomes: list[int | None], rank: int, axes: Axes
) -> Variable | None:
    """`x` in this order, by adding and dropping axes of size 1. None if others would have to move.

    `becomes` tells of each axis of `x` which one it is to be, or has None if it is to go.
    """
    wanted = list(axes or range(rank))
    if [axis for axis in wanted if axis in becomes] != [at for at in becomes if at is not None]:
        return None
    index = []
    for axis in becomes:
        while axis is not None and wanted[0] != axis:
            index.append("None")
            del wanted[0]
        stays = axis is not None or (bool(wanted) and wanted[0] not in becomes)
        index.append(":" if stays else "0")
        del wanted[:stays]
    index += ["None"] * len(wanted)

    changes = [(dim, entry) for dim, entry in enumerate(index) if entry != ":"]
    if not changes:
        return Variable(x.name, x.dtype, plain_if_sorted(axes))
    if len(changes) == 1:
        method = "squeeze" if changes[0][1] == "0" else "unsqueeze"
        return call.let(f"{x}.{method}({changes[0][0]})", x, axes=axes)
    return call.let(f"{x}[{', '.join(index[: changes[-1][0] + 1])}]", x, axes=axes)
