"""What is done to each element on its own: byte order, casts and arithmetic."""

from __future__ import annotations

import numpy as np

from lightconv.core.dtypes import BFLOAT16
from lightconv.core.nodes import Cast, Combine, Fill
from lightconv.core.scalars import is_integer
from lightconv.core.spelling import flag
from lightconv.core.tensor import Tensor
from lightconv.engine import floats
from lightconv.engine.buffers import Array, Buffers

_UFUNCS = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply}


class Overflow(Exception):
    """A result of `node` is past the range of its dtype."""

    def __init__(self, node: Cast | Combine, problem: str) -> None:
        self.node = node
        self.problem = problem
        """What happened and what to do, to follow the names of the tensors."""


def normalise(values: Array, tensor: Tensor) -> None:
    """In place, make stored elements little-endian and as wide as their byte."""
    if tensor.big_endian:
        values.byteswap(inplace=True)
    if tensor.dtype.bits:
        # The right shift copies the sign in a signed type, and clears the top in an unsigned one.
        values <<= 8 - tensor.dtype.bits
        values >>= 8 - tensor.dtype.bits


def filled(node: Fill) -> Array:
    """A read-only view of a constant, which takes no memory of its own."""
    values = np.frombuffer(node.data, node.dtype.storage)
    return (
        np.broadcast_to(values[0], node.shape) if len(values) == 1 else values.reshape(node.shape)
    )


def cast(node: Cast, values: Array, buffers: Buffers) -> Array:
    """As PyTorch casts: through float32, to the nearest, with ties to even. Raises Overflow."""
    source, target = node.source.dtype, node.target
    with np.errstate(all="ignore"):
        single = floats.to_float32(values, source, buffers)
        if target.size > source.size and target.size >= single.itemsize:
            return single.astype(target.storage, copy=False)

        is_in_range = floats.fits(single, target)
        result = floats.from_float32(single, target, buffers, is_in_range=is_in_range)
        if not is_in_range:
            exact = values if source.size > single.itemsize else single
            lost = exact[floats.is_infinite(result, target) & np.isfinite(exact)]
            if lost.size:
                raise _cast_overflow(node, float(lost[0]))
    return result


def combine(node: Combine, left: Array, right: Array, buffers: Buffers) -> Array:
    """As NumPy computes in the dtype of the operands, but it raises Overflow.

    `right` lies in `buffers.nested`.
    """
    is_bfloat16 = node.dtype == BFLOAT16
    if is_bfloat16:
        left = floats.to_float32(left, BFLOAT16, buffers)
        right = floats.to_float32(right, BFLOAT16, buffers.nested)

    shape = np.broadcast_shapes(left.shape, right.shape)
    if shape == left.shape:
        result = buffers.like("combined", left, left.dtype.str)
    else:
        result = buffers.array("combined", shape, left.dtype.str)
    compute = _compute_integers if is_integer(node.dtype) else _compute_floats
    compute(node, left, right, result)
    if not is_bfloat16:
        return result

    rounded = floats.from_float32(result, BFLOAT16, buffers, is_in_range=False)
    if np.any(floats.is_infinite(rounded, BFLOAT16) & np.isfinite(result)):
        raise _arithmetic_overflow(node)
    return rounded


def _compute_floats(node: Combine, left: Array, right: Array, result: Array) -> None:
    """An operand that is infinite already does not count as an overflow."""
    try:
        with np.errstate(all="ignore", over="raise"):
            _UFUNCS[node.arithmetic](left, right, out=result)
    except FloatingPointError:
        raise _arithmetic_overflow(node) from None


def _compute_integers(node: Combine, left: Array, right: Array, result: Array) -> None:
    """A result that wraps around is off by the type's whole range, which even float64 shows."""
    ufunc = _UFUNCS[node.arithmetic]
    estimate = ufunc(left, right, dtype=np.float64)  # First, since `result` may be `left`.
    ufunc(left, right, out=result)
    half_range = 2.0 ** (8 * result.itemsize - 1)
    if np.any(np.abs(estimate - result) > half_range):
        raise _arithmetic_overflow(node)


def _cast_overflow(node: Cast, value: float) -> Overflow:
    return Overflow(
        node,
        f"holds {value:g}, which would overflow to infinity in {node.target.name} (at most "
        f"{floats.LARGEST[node.target]:g}). Choose a {flag('dtype')} of wider range, or "
        f"{flag('exclude')} the tensor.",
    )


def _arithmetic_overflow(node: Combine) -> Overflow:
    return Overflow(
        node,
        f"would overflow {node.dtype.name} in the recipe's `{node.arithmetic}`, which is worked "
        f"out in the stored dtype. Correct the recipe, or {flag('exclude')} the tensor.",
    )
