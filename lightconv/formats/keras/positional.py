"""Roles of weights that are stored by position, as in `.weights.h5` and `.keras`.

Each object has a group, which is named after the attribute that holds it or, in a list, after its
class: `layers/dense_1`. Its own weights are `vars/0`, `vars/1` and so on. Recent versions of
Keras 3 write the object's name on `vars`; otherwise only a config has the names.

Only its class tells which weight a position is. A name or an attribute is the author's choice, so
all that follows from one is `Role.likely_part`.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from lightconv.core.names import join
from lightconv.core.role import Layer, Role
from lightconv.core.tensor import Tensor
from lightconv.formats.keras import parts
from lightconv.formats.keras.config import Config, describe, held_layers
from lightconv.formats.keras.scopes import PROJECTIONS
from lightconv.formats.keras.state import METRIC, OPTIMIZER, POWER_ITERATION, Finding

_SEPARATOR = re.compile(r"[/\\]")  # On Windows, Keras joined some paths with backslashes.
_LISTS_OF_LAYERS = ("layers", "_layers", "_layer_checkpoint_dependencies")
_MODELS = ("Functional", "Model")
_DIRECTIONS = {"forward_layer": "forward/", "backward_layer": "backward/"}
_PROJECTIONS = {f"{name}_dense": f"{name}/" for name in PROJECTIONS}
_PROJECTIONS_AND_GATE = _PROJECTIONS | {"gate_dense": "gate/"}
_OWN_CELLS = {"lstm_cell": 4, "gru_cell": 3, "simple_rnn_cell": 1, "conv_lstm_cell": 4}
"""What Keras 3's recurrent layers call their cells, with the number of gates."""
_OPTIMIZERS = re.compile(r"opt|adam|sgd|rms_?prop|adagrad|adadelta|adafactor|ftrl|lion|lamb|muon")
_METRICS = re.compile(r"(.*_)?(metrics?|trackers?|acc|accuracy)(_.*)?")


@dataclass
class _Group:
    members: dict[str, _Group] = field(default_factory=dict)
    is_object: bool = False
    """It has `vars`. A group without is a list or a dict of objects."""
    name: str = ""
    weights: dict[int, Tensor] = field(default_factory=dict)
    lacks_a_weight: bool = False

    def at(self, keys: Iterable[str]) -> _Group:
        group = self
        for key in keys:
            group = group.members.setdefault(key, _Group())
        return group

    def own_weights(self) -> list[Tensor]:
        return [self.weights[position] for position in sorted(self.weights)]

    def parts_as(self, layer: Layer) -> Sequence[str] | None:
        """What its own weights are if it is such a layer, or None if that cannot be told."""
        return None if self.lacks_a_weight else parts.by_position(layer, self.own_weights())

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


def place_of(name: str) -> tuple[tuple[str, ...], int] | None:
    """The keys that lead to a weight's object, and its position there. None for other names."""
    match _SEPARATOR.split(name):
        case [*keys, "vars", position] if re.fullmatch("[0-9]{1,9}", position):
            return tuple(keys), int(position)
    return None


def gaps(names: Iterable[str]) -> Iterator[str]:
    """For each object among these weights whose positions have a gap, the first absent name."""
    positions = defaultdict(set)
    for keys, position in filter(None, map(place_of, names)):
        positions[keys].add(position)
    for keys, present in positions.items():
        if absent := set(range(len(present))) - present:
            yield "/".join([*keys, "vars", str(min(absent))])


def findings(
    tensors: Iterable[Tensor],
    unread: Collection[str],
    names: Mapping[str, str] | None,
    model: Config | None,
) -> Iterator[Finding]:
    """The role or the state of each of `tensors` that is an object's weight.

    `names` is from `object_names`, or None if the file has no groups, but only its weights' paths.
    """
    root = _Group()
    for path, name in (names or {}).items():
        group = root.at(_SEPARATOR.split(path)[:-1])
        group.is_object, group.name = True, name or group.name
    for tensor in tensors:
        if place := place_of(tensor.name):
            root.at(place[0]).weights[place[1]] = tensor
    for keys, position in filter(None, map(place_of, unread)):
        group = root.at(keys)
        group.lacks_a_weight |= position not in group.weights
    if names is None:
        _infer_objects(root)
    walk = _Walk(root, model, has_every_layer=names is not None)
    return walk.visit(root, model.layer if model else Layer(name=""), model, key="")


def _infer_objects(group: _Group) -> None:
    """Take all for objects but Keras's own lists. A key in any other could be an attribute."""
    for key, member in group.members.items():
        member.is_object = bool(member.weights) or key not in (*_LISTS_OF_LAYERS, "cells")
        _infer_objects(member)


class _Walk:
    def __init__(self, root: _Group, model: Config | None, *, has_every_layer: bool) -> None:
        """`has_every_layer` says that layers without weights have groups too."""
        nodes = list(model.descendants()) if model else []
        self._repeats = set(_repeats(nodes))
        self._custom_keys = {_key_of(node) for node in nodes if ">" in node.class_name}
        self._has_every_layer = has_every_layer
        self._shapes = set(_shapes_of_layers(root))

    def visit(
        self, group: _Group, layer: Layer, node: Config | None, key: str
    ) -> Iterator[Finding]:
        """The weights of the object `group`, which is `layer`, and of all objects within."""
        weights = group.own_weights()
        is_spectral = node is not None and node.class_name == "SpectralNormalization"
        if is_spectral and "layer" in group.members:
            yield from ((tensor.name, POWER_ITERATION) for tensor in weights)
            group = group.members["layer"]
            weights = group.own_weights()
        if known := group.parts_as(layer):
            yield from _assigned(weights, layer, known)
        else:
            yield from _by_position_alone(group, layer, parts.likely([key, group.name], weights))

        configs = held_layers(layer)
        for member_key, member in group.members.items():
            if state := self._state(member_key, member):
                yield from ((tensor.name, state) for tensor in member.all_weights())
            elif not member.is_object:
                yield from self._visit_list(member_key, member, layer, node, configs)
            elif member_key == "layer" and layer.kind == "TimeDistributed":
                yield from self.visit(member, replace(layer, kind=""), node, group.name)
            elif member_key == "layer" and node and node.class_name == "TimeDistributed":
                yield from self.visit(member, layer, node, group.name)
            elif inner := _inner_weights(member_key, group, layer):
                yield from inner
            elif held := configs.get(member.name):
                yield from self.visit(member, held.layer, held, member_key)
            else:
                name = join(layer.name, member.name or member_key)
                yield from self.visit(member, Layer(name=name), None, member_key)

    def _visit_list(
        self,
        key: str,
        group: _Group,
        outer: Layer,
        model: Config | None,
        held: Mapping[str, Config],
    ) -> Iterator[Finding]:
        holds_layers = key in _LISTS_OF_LAYERS
        nodes = self._pair(group.members, model.children) if model and holds_layers else {}
        for member_key, member in group.members.items():
            if not holds_layers and _is_optimizer(member_key, member):
                yield from ((tensor.name, OPTIMIZER) for tensor in member.all_weights())
            elif node := nodes.get(member_key) or held.get(member.name):
                yield from self.visit(member, node.layer, node, member_key)
            elif not member.is_object:
                yield from self._visit_list(f"{key}/{member_key}", member, outer, None, held)
            else:
                place = join("" if holds_layers else key, _name_by_place(member_key))
                may_be_custom = parts.without_number(member_key) in self._custom_keys
                kind = "" if may_be_custom else parts.kind_named(member_key)
                layer = Layer(name=join(outer.name, member.name or place), kind=kind)
                yield from self.visit(member, layer, None, member_key)

    def _pair(self, groups: Mapping[str, _Group], nodes: Sequence[Config]) -> dict[str, Config]:
        """The config of each group in a model's list of layers, where that is certain."""
        by_name = {node.name: node for node in nodes}
        paired = {key: by_name[g.name] for key, g in groups.items() if g.name in by_name}
        nameless: dict[str, dict[str, _Group]] = defaultdict(dict)
        for key, group in groups.items():
            if not group.name:
                nameless[parts.without_number(key)][key] = group
        by_class: dict[str, list[Config]] = defaultdict(list)
        for node in nodes:
            by_class[_key_of(node)].append(node)
        for stem, alike in by_class.items():
            numberings = self._numberings(stem, alike, nameless[stem])
            paired |= next((one for one in numberings if self._fits(one, nameless[stem])), {})
        return paired

    def _fits(self, numbering: Mapping[str, Config], groups: Mapping[str, _Group]) -> bool:
        absent = [node for key, node in numbering.items() if key not in groups]
        may_be_absent = not self._has_every_layer and all(map(self._may_be_weightless, absent))
        return groups.keys() <= numbering.keys() and (not absent or may_be_absent)

    def _may_be_weightless(self, node: Config) -> bool:
        kinds = {inner.layer.kind for inner in (node, *node.descendants())}
        return node not in self._repeats and kinds.isdisjoint([*parts.PARTS, *parts.COMPOSITES])

    def _numberings(
        self, stem: str, nodes: list[Config], groups: Mapping[str, _Group]
    ) -> Iterator[dict[str, Config]]:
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

    def _state(self, key: str, group: _Group) -> str:
        """What kind of training state the attribute `key` holds, if it holds any."""
        if key == "optimizer" or _is_optimizer(key, group) or self._holds_slots(group):
            return OPTIMIZER
        if key in ("metrics", "_metrics", "_compile_metrics", "compiled_metrics", "compiled_loss"):
            return METRIC
        if _METRICS.fullmatch(key) and not any(weight.shape for weight in group.all_weights()):
            return METRIC
        return ""

    def _holds_slots(self, group: _Group) -> bool:
        """Whether it counts steps, and has several arrays, all shaped as layers' weights."""
        slots = [weight.shape for weight in group.own_weights() if weight.shape]
        return _counts_steps(group) and len(slots) > 1 and self._shapes.issuperset(slots)


def _shapes_of_layers(group: _Group) -> Iterator[tuple[int, ...]]:
    if not _counts_steps(group):
        yield from (weight.shape for weight in group.weights.values())
    for member in group.members.values():
        yield from _shapes_of_layers(member)


def _is_optimizer(key: str, group: _Group) -> bool:
    return _counts_steps(group) and bool(_OPTIMIZERS.search(f"{key} {group.name}".lower()))


def _counts_steps(group: _Group) -> bool:
    """A layer's trainable weights come first, so one that begins with a counter has none."""
    first = group.weights.get(0)
    return first is not None and not first.shape and "int" in first.dtype.name


def _key_of(node: Config) -> str:
    """The key of the first layer of this class in a list."""
    class_name = "Functional" if node.class_name in _MODELS else node.class_name
    return parts.snake_case(class_name.rpartition(">")[2])


def _name_by_place(key: str) -> str:
    """`dense_at_1` for `dense_1`, which the model may well have called another of its layers."""
    stem = parts.without_number(key)
    number = key.removeprefix(stem).lstrip("_")
    return f"{stem}_at_{number or 0}"


def _repeats(nodes: Iterable[Config]) -> Iterator[Config]:
    """The layers that have an earlier one's name and class, and so may be that very layer."""
    seen: set[tuple[str, str]] = set()
    for node in nodes:
        if (node.name, node.class_name) in seen:
            yield node
        seen |= {(node.name, node.class_name), node.identity}


def _inner_weights(key: str, outer: _Group, layer: Layer) -> list[Finding]:
    """The weights of a cell, a direction or a projection, which are parts of `layer` itself."""
    inner = outer.members[key]
    if key == "cell" or key in _DIRECTIONS:
        holder = inner.members.get("cell", inner)  # A CuDNN layer has no cell.
        config = layer.settings.get(key) or layer.settings.get("layer")
        names = _cell_parts(holder, describe(config, "") if key in _DIRECTIONS else layer)
        prefix = _DIRECTIONS.get(key, "")
    elif key.lstrip("_") in _PROJECTIONS_AND_GATE and _is_attention(outer, layer):
        holder = inner
        names = inner.parts_as(Layer(name="", kind="EinsumDense"))
        prefix = _PROJECTIONS_AND_GATE[key.lstrip("_")]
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
        return cell.parts_as(recurrent) if has_own_cell else None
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
