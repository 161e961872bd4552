"""Layers for the formats that hold only operators: TFLite, and TensorFlow.js's graph models.

Converters name a tensor after the TensorFlow operations that went into it, as in
`net/relu/Relu;net/norm/FusedBatchNormV3;net/stem/Conv2D`, or else just number it, as in
`arith.constant7`. The layer is the scope of the operation that the operator stands for.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from lightconv.core import limits
from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog
from lightconv.core.role import Layer, Role
from lightconv.formats.roles import role_of
from lightconv.graph import operations as ops
from lightconv.graph.lifting import ADD, MUL, data_readers
from lightconv.graph.model import Graph, Node, Use
from lightconv.graph.readings import readings

_DEFAULT_NAMES: dict[Use | None, str] = {
    Use.CONVOLUTION: "conv",
    Use.DEPTHWISE: "depthwise_conv",
    Use.TRANSPOSED_CONVOLUTION: "conv_transpose",
    Use.DENSE: "dense",
    Use.TABLE: "embedding",
}
_CONVOLUTIONS = (Use.CONVOLUTION, Use.DEPTHWISE, Use.TRANSPOSED_CONVOLUTION)
_BATCH_NORM = re.compile(r"batch_?norm|_bn_offset", re.IGNORECASE)
_BIAS = Role(part="bias", use=Use.BIAS, operation=ADD, producer="")
_SCALE = Role(part="scale", use=Use.SCALE, operation=MUL, producer="")
"""This is all that is left of a normalisation which no convolution took in."""

_OPERATIONS = {
    Use.CONVOLUTION: r"Conv[123]D|conv1d|convolution|separable_conv2d",
    Use.DEPTHWISE: r"depthwise|DepthwiseConv2dNative",
    Use.TRANSPOSED_CONVOLUTION: r"conv(?:[123]d)?_transpose|Conv[23]DBackpropInput\w*",
    Use.DENSE: r"MatMul|Tensordot|Einsum",
    Use.TABLE: r"embedding_lookup|Gather(?:V2)?|ResourceGather",
    Use.SLOPE: r"add|Neg|Relu|mul",
    Use.SCALE: r"FusedBatchNorm(?:V[23])?|batchnorm/mul",
    Use.BIAS: r"BiasAdd",
}
# The converter appends digits to a name that is taken.
_SCOPE_OF = {
    use: re.compile(rf"(.+)/({operation})(?:_?\d+)?(?:_dequantize|_weights|/ExpandDims\w*)?")
    for use, operation in _OPERATIONS.items()
}
_SEPARABLE = "separable_conv2d"
_VARIABLE = re.compile(r"([^;]+)/(?:kernel|(?:depthwise_)?weights(?:_quant)?|embeddings|gamma)")
_PLUMBING = re.compile(
    r"(?:Stateful)?PartitionedCall(?:_\d+)?|ReadVariableOp\w*|resource\w*|read|FakeQuant\w+|transpose"
)
_NUMBERED_STEP = re.compile(r"(?<![^/])(?P<stem>[^/]{1,200})_\d+(?![^/])")
_STEP_OF_CELL = re.compile(r"(?<=_cell)(?:_\d+)+")
_DEFAULT_NAME = re.compile(r"dense|embedding|p_re_lu|\w*conv\dd(?:_transpose)?|\w+_normalization")
_NUMBER = re.compile(r"_\d+(?![^/])")
_OF_KERAS_3 = re.compile(r"keras_tensor|input_layer|/convolution\b")


@dataclass(frozen=True, kw_only=True)
class _Operator:
    """The weights that one operator reads."""

    node: Node
    use: Use | None
    """That of its main weight, or None if it has several."""
    roles: Sequence[tuple[str, Role]]
    """By stored name, the main weight first. A merged one may be there several times."""


@dataclass(frozen=True, kw_only=True)
class _Clues:
    """The stored names around one operator."""

    use: Use | None
    weights: Sequence[str]
    """The main one first."""
    result: str


def name_layers(
    catalog: Catalog, graph: Graph, stored_names: Mapping[str, str], *, has_batch_norms: bool
) -> None:
    """Give each weight the layer of the first operator that reads it, and name the nodes so.

    Where equal weights were merged, their other layers are in `Role.others`. `stored_names` has
    the file's own name of each tensor that is listed under another. `has_batch_norms` is whether
    the format could hold one that was not folded into a kernel.
    """
    every_call = list(_operators(graph))
    layers = _with_shifts_joined(_with_clues(_first_calls(every_call), stored_names))
    names = [_name(operator, clues) for operator, clues in layers]
    model = _model_scope(names)
    names = without_model(names, graph)

    places: dict[str, list[Role]] = defaultdict(list)
    layer_names = {}
    for (operator, clues), name in zip(layers, _distinct(names), strict=True):
        layer = Layer(name=name, is_operator=True, has_folded_norm=_shows_folding(operator, clues))
        if not (layer.has_folded_norm or has_batch_norms) and _may_hide_folding(operator, clues):
            layer.has_folded_norm = None
        for key, role in operator.roles:
            places[key].append(replace(role, layer=layer))
        layer_names[operator.node] = name
    for key, (first, *others) in places.items():
        aliases = () if first.full_name == key else (first.full_name,)
        role = replace(first, others=tuple(others))
        catalog.tensors[key] = catalog.tensors[key]._replace(role=role, aliases=aliases)

    for operator in every_call:
        first, *_ = places.get(operator.roles[0][0], [Role()])
        layer_names.setdefault(operator.node, first.layer.name if first.layer else "")
    ends = {value.node for value in graph.outputs if value.node and not value.node.weights}
    taken = {node.name for node in ends}
    for node in graph.nodes:
        if node not in ends and not isinstance(node.operation, ops.Input):
            own_name = "" if node.name in taken else node.name.partition(";")[0].removeprefix(model)
            node.name = layer_names.get(node) or own_name or node.operation.name


def without_model(names: Sequence[str], graph: Graph) -> list[str]:
    """The names of a model's layers, without its own, or numbers that only tracing added."""
    model = _model_scope(names)
    names = [name.removeprefix(model) or name for name in names]
    is_traced = _has_traced_numbers(names, model, graph)
    return [_NUMBER.sub("", name) for name in names] if is_traced else names


def add_copies(catalog: Catalog, file: Blob) -> None:
    """List a merged weight again for each further place, so that every layer has its own."""
    copied_bytes = 0
    for tensor in list(catalog.tensors.values()):
        for role in tensor.role.others if tensor.role else ():
            copied_bytes += tensor.nbytes
            limits.FILL.check(copied_bytes, file.label)
            alias = role.full_name
            copy = tensor._replace(name=f"{alias}#copy", role=role, aliases=(alias,))
            catalog.add(copy, file)
            catalog.order.append(copy.name)


def _operators(graph: Graph) -> Iterator[_Operator]:
    """Each node that reads weights in a known layout."""
    by_node: dict[Node, list[tuple[str, Role]]] = defaultdict(list)
    for reading in readings(graph):
        role = replace(role_of(reading), part=reading.part)
        by_node[reading.node].append((reading.weight.name, role))

    shifts: set[Node] = set()
    for node in graph.nodes:
        if roles := by_node.get(node):
            if _is_a_layer(node, roles[0][1]):
                use = None if isinstance(node.operation, ops.Recurrent) else roles[0][1].use
                yield _Operator(node=node, use=use, roles=roles)
        elif node.operation == MUL and (scale := _vector_of(node)):
            followers = [] if node.activation else data_readers(node.output)
            roles = [(scale, _SCALE)]
            if [follower.operation for follower in followers] == [ADD]:
                shifts.update(followers)
                roles += [(shift, _BIAS) for shift in filter(None, map(_vector_of, followers))]
            yield _Operator(node=node, use=Use.SCALE, roles=roles)
        elif node.operation == ADD and node not in shifts and (bias := _vector_of(node)):
            yield _Operator(node=node, use=Use.BIAS, roles=[(bias, _BIAS)])


def _is_a_layer(node: Node, main: Role) -> bool:
    """A TF1 cell and an einsum go by the names of their weights."""
    rank = len(node.weights[main.part].shape)
    if main.use in (Use.TABLE, Use.DENSE):
        return rank == 2 or (rank > 2 and main.use is Use.TABLE)
    is_fused_cell = isinstance(node.operation, ops.Recurrent)
    return rank > 0 and main.use not in (Use.LSTM, Use.EINSUM) and bool(main.use or is_fused_cell)


def _vector_of(node: Node) -> str:
    """The stored name of a node's second input if that is a vector, or else an empty string."""
    value = node.inputs[1] if len(node.inputs) == 2 else None
    is_vector = value and value.stored and value.shape == value.stored.shape and value.rank == 1
    return value.stored.name if value and value.stored and is_vector else ""


def _first_calls(operators: list[_Operator]) -> Iterator[_Operator]:
    """One for each layer. An unrolled cell, say, reads the same weights at each step."""
    # A table may be tied to the output's kernel, and then stays a table.
    tables = {operator.roles[0][0] for operator in operators if operator.use is Use.TABLE}
    scopes: dict[str, set[str]] = defaultdict(set)
    for operator in operators:
        is_table = operator.use is Use.TABLE
        own = [(key, role) for key, role in operator.roles if is_table or key not in tables]
        scope = _scope_of_call(operator.use, operator.node.name)
        if not all(_is_called_again(scope, scopes[key]) for key, _ in own):
            yield replace(operator, roles=own)
            for key, _ in own:
                scopes[key].add(scope)


def _with_clues(
    operators: Iterable[_Operator], stored_names: Mapping[str, str]
) -> Iterator[tuple[_Operator, _Clues]]:
    """A merged weight's name is a clue only to the first layer that has it."""
    seen: set[str] = set()
    for operator in operators:
        keys = [key for key, _ in operator.roles]
        weights = ["" if key in seen else stored_names.get(key, key) for key in keys]
        seen.update(keys)
        yield operator, _Clues(use=operator.use, weights=weights, result=operator.node.name)


def _with_shifts_joined(
    operators: Iterable[tuple[_Operator, _Clues]],
) -> list[tuple[_Operator, _Clues]]:
    """A scale and the next vector that is added are one layer, if the file names them alike.

    A layer norm does other arithmetic between the two, so the graph does not show them as a pair.
    """
    joined: list[tuple[_Operator, _Clues]] = []
    for operator, clues in operators:
        if joined and operator.use is Use.BIAS:
            last, last_clues = joined[-1]
            name = _layer_name(last_clues)
            is_lone_scale = last.use is Use.SCALE and len(last.roles) == 1
            if is_lone_scale and name and name == _layer_name(clues):
                joined[-1] = replace(last, roles=[*last.roles, *operator.roles]), last_clues
                continue
        joined.append((operator, clues))
    return joined


def _name(operator: _Operator, clues: _Clues) -> str:
    return _layer_name(clues) or _DEFAULT_NAMES.get(operator.use) or operator.node.operation.name


def _shows_folding(operator: _Operator, clues: _Clues) -> bool:
    is_linear = operator.use is Use.DENSE or operator.use in _CONVOLUTIONS
    return is_linear and any(map(_BATCH_NORM.search, [*clues.weights, clues.result]))


def _may_hide_folding(operator: _Operator, clues: _Clues) -> bool:
    """Names that list the fused operations would list a batch norm too."""
    return operator.use in _CONVOLUTIONS and not _by_operation(clues)


def _layer_name(clues: _Clues) -> str:
    """The best name that the clues give, or an empty string."""
    if variable := _VARIABLE.fullmatch(without_plumbing(clues.weights[0])):
        return variable[1]
    return _by_operation(clues) or _by_scope([*clues.weights, clues.result])


def _by_operation(clues: _Clues) -> str:
    """The scope of the operation that gave the main weight its use, or an empty string.

    Equal constants are merged, so a name can list operations of other layers too. An operator's own
    comes first in the name of its weight, and last in that of its result.
    """
    if clues.use not in _SCOPE_OF:
        return ""
    for name in [*clues.weights[0].split(";"), *reversed(clues.result.split(";"))]:
        if found := _SCOPE_OF[clues.use].fullmatch(without_plumbing(name)):
            scope, operation = found.groups()
            if operation == _SEPARABLE:
                return f"{scope}/pointwise"
            if operation == "depthwise" and scope.endswith(f"/{_SEPARABLE}"):
                return f"{scope.removesuffix(_SEPARABLE)}depthwise"
            return scope.removesuffix("/Tensordot").removesuffix("/einsum")
    return ""


def _scope_of_call(use: Use | None, result: str) -> str:
    """The scope that an operator ran in, whatever its weights are called. A cell's has no step."""
    return _STEP_OF_CELL.sub("", _layer_name(_Clues(use=use, weights=[""], result=result)))


def _is_called_again(scope: str, earlier: Collection[str]) -> bool:
    """Whether an operator in this scope is another call of a layer in one of the earlier scopes.

    Keras 3 numbers a layer's further calls as it numbers the layers that were given no name.
    Of those the file cannot tell, and each counts as a layer.
    """
    unnumbered = [
        scope[: step.end("stem")] + scope[step.end() :]
        for step in _NUMBERED_STEP.finditer(scope)
        if not _DEFAULT_NAME.fullmatch(step["stem"])
    ]
    return any(name in earlier for name in (scope, *unnumbered))


def _model_scope(names: Sequence[str]) -> str:
    """The outermost scope with its slash, if all the names that have one have the same."""
    outermost = {name.partition("/")[0] for name in names if "/" in name}
    are_all_inside = sum("/" in name for name in names) > max(1, len(names) // 2)
    return f"{outermost.pop()}/" if len(outermost) == 1 and are_all_inside else ""


def _has_traced_numbers(names: Sequence[str], model: str, graph: Graph) -> bool:
    """Whether the layers have the scopes that Keras 3.3 to 3.8 gave them.

    Those opened each scope twice, so `dense` was traced as `dense_1`, and `dense_1` as `dense_1_2`.
    """
    layers = {name.partition("/")[0] for name in names}
    stems = {_NUMBER.sub("", layer) for layer in layers}
    if len(stems) < len(layers) or not all(
        map(_NUMBER.search, [*layers, *filter(None, [model[:-1]])])
    ):
        return False
    # Numbers on all the layers are no sign in a model that was built second, and so has them too.
    if any(
        _DEFAULT_NAME.fullmatch(_NUMBER.sub("", stem)) for stem in filter(_NUMBER.search, stems)
    ):
        return True
    is_keras_3 = any(_OF_KERAS_3.search(node.name) for node in graph.nodes)
    return is_keras_3 and bool(model) and not all(map(_DEFAULT_NAME.fullmatch, stems))


def _distinct(names: Sequence[str]) -> list[str]:
    """The names, with `_1`, `_2` and so on appended to each repeat."""
    taken = set(names)
    repeats: Counter[str] = Counter()
    result = []
    for name in names:
        numbered = name
        while repeats[name] and numbered in taken:
            numbered = f"{name}_{repeats[name]}"
            repeats[name] += 1
        repeats[name] = repeats[name] or 1
        taken.add(numbered)
        result.append(numbered)
    return result


def _by_scope(tensor_names: Iterable[str]) -> str:
    """The first scope that any of these names has, such as `conv2d` in `conv2d/Kernel`."""
    scopes = (without_plumbing(name.split(";")[0]).rpartition("/")[0] for name in tensor_names)
    return next(filter(None, scopes), "")


def without_plumbing(name: str) -> str:
    return "/".join(step for step in name.split("/") if not _PLUMBING.fullmatch(step))
