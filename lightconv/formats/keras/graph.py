"""The network of a Keras config: a node for each call of a layer, in nested models too."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

from lightconv.core import limits
from lightconv.core.names import join
from lightconv.core.tensor import Tensor
from lightconv.formats.keras import calls, functions, layers
from lightconv.formats.keras.arguments import array
from lightconv.formats.keras.calls import Call, Reference
from lightconv.formats.keras.config import Config, release_of, untupled
from lightconv.formats.keras.masks import Masks
from lightconv.graph import operations as ops
from lightconv.graph.builder import INPUTS_FOR_A_NODE, Builder, Key, in_running_order, literal
from lightconv.graph.model import MOST_NUMBERS, Dims, Graph, ModelCall, Node, Value, Weight

Weights = Mapping[str, Mapping[str, Tensor]]
"""By the layer's whole name, its tensors by part."""
Resolve = Callable[[Reference], Value]

_FUNCTION_LAYERS = ("TFOpLambda", "SlicingOpLambda")
_FUNCTION_MODULES = ("keras.src.ops", "keras.src.activations")
_OPERANDS = """
query value key initial_state condition x x1 y x2 b indices limit delta clip_value_min
clip_value_max constant_values on_value off_value
""".split()  # noqa: SIM905
"""The keywords of a call that are inputs of its node, in their order."""
_MASKS = ("mask", "query_mask", "value_mask", "key_mask", "attention_mask")
_SIZES = ("shape", "size", "multiples")
"""The keywords of a function that take a list of sizes, some of which may be tensors."""
_PREDICT_ENDS_TRAINING = (3,), (3, 16)
"""Between these versions, `predict` overrides the `training=True` of a call."""


@dataclass
class _Arguments:
    """What one call of a layer is given."""

    inputs: list[Value]
    masks: dict[str, Value] = field(default_factory=dict)
    """By keyword, those that the call states."""
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _Context:
    """What the layers of a model inherit from its call."""

    time_dims: int = 0
    training: bool = False


def translate(model: Config, weights: Weights, label: str) -> Graph | None:
    """The model's graph, or None if its config lists no layers, as that of a subclass does not.

    Raises LimitError if it is too large.
    """
    if not _is_model(model):
        return None
    limits.NODES.check(_size(model), label)
    translator = _Translator(model, weights, label)
    outputs = translator.run(model, [], _Context())
    return translator.builder.graph(outputs, translator.inputs)


class _Translator:
    def __init__(self, model: Config, weights: Weights, label: str) -> None:
        self.builder = Builder(partial(limits.NODES.check, where=label))
        self.inputs: list[Value] = []
        self._keras = release_of(model)
        self._masks = Masks(self.builder, self._keras)
        self._weights = weights
        # A layer that two models share may be saved with only one of them.
        self._of_namesakes = {
            config.identity: weights[config.layer.name]
            for config in model.descendants()
            if config.layer.name in weights
        }

    def run(self, model: Config, given: Sequence[Value], context: _Context) -> list[Value]:
        """Add one call of a model, and return its outputs."""
        if len(given) == 1 and given[0].shape is None and not context.time_dims:
            self.builder.learn(given[0], _input_shape(model.children[0]))
        if _is_functional(model):
            return self._run_functional(model, given, context)
        first = model.children[0]
        values = list(given) or [self._input(first, model)]
        for child in model.children:
            if child.layer.kind != "InputLayer":
                result = self._apply(child, _Arguments(values), context)
                values = result.outputs[:] if isinstance(result, Node) else result
        return values

    def _run_functional(
        self, model: Config, given: Sequence[Value], context: _Context
    ) -> list[Value]:
        # A TensorFlowOpLayer's own config can lack the prefix of the name that others call it by.
        members = {str(child.fields.get("name", child.name)): child for child in model.children}
        called = {name: tuple(calls.calls_of(child)) for name, child in members.items()}
        inputs = [reference.layer for reference in _ends(model, "input_layers")]
        outputs = _ends(model, "output_layers") or [Reference(model.children[-1].name, 0, 0)]
        if self._keras.is_3:
            outputs = [_counted_as_inbound(output, members) for output in outputs]

        # A nested model counts the call that built it, in Keras 2, so some start at 1.
        first_calls: dict[str, int] = {}
        read = (one for listed in called.values() for call in listed for one in call.references)
        for reference in chain(read, outputs):
            earliest = first_calls.get(reference.layer, reference.call)
            first_calls[reference.layer] = min(earliest, reference.call)

        def key_of(reference: Reference) -> tuple[str, int]:
            return reference.layer, reference.call - first_calls[reference.layer]

        def needs(key: tuple[str, int]) -> Iterator[tuple[str, int]]:
            return map(key_of, called[key[0]][key[1]].references)

        results: dict[tuple[str, int], Node | list[Value]] = {}

        def value(reference: Reference) -> Value:
            result = results.get(key_of(reference), []) if reference.layer in first_calls else []
            if isinstance(result, Node):
                found = self.builder.output(result, reference.output)
            else:
                found = result[reference.output] if reference.output < len(result) else Value()
            if found.shape is None or found.size(-1) is None:
                self.builder.learn(found, reference.shape)
            return found

        inputs += [name for name, child in members.items() if child.layer.kind == "InputLayer"]
        for position, name in enumerate(filter(members.__contains__, dict.fromkeys(inputs))):
            results[name, 0] = list(given[position : position + 1]) or [self._input(members[name])]
        keys = [(name, number) for name in members for number in range(len(called[name]))]
        kinds = {child.layer.kind for child in model.children}
        if self._masks.depend_on_order and "MultiHeadAttention" in kinds:
            keys = _deepest_first(keys, map(key_of, outputs), needs)
        for name, number in in_running_order(keys, needs):
            if (name, number) not in results:
                arguments = self._arguments(members[name], called[name][number], value)
                results[name, number] = self._apply(members[name], arguments, context)
        return list(map(value, outputs))

    def _input(self, first: Config, model: Config | None = None) -> Value:
        """The value of an InputLayer, or else that which the first layer of a Sequential takes."""
        is_input = first.layer.kind == "InputLayer"
        shape = _input_shape(first) or (_input_shape(model) if model else None)
        dtype = first.layer.settings.get("dtype") if is_input else None
        name = first.layer.name if is_input else f"{first.layer.name}_input"
        value = self.builder.input(name, shape, dtype if isinstance(dtype, str) else None)
        self.inputs.append(value)
        return value

    def _arguments(self, config: Config, call: Call, resolve: Resolve) -> _Arguments:
        """Sort a call's arguments. A tensor that has no place becomes an unread setting."""
        kind, positional, keywords = self._kind(config), call.positional, dict(call.keywords)
        if kind == f"{functions.PREFIX}get_item" and len(positional) > 1:
            positional, keywords["key"] = positional[:1], positional[1]
        operands = [operand for argument in positional for operand in calls.operands(argument)]
        if len(operands) > 1:
            keywords.pop("initial_state", None)  # Some versions list it twice.
        for key in _OPERANDS if keywords else ():
            if key != "key" or not kind.startswith(functions.PREFIX):
                operands += calls.operands(keywords.pop(key, None))

        arguments = _Arguments([_value(one, resolve) for one in operands if one is not None])
        for key, stated in keywords.items():
            if not any(calls.references(stated)):
                arguments.settings[key] = None if key in _MASKS and _is_absent(stated) else stated
            elif key in _MASKS:
                arguments.masks |= _stated_masks(key, stated, kind, resolve)
            elif key in _SIZES:
                arguments.inputs.append(self._sizes(config, stated, resolve))
                arguments.settings[key] = _whole_numbers(arguments.inputs[-1])
            elif key in ("slice_spec", "key"):
                arguments.settings[key] = _with_computed(stated, arguments.inputs, resolve)
            else:
                arguments.settings[key] = "an input"
        return arguments

    def _sizes(self, config: Config, stated: object, resolve: Resolve) -> Value:
        """A vector of sizes, from a tensor or from a list of scalars."""
        if found := calls.reference(stated):
            return resolve(found)
        scalars = [_value(operand, resolve) for operand in calls.operands(stated)]
        return self.builder.add(f"{config.layer.name}/sizes", ops.Stack(dim=0), scalars).output

    def _apply(
        self, config: Config, arguments: _Arguments, context: _Context
    ) -> Node | list[Value]:
        inputs = arguments.inputs
        if len(inputs) == 1 and inputs[0].shape is None:
            self.builder.learn(inputs[0], _input_shape(config))
        first, last = _PREDICT_ENDS_TRAINING
        training = arguments.settings.pop("training", None)
        if training is None or first <= self._keras.version < last:
            training = context.training
        if config.time_dims or training != context.training:
            context = _Context(context.time_dims + config.time_dims, bool(training))

        result: Node | list[Value]
        if _is_model(config):
            outputs = result = self._run_nested(config, arguments, context)
        else:
            result = self._add_layer(config, arguments, context)
            outputs = result.outputs
        if config.time_dims and inputs and outputs:
            self._masks.follow_time(config.layer.name, inputs[0], outputs[0])
        return result

    def _run_nested(self, model: Config, arguments: _Arguments, context: _Context) -> list[Value]:
        if len(arguments.inputs) == 1 and "mask" in arguments.masks:
            self._masks.of[arguments.inputs[0]] = arguments.masks["mask"]
        call = self.builder.model = ModelCall(
            model.layer.name, model.identity[0], self.builder.model
        )
        outputs = call.outputs = self.run(model, arguments.inputs, context)
        self.builder.model = call.outer
        return outputs

    def _add_layer(self, config: Config, arguments: _Arguments, context: _Context) -> Node:
        name, kind, inputs = config.layer.name, self._kind(config), arguments.inputs
        if kind == "TensorFlowOpLayer" and not context.time_dims:
            from lightconv.formats.keras.op_layers import add_op_layer

            if node := add_op_layer(self.builder, config.layer, inputs):
                return node
        settings = config.layer.settings
        if config.layer.kind in _FUNCTION_LAYERS:
            settings = {}  # Its `dtype` is the layer's, and not the function's.
        if arguments.settings or context.training:
            settings = {**settings, **arguments.settings, "training": context.training}
        operation, activation, unread = layers.translate(kind, settings, self._keras)

        masks: dict[str, Value] = {}
        if self._masks.of or arguments.masks:
            masks = self._masks.taken_by(kind, operation, inputs, context.time_dims)
            masks |= arguments.masks if _reads_masks(operation) else {}
        operands = inputs
        if kind in layers.MERGES:
            operands = self._of_one_rank(name, self._masks.merged(name, kind, inputs), context)
        if isinstance(operation, ops.Unbind) and inputs and not operation.chunks:
            operation = replace(operation, chunks=min(inputs[0].size(operation.dim) or 0, 1 << 16))
        node = self.builder.add(
            name,
            operation,
            [*operands, *masks.values()],
            weights=dict(self._weights_of(config)),
            activation=activation,
            time_dims=context.time_dims,
            unread=unread,
            keywords=tuple(masks),
        )
        self._masks.follow(node, kind, inputs, arguments.masks)
        return node

    def _of_one_rank(self, name: str, inputs: Sequence[Value], context: _Context) -> list[Value]:
        """A merging layer adds the axes that an input lacks after its batch, unlike NumPy."""
        rank = max((value.rank or 0 for value in inputs), default=0)
        unsqueeze = ops.Unsqueeze(dim=1 + context.time_dims)
        aligned = []
        for value in inputs:
            for _ in range(rank - (value.rank or rank)):
                value = self.builder.add(f"{name}/unsqueeze", unsqueeze, [value]).output
            aligned.append(value)
        return aligned

    def _kind(self, config: Config) -> str:
        kind, settings = config.layer.kind, config.layer.settings
        if kind in _FUNCTION_LAYERS:
            return functions.kind_of(str(settings.get("function")))
        module = config.fields.get("module")
        if module is None and self._keras.is_3 and "inbound_nodes" in config.fields:
            # An `.h5` file does not name the module.
            is_function = "trainable" not in settings and kind not in layers.GROUPS["Preprocessing"]
        else:
            is_function = str(module).startswith(_FUNCTION_MODULES)
        return functions.kind_of(kind) if is_function else kind

    def _weights_of(self, config: Config) -> Iterator[tuple[str, Weight]]:
        """By part, its own and those of any layers within it."""
        for holder in (config, *config.descendants()):
            name = holder.layer.name
            tensors = self._weights.get(name) or self._of_namesakes.get(holder.identity, {})
            for part, tensor in tensors.items():
                inner = name.removeprefix(config.layer.name).lstrip("/")
                yield join(inner, part), Weight(tensor.name, tensor.shape)


def _is_model(config: Config) -> bool:
    """Whether its config tells how its layers are joined. A custom container's does not."""
    is_sequence = config.layer.kind in ("Sequential", "Pipeline") and bool(config.children)
    return is_sequence or _is_functional(config)


def _is_functional(config: Config) -> bool:
    return any("inbound_nodes" in child.fields for child in config.children)


def _counted_as_inbound(output: Reference, members: Mapping[str, Config]) -> Reference:
    """Keras 3 counts the call that built a nested model only in a model's list of outputs."""
    is_nested = output.layer in members and _is_functional(members[output.layer])
    return output._replace(call=max(output.call - 1, 0)) if is_nested else output


def _deepest_first(
    calls: list[Key], outputs: Iterable[Key], needs: Callable[[Key], Iterable[Key]]
) -> list[Key]:
    """The calls in the order in which Keras 3 runs them: by their distance from the outputs."""
    known = set(calls)
    ends = [key for key in outputs if key in known]
    depths: dict[Key, int] = {}
    for key in reversed(list(in_running_order([*ends, *calls], needs))):
        depth = depths.setdefault(key, 0)
        for earlier in filter(known.__contains__, needs(key)):
            depths[earlier] = max(depths.get(earlier, 0), depth + 1)
    return sorted(depths, key=depths.__getitem__, reverse=True)


def _size(model: Config) -> int:
    """How many nodes one call of it makes. Shared models within each other multiply that."""
    size = 0
    for child in model.children:
        size += (len(calls.inbound_nodes(child)) or 1) * (_size(child) or 1)
        if model.layer.name:  # The outermost runs once, so its edges cost only what the file does.
            edges = sum(len(call.references) for call in calls.calls_of(child))
            size += edges // INPUTS_FOR_A_NODE
    return size


def _ends(model: Config, key: str) -> list[Reference]:
    return list(calls.references(model.layer.settings.get(key)))


def _value(operand: object, resolve: Resolve) -> Value:
    """A tensor or a constant. Any other operand is a value of which nothing is known."""
    if isinstance(operand, Reference):
        return resolve(operand)
    with suppress(TypeError):
        shape, numbers = array(operand)
        kinds = set(map(type, numbers))
        dtype = "float32" if float in kinds else "bool" if kinds == {bool} else "int64"
        return literal(shape, tuple(numbers), dtype)
    return Value()


def _is_absent(mask: object) -> bool:
    """Whether it is none, or a list of none for each input."""
    masks = untupled(mask)
    return all(one is None for one in (masks if isinstance(masks, list) else [masks]))


def _stated_masks(key: str, stated: object, kind: str, resolve: Resolve) -> dict[str, Value]:
    """Of a list, an attention reads the masks of its queries and values, and others the first."""
    if found := calls.reference(stated):
        return {key: resolve(found)}
    listed = map(calls.reference, untupled(stated))
    keywords = ("query_mask", "value_mask") if kind.endswith("Attention") else (key,)
    pairs = zip(keywords, listed, strict=False)
    return {keyword: resolve(found) for keyword, found in pairs if found}


def _reads_masks(operation: ops.Operation) -> bool:
    """Whether the masks that a call states can change its result at inference."""
    return not isinstance(operation, ops.BatchNorm | ops.Linear | ops.Dropout | ops.Window)


def _whole_numbers(vector: Value) -> list[object]:
    return list(vector.numbers or [None] * min(vector.size(0) or 0, MOST_NUMBERS))


def _with_computed(index: Any, inputs: list[Value], resolve: Resolve, depth: int = 0) -> object:
    """An index with a stand-in for each tensor in it, which is appended to `inputs`."""
    if found := calls.reference(index):
        inputs.append(resolve(found))
        return ops.Computed(len(inputs) - 1)
    index = untupled(index)
    if not isinstance(index, list | dict) or depth > 3:
        return index
    inner = partial(_with_computed, inputs=inputs, resolve=resolve, depth=depth + 1)
    if isinstance(index, list):
        return list(map(inner, index))
    return {key: inner(item) for key, item in index.items()}


def _input_shape(config: Config) -> Dims | None:
    """The shape of a layer's one input, wherever its version of Keras records that."""
    holders = [config.fields.get("config"), config.fields]
    keys = ("batch_shape", "batch_input_shape", "build_input_shape")
    stated = [one.get(key) for one in holders if isinstance(one, dict) for key in keys]
    match config.fields:
        case {"build_config": {"input_shape": shape}}:
            stated.append(shape)
    return next(filter(None, map(calls.dims, stated)), None)
