"""The outcome of locating: one checkpoint, with its files ready to be read."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from lightconv.errors import SourceError
from lightconv.files import File
from lightconv.locate.kinds import Kind
from lightconv.locate.search import V1_SHARD, Found, Search
from lightconv.locate.side_files import find_side_files
from lightconv.locate.tree import Disk, Tree
from lightconv.text import printable

_ARCHIVES = (Kind.ZIP, Kind.TAR, Kind.GZIP)


class Source(NamedTuple):
    kind: Kind
    prefix: Path
    main: File
    parts: dict[str, File]
    """The checkpoint's files that exist, by name."""
    neighbours: list[str]
    """The names of all files in its folder, among which a renamed part may be."""
    side_files: dict[str, File]
    """Configs and vocabularies that came with it, by name."""
    originals: list[Path]
    """Every file of the user's that must not be replaced."""
    notices: list[str]


def locate(
    typed: Path,
    scratch: Callable[[], Path],
    *,
    side_files: Sequence[str] = (),
    listing_only: bool = False,
) -> Source:
    """Find the checkpoint, and the `side_files` globs near it. Archives unpack to `scratch()`."""
    tree, archive = _tree_of(typed, scratch)
    search = Search(tree)
    found = search.resolve(typed)
    neighbours = [path for path in tree.children(found.path.parent) if tree.is_file(path)]
    parts = [path for path in neighbours if path != found.path and _is_part(path.name, found)]
    if archive and listing_only and found.path.suffix == ".index":
        parts = []
    beside = find_side_files(tree, found, side_files)
    files = tree.fetch([found.path, *parts, *beside.values()])
    described_by = [Path(f"{found.prefix}.meta"), found.path.parent / "checkpoint", typed]
    return Source(
        found.kind,
        found.prefix,
        files[found.path],
        {path.name: files[path] for path in (found.path, *parts)},
        [path.name for path in neighbours],
        {name: files[path] for name, path in beside.items()},
        [archive] if archive else [*files, *described_by],
        search.notices,
    )


def _tree_of(typed: Path, scratch: Callable[[], Path]) -> tuple[Tree, Path | None]:
    """`typed` may be an archive, or go on inside one to choose among its checkpoints."""
    disk = Disk()
    file = next((path for path in (typed, *typed.parents) if disk.is_file(path)), None)
    if file is None and os.path.exists(typed) and not disk.is_folder(typed):
        raise SourceError(f"{printable(typed)} is a pipe or device. Save it to a file first.")
    if file is None or ".data-" in file.name or (kind := disk.kind(file)) not in _ARCHIVES:
        return disk, None
    from lightconv.locate.archive import Archive  # Slow to load, and seldom needed.

    return Archive(file, kind, scratch), file


def _is_part(name: str, found: Found) -> bool:
    if found.kind is Kind.SHARD_INDEX:
        return name.endswith(".safetensors")
    prefix = found.prefix.name
    is_shard = name.startswith(f"{prefix}.data-") or (
        found.path != found.prefix and V1_SHARD.sub("", name) == prefix != name
    )
    return found.kind is Kind.TABLE and is_shard
