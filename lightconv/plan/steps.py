"""An output's sources and operations in words, for a dry run."""

from __future__ import annotations

from lightconv.core import expression
from lightconv.core.dtypes import number_in
from lightconv.core.expression import Expr, Fill, Stored, Viewed, sources
from lightconv.core.layout import View
from lightconv.recipes.mapper import Output


def operations(output: Output) -> tuple[str, ...]:
    """What is done to its first source, in order, such as `permute [1, 0]`.

    These are the steps that are really taken, so cuts and permutations in a row appear as one.
    """
    return tuple(_steps(output.expression))


def _steps(node: Expr) -> list[str]:
    if isinstance(node, Fill):
        return [f"fill with {_number(node)}"]
    if isinstance(node, Stored) or _only_restores_order(node):
        return []
    return [*_steps(node.operands[0]), *_words(node)]


def _only_restores_order(node: Expr) -> bool:
    """A file that stores a tensor in another order is no business of the recipe's."""
    if not isinstance(node, Viewed):
        return False
    source = node.source
    return isinstance(source, Stored) and source.tensor.order == node.view


def _words(node: Expr) -> list[str]:
    match node:
        case Viewed(view=view):
            return _view_words(view)
        case expression.Reshaped(shape=shape):
            return [f"reshape {list(shape)}"]
        case expression.Flipped(axis=axis):
            return [f"flip axis {axis}"]
        case expression.Repeated(axis=axis, times=times):
            return [f"repeat axis {axis}, {times} times"]
        case expression.Reordered(axis=axis, parts=parts):
            return [f"reorder axis {axis} as {list(parts)}"]
        case expression.Concat(axis=axis, parts=parts):
            return [f"concat on axis {axis} with {', '.join(map(_operand, parts[1:]))}"]
        case expression.Combine(arithmetic=arithmetic, right=right):
            return [f"{arithmetic} {_operand(right)}"]
        case expression.Dequantize():
            return ["dequantize"]
    return [f"cast to {node.dtype.name}"]


def _view_words(view: View) -> list[str]:
    words = [
        f"cut axis {axis} from {start} to {start + size}"
        for axis, (start, size) in enumerate(zip(view.start, view.size, strict=True))
        if size != view.base[axis]
    ]
    if list(view.axes) != sorted(view.axes):
        words.append(f"permute {list(view.axes)}")
    return words


def _operand(node: Expr) -> str:
    first = node
    while first.operands:
        first = first.operands[0]
    if isinstance(first, Fill):
        return _number(first)
    name = sources(first)[0].name
    steps = _steps(node)
    return f"{name} ({', '.join(steps)})" if steps else name


def _number(fill: Fill) -> str:
    if len(fill.data) != fill.dtype.size:
        return "given values"
    number = number_in(fill.data, fill.dtype)
    return str(number) if isinstance(number, int) else f"{number:g}"
