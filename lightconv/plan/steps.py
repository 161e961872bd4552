"""An output's sources and operations in words, for a dry run."""

from __future__ import annotations

import struct

from lightconv.core import nodes
from lightconv.core.dtypes import BFLOAT16
from lightconv.core.expression import Expr, sources
from lightconv.core.layout import View
from lightconv.recipes.mapper import Output

_FLOAT_FORMATS = {"float16": "<e", "float32": "<f", "float64": "<d"}


def operations(output: Output) -> tuple[str, ...]:
    """What is done to its first source, in order, such as `permute [1, 0]`.

    These are the steps that are really taken, so cuts and permutations in a row appear as one.
    """
    return tuple(_steps(output.expression))


def _steps(expression: Expr) -> list[str]:
    if isinstance(expression, nodes.Fill):
        return [f"fill with {_number(expression)}"]
    if isinstance(expression, nodes.Stored) or _only_restores_order(expression):
        return []
    return [*_steps(expression.operands[0]), *_words(expression)]


def _only_restores_order(expression: Expr) -> bool:
    """A file that stores a tensor in another order is no business of the recipe's."""
    if not isinstance(expression, nodes.Viewed):
        return False
    source = expression.source
    return isinstance(source, nodes.Stored) and source.tensor.order == expression.view


def _words(expression: Expr) -> list[str]:
    match expression:
        case nodes.Viewed(view=view):
            return _view_words(view)
        case nodes.Reshaped(shape=shape):
            return [f"reshape {list(shape)}"]
        case nodes.Flipped(axis=axis):
            return [f"flip axis {axis}"]
        case nodes.Repeated(axis=axis, times=times):
            return [f"repeat axis {axis}, {times} times"]
        case nodes.Reordered(axis=axis, parts=parts):
            return [f"reorder axis {axis} as {list(parts)}"]
        case nodes.Concat(axis=axis, parts=parts):
            return [f"concat on axis {axis} with {', '.join(map(_operand, parts[1:]))}"]
        case nodes.Combine(arithmetic=arithmetic, right=right):
            return [f"{arithmetic} {_operand(right)}"]
        case nodes.Dequantize():
            return ["dequantize"]
    return [f"cast to {expression.dtype.name}"]


def _view_words(view: View) -> list[str]:
    words = [
        f"cut axis {axis} from {start} to {start + size}"
        for axis, (start, size) in enumerate(zip(view.start, view.size, strict=True))
        if size != view.base[axis]
    ]
    if list(view.axes) != sorted(view.axes):
        words.append(f"permute {list(view.axes)}")
    return words


def _operand(expression: Expr) -> str:
    first = expression
    while first.operands:
        first = first.operands[0]
    if isinstance(first, nodes.Fill):
        return _number(first)
    name = sources(first)[0].name
    steps = _steps(expression)
    return f"{name} ({', '.join(steps)})" if steps else name


def _number(fill: nodes.Fill) -> str:
    element, dtype = fill.data, fill.dtype
    if len(element) != dtype.size:
        return "given values"
    if dtype == BFLOAT16:
        return f"{struct.unpack('<f', bytes(2) + element)[0]:g}"
    if dtype.name.startswith("complex"):
        return f"{struct.unpack('<2f' if dtype.size == 8 else '<2d', element)[0]:g}"
    if dtype.name in _FLOAT_FORMATS:
        return f"{struct.unpack(_FLOAT_FORMATS[dtype.name], element)[0]:g}"
    return str(int.from_bytes(element, "little", signed=dtype.name.startswith("int")))
