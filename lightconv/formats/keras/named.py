"""Roles of weights that are stored under their variables' names, as in `.h5` and TensorFlow.js.

A variable's name is a scope and a leaf, such as `bi/forward_lstm/lstm_cell` and `kernel:0`. The
order of the weights is never used, since freezing a layer changes it.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from lightconv.core.names import join
from lightconv.core.role import Layer, Origin, Role
from lightconv.formats.keras.config import Config
from lightconv.formats.keras.parts import COMPOSITES, PARTS, without_number
from lightconv.formats.keras.scopes import inner_scopes

Scope = tuple[str, ...]

_KNOWN_PARTS = {part for parts in PARTS.values() for part in parts}
_OF_ATTENTION = ("query", "key", "value", "attention_output")
_BEFORE_2_3 = re.compile(r"1\b|2\.[012]\b")
_MOST_SLASHES_IN_A_NAME = 8
_BEFORE_3 = ("1", "2", "tfjs-layers")
"""By the start of `keras_version`."""


class _Part(NamedTuple):
    scope: Scope
    """That of its layer, without the scopes of the layer's cell, direction or projection."""
    name: str


def roles(names: Collection[str], owner: Config | None, owner_name: str = "") -> dict[str, Role]:
    """The role of each variable of one layer or model.

    `owner` is its config, if there is one. `owner_name` is empty for the outermost model, and
    otherwise what the layer or nested model is called.
    """
    parts = _parts(names)
    layers = _layers({scope for scope, _ in parts.values()}, owner, owner_name)
    found = {}
    for name, (scope, part) in parts.items():
        layer = layers[scope]
        if part == "kernel" and layer.kind.startswith("DepthwiseConv"):
            part = "depthwise_kernel"
        elif layer.kind == "MultiHeadAttention" and scope[-1:] == ("gate",):
            part = f"gate/{part}"
        elif layer.kind == "Bidirectional" and part in PARTS["LSTM"]:
            # Keras 3 puts no `backward_` before the name of a `backward_layer` that it was given.
            is_forward = any(step.startswith("forward_") for step in scope)
            part = f"{'forward' if is_forward else 'backward'}/{part}"
        found[name] = Role(layer=layer, part=part)

    # Two variables that would be the same part of one layer keep their own names.
    claims = Counter((role.layer, role.part) for role in found.values())
    crowded = {layer for (layer, _), times in claims.items() if times > 1}
    return {
        name: replace(role, part=_bare(name)) if role.layer in crowded else role
        for name, role in found.items()
    }


def as_written_by(roles: Mapping[str, Role], version: str, backend: object = "") -> dict[str, Role]:
    """The same roles, in layers that know which Keras wrote them. `version` may be empty."""
    origin = Origin.PLAIN if re.split(r"[. ]", version)[0] in _BEFORE_3 else Origin.KERAS_3
    marked = {
        layer: replace(
            layer,
            origin=origin,
            is_theano=backend == "theano",
            may_have_hard_gates=bool(_BEFORE_2_3.match(version)),
        )
        for layer in {role.layer for role in roles.values() if role.layer}
    }
    return {
        name: replace(role, layer=marked[role.layer]) if role.layer else role
        for name, role in roles.items()
    }


def _bare(name: str) -> str:
    return re.sub(r":\d+$", "", name)


def _parts(names: Iterable[str]) -> dict[str, _Part]:
    places = {}
    leaves = defaultdict(set)
    for name in names:
        scope, _, leaf = _bare(name).rpartition("/")
        leaf = without_number(leaf) if without_number(leaf) in _KNOWN_PARTS else leaf
        places[name] = scope, leaf
        leaves[scope].add(leaf)
    with_heads = [scope for scope in leaves if scope.rpartition("/")[2] in _OF_ATTENTION]
    inner = inner_scopes(leaves, with_heads=with_heads)

    parts = {}
    for name, (scope, leaf) in places.items():
        layer, prefix = inner.get(scope, (scope, ""))
        parts[name] = _Part(tuple(layer.split("/")) if layer else (), prefix + leaf)
    return parts


def _layers(scopes: Collection[Scope], owner: Config | None, owner_name: str) -> dict[Scope, Layer]:
    """The layer of each scope. Scopes of one layer share one instance."""
    outer = owner.layer if owner else Layer(name=owner_name)
    within = {scope: _after(owner_name, scope) for scope in scopes}
    places = _Members(owner).place(within.values()) if owner else {}
    unlisted: dict[str, Layer] = {}
    layers = {}
    for scope, inner_scope in within.items():
        layer, rest = places.get(inner_scope, (outer, inner_scope))
        if rest and layer.kind not in PARTS and layer.kind not in COMPOSITES:
            name = join(layer.name, "/".join(rest))
            layer = unlisted.setdefault(name, Layer(name=name))
        layers[scope] = layer
    return layers


def _after(owner_name: str, scope: Scope) -> Scope:
    """What follows the owner's name in `scope`, or all of it if the name is not there."""
    text = f"/{'/'.join(scope)}/"
    _, name, rest = text.partition(f"/{owner_name}/")
    if name:
        return tuple(rest.split("/")[:-1])
    # A layer that was built twice in one graph has a numbered scope.
    return scope[1:] if scope and without_number(scope[0]) == owner_name else scope


class _Members:
    """The layers within a model, to be found by the scopes of their variables."""

    def __init__(self, model: Config) -> None:
        self._outer_names = len(model.layer.name.split("/")) if model.layer.name else 0
        self._by_name: dict[str, list[Layer]] = defaultdict(list)
        for node in model.descendants():
            if not node.children:
                self._by_name[node.name].append(node.layer)

    def place(self, scopes: Iterable[Scope]) -> dict[Scope, tuple[Layer, Scope]]:
        """For each scope that names a layer: that layer, and the rest of the scope.

        A model that was built twice in one graph has `dense_1` for `dense`, and `dense_1_1` for
        `dense_1`. So numbers are taken off all scopes if that places more of them.
        """
        exact, renumbered = {}, {}
        for scope in scopes:
            if place := self._find(scope):
                exact[scope] = place
            if place := self._find(tuple(map(without_number, scope))):
                renumbered[scope] = place
        is_one_to_one = len(set(renumbered.values())) == len(renumbered)
        return renumbered if is_one_to_one and renumbered.keys() > exact.keys() else exact

    def _find(self, scope: Scope) -> tuple[Layer, Scope] | None:
        for start, end in _spans(len(scope)):
            if namesakes := self._by_name.get("/".join(scope[start:end])):
                best = max(namesakes, key=lambda layer: self._agreement(layer, scope[:end]))
                return best, scope[end:]
        return None

    def _agreement(self, layer: Layer, scope: Scope) -> int:
        """A scope may leave out the models around a layer, but those that it names count."""
        names = layer.name.split("/")[self._outer_names :]
        return sum(1 if name in scope else -1 for name in names)


def _spans(length: int) -> Iterator[tuple[int, int]]:
    """Where a layer's name, which may hold slashes, can lie in a scope: outermost first."""
    for start in range(length):
        for end in range(min(length, start + _MOST_SLASHES_IN_A_NAME), start, -1):
            yield start, end
