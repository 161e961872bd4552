"""Normalisations that a graph spells out, or builds from a batch norm."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from math import prod, sqrt

from lightconv.core.dtypes import encode
from lightconv.core.expression import Fill, reshape
from lightconv.graph import operations as ops
from lightconv.graph.model import Node, Use, Value
from lightconv.porting.lifting.constants import Constants
from lightconv.porting.lifting.formulas import (
    Known,
    X,
    after,
    become,
    before,
    beside_number,
    formula,
    function_of,
    is_as_large,
    is_weight,
    number_of,
    operands_of,
)
from lightconv.porting.lifting.polynomials import Polynomial, unknown
from lightconv.porting.lifting.sizes import Sizes

Axes = tuple[int, ...]
Choose = Callable[[Axes | None], ops.Operation | None]
"""The norm whose weights run along these axes, or that has none. None if there is no such."""

_MEAN, _INVERSE = unknown("mean"), unknown("inverse")
"""The latter is one over the standard deviation."""
_CENTRED = (X - _MEAN) * _INVERSE
_USES = {"gamma": Use.SCALE, "beta": Use.SHIFT, "scale": Use.SCALE}
_USES |= {"moving_mean": Use.MEAN, "moving_variance": Use.VARIANCE}
_MOST_READERS = 8


class Norms:
    def __init__(self, constants: Constants, sizes: Sizes) -> None:
        self._constants, self._sizes = constants, sizes

    def lift(self, node: Node) -> None:
        """Lift the norm that takes a root in this node, or that it ends, if there is one."""
        if isinstance(node.operation, ops.Reshape):
            self._lift_reshaped(node)
        if (inverse := _inverse_root(node)) is None:
            return
        known = {node.output: inverse}
        if (floored := beside_number(node.inputs[0], "maximum")) and floored[1] >= 0:
            self._lift_length(node, known, *floored)
        variance, eps = beside_number(node.inputs[0], "add") or (node.inputs[0], 0.0)
        if is_weight(variance) and eps > 0:
            self._lift_stored(node, known, variance, eps)
        elif eps >= 0:
            self._lift_computed(node, known, variance, eps)

    def _lift_length(self, root: Node, known: Known, total: Value, least: float) -> None:
        dims, squares = _reduced(total, "sum")
        for x in before(squares) if squares else ():
            for node in after(root.output)[:1]:
                is_square = squares and formula(squares, {x: X}) == X * X
                if is_square and formula(node.output, {**known, x: X}) == X * _INVERSE:
                    become(node, ops.Normalize(dims=dims, eps=sqrt(least)), x)
                    return

    def _lift_stored(self, root: Node, known: Known, variance: Value, eps: float) -> None:
        """A batch norm at inference."""
        first = next((node for node in after(root.output) if not node.output.constant), None)
        operands = [one for one in first.inputs if not one.constant] if first else []
        for x in [*operands, *(x for one in operands for x in operands_of(one, "sub")[:1])]:
            for node in reversed(after(root.output)):
                result = formula(node.output, {**known, x: X})
                means = _weights_with(result, _INVERSE) - _weights_with(result, X)
                if len(means) != 1 or not x.rank:
                    continue
                (mean,) = means
                parts = _affine(result, (X - unknown(mean)) * _INVERSE)
                # Without weights of its own it may be fixed statistics, which train() would change.
                if parts is not None and (parts or "batchnorm" in node.name):
                    parts |= {"moving_mean": mean, "moving_variance": variance}
                    if self._become(node, x, parts, partial(_batch_norm, x, eps)):
                        return

    def _lift_computed(self, root: Node, known: Known, variance: Value, eps: float) -> None:
        dims, squares = _reduced(variance, "mean")
        if squares is None:
            return
        for mean in before(squares):
            of_mean, x = _reduced(mean, "mean")
            if x and of_mean == dims:
                centred = {x: X, **dict.fromkeys(_squeezed(mean, dims), _MEAN)}
                if formula(squares, centred) == (X - _MEAN) * (X - _MEAN):
                    choose = partial(_of_statistics, x, dims, eps)
                    known = {**known, **centred}
                    if not self._lift_groups(root, x, known, dims, eps):
                        self._lift_last(root, x, known, _CENTRED, choose)
                    return
        for x in before(squares):
            if formula(squares, {x: X}) == X * X:
                choose = partial(_rms_norm, x, dims, eps)
                self._lift_last(root, x, {**known, x: X}, X * _INVERSE, choose)
                return

    def _lift_groups(
        self, root: Node, grouped: Value, known: Known, dims: Axes, eps: float
    ) -> bool:
        """A group norm gives its groups an axis, before that of their channels, and takes it back."""
        x = next(iter(operands_of(grouped, "reshape")), Value())
        shape, rank = self._sizes.shape(x), x.rank or 0
        is_split = shape and (self._sizes.shape(grouped) or ())[:-2] == shape[:-1]
        if not (
            is_split and dims == (*range(1, rank - 1), rank) and x.size(-1) and grouped.size(-2)
        ):
            return False
        norm = ops.GroupNorm(num_groups=grouped.size(-2), eps=eps)
        for node in reversed(after(root.output)):
            parts = _affine(formula(node.output, known), _CENTRED)
            if parts is None or not all(_spans_groups(one, grouped) for one in parts.values()):
                continue
            for last in node.output.readers[:_MOST_READERS]:
                if last.operation.name == "reshape" and self._sizes.shape(last.output) == shape:
                    become(last, norm, x)
                    self._give(last, parts)
                    if not parts:
                        choose: Choose = {(rank - 1,): norm}.get  # type: ignore[assignment]
                        self._lift_last(last, x, {last.output: X}, X, choose)
                    return True
        return False

    def _lift_last(
        self, start: Node, x: Value, known: Known, normalised: Polynomial, choose: Choose
    ) -> None:
        """Lift the last node after `start` that gives no more than `normalised`, scaled and shifted."""
        for node in reversed(after(start.output)):
            parts = _affine(formula(node.output, known), normalised)
            if parts is not None and self._become(node, x, parts, choose):
                return

    def _become(self, node: Node, x: Value, parts: Mapping[str, Value], choose: Choose) -> bool:
        along = {_long_axes(weight, x) for weight in parts.values()}
        if len(along) > 1 or None in along or not is_as_large(x, node.output):
            return False
        operation = choose(next(iter(along), None))
        if operation is None:
            return False
        if isinstance(operation, ops.RmsNorm):
            if parts.keys() != {"gamma"}:
                return False
            parts = {"scale": parts["gamma"]}
        become(node, operation, x)
        self._give(node, parts)
        return True

    def _give(self, node: Node, parts: Mapping[str, Value]) -> None:
        tensors = {part: self._constants.of(weight) for part, weight in parts.items()}
        node.weights = {
            part: self._constants.weight(reshape(tensor, [tensor.size]))._replace(use=_USES[part])
            for part, tensor in tensors.items()
        }

    def _lift_reshaped(self, last: Node) -> None:
        """A norm between two reshapes, of which the second undoes the first."""
        norm = last.inputs[0].node if last.inputs else None
        if not (norm and isinstance(norm.operation, ops.Norm) and norm.inputs):
            return
        inner = norm.inputs[0]
        x = next(iter(operands_of(inner, "reshape")), None)
        if not (x and x.shape and self._sizes.shape(x) == self._sizes.shape(last.output)):
            return
        if dims := self._as_layer_norm(norm, x):
            eps = norm.operation.eps
            become(last, ops.LayerNorm(dims=dims, eps=eps), x)
            choose = partial(_of_statistics, x, dims, eps or 0)
            self._lift_last(last, x, {last.output: X}, X, choose)

    def _as_layer_norm(self, norm: Node, x: Value) -> Axes:
        """Its axes, if it is Keras 2's: a batch norm that takes each vector for a channel."""
        inner, operation = norm.inputs[0], norm.operation
        if not (isinstance(operation, ops.BatchNorm) and operation.training):
            return ()
        if operation.dims != (1,) or inner.rank != 4 or not inner.size(0) == inner.size(3) == 1:
            return ()
        fills = [
            number_of(one) for value in norm.inputs[1:] for one in operands_of(value, "expand")[:1]
        ]
        fills += [self._fill(norm, part) for part in ("gamma", "beta") if part in norm.weights]
        if fills != [1, 0]:
            return ()
        sizes = x.shape or ()
        tails = (range(start, len(sizes)) for start in reversed(range(len(sizes))))
        fitting = (tail for tail in tails if prod(sizes[dim] or 0 for dim in tail) == inner.size(2))
        return tuple(next(fitting, ()))

    def _fill(self, norm: Node, part: str) -> int | None:
        """The number that a weight consists of, if that is 0 or 1."""
        tensor = self._constants.tensor(norm.weights[part].name)
        for number in (0, 1) if isinstance(tensor, Fill) else ():
            element = encode(number, tensor.dtype)
            if isinstance(tensor, Fill) and tensor.data in (element, element * tensor.size):
                return number
        return None


def _inverse_root(node: Node) -> Polynomial | None:
    """What a node's result is in terms of `_INVERSE`, if it takes a square root."""
    power = {"rsqrt": -0.5, "sqrt": 0.5}.get(node.operation.name)
    if node.operation.name == "pow" and len(node.inputs) == 2:
        power = number_of(node.inputs[1])
    return {-0.5: _INVERSE, 0.5: _INVERSE.reciprocal()}.get(power or 0) if node.inputs else None


def _reduced(value: Value, function: str) -> tuple[Axes, Value | None]:
    """The axes and the input of this reduction, if it gives `value` so that it broadcasts rightly."""
    whole = next(iter(operands_of(value, "squeeze")), value)
    reduction = whole.node.operation if whole.node else None
    if not (whole.node and isinstance(reduction, ops.Reduce) and reduction.function == function):
        return (), None
    x = whole.node.inputs[0]
    dims = tuple(sorted({dim % x.rank for dim in reduction.dims or ()})) if x.rank else ()
    is_aligned = value.rank == x.rank or (
        _are_first(dims) and value.rank == (x.rank or 0) - len(dims)
    )
    return (dims, x) if dims and is_aligned else ((), None)


def _are_first(dims: Axes) -> bool:
    return dims == tuple(range(len(dims)))


def _squeezed(mean: Value, dims: Axes) -> Iterator[Value]:
    """It, and what stands for it without the axes that broadcasting would add again."""
    yield mean
    for reader in mean.readers[:_MOST_READERS]:
        if function_of(reader.output) == "squeeze" and _reduced(reader.output, "mean")[0] == dims:
            yield reader.output


def _weights_with(result: Polynomial, factor: Polynomial) -> set[Value]:
    """The weights in those of its terms that have this unknown."""
    terms = [dict(monomial) for monomial in result.terms]
    names = (name for term in terms if factor.unknowns <= term.keys() for name in term)
    return {name for name in names if isinstance(name, Value) and is_weight(name)}


def _affine(result: Polynomial, normalised: Polynomial) -> dict[str, Value] | None:
    """The `gamma` and `beta` that it has, if it is no more than these make of `normalised`."""
    scales = _weights_with(result, X)
    others = result.unknowns - normalised.unknowns - scales
    shifts = {one for one in others if isinstance(one, Value) and is_weight(one)}
    parts = dict(zip(["gamma"], scales, strict=False)) | dict(zip(["beta"], shifts, strict=False))
    scale = unknown(parts["gamma"]) if scales else 1
    shift = unknown(parts["beta"]) if shifts else 0
    return parts if result == normalised * scale + shift else None


def _long_axes(weight: Value, x: Value) -> Axes | None:
    """Those of `x` that it runs along. None if it does not fit them."""
    if x.shape is None or weight.shape is None or len(weight.shape) > len(x.shape):
        return None
    aligned = dict(enumerate(weight.shape, start=len(x.shape) - len(weight.shape)))
    axes = tuple(axis for axis, size in aligned.items() if size != 1) or (len(x.shape) - 1,)
    return axes if all(x.shape[axis] == aligned.get(axis) for axis in axes) else None


def _spans_groups(weight: Value, grouped: Value) -> bool:
    """Whether it has an element for each channel of each group."""
    sizes = [size for size in weight.shape or () if size != 1]
    last = [weight.size(-2), weight.size(-1)]
    return last == [grouped.size(-2), grouped.size(-1)] and len(sizes) == 2 - last.count(1)


def _batch_norm(x: Value, eps: float, along: Axes | None) -> ops.Operation | None:
    fits = along and len(along) == 1 and along != (0,) and (x.rank or 0) <= 5
    return ops.BatchNorm(eps=eps, dims=along) if along and fits else None


def _rms_norm(x: Value, dims: Axes, eps: float, along: Axes | None) -> ops.Operation | None:
    return ops.RmsNorm(eps=eps, dims=dims) if along == dims else None


def _of_statistics(x: Value, dims: Axes, eps: float, along: Axes | None) -> ops.Operation | None:
    """The norm that takes its mean and variance over `dims`."""
    rank = x.rank or 0
    kept = [axis for axis in range(rank) if axis not in dims]
    is_last = dims == tuple(range(rank - len(dims), rank)) and all(map(x.size, dims))
    if along == dims or (along is None and is_last):
        return ops.LayerNorm(eps=eps, dims=dims)
    if kept == [0] and along and len(along) == 1:
        return ops.GroupNorm(num_groups=1, eps=eps, dims=along)
    if not (kept and kept[-1] and x.size(kept[-1])):
        return None
    channels = (kept[-1],)
    if len(kept) == 1 and along in (None, channels) and rank <= 5 and eps > 0:
        return ops.BatchNorm(eps=eps, dims=channels, training=True)
    if kept[:-1] == [0] and along in (None, channels):
        return ops.GroupNorm(num_groups=x.size(kept[-1]), eps=eps, dims=channels)
    return None
