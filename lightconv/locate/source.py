"""The outcome of locating: one checkpoint, with its files ready to be read."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lightconv.core.blob import Blob
from lightconv.core.text import printable
from lightconv.errors import SourceError
from lightconv.locate.kinds import Kind
from lightconv.locate.search import V1_SHARD, Found, Search
from lightconv.locate.side_files import find_side_files
from lightconv.locate.tree import Disk, Tree, folded

_ARCHIVES = (Kind.ZIP, Kind.TAR, Kind.GZIP)


@dataclass(frozen=True)
class Source:
    """A checkpoint's files, and what was learnt while finding them."""

    kind: Kind
    prefix: Path
    stem: str
    """What the names of its files begin with."""
    main: Blob
    parts: dict[str, Blob]
    """The checkpoint's files that exist, by name."""
    neighbours: list[str]
    """The names of all files in its folder, among which a renamed part may be."""
    side_files: dict[str, Blob]
    """Configs and vocabularies that came with it, by name."""
    originals: list[Path]
    """Every file of the user's that must not be replaced."""
    notices: list[str]
    tree: Tree
    """Where it was found, for listing and fetching more files."""
    ignores_case: bool
    """Whether its folder takes names that differ only in case for the same."""

    def listed_name(self, name: str) -> str | None:
        """How its folder spells the file that `name` would open, or None if there is none."""
        return self._listed_names.get(folded(name) if self.ignores_case else name)

    def part(self, name: str) -> Blob | None:
        return self.parts.get(self.listed_name(name) or name)

    @cached_property
    def _listed_names(self) -> dict[str, str]:
        return {folded(name) if self.ignores_case else name: name for name in self.neighbours}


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
    ignores_case = _ignores_case(tree, found.path, neighbours)
    others = [path for path in neighbours if path != found.path]
    parts = [path for path in others if _is_part(path.name, found, ignores_case)]
    if archive and listing_only and found.is_bundle:
        parts = []
    beside = find_side_files(tree, found, side_files)
    files = tree.fetch([found.path, *parts, *beside.values()])
    described_by = [
        found.path.with_name(f"{found.stem}.meta"),
        found.path.parent / "checkpoint",
        typed,
    ]
    return Source(
        kind=found.kind,
        prefix=found.prefix,
        stem=found.stem,
        main=files[found.path],
        parts={path.name: files[path] for path in (found.path, *parts)},
        neighbours=[path.name for path in neighbours],
        side_files={name: files[path] for name, path in beside.items()},
        originals=[archive] if archive else [*files, *described_by],
        notices=search.notices,
        tree=tree,
        ignores_case=ignores_case,
    )


def _tree_of(typed: Path, scratch: Callable[[], Path]) -> tuple[Tree, Path | None]:
    """`typed` may be an archive, or go on inside one to choose among its checkpoints."""
    disk = Disk()
    file = next((path for path in (typed, *typed.parents) if disk.is_file(path)), None)
    if file is None and os.path.exists(typed) and not disk.is_folder(typed):
        raise SourceError(f"{printable(typed)} is a pipe or device. Save it to a file first.")
    if file is None or ".data-" in file.name or (kind := disk.kind(file)) not in _ARCHIVES:
        return disk, None
    from lightconv.storage.archive import Archive  # Slow to load, and seldom needed.

    return Archive(file, kind, scratch), file


def _ignores_case(tree: Tree, file: Path, neighbours: list[Path]) -> bool:
    """Whether `file` also answers to a spelling that its folder does not list."""
    other = file.name.swapcase()
    return tree.is_file(file.with_name(other)) and all(path.name != other for path in neighbours)


def _is_part(name: str, found: Found, ignores_case: bool) -> bool:
    stem = found.stem
    if ignores_case:
        name, stem = folded(name), folded(stem)
    if found.kind is Kind.SHARD_INDEX:
        return name.endswith(".safetensors")
    if found.kind is not Kind.TABLE:
        return False
    if name.startswith(f"{stem}.data-"):
        return True
    is_sharded_v1 = V1_SHARD.search(found.path.name) is not None
    return is_sharded_v1 and name != stem and V1_SHARD.sub("", name) == stem
