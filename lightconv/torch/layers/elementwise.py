"""Functions of each element, whose inputs are broadcast. A new one is a row of a table here."""

from __future__ import annotations

from collections.abc import Sequence

from lightconv.core.expression import reshape
from lightconv.graph import operations as ops
from lightconv.torch.call import CASTS, Call, broadcast, broadcast_shape
from lightconv.torch.code import Variable, constructor, invoke, literal, one_or_several
from lightconv.torch.layouts import Axes
from lightconv.torch.model import NoTwin

OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "floor_divide": "//"}
OPERATORS |= {"remainder": "%"}
_COMPARISONS = {"eq": "==", "ne": "!=", "gt": ">", "ge": ">=", "lt": "<", "le": "<="}
_GIVE_FLOATS = """
div div_no_nan average exp expm1 log log1p log2 log10 sqrt rsqrt sin cos tan sinh cosh asin acos
atan atan2 erf erfc reciprocal logaddexp real imag
""".split()  # noqa: SIM905
_GIVE_BOOLS = (
    *_COMPARISONS,
    "isnan",
    "isinf",
    "isfinite",
    "logical_and",
    "logical_or",
    "logical_not",
    "logical_xor",
)
_TAKE_NUMBERS = (*OPERATORS, *_COMPARISONS, "squared_difference", "pow", "where", "trunc_divide")
"""The other functions need tensors."""
_FORMULAS = {
    "squared_difference": "torch.square({0} - {1})",
    "trunc_divide": 'torch.div({0}, {1}, rounding_mode="trunc")',
    "div_no_nan": "torch.where({1} == 0, 0, {0} / {1})",
    "mul_no_nan": "torch.where({1} == 0, 0, {0} * {1})",
    "detach": "{0}.detach()",
    "neg": "-{0}",
}
"""Any function that is in no table has its name in `torch`."""
_BOUNDS = {"maximum": "min", "minimum": "max"}
_MOST_TERMS = 4


def elementwise(call: Call, operation: ops.Elementwise) -> Variable:
    function, positions = operation.function, range(call.count)
    axes = shared_axes(call, positions)
    numbers = _numbers(call, function)
    tensors = {at: aligned(call, at, axes) for at in positions if at not in numbers}
    if function == "where":
        tensors[0] = call.cast(tensors[0], "bool")
    operands = [numbers.get(at) or str(tensors[at]) for at in positions]
    like = Variable("", _dtype(call, function, list(tensors.values()), numbers), axes)

    if function in _BOUNDS and numbers:
        ((at, bound),) = numbers.items()
        return call.let(invoke("torch.clamp", operands[1 - at], **{_BOUNDS[function]: bound}), like)
    if function in _BOUNDS:
        while len(operands) > 2:
            operands[:2] = [call.let(invoke(f"torch.{function}", *operands[:2]), like).name]
    if function == "average":
        total = _joined(call, "+", operands, like)
        return call.let(f"{total} / {len(operands)}", like)
    if function == "floor_divide" and like.is_float:  # The operator has no gradient.
        return call.let(invoke("torch.div", *operands, rounding_mode='"floor"'), like)
    if function in _COMPARISONS and len(set(operands)) == 1:  # It is a test for NaN.
        return call.let(invoke(f"torch.{function}", *operands), like)
    if symbol := OPERATORS.get(function) or _COMPARISONS.get(function):
        return _joined(call, symbol, operands, like)
    if function in _FORMULAS:
        return call.let(_FORMULAS[function].format(*operands), like)
    return call.let(invoke(f"torch.{function}", *operands), like)


def shared_axes(call: Call, positions: Sequence[int]) -> Axes:
    """The order of axes in which these inputs meet.

    It is that of the largest, then of one that would have to move, and then of the latest.
    """
    values = [call.node.inputs[at] for at in positions]
    if any(value.shape is None for value in values):
        return ()
    rank = max(value.rank or 0 for value in values)
    candidates = []
    for value in values:
        held = call.trace.results.get(value)
        if isinstance(held, Variable) and value.rank == rank:
            long_axes = sum(size != 1 for size in value.shape or ())
            is_free = long_axes <= rank - 2 and held.remake is not None
            candidates.append((long_axes, not is_free, call.trace.times[value], held.axes))
    return max(candidates)[-1] if candidates else ()


def aligned(call: Call, position: int, axes: Axes) -> Variable:
    """An input that is to be broadcast against a value with its axes in this order."""
    value = call.node.inputs[position]
    if not axes or value.rank == len(axes) or value not in call.trace.results:
        return call.input(position, axes)
    x = call.input(position)
    lacking = len(axes) - call.rank(position)
    own = [axis for axis in axes if axis >= lacking]
    x = call.trace.moved(x, tuple(axis - lacking for axis in own))
    if not own or list(axes[lacking:]) == own:
        return x
    index = [":" if axis >= lacking else "None" for axis in axes[axes.index(own[0]) :]]
    return call.let(f"{x}[{', '.join(index)}]", x, axes=axes)


def add_bias(call: Call, operation: ops.AddBias) -> Variable:
    x = call.floats(axes=None)
    after_channels = call.rank() - 2 if operation.channels_first else 0
    if call.count > 1:
        index = f"[:{', None' * after_channels}]" * bool(after_channels)
        x = call.floats() if after_channels else x
        return call.let(f"{x} + {aligned(call, 1, x.axes)}{index}", x)
    bias = call.weight("bias")
    bias = reshape(bias, (bias.size, *[1] * after_channels))
    return call.let(f"{x} + {call.parameter(broadcast(bias, x.axes), '_bias')}", x)


def branch(call: Call, operation: ops.Branch) -> Variable:
    """Both sides have been computed, which is harmless since neither changes anything."""
    axes = () if call.node.output.shape is None else shared_axes(call, (1, 2))
    if_true, if_false = call.input(1, axes), call.input(2, axes)
    return call.let(f"{if_true} if {call.number(0) or call.input()} else {if_false}", if_true)


def fake_quantize(call: Call, operation: ops.FakeQuantize) -> Variable:
    if operation.bits is None:
        raise NoTwin("it rounds as a quantized model would")
    x = call.floats(axes=None)
    bounds: list[object] = [operation.min_val, operation.max_val]
    if call.count > 1:
        bounds = [call.number(at) or aligned(call, at, x.axes) for at in (1, 2)]
    steps = None if operation.steps == 255 else operation.steps
    return call.let(invoke("fake_quantize", x, *bounds, steps=steps), x)


def rescale(call: Call, operation: ops.Rescale) -> Variable:
    x = call.floats(axes=None)
    code = x.name
    if operation.scale != 1:
        scale = operation.scale
        if isinstance(scale, float) and 0 < abs(scale) < 1 and _is_round(1 / scale):
            code += f" / {literal(round(1 / scale, 1))}"
        else:
            code += f" * {_factor(call, scale, x, '_scale')}"
    if operation.offset:
        code += f" + {_factor(call, operation.offset, x, '_offset')}".replace("+ -", "- ")
    return x if code == x.name else call.let(code, x)


def identity(call: Call, operation: ops.Identity) -> Variable:
    if operation.in_training:
        call.remark("act only in training, and are left out")
        return call.floats(axes=None)
    return call.held()


def cast(call: Call, operation: ops.Cast) -> Variable:
    return call.cast(call.held(), str(operation.dtype))


def bitcast(call: Call, operation: ops.Bitcast) -> Variable:
    x = call.cast(call.held(), operation.given)
    if operation.dtype not in CASTS:
        raise NoTwin(f"PyTorch cannot compute with {operation.dtype}")
    return call.let(f"{x}.view(torch.{operation.dtype})", x, dtype=operation.dtype)


def dropout(call: Call, operation: ops.Dropout) -> Variable:
    x = call.floats(axes=None)
    if not operation.p and call.count == 1:
        return x
    shared = [dim for dim, size in enumerate(operation.noise_shape or ()) if size == 1]
    if operation.noise_shape:
        lacking = call.rank() - len(operation.noise_shape)
        shared = [*range(lacking), *(dim + lacking for dim in shared)]
    elif operation.drops_channels:
        shared = list(
            range(2, call.rank()) if operation.channels_first else range(1, call.rank() - 1)
        )
    if operation.training or call.count > 1:
        return _dropout_by_function(call, operation, x, shared)
    rate = {"p": operation.p}
    if not shared:
        made_by = constructor("nn.Dropout", rate)
    elif x.dims(shared) == tuple(range(2, call.rank())) and len(shared) <= 3:
        made_by = constructor(f"nn.Dropout{len(shared)}d", rate)
    else:
        made_by = constructor("SharedDropout", rate, dims=x.dims(shared))
    return call.apply(made_by, x)


def _dropout_by_function(
    call: Call, operation: ops.Dropout, x: Variable, shared: Sequence[int]
) -> Variable:
    """It is on at inference too, or the caller gives its rate."""
    rate: object = operation.p
    if call.count > 1:
        rate = f"{'1 - ' * operation.is_given_keep}float({call.input(1)})"
    elif operation.training:
        call.remark("drop values at inference too, so that the outputs are random, as they were")
    training = operation.training or "self.training"
    if not shared:
        return call.let(invoke("F.dropout", x, rate, training=training), x)
    index = ", ".join(":1" if dim in x.dims(shared) else ":" for dim in range(call.rank()))
    ones = call.let(f"torch.ones_like({x}[{index}])", x)
    return call.let(f"{x} * {invoke('F.dropout', ones, rate, training=training)}", x)


def masking(call: Call, operation: ops.Masking) -> Variable:
    x = call.floats(axes=None)
    if operation.mask_value == 0:
        return x  # It sets to zero what is zero already.
    differs = call.let(f"{x} != {literal(operation.mask_value)}", x)
    counts = call.let(invoke(f"{differs}.any", one_or_several(x.dims([-1])), keepdim=True), x)
    return call.let(f"{x} * {counts}", x)


def bucketize(call: Call, operation: ops.Bucketize) -> Variable:
    x = call.floats(axes=None)
    boundaries = call.array(operation.boundaries, [len(operation.boundaries)], "_boundaries")
    return call.let(invoke("torch.bucketize", x, boundaries, right=True), x, dtype="int64")


def full_like(call: Call, operation: ops.FullLike) -> Variable:
    x = call.held()
    function = "torch.ones_like" if operation.value else "torch.zeros_like"
    return call.cast(call.let(invoke(function, x), x), operation.dtype or x.dtype)


def _numbers(call: Call, function: str) -> dict[int, str]:
    """By position, the inputs that are written as numbers. At least one is left a tensor."""
    ranks = [value.rank for value in call.node.inputs]
    numbers = {at: number for at in range(call.count) if (number := call.number(at))}
    if function == "where" or len(numbers) == call.count:
        numbers.pop(0, None)
    rank = max((rank or 0 for at, rank in enumerate(ranks) if at not in numbers), default=0)
    numbers = {at: number for at, number in numbers.items() if (ranks[at] or 0) <= rank}
    is_bound = function in _BOUNDS and call.count == 2
    is_clamp = function == "clamp" and list(numbers) == [1, 2]
    return numbers if function in _TAKE_NUMBERS or is_bound or is_clamp else {}


def _dtype(call: Call, function: str, tensors: list[Variable], numbers: dict[int, str]) -> str:
    """That of the result, as PyTorch promotes types."""
    if function in _GIVE_BOOLS:
        return "bool"
    dtypes = {tensor.dtype for tensor in tensors[function == "where" :]}
    if "complex64" in dtypes and function not in ("abs", "real", "imag"):
        return "complex64"
    floats = [dtype for dtype in ("float64", "float32", "float16", "bfloat16") if dtype in dtypes]
    has_fraction = any(not number.lstrip("-_v").isdigit() for number in numbers.values())
    if floats or has_fraction or function in _GIVE_FLOATS or "complex64" in dtypes:
        return floats[0] if floats else "float32"
    wholes = ("int64", "int32", "int16", "int8", "uint8")
    return next((dtype for dtype in wholes if dtype in dtypes), "int64" if numbers else "bool")


def _joined(call: Call, symbol: str, operands: list[str], like: Variable) -> Variable:
    while True:
        code = f" {symbol} ".join(operands[:_MOST_TERMS]).replace("+ -", "- ")
        result = call.let(code, like)
        if len(operands) <= _MOST_TERMS:
            return result
        operands = [result.name, *operands[_MOST_TERMS:]]


def _is_round(number: float) -> bool:
    """As 255 and 127.5 are."""
    return abs(number * 2 - round(number * 2)) < 1e-9


def _factor(call: Call, stated: float | tuple[float, ...], x: Variable, suffix: str) -> str:
    """A number, or one for each element of the last axis."""
    if not isinstance(stated, tuple):
        return literal(stated)
    if call.node.inputs[0].size(-1) not in (None, len(stated)) and len(stated) > 1:
        raise NoTwin("its numbers are not those of the last axis")
    shape = broadcast_shape((len(stated),), x.axes)
    return call.array(stated, shape, suffix).name
