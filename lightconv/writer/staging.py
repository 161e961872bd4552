"""Writing files to completion under a temporary name."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError, safe_open

from lightconv.core.text import printable
from lightconv.errors import OutputError
from lightconv.storage.disk import DiskFile, unwritable
from lightconv.writer.header import Shard

_LONGEST_HEADER_TO_TRY = 2 << 20
"""About 20,000 tensors. The library takes ten times a header's size in memory to parse it."""


@contextmanager
def staged_shard(path: Path, shard: Shard, label: Path) -> Iterator[DiskFile]:
    """A file with its header in place, for the caller to fill with the tensors."""
    with DiskFile(path, shard.nbytes, label) as file:
        file.write([0], memoryview(shard.header))
        yield file
        file.sync()
    if len(shard.header) <= _LONGEST_HEADER_TO_TRY:
        _open_as_users_will(path, label)


def stage_side_file(path: Path, content: bytes, label: Path) -> None:
    """Write a whole file, and any subfolders that its name has, as `1_Pooling/config.json` does."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise unwritable(label, error) from error
    with DiskFile(path, len(content), label) as file:
        file.write([0], memoryview(content))
        file.sync()


def _open_as_users_will(path: Path, label: Path) -> None:
    try:
        with safe_open(path, "numpy"):
            pass
    except (MemoryError, OSError):
        pass  # The library maps the whole file, for which the address space may be too short.
    except SafetensorError as error:
        raise OutputError(
            f"the safetensors library rejects what was written for {printable(label)}: "
            f"{printable(error)}. Nothing was kept. Please report this."
        ) from error
