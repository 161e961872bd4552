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
    X,
    after,
    become,
    before,
    beside_number,
    formula,
    is_as_large,
    is_filled,
    is_weight,
    number_of,
    operands_of,
    readers_of,
)
from lightconv.porting.lifting.moments import MEAN, MEAN_SQUARE, Axes, candidates, reduced
from lightconv.porting.lifting.polynomials import Polynomial, unknown
from lightconv.porting.lifting.sizes import Sizes

Parts = Mapping[str, Value]
"""The weights of a norm."""
Ending = tuple[Node, Parts]
"""A node that gives a norm's result, with the weights that it has applied by then."""
Choose = Callable[[Axes | None], ops.Norm | None]
"""The norm whose weights run along these axes, or that has none. None if there is no such."""

_INVERSE = unknown("inverse")
"""One over the standard deviation."""
_USES = {"gamma": Use.SCALE, "beta": Use.SHIFT, "scale": Use.SCALE}
_USES |= {"moving_mean": Use.MEAN, "moving_variance": Use.VARIANCE}
_MOST_AXES = 5
"""Of the input of one of PyTorch's batch norms."""


class Norms:
    def __init__(self, constants: Constants, sizes: Sizes) -> None:
        self._constants, self._sizes = constants, sizes

    def lift(self, node: Node) -> None:
        """Lift the norm that takes a root in this node, or that it ends, if there is one."""
        if isinstance(node.operation, ops.Reshape):
            self._lift_fused(node)
        if (inverse := _inverse_root(node)) is None:
            return
        known = {node.output: inverse}
        variance, eps = beside_number(node.inputs[0], "add") or (node.inputs[0], 0.0)
        if (floored := beside_number(node.inputs[0], "maximum")) and floored[1] > 0:
            _lift_length(node, known, *floored)
        elif is_weight(variance) and eps > 0:
            self._lift_stored(node, known, variance, eps)
        elif eps >= 0 and not variance.constant:
            self._lift_computed(node, known, variance, eps)

    def _lift_stored(
        self, root: Node, known: dict[Value, Polynomial], variance: Value, eps: float
    ) -> None:
        """A batch norm at inference."""
        first = next((node for node in after(root.output) if not node.output.constant), None)
        operands = [one for one in first.inputs if not one.constant] if first else []
        for x in [*operands, *(x for one in operands for x in operands_of(one, "sub")[:1])]:
            for node in reversed(after(root.output)):
                result = formula(node.output, {**known, x: X})
                means = _weights_with(result, _INVERSE) - _weights_with(result, X)
                if len(means) != 1:
                    continue
                (mean,) = means
                parts = _affine(result, (X - unknown(mean)) * _INVERSE)
                # Without weights of its own it may be fixed statistics, which train() would change.
                if parts is not None and (parts or "batchnorm" in node.name):
                    parts |= {"moving_mean": mean, "moving_variance": variance}
                    if self._become((node, parts), x, partial(_batch_norm, x, eps)):
                        return

    def _lift_computed(
        self, root: Node, known: dict[Value, Polynomial], variance: Value, eps: float
    ) -> None:
        """A norm that takes its statistics from its input."""
        for moments in candidates(variance):
            x, dims = moments
            spread = moments.formula(variance, {})
            formula_of = partial(moments.formula, known=known)
            if spread == MEAN_SQUARE - MEAN * MEAN:
                endings = list(_endings(root, formula_of, (X - MEAN) * _INVERSE))
                if any(self._lift_groups(ending, x, dims, eps) for ending in endings):
                    return
                choose = partial(_of_statistics, x, dims, eps)
            elif spread == MEAN_SQUARE:
                endings = list(_endings(root, formula_of, X * _INVERSE))
                choose = partial(_rms_norm, x, dims, eps)
            else:
                continue
            if any(self._become(ending, x, choose) for ending in endings):
                return

    def _lift_groups(self, ending: Ending, grouped: Value, dims: Axes, eps: float) -> bool:
        """A group norm splits the channels' axis in two, and merges them again at the end."""
        node, parts = ending
        x = next(iter(operands_of(grouped, "reshape")), Value())
        shape, split = self._sizes.shape(x), self._sizes.shape(grouped) or ()
        match [axis for axis in range(len(split)) if axis not in dims]:
            case [0, dim] if shape and (groups := grouped.size(dim)) and x.size(dim):
                if split != (*shape[:dim], groups, shape[dim] // groups, *shape[dim + 1 :]):
                    return False
            case _:
                return False
        expected = [size if axis in (dim, dim + 1) else 1 for axis, size in enumerate(split)]
        if any(_lined_up(weight, grouped) != expected for weight in parts.values()):
            return False
        norm = ops.GroupNorm(num_groups=groups, eps=eps, dims=(dim,))
        for last in readers_of(node.output):
            if isinstance(last.operation, ops.Reshape) and self._sizes.shape(last.output) == shape:
                become(last, norm, x)
                self._give(last, parts)
                self._extend(last, lambda along: norm if along == (dim,) else None)
                return True
        return False

    def _lift_fused(self, last: Node) -> None:
        """Keras 2's layer norm is a batch norm that takes each vector for a channel."""
        norm = last.inputs[0].node
        if not (norm and isinstance(norm.operation, ops.BatchNorm) and norm.operation.training):
            return
        vectors, eps = norm.inputs[0], norm.operation.eps or 0
        (x, *_), length = operands_of(vectors, "reshape"), vectors.size(2)
        is_keras = norm.operation.dims == (1,) and vectors.size(0) == vectors.size(3) == 1
        is_undone = x.shape and self._sizes.shape(x) == self._sizes.shape(last.output)
        if is_keras and is_undone and vectors.rank == 4 and self._has_no_weights(norm):
            rank = x.rank or 0
            tails = (tuple(range(start, rank)) for start in reversed(range(rank)))
            dims = next(tail for tail in (*tails, ()) if not tail or _count(x, tail) == length)
            if dims:
                become(last, ops.LayerNorm(dims=dims, eps=eps), x)
                self._extend(last, partial(_of_statistics, x, dims, eps))

    def _has_no_weights(self, norm: Node) -> bool:
        """Whether it scales by ones and shifts by zeros."""
        if len(norm.inputs) == 3 and "gamma" not in norm.weights and "beta" not in norm.weights:
            return is_filled(norm.inputs[1], 1) and is_filled(norm.inputs[2], 0)
        for part, number in (("gamma", 1), ("beta", 0)):
            tensor = self._constants.tensor(norm.weights[part].name)
            element = encode(number, tensor.dtype)
            if not (isinstance(tensor, Fill) and tensor.data in (element, element * tensor.size)):
                return False
        return True

    def _extend(self, norm: Node, choose: Choose) -> None:
        """Let a norm that has no weights take the scale and the shift that follow it."""
        formula_of = partial(formula, known={norm.output: X})
        for ending in () if norm.weights else _endings(norm, formula_of, X):
            if self._become(ending, norm.inputs[0], choose):
                return

    def _become(self, ending: Ending, x: Value, choose: Choose) -> bool:
        node, parts = ending
        along = {_long_axes(weight, x) for weight in parts.values()}
        if len(along) > 1 or None in along or not is_as_large(x, node.output):
            return False
        norm = choose(next(iter(along), None))
        if isinstance(norm, ops.RmsNorm):
            parts = {"scale": parts["gamma"]} if parts.keys() == {"gamma"} else {}
            norm = norm if parts else None
        if norm:
            become(node, norm, x)
            self._give(node, parts)
        return norm is not None

    def _give(self, node: Node, parts: Parts) -> None:
        tensors = {part: self._constants.of(weight) for part, weight in parts.items()}
        node.weights = {
            part: self._constants.weight(reshape(tensor, [tensor.size]), _USES[part])
            for part, tensor in tensors.items()
        }


def _inverse_root(node: Node) -> Polynomial | None:
    """What a node's result is in terms of `_INVERSE`, if it takes a square root."""
    power = {"rsqrt": -0.5, "sqrt": 0.5}.get(node.operation.name)
    if node.operation.name == "pow":
        power = number_of(node.inputs[1])
    return {-0.5: _INVERSE, 0.5: _INVERSE.reciprocal()}.get(power or 0)


def _lift_length(root: Node, known: dict[Value, Polynomial], total: Value, least: float) -> None:
    """A division by the length, which has a least value."""
    dims, squares = reduced(total, "sum")
    if squares is None:
        return
    for x in before(squares):
        for node in after(root.output)[:1]:
            is_square = formula(squares, {x: X}) == X * X
            if is_square and formula(node.output, {**known, x: X}) == X * _INVERSE:
                become(node, ops.Normalize(dims=dims, eps=sqrt(least)), x)
                return


def _endings(
    start: Node, formula_of: Callable[[Value], Polynomial], normalised: Polynomial
) -> Iterator[Ending]:
    """The nodes after `start` that do no more than to scale and shift `normalised`, last first."""
    for node in reversed(after(start.output)):
        parts = _affine(formula_of(node.output), normalised)
        if parts is not None:
            yield node, parts


def _affine(result: Polynomial, normalised: Polynomial) -> dict[str, Value] | None:
    """The `gamma` and `beta` that it has, if it is no more than these make of `normalised`."""
    scales = _weights_with(result, X)
    others = result.unknowns - normalised.unknowns - scales
    shifts = {one for one in others if isinstance(one, Value) and is_weight(one)}
    parts = dict(zip(["gamma"], scales, strict=False)) | dict(zip(["beta"], shifts, strict=False))
    scale = unknown(parts["gamma"]) if scales else 1
    shift = unknown(parts["beta"]) if shifts else 0
    return parts if result == normalised * scale + shift else None


def _weights_with(result: Polynomial, factor: Polynomial) -> set[Value]:
    """The weights in those of its terms that have this unknown."""
    terms = [dict(monomial) for monomial in result.terms]
    names = (name for term in terms if factor.unknowns <= term.keys() for name in term)
    return {name for name in names if isinstance(name, Value) and is_weight(name)}


def _lined_up(weight: Value, x: Value) -> list[int | None]:
    """Its shape, with the axes that broadcasting against `x` adds."""
    return [*[1] * ((x.rank or 0) - (weight.rank or 0)), *(weight.shape or ())]


def _long_axes(weight: Value, x: Value) -> Axes | None:
    """Those of `x` that it runs along. None if it does not fit them."""
    sizes = _lined_up(weight, x)
    axes = tuple(axis for axis, size in enumerate(sizes) if size != 1) or (len(sizes) - 1,)
    fits = len(sizes) == x.rank and all(x.size(axis) == sizes[axis] for axis in axes)
    return axes if fits else None


def _count(x: Value, dims: Axes) -> int:
    """Of the elements along these axes. It is 0 if that is free."""
    return prod(x.size(dim) or 0 for dim in dims)


def _batch_norm(x: Value, eps: float, along: Axes | None) -> ops.Norm | None:
    if along and len(along) == 1 and along != (0,) and (x.rank or 0) <= _MOST_AXES:
        return ops.BatchNorm(eps=eps, dims=along)
    return None


def _rms_norm(x: Value, dims: Axes, eps: float, along: Axes | None) -> ops.Norm | None:
    return ops.RmsNorm(eps=eps, dims=dims) if along == dims else None


def _of_statistics(x: Value, dims: Axes, eps: float, along: Axes | None) -> ops.Norm | None:
    """The norm that takes its mean and variance over `dims`."""
    rank = x.rank or 0
    kept = [axis for axis in range(rank) if axis not in dims]
    are_last = dims == tuple(range(len(kept), rank)) and _count(x, dims)
    if along == dims or (along is None and are_last):
        return ops.LayerNorm(eps=eps, dims=dims)
    if kept == [0] and along and len(along) == 1:
        return ops.GroupNorm(num_groups=1, eps=eps, dims=along)
    channels = tuple(kept[-1:])
    if channels in ((), (0,)) or along not in (None, channels) or not _count(x, channels):
        return None
    if len(kept) == 1 and rank <= _MOST_AXES and eps > 0:
        return ops.BatchNorm(eps=eps, dims=channels, training=True)
    if kept[:-1] == [0]:
        return ops.GroupNorm(num_groups=_count(x, channels), eps=eps, dims=channels)
    return None
