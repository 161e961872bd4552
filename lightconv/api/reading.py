"""From what a caller names to a catalog: a source, or safetensors in an output's place."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from lightconv import formats
from lightconv.api import arguments
from lightconv.core.catalog import Catalog
from lightconv.errors import SourceError
from lightconv.locate.kinds import Kind
from lightconv.locate.source import Source, locate
from lightconv.writer.header import INDEX_NAME, SINGLE_NAME


def read_source(
    source: arguments.PathLike,
    scratch: Callable[[], Path],
    *,
    side_files: Sequence[str] = (),
    listing_only: bool = False,
) -> tuple[Source, Catalog]:
    """Find the model that `source` means, and list its tensors.

    What has to be unpacked goes to `scratch()`. With `listing_only`, a bundle's data is not.
    """
    typed = arguments.path(source, "SOURCE")
    found = locate(typed, scratch, side_files=side_files, listing_only=listing_only)
    return found, formats.read(found)


def read_safetensors(path: Path, scratch: Callable[[], Path]) -> Catalog:
    """List the tensors of an output: a safetensors file, or a model folder."""
    # In the order in which transformers looks, whatever else the folder holds.
    entry_points = (path / name for name in (SINGLE_NAME, INDEX_NAME))
    source = locate(next((entry for entry in entry_points if os.path.isfile(entry)), path), scratch)
    if source.kind not in (Kind.SAFETENSORS, Kind.SHARD_INDEX):
        raise SourceError(
            f"{source.main.label} {source.kind.value} A safetensors file or folder is needed here."
        )
    return formats.read(source)
