"""TensorFlow's operators as operations of the graph. A new one is a row of `OPERATORS`.

TFLite's and TensorFlow.js's operators take the same operands, so they use these rows too.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from lightconv.core.dtypes import BY_NAME
from lightconv.graph import operations as ops
from lightconv.graph.builder import Builder
from lightconv.graph.lifting import weight_of
from lightconv.graph.model import LSTM_GATES, MOST_NUMBERS, TF1_LSTM_GATES, Dims, Node, Use, Value
from lightconv.graph.shapes import UNSOUND, product

_MAY_GIVE_MAPS = re.compile(r"Conv(?!ert)|Pool|Dilation|Call|Case", re.IGNORECASE)
_MOST_OUTPUTS = 1 << 16


@dataclass(slots=True)
class Call:
    """One use of an operator."""

    name: str
    kind: str
    operands: Sequence[Value | None]
    """An optional one that is left out is None."""
    attributes: Mapping[str, Any]
    recorded: Sequence[Dims | None] = ()
    """The shapes of its results, as far as the file states them."""
    activation: ops.Activation | None = None

    def operand(self, position: int) -> Value:
        is_there = -len(self.operands) <= position < len(self.operands)
        return (self.operands[position] if is_there else None) or Value()

    def integers(self, position: int) -> tuple[int, ...]:
        """Raises TypeError unless that operand is a constant of integers."""
        numbers = self.operand(position).numbers
        integers = tuple(number for number in numbers or () if isinstance(number, int))
        if integers != numbers:
            raise TypeError("the graph computes it")
        return integers

    def integer(self, position: int) -> int | None:
        match self.operand(position).numbers:
            case [int(number)]:
                return number
        return None

    def margins(self, position: int) -> ops.Margins:
        numbers = self.integers(position)
        return tuple(zip(numbers[::2], numbers[1::2], strict=True))

    def require_rank(self, rank: int) -> None:
        """The operator takes no other, which tells that of a first operand of unknown shape."""
        if self.operand(0).shape is None:
            self.operand(0).shape = (None,) * rank

    def flag(self, *names: str) -> bool:
        return any(self.attributes.get(name) for name in names)

    @property
    def channels_first(self) -> bool:
        return str(self.attributes.get("data_format")).startswith(("NC", "CHANNELS_FIRST"))


class Slot(NamedTuple):
    """An operand that is a weight of the layer, if it is a stored tensor."""

    part: str
    use: Use | None
    outputs_first: bool = False


@dataclass(frozen=True)
class Row:
    """How an operator becomes a node. Operands that nothing here names are the node's inputs."""

    operation: ops.Operation | Callable[[Call], ops.Operation]
    weights: Mapping[int, Slot] = field(default_factory=dict)
    settings: tuple[int, ...] = ()
    """The operands that the operation holds as settings, where they are constant."""
    data: int = 0
    """The operand that is the node's first input."""


def add_call(builder: Builder, call: Call, row: Row | None) -> Node:
    """Append the node for a call. It is an `Unknown` if it has no row, or does not fit its row."""
    operation: ops.Operation | None = None
    if row and isinstance(row.operation, ops.Operation):
        operation = row.operation
    elif row and callable(row.operation):
        with suppress(*UNSOUND, AttributeError):  # An attribute may be of any type.
            operation = row.operation(call)
    if row is None or operation is None:
        operation = ops.Unknown(call.kind, is_opaque=bool(_MAY_GIVE_MAPS.search(call.kind)))
        row = Row(operation)

    count = len(call.operands)
    settings = {position % count for position in row.settings if -count <= position < count}
    inputs, weights = [call.operand(row.data)] if count else [], {}
    for position, value in enumerate(call.operands):
        if value is None or position == row.data:
            continue
        slot = row.weights.get(position)
        if slot and (weight := weight_of(value, slot.use, outputs_first=slot.outputs_first)):
            weights[slot.part] = weight
        elif position not in settings or not _is_constant(value):
            inputs.append(value)
    return builder.add(
        call.name,
        operation,
        inputs,
        weights=weights,
        recorded=call.recorded,
        activation=call.activation,
    )


def _is_constant(value: Value) -> bool:
    return value.node is None or (value.numbers is not None and None not in value.numbers)


def _window(call: Call, rank: int) -> dict[str, Any]:
    """The settings that convolutions and pools share."""
    padding: ops.Padding
    match str(call.attributes.get("padding", "VALID")).lower():
        case "same":
            padding = "same"
        case "valid":
            padding = "valid"
        case _:
            margins = call.attributes["explicit_paddings"]
            before, after = (_spatial(call, margins[side::2], rank) for side in (0, 1))
            padding = tuple(zip(before, after, strict=True))
    return {
        "stride": _spatial(call, call.attributes.get("strides"), rank),
        "dilation": _spatial(call, call.attributes.get("dilations"), rank),
        "padding": padding,
        "channels_first": call.channels_first,
    }


def _spatial(call: Call, sizes: Sequence[int] | None, rank: int) -> ops.Sizes:
    """TensorFlow lists a size for the batch and for the channels too."""
    if sizes and len(sizes) == rank + 2:
        others = sizes[:2] if call.channels_first else sizes[:: rank + 1]
        if max(others) > 1:
            raise ValueError("it slides along the batch or the channels")
        sizes = sizes[2:] if call.channels_first else sizes[1:-1]
    return tuple(map(int, sizes or [1] * rank))


def _kernel(call: Call, rank: int, outputs_first: bool) -> tuple[ops.Sizes | None, Dims]:
    """A kernel's window, and the sizes of its other two axes as TensorFlow orders them."""
    kernel = call.operand(1)
    shape = kernel.shape or (kernel.stored.shape if kernel.stored else ())
    shape = (*shape[1:], *shape[:1]) if outputs_first else shape
    if len(shape) < 3 or None in shape:
        return None, (None, None)
    window = tuple(filter(None, shape[:-2]))
    return (1,) * (rank - len(window)) + window, shape[-2:]


def conv(call: Call, rank: int = 2, *, outputs_first: bool = False) -> ops.Conv:
    window, (inputs, outputs) = _kernel(call, rank, outputs_first)
    channels = call.operand(0).size(1 if call.channels_first else -1)
    groups = max(channels // inputs, 1) if channels and inputs else 1
    return ops.Conv(kernel_size=window, out_channels=outputs, groups=groups, **_window(call, rank))


def _any_conv(call: Call) -> ops.Conv:
    return conv(call, rank=len(call.attributes.get("strides", [1] * 4)) - 2)


def depthwise(call: Call, *, outputs_first: bool = False) -> ops.Conv:
    window, (channels, multiplier) = _kernel(call, 2, outputs_first)
    outputs = product([channels, multiplier])
    if outputs_first and outputs:  # The channels and the multiplier share an axis.
        channels = call.operand(0).size(-1) or outputs // (call.attributes["multiplier"] or 1)
        multiplier = outputs // channels
    return ops.Conv(
        kernel_size=window,
        out_channels=outputs,
        groups=channels,
        depth_multiplier=multiplier,
        **_window(call, 2),
    )


def transposed(call: Call, rank: int = 2, *, outputs_first: bool = False) -> ops.ConvTranspose:
    window, channels = _kernel(call, rank, outputs_first)
    if call.attributes.get("padding") == "EXPLICIT":
        raise ValueError("what it cuts off does not follow from its size")
    stated = call.operand(0).numbers
    if stated and not any(shape and all(shape[1:]) for shape in call.recorded):
        call.recorded = [tuple(size if isinstance(size, int) else None for size in stated)]
    outputs = channels[outputs_first]
    return ops.ConvTranspose(kernel_size=window, out_channels=outputs, **_window(call, rank))


def _pool(kind: type[ops.Window], rank: int, call: Call) -> ops.Window:
    if len(call.operands) > 1:  # MaxPoolV2 takes them as operands.
        call.attributes = {
            **call.attributes,
            "ksize": call.integers(1),
            "strides": call.integers(2),
        }
    sizes = call.attributes.get("ksize")
    return kind(kernel_size=_spatial(call, sizes, rank) if sizes else None, **_window(call, rank))


def _patches(call: Call) -> ops.Window:
    stated = call.attributes
    call.attributes = {**stated, "ksize": stated["ksizes"], "dilations": stated["rates"]}
    return _pool(ops.Unfold, 2, call)


def _resize(mode: str, call: Call) -> ops.Interpolate:
    call.require_rank(4)
    is_constant = _is_constant(call.operand(1))
    return ops.Interpolate(
        mode=mode,
        size=call.integers(1) if is_constant else None,
        align_corners=call.flag("align_corners"),
        half_pixel_centers=call.flag("half_pixel_centers"),
    )


def _shuffle(function: str, call: Call) -> ops.Blocks:
    call.require_rank(4)
    size = int(call.attributes["block_size"])
    return ops.Blocks(function, block_size=(size, size), channels_first=call.channels_first)


def _batch_blocks(function: str, call: Call) -> ops.Blocks:
    margins = call.margins(2) if _is_constant(call.operand(2)) else None
    return ops.Blocks(function, block_size=call.integers(1), padding=margins)


def _matmul(call: Call) -> ops.Matmul:
    if call.kind in ("MatMul", "_FusedMatMul"):
        call.require_rank(2)
    return ops.Matmul(
        transposes_input=call.flag("transpose_a", "adj_x"),
        transposes_other=call.flag("transpose_b", "adj_y"),
    )


def _batch_norm(call: Call) -> ops.BatchNorm:
    dim = 1 if call.channels_first else -1
    call.require_rank(5 if "D" in call.attributes.get("data_format", "") else 4)
    return ops.BatchNorm(
        eps=float(call.attributes.get("epsilon", 1e-4)),
        dims=(dim,),
        training=bool(call.attributes.get("is_training", True)),
    )


def _bitcast(call: Call) -> ops.Bitcast:
    given, result = call.attributes["T"], call.attributes["type"]
    if BY_NAME[given].size != BY_NAME[result].size:
        raise ValueError("it adds or takes away an axis")
    return ops.Bitcast(given=given, dtype=result)


def _fake_quantize(call: Call) -> ops.FakeQuantize:
    stated = {"min": -6.0, "max": 6.0, "num_bits": 8, **call.attributes}
    has_operands = len(call.operands) > 1
    return ops.FakeQuantize(
        bits=range(2, 17)[stated["num_bits"] - 2],
        narrow_range=call.flag("narrow_range"),
        min_val=None if has_operands else float(stated["min"]),
        max_val=None if has_operands else float(stated["max"]),
    )


def _local_response(call: Call) -> ops.LocalResponseNorm:
    """PyTorch divides `alpha` by the size, and TensorFlow does not."""
    stated = {"depth_radius": 5, "alpha": 1.0, "beta": 0.5, "bias": 1.0, **call.attributes}
    size = 2 * int(stated["depth_radius"]) + 1
    alpha = float(stated["alpha"]) * size
    return ops.LocalResponseNorm(size=size, alpha=alpha, beta=stated["beta"], k=stated["bias"])


def _block_lstm(call: Call) -> ops.Recurrent:
    """The second version has other defaults, and PyTorch's order of gates."""
    is_second = call.kind.endswith("V2")
    bound = float(call.attributes.get("cell_clip", 0 if is_second else 3))
    return ops.Recurrent(
        "lstm",
        activation=ops.Activation("tanh"),
        forget_bias=float(call.attributes.get("forget_bias", 0 if is_second else 1)),
        gates=LSTM_GATES if is_second else TF1_LSTM_GATES,
        cell_clip=bound if bound > 0 else None,
    )


def _reduce(function: str, call: Call) -> ops.Reduce:
    return ops.Reduce(function, dims=call.integers(1), keepdim=call.flag("keep_dims"))


def _reshape(call: Call) -> ops.Reshape:
    stated = call.operand(1)
    if stated.shape == (0,):
        return ops.Reshape(shape=())
    sizes = stated.numbers or call.attributes.get("new_shape")
    sizes = sizes or [None] * min(stated.size(0) or 0, MOST_NUMBERS)
    return ops.Reshape(shape=tuple(None if size is None else int(size) for size in sizes) or None)


def _bounds(call: Call, position: int) -> Sequence[int | ops.Computed]:
    """The elements of an operand that is a setting, of which the graph may compute some."""
    vector = call.operand(position)
    before = sum(not _is_constant(call.operand(other)) for other in range(1, position))
    if _is_constant(vector):
        return call.integers(position)
    length = vector.size(0)
    if length is None or length > MOST_NUMBERS:
        raise ValueError("it is no short vector")
    numbers = vector.numbers or [None] * length
    return [
        number if isinstance(number, int) else ops.Computed(1 + before, element)
        for element, number in enumerate(numbers)
    ]


def _strided_slice(call: Call) -> ops.Slice:
    def is_set(mask: str, bit: int) -> bool:
        return bool(call.attributes.get(f"{mask}_mask", 0) >> bit & 1)

    if call.flag("offset"):
        raise ValueError("its ends count from its starts")
    index: list[Any] = []
    bounds = zip(_bounds(call, 1), _bounds(call, 2), call.integers(3), strict=True)
    for bit, (start, stop, step) in enumerate(bounds):
        if is_set("ellipsis", bit):
            index.append(...)
        elif is_set("new_axis", bit):
            index.append(None)
        elif is_set("shrink_axis", bit):
            index.append(start)
        else:
            first = None if is_set("begin", bit) else start
            index.append(slice(first, None if is_set("end", bit) else stop, _unless_one(step)))
    return ops.Slice(index=tuple(index))


def _unless_one(step: int) -> int | None:
    return None if step == 1 else step


def _slice(call: Call) -> ops.Slice:
    def entry(start: int, size: int | ops.Computed) -> slice:
        if isinstance(size, int):
            return slice(start or None, None if size < 0 else start + size)
        if start:
            raise ValueError("its end is a sum")
        return slice(size)

    bounds = zip(call.integers(1), _bounds(call, 2), strict=True)
    return ops.Slice(index=tuple(entry(start, size) for start, size in bounds))


def _free_sizes(call: Call, position: int) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in _bounds(call, position))


def _fill(call: Call) -> ops.Expand:
    sizes = _free_sizes(replace(call, operands=[None, call.operand(0)]), 1)
    return ops.Expand(shape=sizes)


def _select(call: Call) -> ops.Elementwise:
    """The first version lets a vector choose whole rows, which broadcasting does not."""
    if call.operand(0).rank == 1 and (call.operand(1).rank or 0) > 1:
        raise ValueError("it chooses rows")
    return ops.Elementwise("where")


def _accumulate(call: Call) -> ops.Accumulate:
    (dim,) = call.integers(1)
    exclusive, reverse = call.flag("exclusive"), call.flag("reverse")
    return ops.Accumulate(call.kind.lower(), dim=dim, exclusive=exclusive, reverse=reverse)


def _flip_sequences(call: Call) -> ops.FlipSequences:
    stated = {"batch_dim": 0, **call.attributes}
    return ops.FlipSequences(dim=int(stated["seq_dim"]), batch_dim=int(stated["batch_dim"]))


def _chunks(call: Call, attribute: str) -> int:
    return range(_MOST_OUTPUTS)[int(call.attributes[attribute])]


def _split_v(call: Call) -> ops.Split:
    sizes = call.integers(1)
    return ops.Split(dim=call.integer(2), chunks=len(sizes), sizes=sizes)


def _gather(call: Call) -> ops.IndexSelect | ops.TakeAlongDim:
    has_operand = len(call.operands) > 2
    dim = call.integer(2) if has_operand else call.attributes.get("axis", 0)
    if not (batch_dims := call.attributes.get("batch_dims")):
        return ops.IndexSelect(dim=dim)
    axes = range(call.operand(0).rank or 0)
    batch_dims = range(call.operand(1).rank or 0)[batch_dims]
    if dim is None or axes[dim] != batch_dims or call.operand(1).rank != batch_dims + 1:
        raise ValueError("its samples pick more than a list of rows each")
    return ops.TakeAlongDim(dim=batch_dims)


def _pad(call: Call) -> ops.Pad:
    margins = call.margins(1) if _is_constant(call.operand(1)) else None
    if margins:
        call.require_rank(len(margins))
    return ops.Pad(padding=margins, mode=call.attributes.get("mode", "constant").lower())


def _softmax(function: str, call: Call) -> ops.Activation:
    beta = call.attributes.get("beta", 1)
    return ops.Activation(function, dim=-1, beta=None if beta == 1 else beta)


KERNEL = Slot("kernel", Use.CONVOLUTION)
BIAS = Slot("bias", Use.BIAS)
_DEPTHWISE = KERNEL._replace(use=Use.DEPTHWISE)
_TRANSPOSED = KERNEL._replace(use=Use.TRANSPOSED_CONVOLUTION)
_JOINED_KERNELS = KERNEL._replace(use=Use.LSTM)
_STATISTICS = {
    1: Slot("gamma", Use.SCALE),
    2: Slot("beta", Use.SHIFT),
    3: Slot("moving_mean", Use.MEAN),
    4: Slot("moving_variance", Use.VARIANCE),
}

ACTIVATIONS = {
    name: ops.Activation(name.lower())
    for name in ("Relu", "Relu6", "Elu", "Selu", "Sigmoid", "Tanh", "Softplus", "Softsign")
}
_ELEMENTWISE = {
    **{name: name.lower() for name in ("Abs", "Add", "Sub", "Mul", "Div", "Neg", "Pow", "Sign")},
    **{name: name.lower() for name in ("Exp", "Log", "Log1p", "Sqrt", "Rsqrt", "Square", "Erf")},
    **{name: name.lower() for name in ("Erfc", "Sin", "Cos", "Floor", "Ceil", "Round")},
    **{
        name: name.lower() for name in ("Maximum", "Minimum", "Reciprocal", "Atan2", "Real", "Imag")
    },
    **{name: name.lower() for name in ("Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Expm1")},
    **{name: name.lower() for name in ("IsNan", "IsInf", "IsFinite")},
    "Inv": "reciprocal",
    "Rint": "round",
    **dict.fromkeys(["Mod", "TruncateMod"], "fmod"),
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor")},
    "MulNoNan": "mul_no_nan",
    "AddV2": "add",
    "AddN": "add",
    "RealDiv": "div",
    "DivNoNan": "div_no_nan",
    "FloorDiv": "floor_divide",
    "FloorMod": "remainder",
    "SquaredDifference": "squared_difference",
    "ClipByValue": "clamp",
    "SelectV2": "where",
    "Equal": "eq",
    "NotEqual": "ne",
    "Greater": "gt",
    "GreaterEqual": "ge",
    "Less": "lt",
    "LessEqual": "le",
    "LogicalAnd": "logical_and",
    "LogicalOr": "logical_or",
    "LogicalNot": "logical_not",
    "ComplexAbs": "abs",
    "TruncateDiv": "trunc_divide",
}
_REDUCTIONS = {
    **{name: name.lower() for name in ("Mean", "Sum", "Prod", "All", "Any", "ArgMax", "ArgMin")},
    "Max": "amax",
    "Min": "amin",
}
_CONTROL = {"Enter": "enter", "Switch": "switch", "Merge": "merge", "Exit": "exit"}
_CONTROL |= {"NextIteration": "next_iteration"}

OPERATORS: dict[str, Row] = {
    **{name: Row(activation) for name, activation in ACTIVATIONS.items()},
    **{name: Row(ops.Elementwise(function)) for name, function in _ELEMENTWISE.items()},
    **{name: Row(partial(_reduce, word), settings=(1,)) for name, word in _REDUCTIONS.items()},
    **{
        prefix + name: Row(ops.Control(word))
        for name, word in _CONTROL.items()
        for prefix in ("", "Ref")
    },
    "LeakyRelu": Row(
        lambda call: ops.Activation("leaky_relu", negative_slope=call.attributes.get("alpha", 0.2))
    ),
    "Select": Row(_select),
    "ZerosLike": Row(ops.FullLike(value=0)),
    "OnesLike": Row(ops.FullLike(value=1)),
    "Softmax": Row(partial(_softmax, "softmax")),
    "LogSoftmax": Row(partial(_softmax, "log_softmax")),
    "Prelu": Row(ops.Prelu(), {1: Slot("alpha", Use.SLOPE)}),
    "Cast": Row(lambda call: ops.Cast(dtype=call.attributes.get("DstT"))),
    "Bitcast": Row(_bitcast),
    "Bucketize": Row(lambda call: ops.Bucketize(boundaries=tuple(call.attributes["boundaries"]))),
    "Dequantize": Row(ops.Cast(dtype="float32"), settings=(1, 2)),
    "QuantizeAndDequantizeV2": Row(ops.FakeQuantize()),
    **{
        f"FakeQuantWithMinMax{kind}": Row(_fake_quantize)
        for kind in ("Args", "Vars", "VarsPerChannel")
    },
    "RandomUniform": Row(ops.Random("rand")),
    "RandomStandardNormal": Row(ops.Random("randn")),
    # Products.
    **dict.fromkeys(["MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"], Row(_matmul)),
    "_FusedMatMul": Row(_matmul, {2: BIAS}),
    "Einsum": Row(
        lambda call: ops.Einsum(equation=str(call.attributes["equation"])),
        {1: Slot("kernel", Use.EINSUM)},
    ),
    **dict.fromkeys(
        ["BiasAdd", "BiasAddV1"],
        Row(lambda call: ops.AddBias(channels_first=call.channels_first), {1: BIAS}),
    ),
    **dict.fromkeys(["Gather", "GatherV2", "ResourceGather"], Row(_gather, settings=(2,))),
    # Windows.
    "Conv": Row(_any_conv, {1: KERNEL}),
    **dict.fromkeys(["Conv2D", "_FusedConv2D"], Row(conv, {1: KERNEL, 2: BIAS})),
    "Conv3D": Row(partial(conv, rank=3), {1: KERNEL}),
    **dict.fromkeys(
        ["DepthwiseConv2dNative", "FusedDepthwiseConv2dNative"],
        Row(depthwise, {1: _DEPTHWISE, 2: BIAS}),
    ),
    "Conv2DBackpropInput": Row(transposed, {1: _TRANSPOSED}, settings=(0,), data=2),
    "Conv3DBackpropInputV2": Row(
        partial(transposed, rank=3), {1: _TRANSPOSED}, settings=(0,), data=2
    ),
    "MaxPool": Row(partial(_pool, ops.MaxPool, 2)),
    "MaxPoolV2": Row(partial(_pool, ops.MaxPool, 2), settings=(1, 2)),
    "MaxPool3D": Row(partial(_pool, ops.MaxPool, 3)),
    "AvgPool": Row(partial(_pool, ops.AvgPool, 2)),
    "AvgPool3D": Row(partial(_pool, ops.AvgPool, 3)),
    "ResizeBilinear": Row(partial(_resize, "bilinear"), settings=(1,)),
    "ResizeNearestNeighbor": Row(partial(_resize, "nearest"), settings=(1,)),
    "ResizeBicubic": Row(partial(_resize, "bicubic"), settings=(1,)),
    "ResizeArea": Row(partial(_resize, "area"), settings=(1,)),
    "ExtractImagePatches": Row(_patches),
    "DepthToSpace": Row(partial(_shuffle, "depth_to_space")),
    "SpaceToDepth": Row(partial(_shuffle, "space_to_depth")),
    "BatchToSpaceND": Row(partial(_batch_blocks, "batch_to_space"), settings=(1, 2)),
    "SpaceToBatchND": Row(partial(_batch_blocks, "space_to_batch"), settings=(1, 2)),
    "LRN": Row(_local_response),
    **dict.fromkeys(
        ["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"], Row(_batch_norm, _STATISTICS)
    ),
    # Cells.
    "LSTMBlockCell": Row(_block_lstm, {3: _JOINED_KERNELS}),
    **dict.fromkeys(["BlockLSTM", "BlockLSTMV2"], Row(_block_lstm, {4: _JOINED_KERNELS}, data=1)),
    "GRUBlockCell": Row(ops.Recurrent("gru", reset_after=False)),
    **dict.fromkeys(
        ["CudnnRNN", "CudnnRNNV2", "CudnnRNNV3"],
        Row(lambda call: ops.Recurrent(call.attributes.get("rnn_mode", "lstm").partition("_")[0])),
    ),
    # Moving elements.
    "Shape": Row(ops.Size()),
    "Reshape": Row(_reshape, settings=(1,)),
    "Squeeze": Row(
        lambda call: ops.Squeeze(dims=tuple(call.attributes.get("squeeze_dims", ())) or None)
    ),
    "ExpandDims": Row(lambda call: ops.Unsqueeze(dim=call.integer(1)), settings=(1,)),
    "Transpose": Row(lambda call: ops.Permute(dims=call.integers(1)), settings=(1,)),
    "Concat": Row(lambda call: ops.Cat(dim=call.integer(0)), settings=(0,), data=1),
    "ConcatV2": Row(lambda call: ops.Cat(dim=call.integer(-1)), settings=(-1,)),
    "Pack": Row(lambda call: ops.Stack(dim=int(call.attributes.get("axis", 0)))),
    "Unpack": Row(
        lambda call: ops.Unbind(
            dim=int(call.attributes.get("axis", 0)), chunks=_chunks(call, "num")
        )
    ),
    "Split": Row(
        lambda call: ops.Split(dim=call.integer(0), chunks=_chunks(call, "num_split")),
        settings=(0,),
        data=1,
    ),
    "SplitV": Row(_split_v, settings=(1, 2)),
    "Slice": Row(_slice, settings=(1, 2)),
    "StridedSlice": Row(_strided_slice, settings=(1, 2, 3)),
    **dict.fromkeys(["Pad", "PadV2", "MirrorPad"], Row(_pad, settings=(1,))),
    "Tile": Row(lambda call: ops.Tile(repeats=_free_sizes(call, 1)), settings=(1,)),
    "BroadcastTo": Row(lambda call: ops.Expand(shape=_free_sizes(call, 1)), settings=(1,)),
    "Fill": Row(_fill, settings=(0,), data=1),
    "Range": Row(ops.Arange()),
    "ReverseV2": Row(lambda call: ops.Flip(dims=call.integers(1)), settings=(1,)),
    "GatherNd": Row(ops.GatherNd()),
    "Where": Row(ops.Nonzero()),
    **dict.fromkeys(["Cumsum", "Cumprod"], Row(_accumulate, settings=(1,))),
    "ReverseSequence": Row(_flip_sequences),
    "MatrixBandPart": Row(
        lambda call: ops.Band(below=call.integers(1)[0], above=call.integers(2)[0]), settings=(1, 2)
    ),
    "Roll": Row(
        lambda call: ops.Roll(shifts=call.integers(1), dims=call.integers(2)), settings=(1, 2)
    ),
    "TopKV2": Row(lambda call: ops.Topk(k=call.integers(1)[0]), settings=(1,)),
    **dict.fromkeys(
        ["RFFT", "RFFT2D"], Row(lambda call: ops.Rfft(lengths=call.integers(1)), settings=(1,))
    ),
    "OneHot": Row(
        lambda call: ops.OneHot(num_classes=call.integer(1), dim=call.attributes.get("axis", -1)),
        settings=(1,),
    ),
}


def unfused(call: Call) -> tuple[Call, list[Call]]:
    """A call without the steps that were fused into it, and a call for each that cannot stay.

    Each of those lacks its first operand, which is the result of the one before it.
    """
    steps = call.attributes.get("fused_ops")
    if not isinstance(steps, list) or not steps:
        return call, []
    taken = 3 if steps[0] == "BiasAdd" else 2
    later = list(map(str, steps[taken - 2 :]))
    first, operands = replace(call, operands=call.operands[:taken]), list(call.operands[taken:])
    if len(later) == 1 and later[0] in ACTIVATIONS:
        return replace(first, activation=ACTIVATIONS[later[0]]), []
    attributes = {**call.attributes, "alpha": call.attributes.get("leakyrelu_alpha", 0.2)}
    calls = [Call(call.name, step, [], attributes) for step in later]
    for step in calls[:1]:
        step.operands = operands
    return first, calls
