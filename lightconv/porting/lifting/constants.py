"""Folding what a graph computes from constants alone.

A few numbers are worked out at once. A weight becomes an expression over stored tensors, which
the engine evaluates as it writes, so no weight is ever held.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from lightconv.core import expression
from lightconv.core.dtypes import FLOAT32
from lightconv.core.expression import Arithmetic, Expr, Unfit, combine
from lightconv.graph import operations as ops
from lightconv.graph import shapes
from lightconv.graph.model import MOST_NUMBERS, Constant, Node, Stored, Use, Value, Weight
from lightconv.porting.lifting.formulas import is_fixed
from lightconv.torch.call import CASTS, stated

_MOST_STEPS = 400
"""In an expression, which repeats whatever it uses twice. The module computes a longer one."""
_LONGEST_FILL = 1 << 16
"""Beyond this, no result is stored that is larger than all it is made from."""
_SAME_ELEMENTS = (ops.Identity, ops.Reshape, ops.Squeeze, ops.Unsqueeze)
_NUMPY_NAMES = {
    **{name: name for name in ("add", "maximum", "minimum", "floor_divide", "remainder", "where")},
    **{name: name for name in ("abs", "sqrt", "square", "exp", "log", "floor", "ceil", "round")},
    **{name: name for name in ("logical_and", "logical_or", "logical_not", "sum", "prod", "all")},
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "neg": "negative",
    "pow": "power",
    "eq": "equal",
    "ne": "not_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "lt": "less",
    "le": "less_equal",
    "amax": "max",
    "amin": "min",
    "any": "any",
}
_ARITHMETIC: dict[str, Arithmetic] = {"add": "add", "sub": "subtract", "mul": "multiply"}
_ARITHMETIC |= {"div": "divide", "pow": "power", "maximum": "maximum", "minimum": "minimum"}
_OF_ONE_OPERAND: dict[str, tuple[Arithmetic, float]] = {
    "neg": ("multiply", -1),
    "sqrt": ("power", 0.5),
    "rsqrt": ("power", -0.5),
    "square": ("power", 2),
    "reciprocal": ("power", -1),
}


class Constants:
    """A folded value keeps its node, in which a later step may still see a layer."""

    def __init__(self, stored: Callable[[str], Expr]) -> None:
        """`stored` gives the real values under a stored name, or raises Unfit."""
        self._stored = stored
        self._folded: dict[str, Expr] = {}

    def tensor(self, name: str) -> Expr:
        """By its stored name, or by the one that folding gave it."""
        return self._folded.get(name) or self._stored(name)

    def of(self, value: Value) -> Expr:
        """Raises Unfit unless it is a constant of floats."""
        if not (value.constant and "float" in value.constant.dtype):
            raise Unfit("it is no constant of floats")
        if value.constant.name and not (value.numbers and value.shape == ()):
            return self.tensor(value.constant.name)
        return stated([number or 0 for number in value.numbers or ()], _shape(value))

    def weight(self, tensor: Expr, use: Use | None = None) -> Weight:
        """A name under which a node can have this tensor."""
        origin = next((source.name for source in expression.sources(tensor)), "")
        name = f"{origin}#{len(self._folded)}"
        self._folded[name] = tensor
        return Weight(name, tensor.shape, use)

    def follow(self, node: Node) -> None:
        """Make a new node's outputs constants, if they can be."""
        output = node.output
        if node.inputs and not node.weights and all(value.constant for value in node.inputs):
            with suppress(Unfit, *shapes.UNSOUND):
                self._fold_numbers(node)
            with suppress(Unfit, *shapes.UNSOUND):
                self._fold_tensors(node)
        elif output.numbers and isinstance(node.operation, ops.Cast):
            kind = float if "float" in str(node.operation.dtype) else int
            output.numbers = tuple(None if one is None else kind(one) for one in output.numbers)
        is_known = output.numbers and None not in output.numbers and output.shape is not None
        if is_known and not output.constant:  # It follows from shapes.
            is_float = any(isinstance(number, float) for number in output.numbers or ())
            output.constant = Constant("float32" if is_float else "int32", is_fixed=True)

    def _fold_numbers(self, node: Node) -> None:
        if any(value.numbers is None for value in node.inputs):
            return
        if isinstance(node.operation, ops.Nonzero):  # Only its numbers tell its shape.
            node.output.shape = np.argwhere(_array(node.inputs[0])).shape
        if any(prod(_shape(value)) > MOST_NUMBERS for value in node.outputs):
            return
        with np.errstate(all="ignore"):
            results = _computed(node, list(map(_array, node.inputs)))
        for value, result in zip(node.outputs, map(np.asarray, results), strict=True):
            if result.shape == value.shape and result.dtype.kind in "biuf":
                value.numbers, value.stored = tuple(result.ravel().tolist()), None
                value.constant = Constant(result.dtype.name, is_fixed=True)

    def _fold_tensors(self, node: Node) -> None:
        are_fixed = all(map(is_fixed, node.inputs))
        if node.output.constant and (are_fixed or not node.output.shape):
            arrays = [value for value in node.outputs if value.shape]
            tensors: Sequence[Expr] = list(map(self.of, arrays))
        else:
            arrays = node.outputs
            tensors = _expressed(node, list(map(self.of, node.inputs)))
        most = max(sum(prod(_shape(value)) for value in node.inputs), _LONGEST_FILL)
        for value, tensor in zip(arrays, tensors, strict=True):
            is_modest = tensor.size <= most and _count(tensor, _MOST_STEPS) <= _MOST_STEPS
            if tensor.shape == value.shape and is_modest:
                name = self.weight(tensor).name
                value.stored = Stored(name, tensor.shape)
                value.constant = Constant(tensor.dtype.name, name, are_fixed)


def _count(tensor: Expr, most: int) -> int:
    """The steps of an expression, counted only until they are more than `most`."""
    steps = [tensor]
    for step in steps:  # It grows meanwhile.
        if len(steps) > most:
            break
        steps += step.operands
    return len(steps)


def _shape(value: Value) -> tuple[int, ...]:
    sizes = tuple(size for size in value.shape or () if size is not None)
    if sizes != value.shape:
        raise Unfit("its shape is unknown")
    return sizes


def _array(value: Value) -> Any:
    assert value.constant is not None
    return np.array(value.numbers, value.constant.dtype).reshape(_shape(value))


def _computed(node: Node, given: Sequence[Any]) -> Sequence[Any]:
    """The node's outputs, as arrays. Raises LookupError if it has no rule here."""
    first = given[0]
    match node.operation:
        case operation if isinstance(operation, _SAME_ELEMENTS):
            return [first.reshape(_shape(node.output))]
        case ops.Cast(dtype=dtype) if dtype in CASTS:
            return [first.astype(dtype)]
        case ops.Elementwise(function="rsqrt"):
            return [1 / np.sqrt(first)]
        case ops.Elementwise(function="add"):
            return [reduce(np.add, given)]
        case ops.Elementwise(function=name) if len(given) == _arity(_NUMPY_NAMES[name]):
            return [getattr(np, _NUMPY_NAMES[name])(*given)]
        case ops.Reduce(function=name, dims=dims, keepdim=keepdim):
            return [getattr(np, _NUMPY_NAMES[name])(first, axis=dims, keepdims=keepdim)]
        case ops.Permute(dims=dims):
            return [first.transpose(dims)]
        case ops.Flip(dims=dims):
            return [np.flip(first, dims)]
        case ops.Slice(index=index):
            return [first[index]]
        case ops.IndexSelect(dim=int(dim)):
            return [np.take(first, given[1], dim)]
        case ops.Cat(dim=int(dim)):
            return [np.concatenate(given, dim)]
        case ops.Stack(dim=dim):
            return [np.stack(given, dim)]
        case ops.Unbind(dim=dim):
            return list(np.moveaxis(first, dim, 0))
        case ops.Split(dim=int(dim)):
            return np.split(first, _ends(node, dim)[:-1], dim)
        case ops.Tile(repeats=repeats) if (shapes.product(repeats) or 0) <= MOST_NUMBERS:
            return [np.tile(first, [times or 0 for times in repeats])]
        case ops.Expand():
            return [np.broadcast_to(first, _shape(node.output))]
        case ops.FullLike(value=number):
            return [np.full_like(first, number)]
        case ops.Nonzero():
            return [np.argwhere(first)]
        case ops.Arange() if abs(given[1] / given[2] - first / given[2]) <= MOST_NUMBERS:
            return [np.arange(*given, dtype=first.dtype)]
    raise LookupError(node.operation.name)


def _arity(function: str) -> int:
    """A further argument would be where NumPy puts the result."""
    return 3 if function == "where" else int(getattr(getattr(np, function), "nin", 1))


def _ends(node: Node, dim: int) -> list[int]:
    return list(accumulate(_shape(value)[dim] for value in node.outputs))


def _expressed(node: Node, given: Sequence[Expr]) -> Sequence[Expr]:
    """The node's outputs, as expressions. Raises LookupError if it has no rule here."""
    first = given[0]
    match node.operation:
        case operation if isinstance(operation, _SAME_ELEMENTS):
            return [expression.reshape(first, _shape(node.output))]
        case ops.Cast(dtype=str(dtype)) if "float" in dtype:
            return [first]  # The module computes in one type.
        case ops.Elementwise(function=name) if name in _OF_ONE_OPERAND:
            arithmetic, number = _OF_ONE_OPERAND[name]
            return [combine(arithmetic, _widened(first), number)]
        case ops.Elementwise(function=name):
            operands = list(map(_widened, given))
            if name in ("add", "mul"):  # The engine reads its left operand in long runs.
                operands.sort(key=lambda operand: -operand.size)
            return [reduce(partial(combine, _ARITHMETIC[name]), operands)]
        case ops.FakeQuantize(bits=int()) as rounding:
            return [_rounded(_widened(first), rounding, given[1:])]
        case ops.Permute(dims=dims):
            return [expression.permute(first, dims)]
        case ops.Flip(dims=dims):
            return [reduce(expression.flip, dims, first)]
        case ops.Slice(index=index):
            return [expression.reshape(_sliced(first, index), _shape(node.output))]
        case ops.Cat(dim=int(dim)):
            return [expression.concat(given, dim)]
        case ops.Stack(dim=dim):
            return [expression.stack(given, dim)]
        case ops.Unbind(dim=dim):
            rows = (expression.cut(first, dim, at, at + 1) for at in range(len(node.outputs)))
            return [expression.reshape(row, _shape(node.output)) for row in rows]
        case ops.Split(dim=int(dim)):
            ends = _ends(node, dim)
            return [
                expression.cut(first, dim, *span) for span in zip([0, *ends], ends, strict=False)
            ]
        case ops.Expand(shape=[int(length)]) if numbers := node.inputs[0].numbers:
            (element,) = numbers
            return [expression.fill(element or 0, first.dtype, [length])]
        case ops.FullLike(value=number) if len(first.shape) == 1:
            return [expression.fill(number, first.dtype, first.shape)]
    raise LookupError(node.operation.name)


def _widened(tensor: Expr) -> Expr:
    return expression.cast(tensor, FLOAT32) if tensor.dtype.size < FLOAT32.size else tensor


def _sliced(tensor: Expr, index: ops.Index) -> Expr:
    """With all its axes, whichever of them the index picks from or adds."""
    entries = [entry for entry in index if entry is not None]
    if ... in entries:
        at = entries.index(...)
        entries[at : at + 1] = [slice(None)] * (len(tensor.shape) - len(entries) + 1)
    for axis, entry in enumerate(entries):
        assert entry is not ... and not isinstance(entry, ops.Computed)
        kept = range(tensor.shape[axis])[entry]
        kept = range(kept, kept + 1) if isinstance(kept, int) else kept
        if kept.step != 1:
            raise Unfit("it skips elements")
        tensor = expression.cut(tensor, axis, kept.start, kept.stop)
    return tensor


def _rounded(tensor: Expr, rounding: ops.FakeQuantize, bounds: Sequence[Expr]) -> Expr:
    """The steps of the snippet `fake_quantize`."""
    low, high = bounds or [stated([one or 0], ()) for one in (rounding.min_val, rounding.max_val)]
    steps = rounding.steps

    span = combine("maximum", combine("subtract", high, low), 1e-30)
    step = combine("divide", span, steps)
    zero = _nearest(combine("multiply", combine("divide", low, step), -1))
    zero = combine("minimum", combine("maximum", zero, 0), steps)
    shifted = combine("add", tensor, combine("multiply", zero, step))
    inverse = combine("divide", expression.fill(steps, span.dtype, span.shape), span)
    codes = combine("maximum", combine("multiply", shifted, inverse), 0)
    codes = _nearest(combine("subtract", combine("minimum", codes, steps), zero))
    return combine("multiply", codes, step)


def _nearest(tensor: Expr) -> Expr:
    return combine("floor_divide", combine("add", tensor, 0.5), 1)
