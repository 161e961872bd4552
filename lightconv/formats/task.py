"""MediaPipe's `.task`: a zip of TFLite models, or of further tasks, which is searched for one."""

from __future__ import annotations

from lightconv.locate.format import Format, Rank, Sample


def _sniff(sample: Sample) -> bool:
    """A task has no folders, whereas a zipped download nearly always has one."""
    is_flat = not any("/" in name for name in sample.members)
    return is_flat and any(name.endswith((".tflite", ".task")) for name in sample.members)


FORMAT = Format(
    name="task", description="a MediaPipe task", rank=Rank.OTHER_MODEL, sniff=_sniff, read=None
)
