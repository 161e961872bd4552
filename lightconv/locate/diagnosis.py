"""Telling what came in place of a model: an archive, an error page, a pointer, or nothing."""

from __future__ import annotations

from enum import Enum

from lightconv.storage.signatures import is_gzip, is_markup, is_tar, is_zip


class Kind(Enum):
    """Each value completes a sentence that begins with the file's name."""

    EMPTY = "is empty. Download or copy it again."
    LFS_POINTER = "is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository."
    WEB_PAGE = "is an HTML or XML page, probably a server's error message. Download it again."
    ZIP = "is a zip archive. Unpack it first."
    TAR = "is a tar archive. Unpack it first."
    GZIP = "is compressed with gzip. Decompress it first."
    OTHER_ARCHIVE = "is compressed with bzip2, xz, zstd, 7-Zip or RAR. Unpack it first."


_OTHER_ARCHIVES = (b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"Rar!")


def diagnose(head: bytes) -> Kind | None:
    """What a file with these first bytes is, if it is of any of these kinds."""
    if not head:
        return Kind.EMPTY
    if is_tar(head):
        return Kind.TAR
    if is_zip(head):
        return Kind.ZIP
    if is_gzip(head):
        return Kind.GZIP
    if head.startswith(_OTHER_ARCHIVES):
        return Kind.OTHER_ARCHIVE
    if head.startswith(b"version https://git-lfs"):
        return Kind.LFS_POINTER
    if is_markup(head):
        return Kind.WEB_PAGE
    return None
