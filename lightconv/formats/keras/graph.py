"""The network of a Keras config: a node for each call of a layer, in nested models too."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from lightconv.core import limits
from lightconv.core.names import join
from lightconv.core.tensor import Tensor
from lightconv.formats.keras import layers
from lightconv.formats.keras.config import Config, untupled
from lightconv.graph import operations as ops
from lightconv.graph.builder import INPUTS_FOR_A_NODE, Builder, constant, in_running_order
from lightconv.graph.model import Dims, Graph, Node, Value, Weight

Weights = Mapping[str, Mapping[str, Tensor]]
"""By the layer's whole name, its tensors by part."""

_FUNCTION_LAYERS = ("TFOpLambda", "SlicingOpLambda")
_INPUT_KEYWORDS = ("query", "value", "key", "x", "y", "initial_state")
"""In the order of a node's inputs."""
_DEEPEST_ARGUMENT = 16


class _Reference(NamedTuple):
    """One output of one call of a layer."""

    layer: str
    call: int
    output: int
    shape: Dims | None = None


class _Call(NamedTuple):
    """The arguments of one call, as the config has them."""

    positional: Sequence[object] = ()
    keywords: Mapping[str, object] = {}
    references: tuple[_Reference, ...] = ()
    """The tensors among them, in the order of a node's inputs."""

    @property
    def has_only_tensors(self) -> bool:
        return not (self.positional or self.keywords)


def translate(model: Config, weights: Weights, label: str) -> Graph | None:
    """The model's graph, or None if its config lists no layers, as that of a subclass does not.

    Raises LimitError if it is too large.
    """
    if not _is_model(model):
        return None
    limits.NODES.check(_size(model), label)
    translator = _Translator(model, weights, label)
    return translator.builder.graph(translator.run(model, [], time_dims=0))


class _Translator:
    def __init__(self, model: Config, weights: Weights, label: str) -> None:
        self.builder = Builder(partial(limits.NODES.check, where=label))
        self._is_keras_3 = layers.is_keras_3(model)
        self._weights = weights
        # A layer that two models share may be saved with only one of them.
        self._of_namesakes = {
            config.identity: weights[config.layer.name]
            for config in model.descendants()
            if config.layer.name in weights
        }

    def run(self, model: Config, given: Sequence[Value], time_dims: int) -> list[Value]:
        """Add one call of a model, and return its outputs."""
        if len(given) == 1 and given[0].shape is None and not time_dims:
            self.builder.learn(given[0], _input_shape(model.children[0]))
        if _is_functional(model):
            return self._run_functional(model, given, time_dims)
        first = model.children[0]
        values = list(given) or [self._input(first, model)]
        for child in model.children:
            if child.layer.kind != "InputLayer":
                result = self._apply(child, values, _Call(), time_dims)
                values = result.outputs[:] if isinstance(result, Node) else result
        return values

    def _run_functional(self, model: Config, given: Sequence[Value], time_dims: int) -> list[Value]:
        members = {child.name: child for child in model.children}
        calls = {name: tuple(_calls(child)) for name, child in members.items()}
        inputs = [reference.layer for reference in _ends(model, "input_layers")]
        outputs = _ends(model, "output_layers") or [_Reference(model.children[-1].name, 0, 0)]

        # A nested model counts the call that built it, in most versions, so some start at 1.
        first_calls: dict[str, int] = {}
        read = (one for listed in calls.values() for call in listed for one in call.references)
        for reference in chain(read, outputs):
            earliest = first_calls.get(reference.layer, reference.call)
            first_calls[reference.layer] = min(earliest, reference.call)

        def key_of(reference: _Reference) -> tuple[str, int]:
            return reference.layer, reference.call - first_calls[reference.layer]

        def needs(key: tuple[str, int]) -> Iterator[tuple[str, int]]:
            return map(key_of, calls[key[0]][key[1]].references)

        results: dict[tuple[str, int], Node | list[Value]] = {}

        def value(reference: _Reference) -> Value:
            result = results.get(key_of(reference), [])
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
        keys = ((name, number) for name in members for number in range(len(calls[name])))
        for name, number in in_running_order(keys, needs):
            if (name, number) not in results:
                call = calls[name][number]
                operands = [
                    value(operand) if isinstance(operand, _Reference) else operand
                    for operand in _operands(call, members[name])
                ]
                results[name, number] = self._apply(members[name], operands, call, time_dims)
        return list(map(value, outputs))

    def _input(self, first: Config, model: Config | None = None) -> Value:
        """The value of an InputLayer, or else that which the first layer of a Sequential takes."""
        is_input = first.layer.kind == "InputLayer"
        shape = _input_shape(first) or (_input_shape(model) if model else None)
        dtype = first.layer.settings.get("dtype") if is_input else None
        name = first.layer.name if is_input else f"{first.layer.name}_input"
        return self.builder.input(name, shape, dtype if isinstance(dtype, str) else None)

    def _apply(
        self, config: Config, inputs: list[Value], call: _Call, time_dims: int
    ) -> Node | list[Value]:
        time_dims += config.time_dims
        if len(inputs) == 1 and inputs[0].shape is None:
            self.builder.learn(inputs[0], _input_shape(config))
        if _is_model(config):
            return self.run(config, inputs, time_dims)
        kind = _kind(config)
        settings = {**config.layer.settings, **_stated_arguments(call, kind)}
        operation, activation, unread = layers.translate(
            kind, settings, is_keras_3=self._is_keras_3
        )
        return self.builder.add(
            config.layer.name,
            operation,
            inputs,
            weights=dict(self._weights_of(config)),
            activation=activation,
            time_dims=time_dims,
            unread=unread,
        )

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
    return _is_functional(config) or (config.layer.kind == "Sequential" and bool(config.children))


def _is_functional(config: Config) -> bool:
    return any("inbound_nodes" in child.fields for child in config.children)


def _size(model: Config) -> int:
    """How many nodes one call of it makes. Shared models within each other multiply that."""
    size = 0
    for child in model.children:
        size += (len(_inbound_nodes(child)) or 1) * (_size(child) or 1)
        if model.layer.name:  # The outermost runs once, so its edges cost only what the file does.
            size += sum(len(call.references) for call in _calls(child)) // INPUTS_FOR_A_NODE
    return size


def _kind(config: Config) -> str:
    if config.layer.kind in _FUNCTION_LAYERS:
        return layers.function_kind(str(config.layer.settings.get("function")))
    is_function = str(config.fields.get("module")).startswith("keras.src.ops")
    return layers.function_kind(config.layer.kind) if is_function else config.layer.kind


def _calls(config: Config) -> Iterator[_Call]:
    for node in _inbound_nodes(config):
        match node:
            case {"args": list(positional), "kwargs": dict(keywords)}:  # Keras 3.
                yield _call(positional, keywords)
            case ["_CONSTANT_VALUE", -1, value, dict(keywords)]:
                yield _call([value], keywords)
            case [str(), int(), int(), dict(keywords)] | [[str(), _, _, dict(keywords)], *_]:
                yield _call([node], keywords)
            case _:
                yield _call([node], {})


def _inbound_nodes(config: Config) -> list[object]:
    listed = config.fields.get("inbound_nodes")
    return listed if isinstance(listed, list) else []


def _call(positional: list[object], keywords: dict[str, object]) -> _Call:
    references = tuple(_references(positional))
    if not keywords and len(positional) == 1 and references:
        return _Call(references=references)
    for key in [*_INPUT_KEYWORDS, *(key for key in keywords if key not in _INPUT_KEYWORDS)]:
        references += tuple(_references(keywords.get(key)))
    return _Call(positional, keywords, references)


def _references(value: object, depth: int = 0) -> Iterator[_Reference]:
    """The tensors in an argument. Keras 2 writes one as `[layer, call, output, keywords]`."""
    match value:
        case [str(layer), int(call), int(output), *_] if min(call, output) >= 0:
            yield _Reference(layer, call, output)
        case {"class_name": "__keras_tensor__", "config": dict(tensor)}:
            for reference in _references(tensor.get("keras_history"), _DEEPEST_ARGUMENT):
                yield reference._replace(shape=_dims(tensor.get("shape")))
        case list() | tuple() | dict() if depth < _DEEPEST_ARGUMENT:
            # Keras takes the items of a dict in the order of their keys.
            for item in map(value.get, sorted(value)) if isinstance(value, dict) else value:
                yield from _references(item, depth + 1)


def _ends(model: Config, key: str) -> list[_Reference]:
    return list(_references(model.layer.settings.get(key)))


def _operands(call: _Call, config: Config) -> Iterator[_Reference | Value]:
    """The tensors that a call takes, and the numbers that a function takes in their place."""
    if call.has_only_tensors or not _is_elementwise(_kind(config)):
        yield from call.references
        return
    for argument in [*call.positional, *map(call.keywords.get, _INPUT_KEYWORDS)]:
        if isinstance(argument, int | float):
            yield constant((), (argument,))
        yield from _references(argument)


def _is_elementwise(kind: str) -> bool:
    operation = kind.startswith("ops.") and layers.translate(kind, {}, is_keras_3=True).operation
    return isinstance(operation, ops.Elementwise)


def _stated_arguments(call: _Call, kind: str) -> dict[str, Any]:
    """The other arguments, which are settings. A tensor without a fixed place stands as a word."""
    numbered = {f"argument_{at}": value for at, value in enumerate(call.positional)}
    stated: dict[str, Any] = {}
    for key, value in {**numbered, **call.keywords}.items():
        is_operand = key in numbered or key in _INPUT_KEYWORDS
        if is_operand and isinstance(value, int | float) and _is_elementwise(kind):
            continue
        if not any(_references(value)) or (key == "shape" and kind == "ops.reshape"):
            stated[key] = value
        elif not is_operand:
            stated[key] = "an input"
    return stated


def _input_shape(config: Config) -> Dims | None:
    """The shape of a layer's one input, wherever its version of Keras records that."""
    holders = [config.fields.get("config"), config.fields]
    keys = ("batch_shape", "batch_input_shape", "build_input_shape")
    stated = [one.get(key) for one in holders if isinstance(one, dict) for key in keys]
    match config.fields:
        case {"build_config": {"input_shape": shape}}:
            stated.append(shape)
    return next(filter(None, map(_dims, stated)), None)


def _dims(value: object) -> Dims | None:
    sizes = untupled(value)
    is_shape = isinstance(sizes, list) and all(isinstance(size, int | None) for size in sizes)
    return tuple(sizes) if is_shape and isinstance(sizes, list) else None
