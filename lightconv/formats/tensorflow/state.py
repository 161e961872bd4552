"""The `checkpoint` state file, which names the newest checkpoint of a training folder."""

from __future__ import annotations

import re

from google.protobuf import text_format

from lightconv.formats.tensorflow.state_pb2 import CheckpointState


def newest_checkpoint(content: bytes) -> list[str] | None:
    """The components of the path that it names, or None if it does not parse."""
    state = CheckpointState()
    try:
        text_format.Merge(content.decode("utf-8-sig"), state)
    except (text_format.ParseError, ValueError):
        return None
    # The path is from the publisher's machine, which may have been Windows.
    path = state.model_checkpoint_path.decode("utf-8", "surrogateescape")
    return re.split(r"[/\\]", path) if path else None
