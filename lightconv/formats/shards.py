"""Saying what is wrong with one file of a checkpoint that has several."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from itertools import islice

from lightconv.core.blob import Blob
from lightconv.core.text import MOST_LISTED, nearest, printable, quote
from lightconv.errors import SourceError
from lightconv.locate.kinds import Kind
from lightconv.locate.source import Source
from lightconv.locate.tree import kind_of


def file_named(source: Source, name: str) -> Blob:
    return source.part(name) or Blob(source.prefix.parent / name)


def faults(source: Source, ends: Iterable[tuple[str, int | None]]) -> list[SourceError]:
    """What is wrong with these files, each given with the byte that it must reach, if known."""
    found = (_fault(source, name, needed) for name, needed in ends)
    return list(islice(filter(None, found), MOST_LISTED))


def require(source: Source, names: Iterable[str]) -> None:
    """For formats that cannot even be listed without all their shards."""
    if found := faults(source, ((name, None) for name in names)):
        raise SourceError("\n".join(map(str, found)))


def _fault(source: Source, name: str, needed: int | None) -> SourceError | None:
    """Why the file `name` cannot be the shard that ends at byte `needed`, if it cannot."""
    if source.listed_name(name) is None:
        return _missing(source, name)
    file = source.part(name)
    if file is None:
        return None  # It was left in its archive, because only the listing is wanted.
    try:
        size = os.path.getsize(file.path)
        kind = None if size == needed else kind_of(file)
    except OSError as error:
        return file.unreadable(error)
    except SourceError as error:
        return error
    short = needed is None or size < needed
    if kind is Kind.LFS_POINTER or (kind is Kind.WEB_PAGE and (short or _is_text(file))):
        return SourceError(f"{file.label} {kind.value}")
    if needed and size < needed:
        cut = file.truncated(size, needed)
        return type(cut)(f"{cut} (The file is empty.)") if kind is Kind.EMPTY else cut
    return SourceError(f"{file.label} {kind.value}") if kind is Kind.EMPTY else None


def _is_text(file: Blob) -> bool:
    """Tensor data can begin like a tag by chance, but does not go on like one."""
    with file.open() as handle:
        return handle.read(0, min(handle.size, 64)).isascii()


def _missing(source: Source, name: str) -> SourceError:
    # A browser or a user renames the start or the end of a name; the shard number survives.
    number = re.findall(r"\d{5,}-of-\d{5,}", name)[-1:] or [name]
    near = [other for other in source.neighbours if number[0] in other]
    remedy = "Download it into the same folder."
    if close := nearest(name, near) or next(iter(near), None):
        remedy = f"If {quote(close)} is that file, rename it; otherwise download it."
    return SourceError(f"{printable(source.prefix.parent / name)} is missing. {remedy}")
