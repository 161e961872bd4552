"""The link of the chain that converts a `tf_model.h5`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lightconv.core.catalog import Catalog
from lightconv.core.dtypes import BY_NAME
from lightconv.core.expression import Expr, combine, fill, permute, reshape
from lightconv.core.tensor import Span
from lightconv.errors import SourceError
from lightconv.families.pretrained.shipped import read_json_object
from lightconv.families.transformers.mapping import map_model
from lightconv.families.transformers.settings import Config
from lightconv.families.transformers.translation import Target, Translation
from lightconv.recipes.mapper import (
    Decision,
    Drop,
    Mapper,
    Misfit,
    Missing,
    Notice,
    Options,
    Output,
    Unmatched,
    Weights,
)

CONFIG = "config.json"
_ORIGIN = "transformers"


def mapper(weights: Weights) -> Mapper:
    """Raises SourceError unless TensorFlow's `save_pretrained` wrote the weights and a config."""
    return _TransformersMapper(weights)


def map_catalog(catalog: Catalog, config: Config, options: Options) -> tuple[Translation, Config]:
    """As `map_model`, for every tensor that is not training state."""
    return map_model(
        {name: tensor.shape for name, tensor in catalog.tensors.items() if not tensor.state},
        config,
        sharded=_has_names_of_shards(catalog),
        insist="convert" in options.get("unproven", ()),
    )


class _TransformersMapper:
    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        config = read_config(weights.catalog)
        self._translation, _ = map_catalog(weights.catalog, config, weights.options)

    def map(self, left: Sequence[str]) -> Iterator[Decision]:
        translation = self._translation
        keys = set(left)
        for name, target in translation.targets.items():
            if target.path in keys:
                yield Output(name, self._expression(target), _ORIGIN)
                yield from _counter_beside(name)
        yield from (Drop(key, why) for key, why in translation.dropped.items() if key in keys)
        yield from (
            Unmatched(key, why) for key, why in translation.unmatched.items() if key in keys
        )
        yield from (Misfit((), problem) for problem in translation.problems)
        yield from map(Missing, translation.missing)
        yield from map(Notice, translation.notices)

    def _expression(self, target: Target) -> Expr:
        permuted = permute(self._weights.value(target.path), target.arrangement.axes)
        arranged = reshape(permuted, target.arrangement.shape)
        return arranged if target.factor is None else combine("multiply", arranged, target.factor)


def _counter_beside(name: str) -> Iterator[Output]:
    """PyTorch's batch norm has a counter that Keras's lacks, and transformers asks for it."""
    layer, _, leaf = name.rpartition(".")
    if leaf == "running_mean":
        yield Output(f"{layer}.num_batches_tracked", fill(0, BY_NAME["int64"], ()), _ORIGIN)


def _has_names_of_shards(catalog: Catalog) -> bool:
    if catalog.format == "safetensors":
        return True
    payloads = (box.payload for tensor in catalog.tensors.values() for box in tensor.boxes)
    return len({payload.file.label for payload in payloads if isinstance(payload, Span)}) > 1


def has_saved_format(catalog: Catalog) -> bool:
    """Whether the weights are HDF5, or the safetensors that TensorFlow's classes could write."""
    return catalog.format == "hdf5" or catalog.metadata.get("format") == "tf"


def read_config(catalog: Catalog) -> Config:
    """Returns the saved model's config. Raises SourceError if this is no such model."""
    if not has_saved_format(catalog):
        raise SourceError(
            f"the recipe 'transformers' converts a tf_model.h5, and {catalog.label} has the format "
            f"{catalog.format}. Give the folder that save_pretrained wrote, or use another recipe."
        )
    if CONFIG not in catalog.side_files:
        raise SourceError(
            f"no config.json is beside {catalog.label}, and the recipe 'transformers' needs it to "
            "know the model. Put there the one that save_pretrained wrote."
        )
    return read_json_object(catalog.side_files[CONFIG])
