"""Arithmetic on shapes, which a graph does with tensors and Python with plain numbers."""

from __future__ import annotations

from collections.abc import Iterator

from lightconv.graph import operations as ops
from lightconv.graph.model import Value
from lightconv.torch.call import Call, Result
from lightconv.torch.code import Sizes, Variable, invoke
from lightconv.torch.layers.elementwise import OPERATORS

Items = tuple[int | str, ...]


def size(call: Call, operation: ops.Size) -> Result:
    if call.node.inputs[0].shape is None:
        code = invoke("torch.tensor", f"{call.input()}.shape", device=call.trace.device)
        return call.let(code, dtype="int64")
    x = call.held()
    return Sizes(
        tuple(
            call.let_size(f"{x}.shape[{x.dim(dim)}]") if size is None else size
            for dim, size in enumerate(call.shape())
        )
    )


def size_of(call: Call, operation: ops.SizeOf) -> Sizes:
    return Sizes((call.let_size(f"{call.input()}.shape[{operation.dim}]"),), shape=())


def computed(call: Call) -> Sizes | None:
    """The node's result if it only computes sizes from sizes, or else None."""
    node = call.node
    given = [_items(call, value) for value in node.inputs]
    has_sizes = any(value in call.trace.results for value in node.inputs)
    shape = node.output.shape
    if isinstance(node.operation, ops.Stack) and node.output.rank == 1 and any(given):
        given = [items or _whole_number(call, at) for at, items in enumerate(given)]
    if not has_sizes or None in given or node.activation or shape is None or len(shape) > 2:
        return None
    has_matrix = any((value.rank or 0) > 1 for value in (node.output, *node.inputs))
    if has_matrix and not (_keeps_order(node.operation) and all(shape)):
        return None
    known = node.output.numbers or (None,)
    items = _result(call, [items for items in given if items is not None])
    if items is not None and all(isinstance(number, int) for number in known):
        items = tuple(int(number or 0) for number in known)
    return None if items is None else Sizes(items, shape=None if len(shape) == 1 else shape)


def _whole_number(call: Call, position: int) -> Items | None:
    """A scalar tensor that stands among sizes is one too."""
    x = call.trace.results.get(call.node.inputs[position])
    return call.sizes(position) if isinstance(x, Variable) and "int" in x.dtype else None


def _keeps_order(operation: ops.Operation) -> bool:
    """Whether it lists its inputs' elements one after the other, as for a matrix of margins."""
    joins_rows = isinstance(operation, ops.Stack | ops.Cat) and operation.dim == 0
    return joins_rows or isinstance(operation, ops.Reshape)


def _items(call: Call, value: Value) -> Items | None:
    result = call.trace.results.get(value)
    if isinstance(result, Sizes):
        return result.items
    is_whole = value.constant is not None and value.constant.dtype in ("int32", "int64")
    if result is None and is_whole and value.numbers is not None:
        return tuple(int(number or 0) for number in value.numbers)
    return None


def _result(call: Call, given: list[Items]) -> Items | None:
    first = given[0]
    match call.node.operation:
        case ops.Identity() | ops.Cast(dtype="int32" | "int64"):
            return first
        case ops.Reshape() | ops.Squeeze() | ops.Unsqueeze():
            return first
        case ops.Stack() | ops.Cat():
            return tuple(item for items in given for item in items)
        case ops.Slice(index=[int(at)]):
            return (first[at],)
        case ops.Slice(index=[slice() as part]) if len(given) == 1:
            return first[part]
        case ops.IndexSelect() if all(isinstance(at, int) for at in given[1]):
            return tuple(first[int(at)] for at in given[1])
        case ops.Elementwise(function="neg"):
            return tuple(
                -one if isinstance(one, int) else call.let_size(f"-{one}") for one in first
            )
        case ops.Elementwise(function="maximum" | "minimum" as name):
            return tuple(call.let_size(invoke(name[:3], *row)) for row in _rows(given))
        case ops.Reduce(function="prod") if first:
            return (call.let_size(" * ".join(map(str, first))),)
        case ops.Elementwise(function=name) if name in OPERATORS and name != "div":
            symbol = f" {OPERATORS[name]} "
            return tuple(call.let_size(symbol.join(map(str, row))) for row in _rows(given))
    return None


def _rows(given: list[Items]) -> Iterator[Items]:
    """For each element of the result, those of the operands."""
    length = max(map(len, given))
    return zip(*(items * length if len(items) == 1 else items for items in given), strict=True)
