"""The weights that a checkpoint's model has, and that are not among its numbers."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

from lightconv.core.catalog import Catalog, Unread
from lightconv.core.names import VARIABLE_SUFFIX
from lightconv.errors import SourceError

_OPAQUE = {
    "string": re.compile(r".*(?:/\.ATTRIBUTES/py_state|(?:boosted_trees|ensemble).*_serialized)"),
    "variant": re.compile(rf".*{re.escape(VARIABLE_SUFFIX)}"),
}
"""By dtype, the keys of what may hold weights. Other text is a config, and other variants are the
positions of input pipelines."""
_OTHER_NORM = re.compile(r"(?:layer|group|instance|rms)_?norm|(?<![a-z])ln(?![a-z])", re.IGNORECASE)
_LOST = (
    "Keras 3 leaves layers in a list or dict out of a tf.train.Checkpoint, so a batch norm there "
    "has no statistics; save with model.export() or model.save_weights()"
)


def find(catalog: Catalog) -> Iterator[tuple[str, Unread]]:
    """Each by its key, or by the name that it would have."""
    for key, tensor in catalog.tensors.items():
        opaque = _OPAQUE.get(tensor.dtype.name)
        if opaque and opaque.fullmatch(key):
            yield key, Unread(f"a serialized object in a {tensor.dtype.name}, which is not read")
    if any("/_trainable_variables/" in key for key in catalog.tensors):
        with suppress(SourceError):  # Whatever needs the graph reports its damage.
            yield from _lost_statistics(catalog)


def _lost_statistics(catalog: Catalog) -> Iterator[tuple[str, Unread]]:
    """An optimizer holds only what it trains, which is all that is left of such a layer."""
    graph = catalog.object_graph()
    if not graph:
        return
    in_model = graph.paths(catalog.tensors, avoiding="_trainable_variables")
    names = set(graph.full_names.values())
    for key, name in graph.full_names.items():
        layer, _, leaf = name.rpartition("/")
        is_stranded = key not in in_model and leaf in ("gamma", "beta")
        if is_stranded and not _OTHER_NORM.search(layer.rpartition("/")[2]):
            for statistic in (f"{layer}/moving_mean", f"{layer}/moving_variance"):
                if statistic not in names:
                    yield statistic, Unread(_LOST)
