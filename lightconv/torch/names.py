"""What each tensor is called, and which tensors make up one layer."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from lightconv.core.expression import reshape
from lightconv.core.layout import Shape
from lightconv.core.role import Layer, Origin, Role
from lightconv.core.tensor import Tensor
from lightconv.formats.keras.scopes import Place, inner_scopes
from lightconv.graph.model import Use
from lightconv.recipes.mapper import Weights
from lightconv.torch import jax_names
from lightconv.torch.layouts import LEAVES, POINTWISE_KERNELS
from lightconv.torch.model import SourceLayer, SourceWeight

_NO_ROLE = Role()
_JAX_FORMATS = ("flax", "orbax")
_ARRAY_FORMATS = (*_JAX_FORMATS, "npz", "pickle", "safetensors", "hdf5")
_CONVENTIONAL_LEAF = re.compile(r"(?:(?:depth|point)wise_)?(?:kernel|weights)|embeddings")
_OF_SEPARABLE = ("depthwise_weights", *POINTWISE_KERNELS)
"""These stand beside another kernel, and get a name of their own."""


class Naming:
    """The layer name of every tensor, such as `stem/kernel`, and the layers themselves.

    Names are chosen among all the weights, so no filter or rule changes another's name.
    """

    def __init__(self, weights: Weights) -> None:
        self._tensors = tensors = weights.tensors
        self._roles = {key: tensor.role or _NO_ROLE for key, tensor in tensors.items()}
        self.names = {key: _own_name(key, tensor) for key, tensor in tensors.items()}
        by_path = self._paths_for_collisions()
        self.names.update(by_path)
        self.has_collisions = bool(by_path)
        self.tree = tree_shapes(weights)
        keys = _plain_arrays(weights).keys()
        is_in_collections = any(tensors[key].model_name for key in keys)
        self._is_jax = weights.catalog.format in _JAX_FORMATS or is_in_collections
        self._is_haiku = jax_names.is_haiku(self.tree, keys, is_jax=self._is_jax)
        self.layers = self._layers(weights)

    def _paths_for_collisions(self) -> dict[str, str]:
        """Other names for the variables of a TF2 checkpoint in which two would get one name.

        If ordinary layers collide, every variable is named by its path. A collision among other
        tensors renames only those.
        """
        paths = {key: role.variable.path for key, role in self._roles.items() if role.variable}
        paths = {key: path for key, path in paths.items() if path != self.names[key]}
        if not paths:
            return {}
        ordinary = self._ordinary_names()
        if len(set(map(_claim, ordinary))) < len(ordinary):
            return paths
        times = Counter(self.names.values())
        return {key: path for key, path in paths.items() if times[self.names[key]] > 1}

    def _ordinary_names(self) -> list[str]:
        """Those of vectors and of conventional leaves, outside any cell or attention layer."""
        places = _places(self.names, self._tensors)
        recurrent = {layer for layer, part in places.values() if part == "recurrent_kernel"}
        ordinary = []
        for key, name in self.names.items():
            scope, _, leaf = name.rpartition("/")
            is_known = len(self._tensors[key].shape) < 2 or _CONVENTIONAL_LEAF.fullmatch(leaf)
            if is_known and places[key] == (scope, leaf) and scope not in recurrent:
                ordinary.append(name)
        return ordinary

    def _layers(self, source: Weights) -> list[SourceLayer]:
        stated = {key: role for key, role in self._roles.items() if _states_its_place(role)}
        respelt = jax_names.respelt(self.tree, is_haiku=self._is_haiku)
        unplaced, tensors = {}, dict(self._tensors)
        for key, name in self.names.items():
            if key not in stated:
                unplaced[key] = name
            if name in respelt:
                unplaced[key], shape = respelt[name]
                tensors[key] = tensors[key]._replace(shape=shape)
        places = _places(unplaced, tensors)

        groups: dict[tuple[str, Layer | None], dict[str, SourceWeight]] = defaultdict(dict)
        all_parts: dict[str, Collection[str]] = {}
        for key, role in self._roles.items():
            layer = role.layer if key in stated else None
            layer_name, part = (layer.name, role.part) if layer else places[key]
            weights = groups[layer_name, layer]
            value = reshape(source.value(key), tensors[key].shape)
            weight = SourceWeight(key=key, name=self.names[key], part=part, value=value, role=role)
            # Two tensors in one place both get an output, and the plan reports the collision.
            weights[key if part in weights else part] = weight
            all_parts[layer_name] = weights
        return [self._layer(name, weights, all_parts) for (name, _), weights in groups.items()]

    def _layer(
        self,
        name: str,
        weights: Mapping[str, SourceWeight],
        all_parts: Mapping[str, Collection[str]],
    ) -> SourceLayer:
        # A kernel is the weight of which the source knows most.
        main = max(weights.values(), key=lambda weight: weight.rank)
        role = main.role
        origin = role.layer.origin if role.layer else Origin.TF1
        scopes = [main.name]
        if role.variable:
            origin = role.variable.origin
            scopes = [role.variable.path, role.variable.full_name]
        may_be_flax = main.name in self.tree and role.layer is None
        return SourceLayer(
            name=name,
            weights=weights,
            told=role.layer or Layer(name=name),
            origin=origin,
            may_be_flax=may_be_flax,
            is_jax=may_be_flax and (self._is_jax or self._is_haiku),
            is_haiku=may_be_flax and self._is_haiku and main.name.endswith("/w"),
            scopes=tuple(scope.rpartition("/")[0] for scope in scopes),
            all_parts=all_parts,
        )


def tree_shapes(weights: Weights) -> dict[str, Shape]:
    """By layer name, the shapes of the plain arrays, which any framework could have written."""
    return {_own_name(key, tensor): tensor.shape for key, tensor in _plain_arrays(weights).items()}


def _plain_arrays(weights: Weights) -> dict[str, Tensor]:
    if weights.catalog.format not in _ARRAY_FORMATS:
        return {}
    tensors = weights.tensors.items()
    return {key: tensor for key, tensor in tensors if (tensor.role or _NO_ROLE).layer is None}


def _claim(name: str) -> Place:
    """What two names have in common if they would be written under one, as `kernel` and `gamma`."""
    scope, _, leaf = name.rpartition("/")
    return scope.replace("/", "."), leaf if leaf in _OF_SEPARABLE else LEAVES.get(leaf, leaf)


def _states_its_place(role: Role) -> bool:
    """A TF2 checkpoint gives only a variable's scope, which may be that of a cell in a layer."""
    return role.layer is not None and role.variable is None


def _own_name(key: str, tensor: Tensor) -> str:
    role = tensor.role or _NO_ROLE
    if role.variable:
        return role.variable.name
    if role.layer:
        return role.full_name
    return tensor.model_name or key


def _places(names: Mapping[str, str], tensors: Mapping[str, Tensor]) -> dict[str, Place]:
    """Split each name into a layer, which is usually its scope, and a part."""
    ranks: dict[str, dict[str, int]] = defaultdict(dict)
    read_as_lstm, backward = set(), set()
    for key, name in names.items():
        scope, _, leaf = name.rpartition("/")
        ranks[scope][leaf] = len(tensors[key].shape)
        role = tensors[key].role or _NO_ROLE
        if role.use is Use.LSTM:
            read_as_lstm.add(scope)
        # Keras 3 puts no `backward_` before the name of a `backward_layer` that it was given.
        if role.variable and "/backward_layer/cell/" in role.variable.path:
            backward.add(scope)
    with_heads = [scope for scope, leaves in ranks.items() if leaves.get("kernel", 0) >= 3]
    inner = inner_scopes(ranks, with_heads=with_heads, backward=backward)
    inner |= _tf1_cell_parts(ranks, read_as_lstm)
    places = {}
    for key, name in names.items():
        scope, _, leaf = name.rpartition("/")
        layer, prefix = inner.get(scope, (scope, ""))
        places[key] = (layer, prefix + leaf)
    return places


def _tf1_cell_parts(
    ranks: Mapping[str, Mapping[str, int]], read_as_lstm: Collection[str]
) -> dict[str, Place]:
    """The scopes within TF1's GRU cells, and the projection of its LSTM cell."""
    candidates = ("candidate", "candidate/input_projection", "candidate/hidden_projection")
    places = {}
    for scope in ranks:
        cell, _, name = scope.rpartition("/")
        if name == "gates":
            found = [inner for inner in candidates if f"{cell}/{inner}" in ranks]
            for inner in [name, *found] if found else []:
                places[f"{cell}/{inner}"] = (cell, f"{inner}/")
        elif name == "projection" and cell in ranks:
            is_lstm = re.search(r"lstm_cell(_\d+)?$", cell) or "w_f_diag" in ranks[cell]
            if is_lstm or cell in read_as_lstm:
                places[scope] = (cell, "projection/")
    return places
