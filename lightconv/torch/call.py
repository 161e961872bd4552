"""What the twin of a node is written with: its inputs in any order of axes, and its weights.

Axes move lazily. A value stays in the order in which it was made until some twin asks for another.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

from lightconv.core import expression
from lightconv.core.dtypes import BY_NAME, encode
from lightconv.core.expression import Expr
from lightconv.graph.model import Dims, Node, Value
from lightconv.torch.code import (
    Constructor,
    Member,
    Sizes,
    Statement,
    Variable,
    constructor,
    invoke,
    literal,
)
from lightconv.torch.layouts import Axes
from lightconv.torch.model import NoTwin

Result = Variable | Sizes
Twin = Callable[["Call", Any], Result | Sequence[Result]]
"""Writes the code for a node, given its operation. Raises NoTwin if it cannot do so exactly."""

CASTS = {
    **{name: f"to(torch.{name})" for name in ("int8", "uint8", "int16", "complex64")},
    "bool": "bool()",
    "bfloat16": "bfloat16()",
    "float16": "half()",
    "float32": "float()",
    "float64": "double()",
    "int32": "int()",
    "int64": "long()",
}
"""The types that a tensor of the code can have, each with the call that gives it."""

_MOST_NUMBERS_IN_CODE = 8
_CONSTANT_NAMES = {"mul": "scale", "div": "divisor", "add": "bias", "sub": "offset"}


class UnknownShape(NoTwin):
    """It often only follows from an earlier layer that has no twin."""

    def __init__(self) -> None:
        super().__init__("the file does not tell the shape of its input")


class Trace:
    """The statements and members of a whole network, in one flat list each."""

    def __init__(self, tensor: Callable[[str], Expr], float_type: str) -> None:
        """`tensor` gives the real values under a stored name."""
        self.tensor, self.float_type = tensor, float_type
        self.statements: list[Statement] = []
        self.members: dict[str, Member] = {}
        self.by_weights: dict[Hashable, str] = {}
        """The first member with each name and tensors."""
        self.hints: dict[str, str] = {}
        """What some variables are best called."""
        self.results: dict[Value, Result] = {}
        self.times: dict[Value, int] = {}
        """The order in which those were made."""
        self.remarks: dict[str, list[str]] = {}
        """How the code differs from the source, each with the layers that are meant."""
        self.device = ""
        """The variable that tells where to make new tensors."""
        self.node: Node | None = None
        """Whose code is being written."""
        self._variables = 0
        self._tokens: dict[Hashable, str] = {}
        self._moves: dict[tuple[Variable, Axes], Variable] = {}

    def variable(self, hint: str = "") -> str:
        self._variables += 1
        token = f"_v{self._variables}"
        if hint:
            self.hints[token] = hint
        return token

    def record(self, value: Value, result: Result) -> None:
        self.results[value] = result
        self.times[value] = len(self.times)

    def assign(self, targets: str, code: str, *, is_move: bool = False) -> None:
        model = self.node.model if self.node else None
        self.statements.append(Statement(targets, code, None if is_move else self.node, model))

    def add(self, member: Member, identity: Hashable) -> str:
        """The member's token. Those of one `identity` are one, as a shared layer's are."""
        if identity not in self._tokens:
            token = self._tokens[identity] = f"_m{len(self.members)}"
            self.members[token] = member
        return self._tokens[identity]

    def moved(self, variable: Variable, axes: Axes) -> Variable:
        """The same value with its axes in this order. Each move is made once."""
        axes = plain_if_sorted(axes)
        if axes == variable.axes:
            return variable
        if (variable, axes) not in self._moves:
            remade = variable.remake(axes) if variable.remake else None
            self._moves[variable, axes] = remade or self._move(variable, axes)
        return self._moves[variable, axes]

    def _move(self, variable: Variable, axes: Axes) -> Variable:
        order = [variable.dim(axis) for axis in axes or range(len(variable.axes))]
        changed = [dim for dim, source in enumerate(order) if dim != source]
        method, dims = ("transpose", changed) if len(changed) == 2 else ("permute", order)
        moved = Variable(self.variable(), variable.dtype, axes)
        self.assign(moved.name, invoke(f"{variable}.{method}", *dims), is_move=True)
        self._moves[moved, variable.axes] = variable
        return moved


class Call:
    """One node, for its twin. Inputs go by position, and axes are counted as in the source."""

    def __init__(self, trace: Trace, node: Node) -> None:
        self.trace, self.node = trace, node
        self.unused_weights = dict(node.weights)
        self.unused_keywords = set(node.keywords)
        self.count = len(node.positional)
        """How many inputs it has, masks aside."""

    # Inputs.

    def shape(self, position: int = 0) -> Dims:
        shape = self.node.inputs[position].shape
        if shape is None:
            raise UnknownShape
        return shape

    def rank(self, position: int = 0) -> int:
        return len(self.shape(position))

    def size(self, dim: int, position: int = 0) -> int:
        """That of an axis which must not be free."""
        size = self.shape(position)[dim]
        if size is None:
            raise UnknownShape
        return size

    def held(self, position: int = 0) -> Variable:
        """An input with its axes in whatever order they are."""
        value = self.node.inputs[position]
        result = self.trace.results.get(value)
        if result is None:
            return self.constant(position)
        if isinstance(result, Variable):
            return result
        items = result.items[0] if result.shape == () else list(result.items)
        code = invoke("torch.tensor", items, device=self.trace.device)
        return self.let(
            invoke(f"{code}.view", *result.shape) if result.shape else code, dtype="int64"
        )

    def input(self, position: int = 0, axes: Axes = ()) -> Variable:
        """An input with its axes in this order, by default the source's."""
        if self.node.inputs[position] not in self.trace.results:
            return self.constant(position, axes)
        return self.trace.moved(self.held(position), axes)

    def floats(self, position: int = 0, axes: Axes | None = ()) -> Variable:
        """As `input`, in the type of the weights. With `axes` None, as `held`."""
        variable = self.held(position) if axes is None else self.input(position, axes)
        return self.cast(variable, self.trace.float_type)

    def feature_map(self, space: int, channels_first: bool) -> Variable:
        """The first input, which has so many spatial axes, with its channels first."""
        if self.node.inputs[0].rank not in (None, space + 2):
            raise NoTwin(f"its input does not have {space + 2} axes")
        return self.floats(0, () if channels_first else second(-1, space + 2))

    def mask(self, keyword: str = "mask") -> Variable | None:
        if keyword not in self.node.keywords:
            return None
        self.unused_keywords.discard(keyword)
        return self.cast(self.input(self.count + self.node.keywords.index(keyword)), "bool")

    def number(self, position: int) -> str | None:
        """The input as a Python number, if it is a constant of one element or a size."""
        value = self.node.inputs[position]
        result = self.trace.results.get(value)
        if isinstance(result, Sizes) and len(result.items) == 1:
            return str(result.items[0])
        if result or not value.constant or len(value.numbers or ()) != 1:
            return None
        return literal(_numbers(value)[0])

    def sizes(self, position: int, length: int = 0) -> tuple[int | str, ...]:
        """The elements of an input that is a short vector of whole numbers, or one alone.

        With a `length`, the file need not tell how many they are.
        """
        value = self.node.inputs[position]
        result = self.trace.results.get(value)
        if isinstance(result, Sizes):
            return result.items
        if result is None and value.numbers:
            return tuple(int(number or 0) for number in value.numbers)
        tensor = self.input(position)
        if value.shape == ():
            return (self.let_size(f"int({tensor})"),)
        places = range(length or self.size(0, position))
        return tuple(self.let_size(f"int({tensor}[{at}])") for at in places)

    def filled_in(self, sizes: Sequence[int | None], position: int = 1) -> list[int | str]:
        """`sizes`, with the element of that input for each that is None."""
        computed = self.sizes(position) if None in sizes else ()
        return [computed[at] if size is None else size for at, size in enumerate(sizes)]

    # Statements.

    def let(
        self,
        code: str,
        like: Variable | None = None,
        *,
        axes: Axes | None = None,
        dtype: str = "",
        hint: str = "",
    ) -> Variable:
        """A new variable. By default it has the axes and type of `like`, or is of plain floats."""
        like = like or Variable("", self.trace.float_type)
        order = like.axes if axes is None else plain_if_sorted(axes)
        dtype = dtype or like.dtype
        token = self.trace.variable(hint or ("mask" if dtype == "bool" else ""))
        variable = Variable(token, dtype, order)
        self.trace.assign(variable.name, code)
        return variable

    def let_size(self, code: str) -> str:
        return self.let(code, hint="size").name

    def cast(self, variable: Variable, dtype: str) -> Variable:
        if variable.dtype == dtype:
            return variable
        if dtype not in CASTS:
            raise NoTwin(f"PyTorch cannot compute with {dtype}")
        return self.let(f"{variable}.{CASTS[dtype]}", variable, dtype=dtype)

    def remark(self, text: str) -> None:
        """Tell the user how the code differs from the source in this layer."""
        self.trace.remarks.setdefault(text, []).append(self.node.name)

    # Weights and members.

    def weight(self, part: str) -> Expr:
        weight = self.optional_weight(part)
        if weight is None:
            raise NoTwin(f"the file does not tell which stored tensor is its {part}")
        return weight

    def optional_weight(self, part: str) -> Expr | None:
        weight = self.node.weights.get(part)
        if weight is None:
            return None
        tensor = self.trace.tensor(weight.name)
        scales = tensor.quantization.inputs if isinstance(tensor, expression.Dequantize) else ()
        self.ignore(
            part, *(one for one, other in self.node.weights.items() if other.name in scales)
        )
        if weight.is_rounded or not tensor.dtype.is_float:
            raise NoTwin(f"the file does not hold the real values of its {part}")
        return tensor

    def is_theano(self, part: str) -> bool:
        """Whether Theano used this kernel, which convolves where the others correlate."""
        roles = (tensor.role for tensor in expression.sources(self.weight(part)))
        return any(role and role.layer and role.layer.is_theano for role in roles)

    def ignore(self, *parts: str) -> None:
        """Do without these weights, which change no result."""
        for part in parts:
            self.unused_weights.pop(part, None)

    def layer(
        self, made_by: Constructor, tensors: Mapping[str, Expr | None] = {}, suffix: str = ""
    ) -> str:
        """The member that has the node's name. Any of `tensors` that is None is left out."""
        name = self.node.name + suffix
        present = {leaf: tensor for leaf, tensor in tensors.items() if tensor is not None}
        # Two nested models may share a layer, which then has a whole name in each.
        identity = name.rpartition("/")[2] if present else name, made_by, tuple(present.values())
        token = self.trace.add(Member(name, made_by, present), identity)
        if present and self.trace.by_weights.setdefault((name, *present.values()), token) != token:
            self.remark("differ between their calls, so each call has its own copy of the weights")
        return token

    def apply(
        self, made_by: Constructor, x: Variable, tensors: Mapping[str, Expr | None] = {}
    ) -> Variable:
        """What the node's `layer` gives for `x`, whose axes and type it keeps."""
        return self.let(f"{self.layer(made_by, tensors)}({x})", x)

    def parameter(self, tensor: Expr, suffix: str = "", *, is_trained: bool = True) -> Variable:
        """A tensor that the module holds itself."""
        is_trained = is_trained and tensor.dtype.is_float
        dtype = self.trace.float_type if tensor.dtype.is_float else tensor.dtype.name
        if dtype not in CASTS:
            raise NoTwin(f"PyTorch cannot compute with {dtype}")
        sizes = {f"size_{axis}": size for axis, size in enumerate(tensor.shape or ["()"])}
        stated = None if tensor.dtype.is_float else f"torch.{dtype}"
        wrapper = "nn.Parameter({})" if is_trained else "nn.Buffer({})"
        made_by = replace(constructor("torch.zeros", sizes, dtype=stated), wrapper=wrapper)
        member = Member(self.node.name + suffix, made_by, {"": tensor})
        return Variable(self.trace.add(member, tensor), dtype)

    def array(
        self, numbers: Sequence[float], shape: Sequence[int], suffix: str, dtype: str = "float32"
    ) -> Variable:
        """A buffer with numbers that a config spells out. A few of them stand in the code."""
        if len(numbers) > _MOST_NUMBERS_IN_CODE:
            return self.parameter(stated(numbers, shape, dtype), suffix, is_trained=False)
        nested: Any = list(numbers)
        for size in reversed(shape):
            nested = [nested[start : start + size] for start in range(0, len(nested), size or 1)]
        made_by = constructor("torch.tensor", {"values": nested[0]})
        token = self.layer(replace(made_by, wrapper="nn.Buffer({}, persistent=False)"), {}, suffix)
        held = self.trace.float_type if "float" in dtype else "bool" if dtype == "bool" else "int64"
        return Variable(token, held)

    def constant(self, position: int, axes: Axes = ()) -> Variable:
        """An input that no node computes, laid out to be broadcast against these axes."""
        value = self.node.inputs[position]
        if value.constant is None:
            raise NoTwin("one of its inputs is a state, or is not in the file")
        shape, dtype = self.shape(position), value.constant.dtype
        suffix = "_" + _CONSTANT_NAMES.get(self.node.operation.name, "constant")
        is_number = prod(filter(None, shape)) == 1 and value.numbers is not None
        is_weight = value.stored is not None and not (is_number or value.constant.is_fixed)
        is_vector = sum(size != 1 for size in shape) <= 1
        if value.numbers and not is_weight and (is_vector or not axes):
            sizes = broadcast_shape(tuple(size or 0 for size in shape), axes)
            return replace(self.array(_numbers(value), sizes, suffix, dtype), axes=axes)
        if value.constant.name:
            tensor = self.trace.tensor(value.constant.name)
        else:
            tensor = stated(_numbers(value), [size or 0 for size in shape], dtype)
        held = self.parameter(broadcast(tensor, axes), suffix, is_trained=is_weight)
        return replace(held, axes=axes)


def second(dim: int, rank: int) -> Axes:
    """The order in which this axis follows the batch, as PyTorch has the channels."""
    dim = range(rank)[dim]
    others = [axis for axis in range(rank) if axis != dim]
    return plain_if_sorted((others[0], dim, *others[1:]))


def plain_if_sorted(axes: Sequence[int]) -> Axes:
    return () if list(axes) == sorted(axes) else tuple(axes)


def broadcast_shape(shape: tuple[int, ...], axes: Axes) -> tuple[int, ...]:
    """The shape that `broadcast` gives."""
    if not axes:
        return shape
    full = (1,) * (len(axes) - len(shape)) + shape
    sizes = [full[axis] for axis in axes]
    while len(sizes) > len(shape) and sizes[0] == 1:
        del sizes[0]
    return tuple(sizes)


def broadcast(tensor: Expr, axes: Axes) -> Expr:
    """A tensor that the source broadcasts against a value, laid out for that order of its axes."""
    if not axes:
        return tensor
    full = expression.reshape(tensor, (1,) * (len(axes) - len(tensor.shape)) + tensor.shape)
    return expression.reshape(expression.permute(full, axes), broadcast_shape(tensor.shape, axes))


def stated(numbers: Sequence[float], shape: Sequence[int], dtype: str = "float32") -> Expr:
    """Numbers of a config, as a tensor to store."""
    kind = BY_NAME["float32" if "float" in dtype else "int64"]
    return expression.literal(b"".join(encode(number, kind) for number in numbers), kind, shape)


def _numbers(value: Value) -> list[float]:
    """A constant's elements, each as the Python type that stands for its dtype."""
    dtype = value.constant.dtype if value.constant else ""
    kind = float if "float" in dtype else bool if dtype == "bool" else int
    return [kind(number or 0) for number in value.numbers or ()]
