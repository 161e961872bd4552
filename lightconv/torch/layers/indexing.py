"""Operations that join, cut, repeat or pick elements. Most take the axes in any order."""

from __future__ import annotations

from dataclasses import replace

from lightconv.graph import operations as ops
from lightconv.torch.call import Call, plain_if_sorted
from lightconv.torch.code import Variable, invoke, literal, one_or_several
from lightconv.torch.layers.elementwise import shared_axes
from lightconv.torch.layers.reductions import without
from lightconv.torch.model import NoTwin

_MOST_UNPACKED = 4
_FILLED_TYPES = {"float32": "float32", "int32": "int64", "int64": "int64", "bool": "bool"}
"""The type that PyTorch gives a tensor which it fills with such a number."""


def cat(call: Call, operation: ops.Cat) -> Variable:
    axes = shared_axes(call, range(call.count))
    parts = _of_one_type(call, [call.input(at, axes) for at in range(call.count)])
    dim = parts[0].dim(_stated(operation.dim))
    return call.let(invoke("torch.cat", parts, dim=dim), parts[0])


def stack(call: Call, operation: ops.Stack) -> Variable:
    axes = shared_axes(call, range(call.count))
    dim = range(len(axes) + 1)[operation.dim] if axes else operation.dim
    if axes[:dim] != tuple(range(len(axes)))[:dim]:
        axes = ()
    parts = _of_one_type(call, [call.input(at, axes) for at in range(call.count)])
    order = (*axes[:dim], dim, *(axis + 1 for axis in axes[dim:])) if axes else ()
    code = invoke("torch.stack", parts, dim=dim if axes else operation.dim)
    return call.let(code, parts[0], axes=order)


def split(call: Call, operation: ops.Split) -> list[Variable]:
    x, dim = call.held(), _stated(operation.dim)
    if operation.sizes is None:
        return _unpacked(call, f"{x}.chunk({operation.chunks}, dim={x.dim(dim)})", x)
    sizes = list(operation.sizes)
    if -1 in sizes:
        stated = sum(sizes) + 1
        whole = call.node.inputs[0].size(dim)
        rest = whole - stated if whole else call.let_size(f"{x}.shape[{x.dim(dim)}] - {stated}")
        listed = [rest if size == -1 else size for size in sizes]
        return _unpacked(call, invoke(f"{x}.split", listed, dim=x.dim(dim)), x)
    return _unpacked(call, invoke(f"{x}.split", sizes, dim=x.dim(dim)), x)


def unbind(call: Call, operation: ops.Unbind) -> list[Variable]:
    x = call.held()
    dim = x.dim(operation.dim)
    like = Variable("", x.dtype, plain_if_sorted(without(x.axes, (dim,))))
    return _unpacked(call, f"{x}.unbind({dim})", like)


def sliced(call: Call, operation: ops.Slice) -> Variable:
    index: list[object] = list(operation.index)
    x = call.input() if None in index else call.held()
    if x.axes:
        index = _for_each_axis(index, call.rank())
    for at, entry in enumerate(index):
        if isinstance(entry, slice) and _runs_backwards(entry):
            x = call.let(f"{x}.flip({x.dim(_axis_of(index, at))})", x)
            index[at] = _from_the_other_end(entry)
    index = [index[axis] for axis in x.axes] or index

    entries = [_entry(call, entry) for entry in index]
    while entries and (entries[-1] == "..." or (entries[-1] == ":" and "..." not in entries)):
        entries.pop()
    picked = tuple(dim for dim, entry in enumerate(index) if isinstance(entry, int | ops.Computed))
    if not entries:
        return x
    return call.let(f"{x}[{', '.join(entries)}]", x, axes=without(x.axes, picked))


def flip(call: Call, operation: ops.Flip) -> Variable:
    x = call.held()
    return call.let(invoke(f"{x}.flip", *x.dims(operation.dims)), x)


def flip_sequences(call: Call, operation: ops.FlipSequences) -> Variable:
    first = [range(call.rank())[dim] for dim in (operation.batch_dim, operation.dim)]
    x = call.input(0, (*first, *(axis for axis in range(call.rank()) if axis not in first)))
    return call.let(invoke("flip_sequences", x, call.input(1)), x)


def band(call: Call, operation: ops.Band) -> Variable:
    x = call.input()
    if operation.above >= 0:
        x = call.let(invoke(f"{x}.tril", *[operation.above] * bool(operation.above)), x)
    if operation.below >= 0:
        x = call.let(invoke(f"{x}.triu", *[-operation.below] * bool(operation.below)), x)
    return x


def roll(call: Call, operation: ops.Roll) -> Variable:
    x = call.held()
    dims = [x.dim(dim) for dim in operation.dims]
    shifts = operation.shifts * len(dims) if len(operation.shifts) == 1 else operation.shifts
    return call.let(invoke(f"{x}.roll", one_or_several(shifts), one_or_several(dims)), x)


def tile(call: Call, operation: ops.Tile) -> Variable:
    repeats = call.filled_in(operation.repeats)
    x = call.held() if len(repeats) == call.node.inputs[0].rank else call.input()
    return call.let(invoke(f"{x}.tile", *([repeats[axis] for axis in x.axes] or repeats)), x)


def expand(call: Call, operation: ops.Expand) -> Variable:
    filler = call.node.inputs[0].constant
    if filler and filler.dtype in _FILLED_TYPES and (number := call.number(0)):
        sizes, dtype = tuple(call.filled_in(operation.shape)), _FILLED_TYPES[filler.dtype]
        function = {"0.0": "zeros", "1.0": "ones"}.get(number, "full")
        code = invoke(
            f"torch.{function}", sizes, *[number] * (function == "full"), device=call.trace.device
        )
        return call.let(code, dtype=dtype)
    x = call.input()
    return call.let(invoke(f"{x}.expand", *call.filled_in(operation.shape) or ["()"]), x)


def repeat_interleave(call: Call, operation: ops.RepeatInterleave) -> Variable:
    x = call.held()
    return call.let(f"{x}.repeat_interleave({operation.repeats}, {x.dim(operation.dim)})", x)


def repeat_vector(call: Call, operation: ops.RepeatVector) -> Variable:
    x = call.input()
    return call.let(f"{x}.unsqueeze(1).expand(-1, {operation.steps}, -1)", x)


def index_select(call: Call, operation: ops.IndexSelect) -> Variable:
    call.ignore("embeddings")  # It is the first input too.
    keeps_axes = call.node.inputs[1].rank == 1 and call.node.inputs[0] in call.trace.results
    x = call.held() if keeps_axes else call.input()
    dim = _stated(operation.dim)
    dim = x.dim(dim if dim >= 0 else range(call.rank())[dim])
    is_number = call.node.inputs[1].shape == () and call.number(1)
    indices = is_number or call.cast(call.input(1), "int64").name
    return call.let(f"{x}[{', '.join([':'] * dim + [indices])}]", x)


def gather_nd(call: Call, operation: ops.GatherNd) -> Variable:
    x, indices = call.input(), call.cast(call.input(1), "int64")
    return call.let(f"{x}[{indices}.unbind(-1)]", x)


def take_along_dim(call: Call, operation: ops.TakeAlongDim) -> Variable:
    x, indices = call.input(), call.cast(call.input(1), "int64")
    indices = call.let(f"{indices} % {x}.shape[{operation.dim}]", indices)  # Some are negative.
    if lacking := call.rank() - call.rank(1):
        indices = call.let(f"{indices}[...{', None' * lacking}]", indices)
    return call.let(invoke(f"{x}.take_along_dim", indices, operation.dim), x)


def nonzero(call: Call, operation: ops.Nonzero) -> Variable:
    return call.let(f"{call.input()}.nonzero()", dtype="int64")


def one_hot(call: Call, operation: ops.OneHot) -> Variable:
    x = call.cast(call.input(), "int64")
    if operation.replaces_single and call.shape()[1:][-1:] == (1,):
        x = call.let(f"{x}.squeeze(-1)", x)
    rank = call.node.output.rank or 0
    classes = range(rank)[operation.dim] if operation.dim != -1 else rank - 1
    axes = (*(axis for axis in range(rank) if axis != classes), classes)
    code = invoke("one_hot", x, _stated(operation.num_classes))
    hot = call.let(code, axes=axes if rank else (), dtype="bool")
    if call.count == 1:
        return call.cast(hot, call.trace.float_type)
    on, off = call.number(1), call.number(2) if call.count > 2 else "0"
    constant = call.node.inputs[1].constant
    if on is None or off is None or constant is None:
        raise NoTwin("the graph computes the values that it gives")
    dtype = call.trace.float_type if "float" in constant.dtype else "int64"
    if float(on) == 1 and float(off) == 0:
        return call.cast(hot, dtype)
    return call.let(invoke("torch.where", hot, on, off), hot, dtype=dtype)


def count_tokens(call: Call, operation: ops.CountTokens) -> Variable:
    hot = call.let(invoke("one_hot", call.cast(call.input(), "int64"), operation.num_classes))
    counts = call.let(f"{hot}.{'any' if operation.is_binary else 'sum'}(-2)", dtype="int64")
    return call.cast(counts, call.trace.float_type)


def arange(call: Call, operation: ops.Arange) -> Variable:
    bounds = [call.number(at) or call.input(at).name for at in range(call.count)]
    constants = [value.constant.dtype for value in call.node.inputs if value.constant]
    results = map(call.trace.results.get, call.node.inputs)
    dtypes = [*constants, *(one.dtype for one in results if isinstance(one, Variable))]
    dtype = "float32" if any("float" in dtype for dtype in dtypes) else "int64"
    return call.let(invoke("torch.arange", *bounds, device=call.trace.device), dtype=dtype)


def _stated(setting: int | None) -> int:
    if setting is None:
        raise NoTwin("the graph computes one of its settings")
    return setting


def _of_one_type(call: Call, parts: list[Variable]) -> list[Variable]:
    dtypes = {part.dtype for part in parts}
    if len(dtypes) == 1:
        return parts
    dtype = call.trace.float_type if any(part.is_float for part in parts) else "int64"
    return [call.cast(part, dtype) for part in parts]


def _unpacked(call: Call, code: str, like: Variable) -> list[Variable]:
    """The tensors of the tuple that `code` gives, which are the node's outputs."""
    count = len(call.node.outputs)
    if count == 1:
        return [call.let(f"{code}[0]", like)]
    if count <= _MOST_UNPACKED:
        names = [call.trace.variable() for _ in range(count)]
        call.trace.assign(", ".join(names), code)
    else:
        parts = call.let(code, hint="parts")
        names = [f"{parts}[{at}]" for at in range(count)]
    return [replace(like, name=name, remake=None) for name in names]


def _runs_backwards(entry: object) -> bool:
    return isinstance(entry, slice) and isinstance(entry.step, int) and entry.step < 0


def _from_the_other_end(entry: slice) -> slice:
    """What picks from a flipped axis the elements that `entry` picks from the axis itself."""
    if ops.Computed in (type(entry.start), type(entry.stop)):
        raise NoTwin("it runs backwards between bounds that the graph computes")
    start, stop = (None if bound is None else -1 - bound for bound in (entry.start, entry.stop))
    return slice(start, stop, -entry.step)


def _axis_of(index: list[object], at: int) -> int:
    """The one that this entry indexes. After an ellipsis it counts from the end."""
    if ... in index[:at]:
        return -sum(entry is not None for entry in index[at:])
    return sum(entry is not None for entry in index[:at])


def _for_each_axis(index: list[object], rank: int) -> list[object]:
    """The index with an entry for each axis, and no ellipsis."""
    lacking = rank - sum(entry is not None and entry is not ... for entry in index)
    at = index.index(...) if ... in index else len(index)
    return [*index[:at], *[slice(None)] * lacking, *index[at + 1 :]]


def _entry(call: Call, entry: object) -> str:
    if isinstance(entry, ops.Computed):
        return str(call.sizes(entry.position)[entry.element])
    if not isinstance(entry, slice):
        return "..." if entry is ... else literal(entry)
    bounds = [
        entry.start or None,
        entry.stop,
        *([entry.step] if entry.step not in (None, 1) else []),
    ]
    return ":".join("" if bound is None else _entry(call, bound) for bound in bounds)
