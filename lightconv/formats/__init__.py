"""The table of formats. Each lists a model's tensors and seeks over their data.

A new format is a module or folder that defines a `Format`, and a row here. Every command imports
those modules, so each loads its reader, and the libraries behind it, only when it is called.
"""

from __future__ import annotations

from lightconv.core.catalog import Catalog, Unread
from lightconv.errors import SourceError
from lightconv.formats import (
    jax,
    keras,
    npz,
    pickle,
    pytorch,
    safetensors,
    task,
    tensorflow,
    tfjs,
    tflite,
)
from lightconv.formats.lookalikes import LOOKALIKES
from lightconv.locate.format import FormatTable, Source
from lightconv.locate.shard_index import OTHER_SHARDS

FORMATS = [
    # A file is of the first format that it fits. A safetensors file can end like any other.
    safetensors.FORMAT,
    tflite.FORMAT,
    tensorflow.CHECKPOINT,
    pickle.FORMAT,
    tensorflow.SAVED_MODEL,
    tensorflow.GRAPH,
    safetensors.INDEX,
    keras.KERAS,
    keras.HDF5,
    keras.INDEX,
    pytorch.FORMAT,
    pytorch.INDEX,
    npz.FORMAT,
    tfjs.FORMAT,
    task.FORMAT,
    jax.ORBAX,
    jax.FLAX,
    jax.INDEX,
]


def table() -> FormatTable:
    """What the search needs to know of all formats."""
    return FormatTable(formats=FORMATS, lookalikes=LOOKALIKES)


def read(source: Source) -> Catalog:
    """List the tensors of a model that was located. Raises SourceError if it cannot be listed."""
    assert source.format.read, "the search goes on inside an archive of models"
    try:
        catalog = source.format.read(source)
    except SourceError:
        source.check_members()  # A failed checksum is the better explanation.
        raise
    source.check_small_members(catalog)
    catalog.notices[:0] = source.notices
    if source.lacks:
        catalog.unread[OTHER_SHARDS] = Unread(source.lacks, prefix="")
    return catalog
