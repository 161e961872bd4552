"""Dropout, in each of the ways in which TensorFlow has spelt it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from lightconv.graph import operations as ops
from lightconv.graph.model import Node, Value
from lightconv.porting.lifting.formulas import (
    X,
    after,
    become,
    before,
    formula,
    is_as_large,
    is_filled,
    operands_of,
    readers_of,
)
from lightconv.porting.lifting.polynomials import Polynomial, unknown

_UNIFORM, _MASK, _KEEP = map(unknown, ("uniform", "mask", "keep"))


def lift_dropout(noise: Node) -> None:
    """Lift the dropout that draws from this node, if one does. It is on at inference too."""
    if noise.operation != ops.Random("rand"):
        return
    for mask, keep in _masks(noise.output):
        for node in readers_of(mask):
            if node.operation.name == "where" and node.inputs[0] is mask:
                if is_filled(node.inputs[-1], 0):
                    _lift(node, node.inputs[1], None, keep, noise)
            elif isinstance(node.operation, ops.Cast):
                for product in after(node.output)[:2]:
                    _lift(product, product.output, node.output, keep, noise)
        for product in after(mask)[:2]:
            _lift(product, product.output, mask, keep, noise)


def follow_training(branch: Node, untaken: Value) -> None:
    """A branch that drops values on its other side is a dropout that follows `train()`."""
    other = untaken.node
    if other and isinstance(other.operation, ops.Dropout) and other.inputs == branch.inputs:
        become(branch, replace(other.operation, training=False), *other.inputs)


def _masks(uniform: Value) -> Iterator[tuple[Value, Polynomial]]:
    """Each value that tells which elements are kept, with the share of those."""
    known = {uniform: _UNIFORM}
    for value in [uniform, *(node.output for node in after(uniform))]:
        rest = formula(value, known) - _UNIFORM
        for node in readers_of(value):
            if node.operation.name == "floor":
                yield node.output, rest
            elif node.operation.name == "ge" and node.inputs[0] is value and rest == 0:
                yield node.output, 1 - formula(node.inputs[-1], known)


def _lift(node: Node, result: Value, mask: Value | None, keep: Polynomial, noise: Node) -> None:
    """`node` is a dropout if `result` is some input, over `keep` and times any `mask`."""
    known = {mask: _MASK} if mask else {}
    expected = X * _MASK if mask else X
    if keep.number is None:
        shares = [
            one for one in before(result) if not one.shape and formula(one, {}).is_close(keep)
        ]
        if not shares:
            return
        dropout, given = _given_rate(keep, shares[0])
        known |= dict.fromkeys(shares, _KEEP)
        keep = _KEEP
    elif 0 < keep.number <= 1:
        dropout, given = ops.Dropout(p=round(1 - keep.number, 6), training=True), []
    else:
        return
    for x in before(result):
        is_scaled = x not in known and (formula(result, known | {x: X}) * keep).is_close(expected)
        if is_scaled and is_as_large(x, node.output) and (shared := _shared(x, noise)) is not None:
            become(node, replace(dropout, noise_shape=shared or None), x, *given)
            node.output.shape = x.shape or node.output.shape
            return


def _given_rate(keep: Polynomial, share: Value) -> tuple[ops.Dropout, list[Value]]:
    """The dropout that keeps this `share`, and the earliest value that tells it as much."""
    dropout = ops.Dropout(p=None, is_given_keep=True, training=True)
    for value in keep.unknowns:
        if isinstance(value, Value) and keep in (unknown(value), 1 - unknown(value)):
            return replace(dropout, is_given_keep=keep == unknown(value)), [value]
    return dropout, [share]


def _shared(x: Value, noise: Node) -> tuple[int | None, ...] | None:
    """The shape of the noise if some axes share it, and else an empty one. None if unknown."""
    if operands_of(noise.inputs[0], "size") == [x] or noise.output.shape == x.shape is not None:
        return ()
    if noise.output.shape is None or x.shape is None:
        return None
    return tuple(1 if size == 1 else None for size in noise.output.shape)
