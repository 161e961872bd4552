"""The convention by which transformers named and laid out the variables of its classes.

Keras stores a variable below the top-level layer that holds it, under a name that begins with the
model's scope:

    bert/tf_bert_model_3/bert/pooler/dense/kernel:0      is      bert/pooler/dense/kernel

A shard leaves out the layer and, as a rule, the scope. Flax has neither, and its names are
PyTorch's but for the leaves.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from lightconv.core.expression import Expr, permute
from lightconv.torch.layouts import (
    FLAX_NORM_LEAVES,
    LEAVES,
    NORM_LEAVES,
    depthwise_axes,
    kernel_axes,
)

Layout = Callable[[Expr], Expr | None]
"""Gives a stored tensor PyTorch's layout, or returns None if it is not for one of this shape."""

# Keras makes the scope from the class: TFT5Model has tft5_model, and then tft5_model_1.
_SCOPE = re.compile(r"tf[a-z0-9_]+")

# Only Keras's own words. One such as `weights` is the name that the model gave its variable.
_LEAVES = {
    **{leaf: LEAVES[leaf] for leaf in ("kernel", "embeddings", *NORM_LEAVES)},
    "depthwise_kernel": "depthwise.weight",
    "pointwise_kernel": "pointwise.weight",
}
_FLAX_LEAVES = {"embedding": "embeddings", **FLAX_NORM_LEAVES}
_COLLECTION = re.compile(r"^(?:params|batch_stats)[/.]")
"""Only a model with batch norms has these."""


@dataclass(frozen=True)
class Dataset:
    """One variable: a dataset of a `tf_model.h5`, or an array in Flax's tree."""

    path: str
    value: Expr
    name: str
    """What follows the model's scope, without the closing `:0`."""
    scope: str | None
    """The model's scope, if it was named after the class."""
    holder: str | None
    """The top-level layer under which the dataset is stored. Shards do not tell."""

    @property
    def is_at_home(self) -> bool:
        """False for the copy that Keras stores under each further layer that uses a variable."""
        return self.holder is None or self.name.startswith(f"{self.holder}/")


def datasets_of(values: Mapping[str, Expr], *, sharded: bool) -> list[Dataset]:
    """Takes all the values in a file, or in a set of shards, by their paths."""
    levels = {path: path.removesuffix(":0").split("/") for path in values}
    outer_levels = 0 if sharded else _outer_levels(levels.values())
    datasets = []
    for path, parts in levels.items():
        scopes = [place for place, part in enumerate(parts[:-1]) if _SCOPE.fullmatch(part)]
        start = scopes[-1] + 1 if scopes else min(outer_levels, len(parts) - 1)
        scope = parts[scopes[-1]] if scopes else None
        holder = None if sharded else parts[0]
        datasets.append(Dataset(path, values[path], "/".join(parts[start:]), scope, holder))
    return datasets


def flax_datasets_of(values: Mapping[str, Expr]) -> list[Dataset]:
    """Takes the values by their paths, which have dots in a safetensors file."""
    datasets = []
    for path, value in values.items():
        *layers, leaf = re.split(r"[/.]", _COLLECTION.sub("", path))
        name = "/".join([*layers, _FLAX_LEAVES.get(leaf, leaf)])
        datasets.append(Dataset(path, value, name, scope=None, holder=None))
    return datasets


def _outer_levels(levels: Collection[list[str]]) -> int:
    """The layer and the scope are two levels, but a model that `build()` built has no scope."""
    unscoped = sum(parts[1:2] == parts[:1] != parts[2:3] for parts in levels)
    return 1 if 2 * unscoped > len(levels) else 2


def is_scope_of(scope: str, class_name: str) -> bool:
    """Whether Keras gives this scope to the TensorFlow twin of a class, such as `BertModel`."""
    letters = re.sub(r"_\d+$", "", scope).replace("_", "")
    return letters == f"tf{class_name.lower()}"


def pytorch_name(variable: str) -> str:
    """Returns `cls.layer.0.weight` for `mlm___cls/layer_._0/kernel`."""
    *layers, leaf = variable.split("/")
    # What precedes three underscores only keeps two Keras layers apart.
    modules = [layer.rpartition("___")[2] for layer in layers]
    name = ".".join(part for part in [*modules, _LEAVES.get(leaf, leaf)] if part)
    return name.replace("_._", ".")


def usual_layout(variable: str) -> Layout:
    """Keras's own layers hold kernels. All else was declared in PyTorch's layout."""
    leaf = variable.rpartition("/")[2]
    if leaf == "depthwise_kernel":
        return depthwise_kernel
    return kernel if leaf in ("kernel", "pointwise_kernel") else lambda value: value


def kernel(value: Expr) -> Expr | None:
    """A dense layer's, or that of a convolution over one or two axes."""
    rank = len(value.shape)
    return permute(value, kernel_axes(rank)) if 2 <= rank <= 4 else None


def depthwise_kernel(value: Expr) -> Expr | None:
    """That of a convolution over one axis, with one output for each channel."""
    return permute(value, depthwise_axes(3)) if value.shape[2:] == (1,) else None
