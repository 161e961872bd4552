"""From what a caller names to a catalog: a source, or safetensors in an output's place."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from lightconv import formats
from lightconv.api import arguments
from lightconv.core.catalog import Catalog
from lightconv.errors import SourceError
from lightconv.locate.locating import locate
from lightconv.locate.source import Source
from lightconv.storage.local import LocalStore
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
    found = locate(
        typed,
        LocalStore(),
        formats.table(),
        scratch,
        side_files=side_files,
        listing_only=listing_only,
    )
    return found, formats.read(found)


def read_safetensors(path: Path, scratch: Callable[[], Path]) -> Catalog:
    """List the tensors of an output: a safetensors file, or a model folder."""
    # In the order in which transformers looks, whatever else the folder holds.
    entry_points = (path / name for name in (SINGLE_NAME, INDEX_NAME))
    entry_point = next(filter(os.path.isfile, entry_points), path)
    source = locate(entry_point, LocalStore(), formats.table(), scratch)
    if source.format.name != "safetensors":
        raise SourceError(
            f"{source.main.label} is {source.format.description}. "
            "A safetensors file or folder is needed here."
        )
    return formats.read(source)
