"""Telling by its first bytes what is no model: an archive, an error page, a pointer, or nothing."""

from __future__ import annotations

import re
from enum import Enum

TAR_RECORD = 512
_TAR_MAGIC = slice(257, 262)
_TAR_CHECKSUM = slice(148, 156)
MOST_ZIP_PADDING = 3
"""MediaPipe pads the front of a zip with zeros, so that its first member is aligned."""
_ZIP_START = re.compile(rb"\0{0,%d}PK(?:\x03\x04|\x05\x06)" % MOST_ZIP_PADDING)
_FIRST_TAG = re.compile(rb"(?:\xef\xbb\xbf)?\s*<[!?a-zA-Z]")


def is_zip(head: bytes) -> bool:
    return _ZIP_START.match(head) is not None


def is_gzip(head: bytes) -> bool:
    return head.startswith(b"\x1f\x8b\x08")


def is_tar(head: bytes) -> bool:
    """Whether `head` begins with a tar header. The oldest kind has a checksum but no magic."""
    return head[_TAR_MAGIC] == b"ustar" or has_tar_checksum(head)


def has_tar_checksum(head: bytes) -> bool:
    field = head[_TAR_CHECKSUM]
    octal = re.fullmatch(rb" *([0-7]+)[\0 ]*", field)
    if octal is None or len(head) < TAR_RECORD:
        return False
    # The checksum counts its own field as spaces.
    expected = sum(head[:TAR_RECORD]) - sum(field) + ord(" ") * len(field)
    return int(octal[1], 8) == expected


def is_archive(head: bytes) -> bool:
    """Whether a file is of a kind that is searched for a model."""
    return is_tar(head) or is_zip(head) or is_gzip(head)


def is_markup(head: bytes) -> bool:
    """Whether a file begins as HTML or XML does."""
    return _FIRST_TAG.match(head) is not None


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
