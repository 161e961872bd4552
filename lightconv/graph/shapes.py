"""The shapes of a node's outputs, and the values of those that are only arithmetic on shapes.

Each rule may assume a sound model. On any other it raises one of `UNSOUND`. A port also runs them
with polynomials in place of free sizes.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest
from math import prod
from typing import Any, TypeVar

from lightconv.graph import operations as ops
from lightconv.graph.model import MOST_NUMBERS, Dims, Node, Numbers, Value

Size = TypeVar("Size")

UNSOUND = (ArithmeticError, LookupError, TypeError, ValueError)

KEEP_SHAPE = (
    *(ops.Activation, ops.AddBias, ops.Rescale, ops.Identity, ops.Dropout, ops.Cast),
    *(ops.FakeQuantize, ops.Masking, ops.Prelu, ops.Norm, ops.Normalize, ops.LocalResponseNorm),
    *(ops.Bitcast, ops.Bucketize, ops.FullLike, ops.AutoContrast),
)
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
}


def settled(operation: ops.Operation, given: Dims, result: Dims | None) -> ops.Operation:
    """The operation with the settings that follow from the shape of its first input.

    `result` is the shape that the file records for its output, if it records one.
    """
    match operation:
        case ops.GroupNorm(num_groups=-1, dims=[dim]) if given[dim]:
            return replace(operation, num_groups=given[dim])
        case ops.Reduce(dims=None):
            return replace(operation, dims=tuple(range(len(given))))
        case ops.Movedim():
            return _as_permutation(operation, len(given))
        case ops.ConvTranspose():
            return _with_cropping(operation, given, result)
        case ops.Conv(depth_multiplier=int(multiplier), groups=None):
            channels = given[1 if operation.channels_first else -1]
            outputs = product([channels, multiplier])
            return _with_margins(replace(operation, groups=channels, out_channels=outputs), given)
        case ops.Window():
            return _with_margins(operation, given)
    return operation


def of_outputs(node: Node, inputs: Sequence[Dims | None]) -> Sequence[Dims | None]:
    """The shape of each output, or none, from those of the inputs without their time axes."""
    operation, first = node.operation, inputs[0]
    known = [shape for shape in inputs if shape is not None]
    match operation:
        case ops.Reshape(shape=tuple(sizes)):
            return [_reshaped(first, sizes, keeps_batch=len(inputs) == 1)]
        case ops.Expand(shape=sizes):
            return [sizes]
        case ops.Window():
            return [_slid(operation, first or (None,) * (len(operation.stride) + 2))]
        case ops.Random() if stated := node.inputs[0].numbers:
            return [tuple(size if isinstance(size, int) else None for size in stated)]
        case ops.Size():
            return [(None if first is None else len(first),)]
        case ops.Nonzero():
            return [(None, None if first is None else len(first))]
        case ops.Permute(dims=dims) if first is None:
            return [(None,) * len(dims)]
        case ops.Branch():
            return [_either(*inputs[1:])]
        case ops.Control(function="merge"):
            return [known[0] if len(set(inputs)) == 1 and known else None]
        case ops.Control():
            return [first] * (2 if operation.function == "switch" else 1)
        case ops.Cat(dim=int(dim)) if known:
            total = _total(shape and shape[dim] for shape in inputs)
            return [_with(_agreed(known), dim, total)]
        case ops.Elementwise() if len(known) < len(inputs):
            # What has no known shape, such as a dropout's rate, is taken to add no axes.
            computed = [one for one, value in zip(inputs, node.inputs, strict=True) if value.node]
            sizes = _broadcast([shape for shape in computed if shape and len(shape) > 1])
            return [tuple(None if size == 1 else size for size in sizes) or None]
    if first is None:
        return []
    match operation:
        case ops.Recurrent():
            return _of_recurrent(operation, first)
        case ops.Split(dim=int(dim), chunks=chunks, sizes=stated):
            whole = first[dim]
            rest = whole and whole - sum(size for size in stated or () if size > 0)
            parts = stated or [whole and whole // chunks] * chunks
            return [_with(first, dim, rest if part == -1 else part) for part in parts]
        case ops.Unbind(dim=dim, chunks=chunks):
            return [_without(first, [dim])] * chunks
        case ops.Topk(k=k):
            return [_with(first, -1, k)] * 2
        case ops.MultiheadAttention() | ops.Attention() if len(known) == len(inputs):
            return _of_attention(operation, first, known[1 % len(known)])
        case ops.Activation(function="glu", dim=int(dim)):
            return [halved(first, dim)]
        case ops.Flip() | ops.FlipSequences() | ops.Band() | ops.Roll() | ops.Accumulate():
            return [first]
    if isinstance(operation, KEEP_SHAPE):
        return [first]
    return [_of_one_output(node, known)] if len(known) == len(inputs) else []


def _of_one_output(node: Node, inputs: Sequence[Dims]) -> Dims | None:
    first = inputs[0]
    match node.operation:
        case ops.Elementwise():
            return _broadcast(inputs)
        case ops.Linear(out_features=features):
            return (*first[:-1], features)
        case ops.Matmul(transposes_input=left, transposes_other=right):
            batch = _broadcast([shape[:-2] for shape in inputs[:2]])
            return (*batch, first[-1 if left else -2], inputs[1][-2 if right else -1])
        case ops.Einsum(equation=equation):
            kernels = [node.weights["kernel"].shape] if len(inputs) == 1 else []
            return _einsum(equation, [*inputs, *kernels])
        case ops.Dot(dims=[left, right]):
            free = (*_without(first, [left])[1:], *_without(inputs[1], [right])[1:])
            return (first[0], *(free or [1]))
        case ops.Embedding(embedding_dim=width):
            return (*first, width)
        case ops.Unembedding(num_embeddings=classes) | ops.CountTokens(num_classes=classes):
            return (*first[:-1], classes)
        case ops.Interpolate() | ops.Blocks() as operation:
            return _resized(operation, first)
        case ops.AdaptivePool() | ops.CenterCrop() as operation:
            channels = first[1 if operation.channels_first else -1]
            return _feature_map(first[0], operation.size, channels, operation.channels_first)
        case ops.Rfft(lengths=lengths):
            return (*first[: -len(lengths)], *lengths[:-1], lengths[-1] // 2 + 1)
        case ops.Reduce(dims=tuple(dims), keepdim=True):
            reduced = {range(len(first))[dim] for dim in dims}
            return tuple(1 if dim in reduced else size for dim, size in enumerate(first))
        case ops.Reduce(dims=tuple(dims)) | ops.Squeeze(dims=tuple(dims)):
            return _without(first, dims)
        case ops.Squeeze() if None not in first:
            return tuple(size for size in first if size != 1)
        case ops.Unsqueeze(dim=int(dim)):
            return _inserted(first, dim, 1)
        case ops.Flatten():
            return (first[0], product(first[1:]))
        case ops.Permute(dims=dims):
            return tuple(first[dim] for dim in dims)
        case ops.Stack(dim=dim):
            return _inserted(_agreed(inputs), dim, len(inputs))
        case ops.Slice(index=index):
            return _sliced(first, index)
        case ops.Pad(padding=tuple(padding), first_dim=start):
            added = [0] * start + [sum(margin) for margin in padding]
            return tuple(_total(pair) for pair in zip_longest(first, added, fillvalue=0))
        case ops.Tile(repeats=repeats):
            return tuple(product(pair) for pair in zip(first, repeats, strict=True))
        case ops.RepeatInterleave(repeats=times, dim=dim):
            return _with(first, dim, product([first[dim], times]))
        case ops.GatherNd() if inputs[1][-1]:
            return (*inputs[1][:-1], *first[inputs[1][-1] :])
        case ops.TakeAlongDim(dim=dim):
            indexes = (*inputs[1], *[1] * (len(first) - len(inputs[1])))
            return _broadcast([_with(first, dim, 1), indexes])
        case ops.Arange():
            return (_length_of_range(*(value.numbers for value in node.inputs)),)
        case ops.RepeatVector(steps=steps):
            return _inserted(first, 1, steps)
        case ops.IndexSelect(dim=int(dim)):
            dim = range(len(first))[dim]
            return (*first[:dim], *inputs[1], *first[dim + 1 :])
        case ops.OneHot(num_classes=classes, replaces_single=True) if first[1:][-1:] == (1,):
            return _with(first, -1, classes)
        case ops.OneHot(num_classes=classes, dim=dim):
            return _inserted(first, dim, classes)
    return None


def numbers(operation: ops.Operation, inputs: Sequence[Value]) -> Numbers | None:
    """The elements of a small tensor, as far as they are known."""
    if isinstance(operation, ops.Size):
        return inputs[0].shape
    given = [value.numbers for value in inputs]
    if isinstance(operation, ops.Stack | ops.Cat):
        rank = (inputs[0].rank or 0) + isinstance(operation, ops.Stack)
        return _joined_numbers(inputs, operation) if operation.dim in (0, -rank) else None
    first = given[0]
    match operation, given:
        case ops.Identity() | ops.Cast(dtype="int32" | "int64"), [tuple()] if _are_whole(first):
            return first
        case ops.Cast(dtype=dtype), [tuple()] if "float" in (dtype or "float"):
            return first
        case ops.Slice(index=[int() | slice() as rows, *rest]), [tuple(elements)]:
            if all(entry == slice(None) for entry in rest):
                return _rows(elements, inputs[0].size(0), rows)
        case ops.IndexSelect(), [tuple(vector), tuple(places)] if inputs[0].rank == 1:
            return tuple(vector[at] if isinstance(at, int) else None for at in places)
        case ops.Reduce(function="prod"), [tuple(vector)] if inputs[0].rank == 1:
            return (product(vector),)
        case ops.Reshape() | ops.Squeeze() | ops.Unsqueeze(), [tuple(elements), *_]:
            return elements
        case ops.Elementwise(function=name), [tuple(left), tuple(right)] if name in _ARITHMETIC:
            are_vectors = all(value.rank in (0, 1) for value in inputs)
            if are_vectors and _are_whole(left + right):
                return _computed(_ARITHMETIC[name], left, right)
    return None


def fits_its_weights(node: Node) -> bool:
    """Whether no size that a Keras layer's settings or input tell contradicts its weights."""
    features = node.inputs[0].size(-1) if node.inputs else None
    expected: dict[str, Dims] = {}
    match node.operation:
        case ops.Linear(out_features=outputs):
            expected = {"kernel": (features, outputs)}
        case ops.Conv(kernel_size=tuple(window), depth_multiplier=None, out_channels=outputs):
            expected = {"kernel": (*window, None, outputs)}
        case ops.LocallyConnected(out_channels=outputs):
            expected = {"kernel": (None, None, outputs)}
        case ops.Window(kernel_size=tuple(window)):
            expected = dict.fromkeys(["kernel", "depthwise_kernel"], (*window, None, None))
        case ops.Embedding(num_embeddings=rows, embedding_dim=width):
            expected = {"embeddings": (rows, width)}
        case ops.Recurrent(hidden_size=units, conv=None):
            expected = dict.fromkeys(
                ["recurrent_kernel", "forward/recurrent_kernel"], (units, None)
            )
    for part in expected.keys() & node.weights.keys():
        sizes = zip_longest(expected[part], node.weights[part].shape, fillvalue=-1)
        if any(told not in (None, stored) for told, stored in sizes):
            return False
    return True


def product(sizes: Iterable[Any]) -> int | None:
    listed = list(sizes)
    return None if None in listed else prod(listed)


def halved(shape: Dims | None, dim: int) -> Dims | None:
    return shape and _with(shape, dim, (size := shape[dim]) and size // 2)


def _length_of_range(*bounds: Any) -> int | None:
    numbers = [(bound or [None])[0] for bound in bounds]
    return len(range(*numbers)) if all(isinstance(one, int) for one in numbers) else None


def _as_permutation(move: ops.Movedim, rank: int) -> ops.Permute:
    dims = list(range(rank))
    pairs = zip(move.source, move.destination, strict=True)
    placed = {dims[destination]: dims[source] for source, destination in pairs}
    if move.function == "transpose":
        placed |= {source: destination for destination, source in placed.items()}
    rest = (dim for dim in dims if dim not in placed.values())
    return ops.Permute(dims=tuple(placed[dim] if dim in placed else next(rest, 0) for dim in dims))


def _of_attention(
    layer: ops.MultiheadAttention | ops.Attention, queries: Dims, values: Dims
) -> list[Dims | None]:
    weights: Dims | None
    if isinstance(layer, ops.Attention):
        result, weights = (*queries[:-1], values[-1]), (*queries[:-1], values[-2])
    else:
        result = (*queries[:-1], *(layer.output_shape or queries[-1:]))
        weights = (queries[0], layer.num_heads, queries[1], values[1])
        weights = weights if len(queries) == 3 else None
    return [result, weights] if layer.need_weights else [result]


def _total(sizes: Iterable[Any]) -> int | None:
    listed = list(sizes)
    return None if None in listed else sum(listed)


def _are_whole(numbers: Numbers | None) -> bool:
    return not any(isinstance(number, float) for number in numbers or ())


def _computed(function: Callable[[Any, Any], Any], left: Numbers, right: Numbers) -> Numbers:
    length = max(len(left), len(right))
    pairs = zip(*(one * length if len(one) == 1 else one for one in (left, right)), strict=True)
    return tuple(None if None in pair else function(*pair) for pair in pairs)


def _rows(elements: Numbers, count: int | None, index: int | slice) -> Numbers:
    picked = range(count or 0)[index]
    width = len(elements) // (count or 0)
    rows = [picked] if isinstance(picked, int) else picked
    return tuple(element for row in rows for element in elements[row * width :][:width])


def _joined_numbers(inputs: Sequence[Value], operation: ops.Stack | ops.Cat) -> Numbers | None:
    """Along their first axis. What a stack is given of no known shape is taken for a scalar."""
    joined: list[int | float | None] = []
    for value in inputs:
        unknown = () if isinstance(operation, ops.Stack) else (None,)
        length = product(unknown if value.shape is None else value.shape)
        if length is None or length > MOST_NUMBERS:
            return None
        joined += value.numbers or [None] * length
    return tuple(joined)


def _with(shape: Dims, dim: int, size: int | None) -> Dims:
    sizes = list(shape)
    sizes[dim] = size
    return tuple(sizes)


def _without(shape: Dims, dims: Iterable[int]) -> Dims:
    removed = {range(len(shape))[dim] for dim in dims}
    return tuple(size for dim, size in enumerate(shape) if dim not in removed)


def _inserted(shape: Dims, dim: int, size: int | None) -> Dims:
    dim = range(len(shape) + 1)[dim]
    return (*shape[:dim], size, *shape[dim:])


def _agreed(shapes: Sequence[Dims]) -> Dims:
    """Of shapes that must be equal, each size that any of them tells."""
    return tuple(next(filter(None, sizes), None) for sizes in zip(*shapes, strict=True))


def _either(one: Dims | None, other: Dims | None) -> Dims | None:
    """What two shapes share."""
    if one is None or other is None:
        return None
    return tuple(size if size == rival else None for size, rival in zip(one, other, strict=True))


def _broadcast(shapes: Sequence[Dims]) -> Dims:
    sizes = []
    for aligned in zip_longest(*map(reversed, shapes), fillvalue=1):
        longer = [size for size in aligned if size != 1]
        sizes.append(next((size for size in longer if size is not None), None) if longer else 1)
    return tuple(reversed(sizes))


def _reshaped(given: Dims | None, sizes: Dims, *, keeps_batch: bool) -> Dims:
    if keeps_batch and sizes[:1] == (None,) and given:
        return (given[0], *_reshaped(given[1:], sizes[1:], keeps_batch=False))
    whole, stated = product(given or [None]), product(size for size in sizes if size != -1)
    rest = whole // stated if whole is not None and stated else None
    return tuple(rest if size == -1 else size for size in sizes)


def _sliced(shape: Dims, index: ops.Index) -> Dims:
    sizes: list[int | None] = []
    remaining = list(shape)
    for place, entry in enumerate(index):
        if entry is None:
            sizes.append(1)
        elif entry is ...:
            kept = len(remaining) - sum(later is not None for later in index[place + 1 :])
            sizes += remaining[:kept]
            del remaining[:kept]
        elif isinstance(entry, slice):
            size = remaining.pop(0)
            is_computed = ops.Computed in map(type, (entry.start, entry.stop))
            length = len(range(size)[entry]) if isinstance(size, int) and not is_computed else None
            sizes.append(size if entry == slice(None) else length)
        else:
            remaining.pop(0)
    return (*sizes, *remaining)


def _einsum(equation: str, operands: Sequence[Dims]) -> Dims:
    terms, result = equation.replace(" ", "").replace("...", ".").split("->")
    sizes: dict[str, Dims] = {}
    for term, shape in zip(terms.split(","), operands, strict=True):
        remaining = list(shape)
        for letter in term:
            rank = len(shape) - len(term) + 1 if letter == "." else 1
            sizes[letter] = _broadcast([sizes.get(letter, ()), tuple(remaining[:rank])])
            del remaining[:rank]
    return tuple(size for letter in result for size in sizes[letter])


def spatial(shape: tuple[Size, ...], channels_first: bool) -> tuple[Size, ...]:
    """The sizes of a feature map without its batch and its channels."""
    return shape[2:] if channels_first else shape[1:-1]


def _feature_map(batch: int | None, space: Dims, channels: int | None, first: bool) -> Dims:
    return (batch, channels, *space) if first else (batch, *space, channels)


def _with_margins(window: ops.Window, given: Dims) -> ops.Window:
    sizes = spatial(given, window.channels_first)
    if window.padding == "causal":
        return replace(window, padding=tuple((reach - 1, 0) for reach in window.reaches))
    if window.padding == "valid":
        return replace(window, padding=((0, 0),) * len(window.stride))
    if window.padding != "same" or None in sizes or window.kernel_size is None:
        return window
    margins = [
        ops.split_margin(max(reach - ((size or 0) % stride or stride), 0))
        for size, stride, reach in zip(sizes, window.stride, window.reaches, strict=True)
    ]
    return replace(window, padding=tuple(margins))


def _with_cropping(conv: ops.ConvTranspose, given: Dims, result: Dims | None) -> ops.ConvTranspose:
    """The crop does not depend on the input's size, so it is spelt out for a free one too."""
    if not isinstance(conv.padding, str):
        return conv
    is_same = conv.padding == "same"
    sizes = spatial(given, conv.channels_first)
    recorded = spatial(result or (None,) * len(given), conv.channels_first)
    surpluses = []
    for axis, (stride, reach) in enumerate(zip(conv.stride, conv.reaches, strict=True)):
        size, wanted = sizes[axis], recorded[axis]
        if wanted and not size:  # Only one size gives that result.
            size = -(-(wanted if is_same else wanted - reach + 1) // stride)
        if size and wanted:
            surpluses.append((size - 1) * stride + reach - wanted)
        elif conv.output_padding:
            surpluses.append((reach // 2 * 2 if is_same else 0) - conv.output_padding[axis])
        else:
            surpluses.append(reach - stride if is_same else min(reach - stride, 0))
    return cropping(conv, surpluses)


def cropping(conv: ops.ConvTranspose, surpluses: Sequence[int]) -> ops.ConvTranspose:
    """It gives so much less along each axis than its kernel reaches."""
    return replace(
        conv,
        padding=tuple(ops.split_margin(max(surplus, 0)) for surplus in surpluses),
        output_padding=tuple(max(-surplus, 0) for surplus in surpluses),
    )


def _slid(window: ops.Window, given: Dims) -> Dims:
    is_pool = isinstance(window, ops.MaxPool | ops.AvgPool)
    own_channels = getattr(window, "out_channels", None)
    channels = given[1 if window.channels_first else -1] if is_pool else own_channels
    if isinstance(window, ops.Unfold):
        channels = product([given[-1], *(window.kernel_size or ())])
    space: list[int | None] = []
    for axis, size in enumerate(spatial(given, window.channels_first)):
        if size is None or window.kernel_size is None or isinstance(window.padding, str):
            space.append(-(-size // window.stride[axis]) if size and _is_same(window) else None)
            continue
        stride, reach, margin = window.stride[axis], window.reaches[axis], window.padding[axis]
        if isinstance(window, ops.ConvTranspose):
            added = window.output_padding[axis] if window.output_padding else 0
            space.append((size - 1) * stride + reach - sum(margin) + added)
        else:
            space.append((size + sum(margin) - reach) // stride + 1)
    return _feature_map(given[0], tuple(space), channels, window.channels_first)


def _is_same(window: ops.Window) -> bool:
    return window.padding == "same" and not isinstance(window, ops.ConvTranspose)


def _resized(operation: ops.Interpolate | ops.Blocks, given: Dims) -> Dims:
    first = operation.channels_first
    batch, space, channels = given[0], spatial(given, first), given[1 if first else -1]
    if isinstance(operation, ops.Interpolate):
        factors = operation.scale_factor or [None] * len(space)
        scaled = map(product, zip(space, factors, strict=True))
        return _feature_map(batch, operation.size or tuple(scaled), channels, first)

    blocks, area = operation.block_size, prod(operation.block_size)
    margins = map(sum, operation.padding or [(0, 0)] * len(blocks))
    axes = zip(space, blocks, margins, strict=True)
    other = batch if "batch" in operation.function else channels
    if operation.function.endswith("space"):
        space = tuple(size and size * block - margin for size, block, margin in axes)
        other = other and other // area
    else:
        space = tuple(size and (size + margin) // block for size, block, margin in axes)
        other = other and other * area
    if "batch" in operation.function:
        return _feature_map(other, space, channels, first)
    return _feature_map(batch, space, other, first)


def _of_recurrent(layer: ops.Recurrent, given: Dims) -> list[Dims]:
    if layer.return_sequences is None:
        return []
    batch = given[layer.time_major]
    state: Dims = (batch, layer.hidden_size)
    if layer.conv:
        frame = (batch, *given[2:])
        state = _slid(_with_margins(layer.conv, frame), frame)
    result = (*given[:2], *state[1:]) if layer.return_sequences else state

    cells = [*(layer.below or ()), layer, *filter(None, [layer.backward])]
    states = []
    for cell in cells if layer.return_state else ():
        of_cell = state if cell.conv else (batch, cell.hidden_size)
        states += [of_cell] * (2 if cell.function.endswith("lstm") else 1)
    if layer.backward and layer.merge == "concat":
        backward = result[-1] if layer.conv else layer.backward.hidden_size
        result = _with(result, -1, _total([result[-1], backward]))
    return [*[result] * (2 if layer.merge == "none" else 1), *states]
