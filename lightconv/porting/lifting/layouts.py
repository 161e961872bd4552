"""Layers that TensorFlow builds from another, with reshapes or computed sizes around it."""

from __future__ import annotations

from dataclasses import replace

from lightconv.core.expression import reshape
from lightconv.graph import operations as ops
from lightconv.graph.model import Node, Use, Value
from lightconv.graph.shapes import cropping, spatial
from lightconv.porting.lifting.constants import Constants
from lightconv.porting.lifting.formulas import become, is_weight, operands_of
from lightconv.porting.lifting.sizes import Size, Sizes, number_in
from lightconv.porting.rewrites import dilated


class Layouts:
    def __init__(self, constants: Constants, sizes: Sizes) -> None:
        self._constants, self._sizes = constants, sizes
        self.added: list[Node] = []

    def lift(self, node: Node) -> None:
        """Lift what ends in this node. It raises one of `UNSOUND` if the graph is."""
        match node.operation:
            case ops.Reshape():
                self._lift_tensordot(node)
                self._lift_repeat(node)
                _skip_reshape(node)
            case ops.Slice(index=[int(dim)]):
                _lift_item(node, dim)
            case ops.IndexSelect(dim=0) if node.inputs[1].shape == () and node.inputs[1].numbers:
                _lift_item(node, int(node.inputs[1].numbers[0]))  # type: ignore[arg-type]
            case ops.Cat(dim=int(dim)):
                _lift_doubled_parts(node, dim)
            case ops.Squeeze():
                _lift_one_axis(node)
            case ops.Blocks("batch_to_space"):
                self._lift_dilation(node)
            case ops.ConvTranspose() as window if len(node.inputs) == 2 and node.weights:
                self._settle_size(node, window)
            case ops.Interpolate() as resize:
                self._lift_factors(node, resize)
            case ops.Elementwise("add"):
                self._lift_einsum_bias(node)
                self._lift_shaped_bias(node)
        if self._changes_nothing(node):
            become(node, ops.Identity(), node.inputs[0])

    def _changes_nothing(self, node: Node) -> bool:
        match node.operation:
            case ops.Reshape() | ops.Expand() | ops.Tile():
                shape = self._sizes.shape(node.output)
                return shape is not None and shape == self._sizes.shape(node.inputs[0])
            case ops.Permute(dims=dims):
                return dims == tuple(range(len(dims)))
        return False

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
        given, result = self._sizes.shape(x), self._sizes.shape(last.output)
        for dim, size in enumerate(given or ()):
            times = tiled.size(dim + 1)
            assert given is not None
            head, tail = given[:dim], given[dim + 1 :]
            is_tiled = self._sizes.shape(widened) == (*head, size, 1, *tail)
            is_tiled &= self._sizes.shape(tiled) == (*head, size, times, *tail)
            if times and is_tiled and result == (*head, size * times, *tail):
                become(last, ops.RepeatInterleave(repeats=times, dim=dim), x)
                return

    def _lift_dilation(self, last: Node) -> None:
        """For a free size, the margins that fill the blocks are computed, and cut off again."""
        conv = last.inputs[0].node
        first = conv.inputs[0].node if conv and conv.inputs else None
        if conv and first and len(conv.inputs) == 1:
            pairs = zip(self._margins(first), self._margins(last), strict=True)
            kept = [number_in(added - cut) for added, cut in pairs]
            if window := dilated(first, conv, last, kept):
                become(last, window, first.inputs[0])
                last.name, last.weights = conv.name, conv.weights

    def _margins(self, node: Node) -> tuple[Size, ...]:
        if not isinstance(node.operation, ops.Blocks):
            raise TypeError("it moves no blocks")
        stated = tuple(size for margin in node.operation.padding or () for size in margin)
        return stated or self._sizes.elements(node.inputs[1]) or ()

    def _settle_size(self, node: Node, window: ops.ConvTranspose) -> None:
        """A transposed convolution is told its size, which mostly follows from its input's."""
        given, wanted = self._sizes.shape(node.inputs[0]), self._sizes.elements(node.inputs[1])
        if not (given and wanted and window.output_padding):
            return
        sizes, results = (spatial(one, window.channels_first) for one in (given, wanted))  # type: ignore[arg-type]
        axes = zip(sizes, results, window.stride, window.reaches, strict=True)
        surpluses = [
            number_in((size - 1) * step + reach - result) for size, result, step, reach in axes
        ]  # type: ignore[operator]
        known = [surplus for surplus in surpluses if surplus is not None]
        if known == surpluses:
            node.operation, node.inputs = cropping(window, known), node.inputs[:1]
        else:
            node.operation = replace(window, is_sized=True)

    def _lift_factors(self, node: Node, resize: ops.Interpolate) -> None:
        given, result = self._sizes.shape(node.inputs[0]), self._sizes.shape(node.output)
        if (
            not (given and result)
            or resize.align_corners
            or resize.mode not in ("nearest", "bilinear")
        ):
            return
        pairs = list(zip(given[1:-1], result[1:-1], strict=True))
        factors = tuple(number_in(new // old) or 0 for old, new in pairs)
        if all(factor * old == new for factor, (old, new) in zip(factors, pairs, strict=True)):
            become(node, replace(resize, size=None, scale_factor=factors), node.inputs[0])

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
        (rows, *sizes), division = operands_of(shaped, "reshape"), shaped.node
        product, heads = rows.node, bias.shape or ()
        if not (division and product and isinstance(product.operation, ops.Matmul)):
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
    if isinstance(node.operation, ops.Reshape) and (
        first := operands_of(node.inputs[0], "reshape")
    ):
        become(node, node.operation, first[0], *node.inputs[1:])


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


def _lift_one_axis(last: Node) -> None:
    """A window over one axis runs as one over two, of which the other has the size 1."""
    inner = last.inputs[0].node
    widening = inner.inputs[0].node if inner and len(inner.inputs) == 1 else None
    if not (inner and widening and inner.output.rank == 4):
        return
    match widening.operation, inner.operation, last.operation:
        case ops.Unsqueeze(dim=int(dim)), ops.Window() as window, ops.Squeeze(dims=[lost]):
            axis = dim % 4 - 1 - window.channels_first
        case _:
            return
    if dim % 4 != lost % 4 or axis not in (0, 1) or isinstance(window, ops.Unfold):
        return
    is_unpadded = isinstance(window.padding, str) or window.padding[axis] == (0, 0)
    if window.reaches[axis] != 1 or not is_unpadded or inner.output.size(dim) != 1:
        return
    settings = ("kernel_size", "stride", "padding", "dilation", "output_padding")
    pairs = {name: getattr(window, name, None) for name in settings}
    kept = {name: (pair[1 - axis],) for name, pair in pairs.items() if isinstance(pair, tuple)}
    become(last, replace(window, **kept), widening.inputs[0])  # type: ignore[arg-type]
    last.name, last.weights = inner.name, inner.weights
