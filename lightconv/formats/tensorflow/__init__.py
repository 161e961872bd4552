"""TensorFlow's own files: bundles, V1 checkpoints and graphs."""

from __future__ import annotations

from lightconv.core.catalog import Catalog
from lightconv.formats.tensorflow import starts
from lightconv.formats.tensorflow.finder import CheckpointFinder
from lightconv.locate.format import Format, Rank, Sample
from lightconv.locate.source import Source


def _is_checkpoint(sample: Sample) -> bool:
    """Its end tells a table whose start is damaged, and its start one that is cut short."""
    return starts.is_table(sample.head) or sample.ends_with(starts.TABLE_MAGIC)


def _read_checkpoint(source: Source) -> Catalog:
    from lightconv.formats.tensorflow.table import holds_v1

    if holds_v1(source.main):
        from lightconv.formats.tensorflow.v1 import read
    else:
        from lightconv.formats.tensorflow.bundle import read
    return read(source)


def _is_graph(sample: Sample) -> bool:
    return starts.is_graph(sample.head) and not starts.is_meta_graph(sample.head)


def _read_graph(source: Source) -> Catalog:
    from lightconv.formats.tensorflow.graph import read

    return read(source)


CHECKPOINT = Format(
    name="checkpoint",
    description="a TensorFlow checkpoint",
    rank=Rank.CHECKPOINT,
    sniff=_is_checkpoint,
    find=CheckpointFinder(),
    read=_read_checkpoint,
)
GRAPH = Format(
    name="graphdef",
    description="a TensorFlow graph",
    rank=Rank.SINGLE_FILE,
    sniff=_is_graph,
    read=_read_graph,
)
