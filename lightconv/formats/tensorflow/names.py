"""How TensorFlow names the files of a checkpoint."""

from __future__ import annotations

import re
from pathlib import PurePath

from lightconv.core.text import did_you_mean, printable
from lightconv.errors import SourceError
from lightconv.storage.store import Store

INDEX = ".index"
STATE_FILE = "checkpoint"
V1_SHARD = re.compile(r"-(\d{5}|\?{5})-of-(\d{5})$")
DATA_SHARD = re.compile(r"\.data-\d{5,}-of-\d{5,}")
_BUNDLE_PART = re.compile(r"\.(?:index|meta|data-\d{5,}-of-\d{5,}.*)?$")


def stem_of(name: str) -> str:
    """The prefix that any file of a bundle was saved under, as `ckpt` for `ckpt.meta`."""
    return _BUNDLE_PART.sub("", name)


def has_data(store: Store, folder: PurePath, stem: str) -> bool:
    """Whether `folder` holds a data shard of the bundle with this prefix."""
    return any(path.name.startswith(f"{stem}.data-") for path in store.children(folder))


def missing_index(store: Store, folder: PurePath, stem: str) -> SourceError:
    index = folder / f"{stem}{INDEX}"
    indexes = [path.name for path in store.children(folder) if INDEX in path.name]
    return SourceError(
        f"{printable(index)} is missing, and the data shards cannot be read without it. "
        f"Download it too.{did_you_mean(index.name, indexes)}"
    )
