"""Choosing the store for an archive. Each takes 5 ms to import, so that waits until needed."""

from __future__ import annotations

from pathlib import PurePath

from lightconv.core.blob import Blob
from lightconv.storage.signatures import is_tar, is_zip
from lightconv.storage.store import Scratch, Store


def open_archive(file: Blob, path: PurePath, scratch: Scratch, *, as_keys: bool = False) -> Store:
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
