"""Roles of weights that are stored by position, as in `.weights.h5` and `.keras`.

Each object has a group, which is named after the attribute that holds it or, in a list, after its
class: `layers/dense_1`. Its own weights are `vars/0`, `vars/1` and so on. Recent versions of
Keras 3 write the object's name on `vars`; otherwise only a config has the names.

Only its class tells which weight a position is. A name or an attribute is the author's choice, so
all that follows from one is `Role.likely_part`.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from lightconv.core.role import Layer, Role
from lightconv.core.tensor import Tensor
from lightconv.formats.keras import parts
from lightconv.formats.keras.config import Node, describe, held_layers
from lightconv.formats.keras.entries import joined
from lightconv.formats.keras.state import METRIC, OPTIMIZER, Finding

_SEPARATOR = re.compile(r"[/\\]")  # On Windows, Keras joined some paths with backslashes.
_LISTS_OF_LAYERS = ("layers", "_layers", "_layer_checkpoint_dependencies")
_MODELS = ("Functional", "Model")
_DIRECTIONS = {"forward_layer": "forward/", "backward_layer": "backward/"}
_PROJECTIONS = {f"{name}_dense": f"{name}/" for name in ("query", "key", "value", "output")}
_OWN_CELLS = {"lstm_cell": 4, "gru_cell": 3, "simple_rnn_cell": 1, "conv_lstm_cell": 4}
"""What Keras 3's recurrent layers call their cells, with the number of gates."""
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
    return _Walk(model).visit(root, Layer(name=""), model, key="")


class _Walk:
    def __init__(self, model: Node | None) -> None:
        nodes = list(model.descendants()) if model else []
        self._repeats = set(_repeats(nodes))
        self._custom_keys = {_key_of(node) for node in nodes if ">" in node.class_name}

    def visit(self, group: _Group, layer: Layer, node: Node | None, key: str) -> Iterator[Finding]:
        """The weights of the object `group`, which is `layer`, and of all objects within."""
        weights = group.own_weights()
        if known := parts.by_position(layer, weights):
            yield from _assigned(weights, layer, known)
        else:
            yield from _by_position_alone(group, layer, parts.likely([key, group.name], weights))

        configs = held_layers(layer)
        for member_key, member in group.members.items():
            if state := _state(member_key, member):
                yield from ((tensor.name, state) for tensor in member.all_weights())
            elif not member.is_object:
                yield from self._visit_list(member_key, member, layer, node)
            elif member_key == "layer" and layer.kind == "TimeDistributed":
                yield from self.visit(member, replace(layer, kind=""), node, group.name)
            elif member_key == "layer" and node and node.class_name == "TimeDistributed":
                yield from self.visit(member, layer, node, group.name)
            elif inner := _inner_weights(member_key, group, layer):
                yield from inner
            elif held := configs.get(member.name):
                yield from self.visit(member, held.layer, held, member_key)
            else:
                name = joined(layer.name, member.name or member_key)
                yield from self.visit(member, Layer(name=name), None, member_key)

    def _visit_list(
        self, key: str, group: _Group, outer: Layer, model: Node | None
    ) -> Iterator[Finding]:
        holds_layers = key in _LISTS_OF_LAYERS
        nodes = self._pair(group.members, model.children) if model and holds_layers else {}
        for member_key, member in group.members.items():
            if node := nodes.get(member_key):
                yield from self.visit(member, node.layer, node, member_key)
            elif not member.is_object:
                yield from self._visit_list(f"{key}/{member_key}", member, outer, None)
            else:
                place = joined("" if holds_layers else key, _name_by_place(member_key))
                may_be_custom = parts.without_number(member_key) in self._custom_keys
                kind = "" if may_be_custom else parts.kind_named(member_key)
                layer = Layer(name=joined(outer.name, member.name or place), kind=kind)
                yield from self.visit(member, layer, None, member_key)

    def _pair(self, groups: Mapping[str, _Group], nodes: Sequence[Node]) -> dict[str, Node]:
        """The config of each group in a model's list of layers, where that is certain."""
        by_name = {node.name: node for node in nodes}
        paired = {key: by_name[g.name] for key, g in groups.items() if g.name in by_name}
        nameless: dict[str, dict[str, _Group]] = defaultdict(dict)
        for key, group in groups.items():
            if not group.name:
                nameless[parts.without_number(key)][key] = group
        by_class: dict[str, list[Node]] = defaultdict(list)
        for node in nodes:
            by_class[_key_of(node)].append(node)
        for stem, alike in by_class.items():
            numberings = self._numberings(stem, alike, nameless[stem])
            paired |= next((one for one in numberings if one.keys() == nameless[stem].keys()), {})
        return paired

    def _numberings(
        self, stem: str, nodes: list[Node], groups: Mapping[str, _Group]
    ) -> Iterator[dict[str, Node]]:
        """Each way in which Keras gives layers of one class the keys `dense`, `dense_1` and so on.

        A layer that two models share is saved with the first. In the second, Keras 3 leaves its
        number out, and Keras 2 gives the number to the next layer.
        """
        keys = [f"{stem}_{number}" if number else stem for number in range(2 * len(nodes))]
        every = dict(zip(keys, nodes, strict=False))
        with_gaps = {key: node for key, node in every.items() if node not in self._repeats}
        yield every
        yield with_gaps
        yield dict(zip(keys, with_gaps.values(), strict=False))

        # Up to Keras 2.13, a layer that has weights is in the list twice, and takes two numbers.
        doubled, number = {}, 0
        for node in nodes:
            group = groups.get(keys[number])
            if group or node not in self._repeats:
                doubled[keys[number]] = node
            number += 1 if group and not any(group.all_weights()) else 2
        yield doubled


def _key_of(node: Node) -> str:
    """The key of the first layer of this class in a list."""
    class_name = "Functional" if node.class_name in _MODELS else node.class_name
    return parts.snake_case(class_name.rpartition(">")[2])


def _name_by_place(key: str) -> str:
    """`dense_at_1` for `dense_1`, which the model may well have called another of its layers."""
    stem = parts.without_number(key)
    number = key.removeprefix(stem).lstrip("_")
    return f"{stem}_at_{number or 0}"


def _repeats(nodes: Iterable[Node]) -> Iterator[Node]:
    """The layers that have an earlier one's name and class, and so may be that very layer."""
    times: Counter[tuple[str, str]] = Counter()
    for node in nodes:
        times[node.name, node.class_name] += 1
        if times[node.name, node.class_name] > 1:
            yield node


def _inner_weights(key: str, outer: _Group, layer: Layer) -> list[Finding]:
    """The weights of a cell, a direction or a projection, which are parts of `layer` itself."""
    inner = outer.members[key]
    if key == "cell" or key in _DIRECTIONS:
        holder = inner.members.get("cell", inner)  # A CuDNN layer has no cell.
        config = layer.settings.get(key) or layer.settings.get("layer")
        names = _cell_parts(holder, describe(config, "") if key in _DIRECTIONS else layer)
        prefix = _DIRECTIONS.get(key, "")
    elif key.lstrip("_") in _PROJECTIONS and _is_attention(outer, layer):
        holder = inner
        names = parts.by_position(Layer(name="", kind="EinsumDense"), inner.own_weights())
        prefix = _PROJECTIONS[key.lstrip("_")]
    else:
        return []
    weights = holder.own_weights()
    if not names or len(weights) < len(list(inner.all_weights())):
        return []
    return list(_assigned(weights, layer, [prefix + name for name in names]))


def _cell_parts(cell: _Group, recurrent: Layer) -> Sequence[str] | None:
    """The parts of a cell, if it is one of Keras's own. An `RNN` may hold any other."""
    weights = cell.own_weights()
    if recurrent.kind:
        has_own_cell = "recurrent_kernel" in parts.PARTS.get(recurrent.kind, ())
        return parts.by_position(recurrent, weights) if has_own_cell else None
    gates = parts.gate_count(weights)
    is_own = gates == _OWN_CELLS.get(cell.name) if cell.name else gates > 1
    return parts.PARTS["LSTM"][: len(weights)] if is_own else None


def _is_attention(group: _Group, layer: Layer) -> bool:
    """Whether it is Keras's attention, whose four kernels have an axis for the heads."""
    projections = [group.members.get(key) or group.members.get(f"_{key}") for key in _PROJECTIONS]
    kernels = [projection.weights.get(0) if projection else None for projection in projections]
    has_heads = all(kernel is not None and len(kernel.shape) > 2 for kernel in kernels)
    return has_heads or layer.kind == "MultiHeadAttention"


def _assigned(weights: list[Tensor], layer: Layer, names: Sequence[str]) -> Iterator[Finding]:
    for weight, name in zip(weights, names, strict=True):
        yield weight.name, Role(layer=layer, part=name)


def _by_position_alone(
    group: _Group, layer: Layer, guesses: Sequence[str] | None
) -> Iterator[Finding]:
    for position, guess in zip_longest(sorted(group.weights), guesses or (), fillvalue=""):
        role = Role(layer=layer, part=str(position), likely_part=guess)
        yield group.weights[int(position)].name, role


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
