"""TensorFlow's own files: bundles, V1 checkpoints and graphs."""

from __future__ import annotations

from lightconv.core.catalog import Catalog
from lightconv.formats.tensorflow import starts
from lightconv.formats.tensorflow.finder import CheckpointFinder, SavedModelFinder
from lightconv.locate.format import Format, Rank, Sample, Source, reader_in


def _is_checkpoint(sample: Sample) -> bool:
    """Its end tells a table whose start is damaged, and its start one that is cut short."""
    return starts.is_table(sample.head) or sample.ends_with(starts.TABLE_MAGIC)


def _read_checkpoint(source: Source) -> Catalog:
    from lightconv.formats.tensorflow.table import holds_v1  # It loads protobuf.

    return reader_in(f"{__name__}.{'v1' if holds_v1(source.main) else 'bundle'}")(source)


def _is_graph(sample: Sample) -> bool:
    return starts.is_graph(sample.head) and not starts.is_meta_graph(sample.head)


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
    read=reader_in(f"{__name__}.constants"),
)
SAVED_MODEL = Format(
    name="graphdef",
    description="a SavedModel's graph",
    rank=Rank.ARRAYS,
    sniff=lambda sample: starts.is_saved_model(sample.head),
    find=SavedModelFinder(),
    read=GRAPH.read,
    may_hold_no_weights=True,
)
