"""TensorFlow Lite: a FlatBuffer of graphs, whose constant tensors are the weights."""

from __future__ import annotations

from lightconv.locate.format import Format, Rank, Sample, reader_in

_IDENTIFIER = b"TFL3"


def _sniff(sample: Sample) -> bool:
    """The identifier follows the offset of the root table."""
    return sample.head[4:8] == _IDENTIFIER


FORMAT = Format(
    name="tflite",
    description="a TFLite model",
    rank=Rank.OTHER_MODEL,
    sniff=_sniff,
    read=reader_in(f"{__name__}.reader"),
)
