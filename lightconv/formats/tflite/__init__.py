"""TensorFlow Lite: a FlatBuffer of graphs, whose constant tensors are the weights."""

from __future__ import annotations

from lightconv.core.catalog import Catalog
from lightconv.locate.format import Format, Rank, Sample
from lightconv.locate.source import Source

_IDENTIFIER = b"TFL3"


def _sniff(sample: Sample) -> bool:
    """The identifier follows the offset of the root table."""
    return sample.head[4:8] == _IDENTIFIER


def _read(source: Source) -> Catalog:
    from lightconv.formats.tflite.reader import read

    return read(source)


FORMAT = Format(
    name="tflite", description="a TFLite model", rank=Rank.OTHER_MODEL, sniff=_sniff, read=_read
)
