"""The outcome of locating: one model, with its files ready to be read."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path, PurePath

from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog
from lightconv.core.checksum import CRC32
from lightconv.core.limits import MiB
from lightconv.core.tensor import Span
from lightconv.core.text import printable
from lightconv.locate.folder import Folder
from lightconv.locate.format import Found
from lightconv.storage.opening import open_archive
from lightconv.storage.store import Scratch, Store

_CHECKED_AT_ONCE = 16 * MiB
"""A larger member waits until tensors are read, so that listing stays quick."""


class Source:
    """A model's files, and what was learnt while finding them."""

    def __init__(self, found: Found, store: Store, scratch: Scratch) -> None:
        self._found = found
        self.scratch = scratch
        self._unzipped: dict[Blob, Folder] = {}
        self.format = found.format
        self.path = found.path
        """The path of `main`."""
        self.prefix = found.prefix
        self.stem = found.stem
        """What the names of its files begin with."""
        self.lacks = found.lacks
        """A clause on why these files are only a part of their model, if they are."""
        self.label = printable(found.prefix)
        self.store = store
        """Where it was found, for listing and fetching more files."""
        self.folder = Folder(store, found.path.parent)
        """The files beside `main`."""
        self.side_files: dict[str, Blob] = {}
        """Configs and vocabularies that came with it, by name."""
        self.notices: list[str] = []
        self.listing_only = False
        """Whether the caller wants the list of tensors, and probably none of their data."""
        self.archives: dict[PurePath, Blob] = {}
        """The archives that it lies in, from the outermost."""

    @property
    def main(self) -> Blob:
        """The file to open first."""
        if self.path not in self.folder.fetched:
            self.fetch([])
        return self.folder.fetched[self.path]

    @property
    def neighbours(self) -> list[str]:
        """The names of all files in its folder."""
        return self.folder.neighbours

    @property
    def parts(self) -> set[str]:
        """The names of the files in its folder that were fetched for its reader."""
        side_files = self.side_files.values()
        return {path.name for path, blob in self.folder.fetched.items() if blob not in side_files}

    @property
    def blobs(self) -> list[Blob]:
        """All that was fetched for it so far."""
        members = [blob for folder in self._unzipped.values() for blob in folder.fetched.values()]
        return [*self.archives.values(), *self.folder.fetched.values(), *members]

    @property
    def originals(self) -> list[Path]:
        """Every file of the user's that must not be replaced."""
        paths = [*self.archives][:1] or [*self.folder.fetched, *self._found.described_by]
        return [path for path in paths if isinstance(path, Path)]

    def fetch(self, others: Sequence[PurePath]) -> dict[PurePath, Blob]:
        """Fetch `main` and `others`, in one pass over an archive."""
        files = self.store.fetch([self.path, *others])
        self.folder.fetched |= files
        return files

    def unzipped(self, file: Blob | None = None, *, as_keys: bool = False) -> Folder:
        """The members of a zip: `main`, or a `file` that `folder` handed out.

        With `as_keys`, names that are equal only as paths stay apart, and are percent-encoded.
        """
        file = file or self.main
        if file not in self._unzipped:
            path = next(path for path, blob in self.folder.fetched.items() if blob is file)
            file.copy_to_scratch()
            archive = open_archive(file, path, self.scratch, as_keys=as_keys)
            self._unzipped[file] = Folder(archive, path)
        return self._unzipped[file]

    def check_members(self) -> None:
        """Raise DamagedError if a zip member that was fetched fails its CRC-32."""
        for blob in reversed(self.blobs):  # The innermost is the most exact.
            blob.check_crc32()

    def check_small_members(self, catalog: Catalog) -> None:
        """Likewise, but leave the large ones to the engine, as `catalog.unchecked`.

        A member whose CRC-32 is already a tensor's checksum is checked when that tensor is read.
        """
        members = [blob for blob in self.blobs if blob.crc32 is not None]
        if not members:
            return
        checksums = [box.checksum for tensor in catalog.tensors.values() for box in tensor.boxes]
        spans = filter(None, [*checksums, *catalog.unchecked])
        covered = {span.file for span in spans if span.algorithm == CRC32 and span.offset == 0}
        for blob in members:
            if blob in covered:
                continue
            if blob.size <= _CHECKED_AT_ONCE:
                blob.check_crc32()
            else:
                catalog.unchecked.append(Span(blob, 0, blob.size, blob.crc32, CRC32))
