"""Layers that TensorFlow builds from reshapes, and steps that change nothing."""

from __future__ import annotations

from lightconv.core.expression import reshape
from lightconv.graph import operations as ops
from lightconv.graph.model import Node, Use, Value
from lightconv.porting.lifting.constants import Constants
from lightconv.porting.lifting.formulas import (
    become,
    beside_number,
    is_weight,
    number_of,
    operands_of,
)
from lightconv.porting.lifting.sizes import Sizes

_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1}


class Reshapes:
    def __init__(self, constants: Constants, sizes: Sizes) -> None:
        self._constants, self._sizes = constants, sizes
        self.added: list[Node] = []

    def lift(self, node: Node) -> None:
        """Lift what ends in this node."""
        match node.operation:
            case ops.Reshape():
                self._lift_tensordot(node)
                self._lift_repeat(node)
                _skip_reshape(node)
            case ops.Slice(index=[int(index)]):
                _lift_item(node, index)
            case ops.IndexSelect(dim=0) if node.inputs[1].shape == ():
                if (place := number_of(node.inputs[1])) is not None:
                    _lift_item(node, int(place))
            case ops.Cat(dim=int(dim)):
                _lift_doubled_parts(node, dim)
            case ops.Elementwise("add") if len(node.inputs) == 2:
                self._lift_einsum_bias(node)
                self._lift_shaped_bias(node)
        if same := self._unchanged(node):
            become(node, ops.Identity(), same)

    def _unchanged(self, node: Node) -> Value | None:
        """The input that the node gives back as it is, if it does."""
        x = next(iter(node.inputs), Value())
        match node.operation:
            case ops.Reshape() | ops.Expand() | ops.Tile() if x.shape is not None:
                return x if self._sizes.shape(x) == self._sizes.shape(node.output) else None
            case ops.Permute(dims=dims) if dims == tuple(range(len(dims))):
                return x
            case ops.Elementwise(function) if function in _NEUTRAL:
                operand, number = beside_number(node.output, function) or (None, None)
                is_in_order = operand is x or function in ("add", "mul")
                if number == _NEUTRAL[function] and is_in_order:
                    return operand if operand and operand.shape == node.output.shape else None
        return None

    def _lift_tensordot(self, last: Node) -> None:
        """A dense layer over more than two axes makes rows of them, and then restores them."""
        product = last.inputs[0].node
        if not (product and isinstance(product.operation, ops.Matmul)):
            return
        rows, kernel = product.inputs
        x = next(iter(operands_of(rows, "reshape")), Value())
        given, result = self._sizes.shape(x), self._sizes.shape(last.output)
        is_plain = kernel.rank == rows.rank == 2 and not product.operation.transposes_input
        inputs = kernel.size(product.operation.transposes_other)
        if is_plain and given and result and given == (*result[:-1], inputs):
            become(last, product.operation, x, kernel)
            last.name = product.name

    def _lift_repeat(self, last: Node) -> None:
        """To repeat each element, a new axis after its own is tiled and then merged."""
        tiled = last.inputs[0]
        widened = next(iter(operands_of(tiled, "tile")), Value())
        x = next(iter(operands_of(widened, "unsqueeze")), Value())
        given, result = self._sizes.shape(x) or (), self._sizes.shape(last.output)
        for dim, size in enumerate(given):
            head, times, tail = given[:dim], tiled.size(dim + 1), given[dim + 1 :]
            is_tiled = self._sizes.shape(widened) == (*head, size, 1, *tail)
            is_tiled &= self._sizes.shape(tiled) == (*head, size, times, *tail)
            if times and is_tiled and result == (*head, size * times, *tail):
                become(last, ops.RepeatInterleave(repeats=times, dim=dim), x)
                return

    def _lift_einsum_bias(self, addition: Node) -> None:
        result, bias = addition.inputs
        einsum = result.node
        if not (einsum and isinstance(einsum.operation, ops.Einsum) and is_weight(bias)):
            return
        kernel = einsum.weights.get("kernel")
        fits = kernel and bias.shape and kernel.shape[-len(bias.shape) :] == bias.shape
        if fits and len(einsum.weights) == len(einsum.inputs) == 1:
            weight = self._constants.weight(self._constants.of(bias), Use.BIAS)
            become(addition, einsum.operation, *einsum.inputs)
            addition.name, addition.weights = einsum.name, {**einsum.weights, "bias": weight}

    def _lift_shaped_bias(self, addition: Node) -> None:
        """Keras 3 adds an attention's biases only after it has divided the heads."""
        shaped, bias = addition.inputs
        rows, *sizes = operands_of(shaped, "reshape") or [Value()]
        division, heads = shaped.node, bias.shape or ()
        if not (division and operands_of(rows, "matmul")):
            return
        fits = len(heads) > 1 and (shaped.shape or ())[-len(heads) :] == heads
        if fits and is_weight(bias) and len(shaped.readers) == 1:
            flat = reshape(self._constants.of(bias), [rows.size(-1) or 0])
            biased = Node(addition.name, ops.AddBias(), [rows], [], {})
            biased.weights = {"bias": self._constants.weight(flat, Use.BIAS)}
            biased.outputs = [Value(rows.shape, biased)]
            self.added.append(biased)
            become(addition, division.operation, biased.output, *sizes)


def _skip_reshape(node: Node) -> None:
    """Of two in a row, only the second matters."""
    if isinstance(node.operation, ops.Reshape):
        for first in operands_of(node.inputs[0], "reshape")[:1]:
            become(node, node.operation, first, *node.inputs[1:])


def _lift_doubled_parts(joined: Node, dim: int) -> None:
    """Keras 2 repeats each element by joining each single slice several times."""
    split = joined.inputs[0].node
    if not (split and isinstance(split.operation, ops.Split) and split.operation.dim == dim):
        return
    x, times = split.inputs[0], len(joined.inputs) // len(split.outputs)
    are_single = x.size(dim) == len(split.outputs) and split.operation.sizes is None
    if are_single and joined.inputs == [part for part in split.outputs for _ in range(times)]:
        become(joined, ops.RepeatInterleave(repeats=times, dim=dim), x)


def _lift_item(node: Node, index: int) -> None:
    """One of the values that were just stacked, or one size of a value of unknown rank."""
    source = node.inputs[0].node
    if source and source.operation == ops.Stack(dim=0):
        become(node, ops.Identity(), source.inputs[index])
        return
    for x in operands_of(node.inputs[0], "size"):
        if x.shape is None:
            become(node, ops.SizeOf(dim=index), x)
