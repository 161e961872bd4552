"""TensorFlow's operators that stand for several others, or that depend on what their operands are.

A port reads these, and a new one is a row of `COMPOUND`.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import isclose
from typing import TypeVar

from lightconv.formats.operators.tensorflow import OPERATORS, Call, add_call
from lightconv.graph import operations as ops
from lightconv.graph.builder import Builder, literal
from lightconv.graph.model import MOST_NUMBERS, Node, Value
from lightconv.graph.shapes import UNSOUND

Results = Node | list[Value]
Number = TypeVar("Number", bound=float)

_FUSED = {
    "_FusedConv2D": "Conv2D",
    "_FusedMatMul": "MatMul",
    "_FusedDepthwiseConv2dNative": "DepthwiseConv2dNative",
    "FusedDepthwiseConv2dNative": "DepthwiseConv2dNative",
}
_FURTHER_OPERANDS = {"BiasAdd": 1, "Add": 1, "AddV2": 1, "Mul": 1, "Prelu": 1, "FusedBatchNorm": 4}
"""Of the steps that can be fused into a product."""
_KERNELS = {name: name for name in ("lanczos3", "lanczos5", "gaussian", "mitchellcubic")}
_KERNELS |= {"triangle": "bilinear", "keyscubic": "bicubic"}


def add_operator(builder: Builder, call: Call) -> Results:
    """Append the nodes for a call. It is an `Unknown` if it has no row, or does not fit its row."""
    if call.kind not in COMPOUND:
        return add_call(builder, call, OPERATORS.get(call.kind))
    with suppress(*UNSOUND, AttributeError):  # An attribute may be of any type.
        return COMPOUND[call.kind](_Steps(builder, call))
    return add_call(builder, call, None)


class _Steps:
    """Adds the operators that one call stands for."""

    def __init__(self, builder: Builder, call: Call) -> None:
        self.builder, self.call, self.attributes = builder, call, call.attributes
        self.operands = [call.operand(at) for at in range(len(call.operands))]

    def step(self, kind: str, *operands: Value, **attributes: object) -> Value:
        call = Call(self.call.name, kind, operands, attributes)
        return add_call(self.builder, call, OPERATORS.get(kind)).output

    def last(self, kind: str, *operands: Value, **attributes: object) -> Node:
        """The step that gives the call's results. It has the call's attributes too."""
        stated = {**self.attributes, **attributes}
        call = replace(self.call, kind=kind, operands=operands, attributes=stated)
        return add_call(self.builder, call, OPERATORS.get(kind))


def _integers(*numbers: int) -> Value:
    return literal((len(numbers),), numbers, "int32")


def _known(number: Number | None) -> Number:
    if number is None:
        raise ValueError("the file does not tell it")
    return number


def _unfused(steps: _Steps) -> Results:
    x, kernel, *others = steps.operands
    node = steps.last(_FUSED[steps.call.kind], x, kernel)
    for kind in steps.attributes.get("fused_ops") or ():
        count = _FURTHER_OPERANDS.get(kind, 0)
        taken, others = others[:count], others[count:]
        alpha = steps.attributes.get("leakyrelu_alpha", 0.2)
        node = steps.last(kind, node.output, *taken, alpha=alpha, is_training=False)
    if others:
        raise ValueError("no step takes them")
    return node


def _padded_conv(steps: _Steps) -> Results:
    x, *size, margins, kernel = steps.operands
    if size:
        corners = steps.attributes.get("resize_align_corners")
        x = steps.step("ResizeBilinear", x, *size, align_corners=corners)
    x = steps.step("MirrorPad", x, margins, mode=steps.attributes["mode"])
    return steps.last("Conv2D", x, kernel)


def _global_norm(steps: _Steps) -> Results:
    """The batch norm of TensorFlow's first year."""
    x, mean, variance, beta, gamma = steps.operands
    if not steps.attributes["scale_after_normalization"]:
        gamma = steps.step("OnesLike", gamma)
    epsilon = steps.attributes["variance_epsilon"]
    return steps.last(
        "FusedBatchNorm", x, gamma, beta, mean, variance, epsilon=epsilon, is_training=False
    )


def _square_blocks(steps: _Steps) -> Results:
    x, margins = steps.operands
    size = int(steps.attributes["block_size"])
    return steps.last(f"{steps.call.kind}ND", x, _integers(size, size), margins)


def _dequantize(steps: _Steps) -> Results:
    """A constant that has one range stands for its real values already."""
    codes = steps.operands[0]
    if not (codes.constant and "float" in codes.constant.dtype):
        raise ValueError("the graph computes with integers")
    return [codes]


def _divide(steps: _Steps) -> Results:
    is_whole = "int" in str(steps.attributes.get("T"))
    return steps.last("TruncateDiv" if is_whole else "RealDiv", *steps.operands)


def _select(steps: _Steps) -> Results:
    """The first version lets a vector choose whole rows, and else broadcasts nothing."""
    condition, *choices = steps.operands
    rank = max(value.rank or 0 for value in choices)
    if condition.rank == 1 < rank:
        condition = steps.step("Reshape", condition, _integers(-1, *[1] * (rank - 1)))
    elif condition.rank == 1 and not rank:
        raise ValueError("it may choose rows")
    return steps.last("SelectV2", condition, *choices)


def _slice(steps: _Steps) -> Results:
    x, starts, sizes = steps.operands
    if starts.constant:
        with_row = steps.last("Slice", x, starts, sizes)
        if not isinstance(with_row.operation, ops.Unknown):
            return with_row
    count = starts.size(0) or sizes.size(0) or len(x.shape or ())
    to_the_end = sum(1 << at for at, size in enumerate(sizes.numbers or ()) if size == -1)
    stops = steps.step("Add", starts, sizes)
    return steps.last(
        "StridedSlice", x, starts, stops, _integers(*[1] * count), end_mask=to_the_end
    )


def _gather_for_each(steps: _Steps) -> Results:
    """Where each sample picks one row, that is a list of one."""
    x, places, *axis = steps.operands
    batch_dims = steps.attributes.get("batch_dims")
    if not batch_dims or places.rank != batch_dims:
        return steps.last(steps.call.kind, *steps.operands)
    listed = steps.step("ExpandDims", places, literal((), (-1,), "int32"))
    rows = steps.step(steps.call.kind, x, listed, *axis, batch_dims=batch_dims)
    return steps.last("Squeeze", rows, squeeze_dims=[batch_dims])


def _sparse_to_dense(steps: _Steps) -> Results:
    """Only of constants, as graphs that came from ONNX make their shapes with it."""
    places, (length,), given, (default,) = map(steps.call.integers, range(4))
    if length > MOST_NUMBERS:
        raise ValueError("it is no shape")
    elements = dict(zip(places, given, strict=True))
    return [_integers(*(elements.get(place, default) for place in range(length)))]


def _count(steps: _Steps) -> Results:
    shape = steps.step("Shape", *steps.operands)
    return steps.last("Prod", shape, _integers(0))


def _rank(steps: _Steps) -> Results:
    return [literal((), (_known(steps.operands[0].rank),), "int32")]


def _shapes(steps: _Steps) -> Results:
    return [steps.step("Shape", value) for value in steps.operands]


def _broadcast_shapes(steps: _Steps) -> Results:
    lengths = [_known(value.size(0)) for value in steps.operands]
    axis = literal((), (0,), "int32")
    padded = [
        steps.step("ConcatV2", _integers(*[1] * (max(lengths) - length)), value, axis)
        for value, length in zip(steps.operands, lengths, strict=True)
    ]
    return steps.last("Maximum", *padded)


def _scale_and_translate(steps: _Steps) -> Results:
    """As `tf.image.resize` calls it: by the ratio of the sizes, and with no shift."""
    x, size, scale, shift = steps.operands
    if any(shift.numbers or [True]) or not _is_ratio(scale, size, x):
        raise ValueError("it does more than to resize")
    resize = ops.Interpolate(
        mode=_KERNELS[steps.attributes.get("kernel_type", "lanczos3")],
        size=steps.call.integers(1) if size.constant else None,
        antialias=bool(steps.attributes.get("antialias", True)),
    )
    if resize.mode == "bicubic" and not resize.antialias:
        raise ValueError("no resize calls it so")
    inputs = [x] if size.constant else [x, size]
    return steps.builder.add(steps.call.name, resize, inputs, recorded=steps.call.recorded)


def _is_ratio(scale: Value, size: Value, x: Value) -> bool:
    """Whether it is the new size over the image's."""
    if scale.constant:
        axes = zip(scale.numbers or (), (x.size(1), x.size(2)), size.numbers or (), strict=True)
        sizes = ((_known(ratio) * _known(old), _known(new)) for ratio, old, new in axes)
        return all(isclose(scaled, wanted, rel_tol=1e-6) for scaled, wanted in sizes)
    new, old = _inputs(scale, ops.Elementwise("div"))
    (space,) = _inputs(old, ops.Cast(dtype="float32"))
    (shape,) = _inputs(space, ops.Slice(index=(slice(1, 3),)))
    return _inputs(new, ops.Cast(dtype="float32")) == [size] and _inputs(shape, ops.Size()) == [x]


def _inputs(value: Value, operation: ops.Operation) -> list[Value]:
    """Those of its node if that does this, and else none."""
    return value.node.inputs if value.node and value.node.operation == operation else []


def _bincount(steps: _Steps) -> Results:
    """Its length is mostly computed, and then bounded from both sides by one number."""
    x, length, weights = steps.operands
    if not length.constant:
        most, at_least = _inputs(length, ops.Elementwise("minimum"))
        least, _ = _inputs(at_least, ops.Elementwise("maximum"))
        length = most if most.numbers == least.numbers else length
    (classes,) = length.numbers or ()
    if weights.shape != (0,) or not isinstance(classes, int):
        raise ValueError("it has weights, or no fixed length")
    count = ops.CountTokens(num_classes=classes, is_binary=steps.call.flag("binary_output"))
    return steps.builder.add(steps.call.name, count, [x])


def _list_difference(steps: _Steps) -> Results:
    removed = steps.call.integers(1)
    kept = {at: one for at, one in enumerate(steps.call.integers(0)) if one not in removed}
    return [_integers(*kept.values()), _integers(*kept)]


def _ensure_shape(steps: _Steps) -> Results:
    steps.builder.learn(steps.operands[0], steps.attributes["shape"])
    return steps.operands


# A list is one tensor with a further axis in front. In TF1, its `flow` stands for it.


def _empty_list(length_at: int, steps: _Steps) -> Results:
    length = steps.operands[length_at]
    shape = (steps.call.integer(length_at),)
    node = steps.builder.add(steps.call.name, ops.EmptyList(), [length], recorded=[shape])
    return [node.output, node.output]


def _list_of_rows(steps: _Steps) -> Results:
    return steps.operands[:1]


def _scatter(steps: _Steps) -> Results:
    _, places, rows, listed = steps.operands
    if not (isinstance(listed.node and listed.node.operation, ops.EmptyList) and _are_all(places)):
        raise ValueError("it does more than to fill a new list")
    return [rows]


def _gather(steps: _Steps) -> Results:
    _, places, listed = steps.operands
    stop = next(iter(_inputs(places, ops.Arange())[1:]), Value())
    is_counted = _inputs(stop, ops.Length()) == [listed] or stop is _length_of(listed)
    if not (_are_all(places) and (is_counted or places.size(0) == listed.size(0) is not None)):
        raise ValueError("it takes only some of the list")
    return _stacked(steps, listed)


def _length_of(listed: Value) -> Value | None:
    """That with which a list was made, if a loop has filled it."""
    starts = _inputs(listed, ops.Loop())
    empty = starts[listed.node.outputs.index(listed)] if listed.node and starts else listed
    return next(iter(_inputs(empty, ops.EmptyList())), None)


def _stack(steps: _Steps) -> Results:
    return _stacked(steps, steps.operands[0])


def _stacked(steps: _Steps, listed: Value) -> Results:
    return steps.builder.add(
        steps.call.name, ops.Identity(), [listed], recorded=steps.call.recorded
    )


def _length(steps: _Steps) -> Results:
    return steps.builder.add(steps.call.name, ops.Length(), steps.operands[-1:], recorded=[()])


def _get_item(list_at: int, steps: _Steps) -> Results:
    inputs = [steps.operands[list_at], steps.operands[1]]
    return steps.builder.add(
        steps.call.name, ops.IndexSelect(dim=0), inputs, recorded=steps.call.recorded
    )


def _set_item(list_at: int, steps: _Steps) -> Results:
    listed, (place, item) = steps.operands[list_at], steps.operands[1:3]
    shape = None if item.shape is None else (listed.size(0), *item.shape)
    return steps.builder.add(
        steps.call.name, ops.SetItem(), [listed, place, item], recorded=[shape]
    )


def _are_all(places: Value) -> bool:
    """Whether they count from zero."""
    node = places.node
    if node and isinstance(node.operation, ops.Arange):
        return [node.inputs[0].numbers, node.inputs[2].numbers] == [(0,), (1,)]
    return places.numbers == tuple(range(places.size(0) or 0))


COMPOUND: dict[str, Callable[[_Steps], Results]] = {
    **dict.fromkeys(_FUSED, _unfused),
    **dict.fromkeys(["FusedPadConv2D", "FusedResizeAndPadConv2D"], _padded_conv),
    "BatchNormWithGlobalNormalization": _global_norm,
    **dict.fromkeys(["SpaceToBatch", "BatchToSpace"], _square_blocks),
    "Dequantize": _dequantize,
    "Div": _divide,
    "Select": _select,
    "Slice": _slice,
    "GatherV2": _gather_for_each,
    "SparseToDense": _sparse_to_dense,
    "Size": _count,
    "Rank": _rank,
    "ShapeN": _shapes,
    "BroadcastArgs": _broadcast_shapes,
    "ScaleAndTranslate": _scale_and_translate,
    "DenseBincount": _bincount,
    "ListDiff": _list_difference,
    "EnsureShape": _ensure_shape,
    "TensorArrayV3": partial(_empty_list, 0),
    "TensorArrayScatterV3": _scatter,
    "TensorArrayGatherV3": _gather,
    "TensorArraySizeV3": _length,
    "TensorArrayReadV3": partial(_get_item, 2),
    "TensorArrayWriteV3": partial(_set_item, 3),
    "TensorListReserve": partial(_empty_list, 1),
    "TensorListFromTensor": _list_of_rows,
    "TensorListStack": _stack,
    "TensorListLength": _length,
    "TensorListGetItem": partial(_get_item, 0),
    "TensorListSetItem": partial(_set_item, 0),
}
