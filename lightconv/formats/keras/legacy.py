"""The layout of `.h5`: a group for each layer, which lists its variables in `weight_names`.

A weights-only file has those groups at its root. A whole model has them under `model_weights`,
beside `optimizer_weights`, and has its config as an attribute.
"""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate, count, takewhile

from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog
from lightconv.core.role import Layer, Role
from lightconv.core.tensor import Tensor
from lightconv.core.text import quote
from lightconv.formats.keras import named, parts
from lightconv.formats.keras.config import Config
from lightconv.formats.keras.hdf5 import Attributes, Groups
from lightconv.formats.keras.state import METRIC, OPTIMIZER, Finding

_OWN_WEIGHTS = "top_level_model_weights"
_OPTIMIZER = "optimizer_weights"

_KERAS_1_NAME = re.compile(
    r"(?P<layer>[^/]+?)_(?P<part>[WUb](_[icfozrh])?|gamma|beta|running_mean|running_std|alphas)"
    r"(_\d+)?(?P<output>:\d+)?"
)
_KERAS_1_PARTS = {
    "b": "bias",
    "U": "recurrent_kernel",
    "alphas": "alpha",
    "running_mean": "moving_mean",
    "running_std": "moving_variance",  # Despite its name. Keras 2 loads it as the variance too.
}


def layers_group(groups: Groups) -> str | None:
    """The path of the group that lists the layers, or None if the file has another layout."""
    for path in ("model_weights", ""):
        attributes = groups.get(path, {})
        if {"layer_names", "layer_names0"}.isdisjoint(attributes):
            continue
        # Other programs have layers too. Neither Keras 1 nor transformers' shards give a version.
        names = _listed(attributes, "layer_names")
        has_weights = any("weight_names" in groups.get(_path(path, name), {}) for name in names)
        if "keras_version" in attributes or has_weights or any(":" in name for name in names):
            return path
    return None


def saved_by(groups: Groups, root: str) -> dict[str, str]:
    """The `keras_version` and the `backend`, which in Keras 1 only a name's `:0` shows."""
    stated = {**groups[""], **groups[root]}
    version, backend = str(stated.get("keras_version", "")), str(stated.get("backend", ""))
    if version.startswith("1") and not backend:
        has_outputs = any(":" in name for name in variables(groups, root).values())
        backend = "tensorflow" if has_outputs else "theano"
    return {"keras_version": version, "backend": backend}


def is_shard(catalog: Catalog, groups: Groups) -> bool:
    """Whether it is a shard of transformers, which lists its variables in place of layers."""
    names = _listed(groups[""], "layer_names") if layers_group(groups) == "" else []
    return bool(names) and all(_path("", name) in catalog.tensors for name in names)


def findings(
    catalog: Catalog, groups: Groups, root: str, model: Config | None, blob: Blob
) -> Iterator[Finding]:
    """The role or the state of each tensor that the file lists.

    Raises DamagedError if something is listed and absent.
    """
    nodes = {node.name: node for node in model.children} if model else {}
    version = str(groups[root].get("keras_version", "1"))
    owners = _listed(groups[root], "layer_names")
    backend = saved_by(groups, root)["backend"]
    if is_shard(catalog, groups):
        for variable, role in named.as_written_by(named.roles(owners, owner=None), "2").items():
            yield _path(root, variable), role
        return
    if posixpath.join(root, _OWN_WEIGHTS) in groups:
        owners.append(_OWN_WEIGHTS)

    for owner in dict.fromkeys(owners):
        weights = _weights(catalog, groups, _path(root, owner), blob)
        node, name = (None, "") if owner == _OWN_WEIGHTS else (nodes.get(owner), owner)
        roles = (
            _numbered_roles(weights, node, name)
            or (_keras_1_roles(weights, node, name) if version.startswith("1") else None)
            or named.roles(weights, node, name)
        )
        roles = named.as_written_by(roles, version, backend)
        metrics = _metrics(weights)
        for variable, tensor in weights.items():
            yield tensor.name, METRIC if variable in metrics else roles[variable]

    for tensor in catalog.tensors.values():
        if root and tensor.name.startswith(f"{_OPTIMIZER}/"):
            yield tensor.name, OPTIMIZER


def variables(groups: Groups, root: str) -> dict[str, str]:
    """The path of each layer's weight, with its variable's name."""
    return {
        _path(group, variable): variable
        for group, attributes in groups.items()
        if group.startswith(root)
        for variable in _listed(attributes, "weight_names")
    }


def _listed(attributes: Attributes, key: str) -> list[str]:
    """A list of names. Keras splits one that would not fit a header into `KEY0`, `KEY1`, …"""
    numbered = takewhile(attributes.__contains__, (f"{key}{number}" for number in count()))
    pieces = [attributes[name] for name in ([key] if key in attributes else numbered)]
    return [name for piece in pieces if isinstance(piece, list) for name in piece]


def _path(group: str, name: str) -> str:
    return "/".join(key for key in f"{group}/{name}".split("/") if key not in ("", "."))


def _weights(catalog: Catalog, groups: Groups, group: str, blob: Blob) -> dict[str, Tensor]:
    """The tensors of a layer's group, by the names of their variables."""
    if group not in groups and not _is_accounted_for(group, catalog):
        raise blob.damaged(f"it lists the layer {quote(group)}, which is not there")
    weights = {}
    for variable in _listed(groups.get(group, {}), "weight_names"):
        path = _path("" if variable.startswith("/") else group, variable)
        if path in catalog.tensors:
            weights[variable] = catalog.tensors[path]
        elif not _is_accounted_for(path, catalog):
            raise blob.damaged(f"it lists the weight {quote(path)}, which is not there")
    return weights


def _is_accounted_for(path: str, catalog: Catalog) -> bool:
    """Whether the catalog accounts for it without a tensor, or for a link that leads to it."""
    outer = accumulate(path.split("/"), posixpath.join)
    return path in catalog.skipped or any(name in catalog.unread for name in outer)


def _numbered_roles(
    weights: Mapping[str, Tensor], node: Config | None, name: str
) -> dict[str, Role] | None:
    """Variables that had no names, as under Theano, are `param_0`, `param_1` and so on."""
    if list(weights) != [f"param_{position}" for position in range(len(weights))]:
        return None
    layer = node.layer if node else Layer(name=name)
    is_keras_1_convolution = "dim_ordering" in layer.settings
    known = None if is_keras_1_convolution else parts.by_position(layer, list(weights.values()))
    return {
        variable: Role(layer=layer, part=known[position] if known else str(position))
        for position, variable in enumerate(weights)
    }


def _metrics(weights: Mapping[str, Tensor]) -> set[str]:
    """A mean that a model tracks counts among its weights, as the scalars `total` and `count`."""
    scalars = {name for name, tensor in weights.items() if not tensor.shape}
    metrics = set()
    for name in scalars:
        scope, slash, leaf = name.rpartition("/")
        partner = scope + slash + leaf.replace("total", "count")
        if parts.without_number(leaf.partition(":")[0]) == "total" and partner in scalars:
            metrics |= {name, partner}
    return metrics


def _keras_1_roles(
    weights: Mapping[str, Tensor], owner: Config | None, owner_name: str
) -> dict[str, Role] | None:
    """The role of each variable of a layer or nested model, or None if they are not Keras 1's.

    Those have names such as `dense_1_W`. A kernel's axes depended on a setting, and Theano flips
    its kernels. So `W` is called a kernel only where the file shows it to be what that means today.
    """
    by_layer: dict[str, dict[str, str]] = defaultdict(dict)
    for name in weights:
        match = _KERAS_1_NAME.fullmatch(name)
        if match is None or match["part"] in by_layer[match["layer"]]:
            return None
        by_layer[match["layer"]][match["part"]] = name

    members = {node.name: node.layer for node in owner.descendants()} if owner else {}
    found = {}
    for layer_name, names in by_layer.items():
        if len(by_layer) == 1 and not members:
            layer = owner.layer if owner else Layer(name=owner_name)
        else:
            layer = members.get(layer_name) or Layer(name=f"{owner_name}/{layer_name}")
        shapes = {part: weights[name].shape for part, name in names.items()}
        for part, name in names.items():
            modern = (
                _meaning_of_w(layer, shapes, name)
                if part == "W"
                else _KERAS_1_PARTS.get(part, part)
            )
            found[name] = Role(layer=layer, part=modern)
    return found


def _meaning_of_w(layer: Layer, shapes: Mapping[str, tuple[int, ...]], name: str) -> str:
    shape, bias = shapes["W"], shapes.get("b")
    if layer.kind == "Embedding":
        return "embeddings"
    if layer.kind in ("Dense", "SimpleRNN"):
        return "kernel"
    has_outputs_last = not layer.kind and bias == shape[-1:]
    if len(shape) == 2:
        return "kernel" if has_outputs_last else "W"
    is_from_tensorflow = ":" in name
    if layer.kind in ("Conv2D", "Conv3D"):
        is_modern = layer.settings.get("dim_ordering") == "tf"
    elif "deconv" in name.lower():
        is_modern = False  # It has a plain convolution's axes, and a transposed one's meaning.
    else:
        # A 1-D convolution's kernel had a second axis of size 1.
        is_modern = has_outputs_last and bias != shape[:1] and (shape[1] > 1 or shape[0] == 1)
    return "kernel" if is_modern and is_from_tensorflow else "W"
