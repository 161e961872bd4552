"""The calls of a layer, as each version of Keras writes them under `inbound_nodes`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from lightconv.formats.keras.config import Config, untupled
from lightconv.graph.model import Dims

_DEEPEST_ARGUMENT = 16
_CONSTANT = "_CONSTANT_VALUE"
"""Keras 2 writes this in place of a layer's name, for an operand that is no tensor."""


class Reference(NamedTuple):
    """One output of one call of a layer."""

    layer: str
    call: int
    output: int
    shape: Dims | None = None


class Call(NamedTuple):
    """The arguments of one call, as the config has them."""

    positional: Sequence[object] = ()
    keywords: Mapping[str, object] = {}
    references: tuple[Reference, ...] = ()
    """All the tensors among them."""


def calls_of(config: Config) -> Iterator[Call]:
    for node in inbound_nodes(config):
        match node:
            case {"args": list(positional), "kwargs": dict(keywords)}:  # Keras 3.
                yield _call(positional, keywords)
            case [str(), int(), _, dict(keywords)] | [[str(), int(), _, dict(keywords)], *_]:
                yield _call([node], keywords)
            case _:
                yield _call([node], {})


def inbound_nodes(config: Config) -> list[object]:
    listed = config.fields.get("inbound_nodes")
    return listed if isinstance(listed, list) else []


def _call(positional: list[object], keywords: dict[str, object]) -> Call:
    return Call(positional, keywords, tuple(references([*positional, *keywords.values()])))


def reference(value: object) -> Reference | None:
    """The tensor that an argument is. Keras 2 writes one as `[layer, call, output, keywords]`."""
    match value:
        case [str(layer), int(call), int(output), *_] if min(call, output) >= 0:
            return Reference(layer, call, output)
        case {"class_name": "__keras_tensor__", "config": {"keras_history": [*history], **tensor}}:
            found = reference(history)
            return found and found._replace(shape=dims(tensor.get("shape")))
    return None


def references(value: object) -> Iterator[Reference]:
    """The tensors in an argument."""
    return (item for item in operands(value) if isinstance(item, Reference))


def operands(value: object, depth: int = 0) -> Iterator[object]:
    """The tensors in an argument, and the constants beside them, as Keras flattens it."""
    value = untupled(value)
    if found := reference(value):
        yield found
    elif isinstance(value, list) and len(value) > 2 and value[0] == _CONSTANT:
        yield value[2]
    elif isinstance(value, list | dict) and depth < _DEEPEST_ARGUMENT:
        # Keras takes the items of a dict in the order of their keys.
        items = map(value.get, sorted(value)) if isinstance(value, dict) else value
        inner = [one for item in items for one in operands(item, depth + 1)]
        yield from inner if any(isinstance(one, Reference) for one in inner) else [value]
    else:
        yield value


def dims(value: object) -> Dims | None:
    sizes = untupled(value)
    is_shape = isinstance(sizes, list) and all(isinstance(size, int | None) for size in sizes)
    return tuple(sizes) if is_shape and isinstance(sizes, list) else None
