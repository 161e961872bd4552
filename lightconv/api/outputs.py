"""Reading safetensors that stand in an output's place: for `--like`, `verify` and `--force`."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from lightconv import formats
from lightconv.core.catalog import Catalog
from lightconv.errors import SourceError
from lightconv.locate.kinds import Kind
from lightconv.locate.source import locate
from lightconv.writer.header import INDEX_NAME, SINGLE_NAME


def read_safetensors(path: Path, scratch: Callable[[], Path]) -> Catalog:
    # In the order in which transformers looks, whatever else the folder holds.
    entry_points = (path / name for name in (SINGLE_NAME, INDEX_NAME))
    source = locate(next((entry for entry in entry_points if os.path.isfile(entry)), path), scratch)
    if source.kind not in (Kind.SAFETENSORS, Kind.SHARD_INDEX):
        raise SourceError(
            f"{source.main.label} {source.kind.value} A safetensors file or folder is needed here."
        )
    return formats.read(source)
