"""Roles of weights that are stored by position, as in `.weights.h5` and `.keras`.

Each object has a group, which is named after the attribute that holds it or, in a list, after its
class: `layers/dense_1`. Its own weights are `vars/0`, `vars/1` and so on. Recent versions of
Keras 3 write the object's name on `vars`; otherwise only a config has the names.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from lightconv.core.role import Layer, Role
from lightconv.core.tensor import Tensor
from lightconv.formats.keras import parts
from lightconv.formats.keras.config import Node, describe
from lightconv.formats.keras.entries import joined
from lightconv.formats.keras.state import METRIC, OPTIMIZER, Finding

_SEPARATOR = re.compile(r"[/\\]")  # On Windows, Keras joined some paths with backslashes.
_LISTS_OF_LAYERS = ("layers", "_layers", "_layer_checkpoint_dependencies")
_MODELS = ("Functional", "Model")
_DIRECTIONS = {"forward_layer": "forward/", "backward_layer": "backward/"}
_PROJECTIONS = {f"{name}_dense": f"{name}/" for name in ("query", "key", "value", "output")}
_METRICS = re.compile(r"(.*_)?(metrics?|trackers?)(_.*)?")


@dataclass
class _Group:
    members: dict[str, _Group] = field(default_factory=dict)
    is_object: bool = False
    """It has `vars`. A group without is a list or a dict of objects."""
    name: str = ""
    weights: dict[int, Tensor] = field(default_factory=dict)

    def at(self, keys: Iterable[str]) -> _Group:
        group = self
        for key in keys:
            group = group.members.setdefault(key, _Group())
        return group

    def own_weights(self) -> list[Tensor]:
        return [self.weights[position] for position in sorted(self.weights)]

    def all_weights(self) -> Iterator[Tensor]:
        yield from self.own_weights()
        for member in self.members.values():
            yield from member.all_weights()


def object_names(groups: Mapping[str, Mapping[str, object]]) -> dict[str, str]:
    """The paths of the `vars` groups among these, each with the name that it bears, if any."""
    return {
        path: str(attributes.get("name", ""))
        for path, attributes in groups.items()
        if _SEPARATOR.split(path)[-1] == "vars"
    }


def findings(
    tensors: Iterable[Tensor], names: Mapping[str, str], model: Node | None
) -> Iterator[Finding]:
    """The role or the state of each of `tensors` that is an object's weight."""
    root = _Group()
    for path, name in names.items():
        group = root.at(_SEPARATOR.split(path)[:-1])
        group.is_object, group.name = True, name or group.name
    for tensor in tensors:
        match _SEPARATOR.split(tensor.name):
            case [*keys, "vars", position] if re.fullmatch("[0-9]{1,9}", position):
                root.at(keys).weights[int(position)] = tensor
    return _Walk(model).visit(root, Layer(name=""), model)


class _Walk:
    def __init__(self, model: Node | None) -> None:
        self._repeats = set(_repeats(model)) if model else set()

    def visit(
        self, group: _Group, layer: Layer, node: Node | None, attribute: str = ""
    ) -> Iterator[Finding]:
        """The weights of the object `group`, which is `layer`, and of all objects within.

        `attribute` is the one that holds it, unless it is in a list.
        """
        weights = group.own_weights()
        names = parts.by_position(layer, weights)
        if attribute and not layer.kind:
            names = parts.by_name_and_shapes([attribute, group.name], weights)
        yield from _assigned(weights, layer, names)
        for key, member in group.members.items():
            if state := _state(key, member):
                yield from ((tensor.name, state) for tensor in member.all_weights())
            elif not member.is_object:
                yield from self._visit_list(key, member, layer, node)
            elif key == "layer" and layer.kind == "TimeDistributed":
                yield from self.visit(member, replace(layer, kind=_kind_by_name(member)), node)
            elif key == "layer" and node and node.class_name == "TimeDistributed":
                yield from self.visit(member, layer, node)
            elif inner := _inner_weights(key, group, layer):
                yield from inner
            else:
                name = joined(layer.name, member.name or key)
                held = Layer(name=name, kind=_kind_by_name(member))
                yield from self.visit(member, held, None, attribute=key)

    def _visit_list(
        self, key: str, group: _Group, outer: Layer, model: Node | None
    ) -> Iterator[Finding]:
        holds_layers = key in _LISTS_OF_LAYERS
        nodes = self._pair(group.members, model.children) if model and holds_layers else {}
        for member_key, member in group.members.items():
            if node := nodes.get(member_key):
                yield from self.visit(member, node.layer, node)
            elif not member.is_object:
                yield from self._visit_list(f"{key}/{member_key}", member, outer, None)
            else:
                by_place = member_key if holds_layers else f"{key}/{member_key}"
                name = joined(outer.name, member.name or by_place)
                layer = Layer(name=name, kind=parts.kind_named(member_key))
                yield from self.visit(member, layer, None)

    def _pair(self, groups: Mapping[str, _Group], nodes: Sequence[Node]) -> dict[str, Node]:
        """The config of each group in a model's list of layers, where that is certain."""
        by_name = {node.name: node for node in nodes}
        paired = {key: by_name[g.name] for key, g in groups.items() if g.name in by_name}
        by_class: dict[str, list[Node]] = defaultdict(list)
        for node in nodes:
            class_name = "Functional" if node.class_name in _MODELS else node.class_name
            by_class[parts.snake_case(class_name.rpartition(">")[2])].append(node)
        for stem, alike in by_class.items():
            for key, node in self._numbered(stem, alike, groups).items():
                if key in groups and not groups[key].name:
                    paired[key] = node
        return paired

    def _numbered(self, stem: str, nodes: list[Node], keys: Collection[str]) -> dict[str, Node]:
        """Layers of one class by their groups' keys: `dense`, `dense_1` and so on.

        A layer that two models share is saved with the first. In the second, Keras 3 leaves its
        number out, and Keras 2 gives the number to the next layer.
        """
        possible = [f"{stem}_{number}" if number else stem for number in range(len(nodes))]
        present = {key for key in possible if key in keys}
        every = dict(zip(possible, nodes, strict=True))
        with_gaps = {key: node for key, node in every.items() if node not in self._repeats}
        without_gaps = dict(zip(possible, with_gaps.values(), strict=False))
        choices = (every, with_gaps, without_gaps)
        return next((choice for choice in choices if choice.keys() == present), {})


def _repeats(model: Node) -> Iterator[Node]:
    """The layers that have an earlier one's name and class, and so may be that very layer."""
    times: Counter[tuple[str, str]] = Counter()
    for node in model.descendants():
        times[node.name, node.class_name] += 1
        if times[node.name, node.class_name] > 1:
            yield node


def _inner_weights(key: str, outer: _Group, layer: Layer) -> list[Finding]:
    """The weights of a cell, a direction or a projection, which are parts of `layer` itself."""
    inner = outer.members[key]
    if key == "cell" or key in _DIRECTIONS:
        weights = inner.members.get("cell", inner).own_weights()  # A CuDNN layer has no cell.
        recurrent = describe(layer.settings.get("layer"), "") if key in _DIRECTIONS else layer
        names = parts.by_position(recurrent, weights) or parts.of_cell(weights)
        prefix = _DIRECTIONS.get(key, "")
    elif key.lstrip("_") in _PROJECTIONS:
        weights = inner.own_weights()
        is_complete = all({name, f"_{name}"} & outer.members.keys() for name in _PROJECTIONS)
        names = parts.by_position(Layer(name="", kind="Dense"), weights) if is_complete else None
        prefix = _PROJECTIONS[key.lstrip("_")]
    else:
        return []
    if not names or len(weights) < len(list(inner.all_weights())):
        return []
    return list(_assigned(weights, layer, [prefix + name for name in names]))


def _assigned(
    weights: list[Tensor], layer: Layer, names: Sequence[str] | None
) -> Iterator[Finding]:
    for position, weight in enumerate(weights):
        yield weight.name, Role(layer=layer, part=names[position] if names else str(position))


def _state(key: str, group: _Group) -> str:
    """What kind of training state the attribute `key` holds, if it holds any."""
    first = group.weights.get(0)
    counts_steps = first is not None and not first.shape and "int" in first.dtype.name
    if key == "optimizer" or ("opt" in key and counts_steps):
        return OPTIMIZER
    if key in ("metrics", "_metrics", "_compile_metrics", "compiled_metrics", "compiled_loss"):
        return METRIC
    if _METRICS.fullmatch(key) and not any(weight.shape for weight in group.all_weights()):
        return METRIC
    return ""


def _kind_by_name(group: _Group) -> str:
    """An attribute's name says nothing of the class, but a default name such as `dense_2` does."""
    return parts.kind_named(group.name)
