"""Flax's and Haiku's words for the weights of a layer, as Keras's, which the layers go by."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from math import prod

from lightconv.core.layout import Shape
from lightconv.core.names import join
from lightconv.torch.layouts import FLAX_NORM_LEAVES

Leaves = Mapping[str, Shape]
Respelt = tuple[str, Shape]
"""A name with Keras's words, and the shape in which Keras would have the same elements."""

_HAIKU_MODULE = re.compile(
    r"(?:linear|mlp|(?:depthwise_)?conv(?:[123]_d|_nd)(?:_transpose)?|multi_head_attention)(?:_\d+)?"
)
_HAIKU_STATISTIC = re.compile(r"(.+)/(mean|var)_ema/average")
_HAIKU_PROJECTIONS = {"query": "query", "key": "key", "value": "value", "linear": "output"}
_OF_NORMS = {**FLAX_NORM_LEAVES, "bias": "beta", "offset": "beta"}
_NORM = re.compile(r"(?:Layer|Group|Instance)Norm_\d+")
_OF_KERNELS = {"w": "kernel", "b": "bias"}


def is_haiku(names: Collection[str], keys: Collection[str], *, is_jax: bool) -> bool:
    """Whether a `w` is Haiku's kernel. In any other file its axes could be in any order."""
    kernels = [name.removesuffix("/w") for name in names if name.endswith("/w")]
    if any("/~/" in key or key.endswith("/offset") for key in keys):
        return True
    modules = (module for scope in kernels for module in scope.split("/"))
    return bool(kernels) and (is_jax or any(map(_HAIKU_MODULE.fullmatch, modules)))


def respelt(shapes: Mapping[str, Shape], *, is_haiku: bool) -> dict[str, Respelt]:
    """Those of a tree's names that Keras has other words for."""
    layers: dict[str, dict[str, Shape]] = defaultdict(dict)
    names = {}
    for name, shape in shapes.items():
        statistic = _HAIKU_STATISTIC.fullmatch(name)
        scope, leaf = statistic.groups() if statistic else name.rpartition("/")[::2]
        layers[scope][leaf] = shape
        names[scope, leaf] = name

    found: dict[str, Respelt] = {}
    for scope, leaves in layers.items():
        if is_haiku and "w" in leaves and leaves.keys() <= _OF_KERNELS.keys():
            changes = _of_haiku_kernel(scope, layers)
        else:
            changes = _of_vectors(scope, leaves)
        found |= {names[scope, leaf]: change for leaf, change in changes}
    return found


def _of_vectors(scope: str, leaves: Leaves) -> Iterator[tuple[str, Respelt]]:
    """Of a norm or a PReLU. Haiku's have an axis of size 1 for each other one of their input."""
    sizes = {prod(shape) for shape in leaves.values()}
    if len(sizes) > 1 or any(shape and prod(shape) != max(shape) for shape in leaves.values()):
        return
    vector = tuple(sizes)
    if leaves.keys() == {"negative_slope"}:
        yield "negative_slope", (join(scope, "alpha"), vector)
    is_norm = leaves.keys() >= {"mean", "var"} or "offset" in leaves
    is_named_so = _NORM.fullmatch(scope.rpartition("/")[2])
    if (is_norm or is_named_so) and leaves.keys() <= _OF_NORMS.keys() and all(leaves.values()):
        yield from ((leaf, (join(scope, _OF_NORMS[leaf]), vector)) for leaf in leaves)


def _of_haiku_kernel(scope: str, layers: Mapping[str, Leaves]) -> Iterator[tuple[str, Respelt]]:
    shapes = dict(layers[scope])
    if len(shapes["w"]) > 2 and "b" in shapes and prod(shapes["b"]) == max(shapes["b"], default=0):
        shapes["b"] = (prod(shapes["b"]),)  # With channels first, it is (channels, 1, 1).
    outer, _, own_name = scope.rpartition("/")
    siblings = (layers.get(join(outer, name), {}).get("w", ()) for name in _HAIKU_PROJECTIONS)
    if own_name in _HAIKU_PROJECTIONS and all(len(shape) == 2 for shape in siblings):
        # Attention's kernels have no axis for the heads, so they count as one head.
        scope = join(outer, _HAIKU_PROJECTIONS[own_name])
        if own_name == "linear":
            shapes["w"] = (1, *shapes["w"])
        else:
            shapes = {leaf: (*shape[:-1], 1, *shape[-1:]) for leaf, shape in shapes.items()}
    for leaf, shape in shapes.items():
        yield leaf, (join(scope, _OF_KERNELS[leaf]), shape)
