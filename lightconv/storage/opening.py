"""Choosing the store for an archive. The libraries behind each are loaded only when needed."""

from __future__ import annotations

from pathlib import PurePath
from typing import TYPE_CHECKING

from lightconv.core.blob import Blob
from lightconv.storage.signatures import is_tar, is_zip
from lightconv.storage.store import Scratch

if TYPE_CHECKING:
    from lightconv.storage.archive import Archive


def open_archive(file: Blob, path: PurePath, scratch: Scratch, *, as_keys: bool = False) -> Archive:
    """List a zip, tar or gzipped tar. Its members get paths below `path`.

    With `as_keys`, a zip's names are taken as `ZipOfKeys` takes them.
    """
    head = file.head()
    if is_zip(head) and not is_tar(head):
        from lightconv.storage.zip_archive import ZipArchive, ZipOfKeys

        archive = (ZipOfKeys if as_keys else ZipArchive)(file, path, scratch)
        archive.check_names()
        return archive
    from lightconv.storage.tar_archive import TarArchive

    return TarArchive(file, path, scratch)
