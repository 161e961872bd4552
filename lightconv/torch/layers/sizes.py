"""Arithmetic on shapes, which a graph does with tensors and Python with plain numbers."""

from __future__ import annotations

from collections.abc import Iterator

from lightconv.graph import operations as ops
from lightconv.graph.model import Value
from lightconv.torch.call import Call
from lightconv.torch.code import Sizes, invoke
from lightconv.torch.layers.elementwise import OPERATORS

Items = tuple[int | str, ...]


def size(call: Call, operation: ops.Size) -> Sizes:
    x = call.held()
    return Sizes(
        tuple(
            call.let_size(f"{x}.shape[{x.dim(dim)}]") if size is None else size
            for dim, size in enumerate(call.shape())
        )
    )


def computed(call: Call) -> Sizes | None:
    """The node's result if it only computes sizes from sizes, or else None."""
    node = call.node
    given = [_items(call, value) for value in node.inputs]
    has_sizes = any(value in call.trace.results for value in node.inputs)
    if not has_sizes or None in given or node.activation or node.output.rank not in (0, 1):
        return None
    known = node.output.numbers or (None,)
    items = _result(call, [items for items in given if items is not None])
    if items is not None and all(isinstance(number, int) for number in known):
        items = tuple(int(number or 0) for number in known)
    return None if items is None else Sizes(items, is_scalar=node.output.rank == 0)


def _items(call: Call, value: Value) -> Items | None:
    result = call.trace.results.get(value)
    if isinstance(result, Sizes):
        return result.items
    is_whole = value.constant is not None and value.constant.dtype in ("int32", "int64")
    if result is None and is_whole and value.numbers is not None and value.rank in (0, 1):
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
