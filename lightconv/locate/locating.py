"""From a typed path to a `Source`, through any archives on the way."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from lightconv.core import limits
from lightconv.core.blob import Blob
from lightconv.core.text import printable
from lightconv.errors import SourceError
from lightconv.locate.format import Found, Table
from lightconv.locate.search import Search, visible
from lightconv.locate.source import Source
from lightconv.storage.opening import open_archive
from lightconv.storage.signatures import is_archive
from lightconv.storage.store import Scratch, Store


def locate(
    typed: PurePath,
    store: Store,
    table: Table,
    scratch: Scratch,
    *,
    side_files: Sequence[str] = (),
    entry_points: Sequence[str] = (),
    listing_only: bool = False,
) -> Source:
    """Find the model that `typed` means, and the files near it that match the `side_files` globs.

    If `typed` is a folder or archive with a file named in `entry_points`, the first is the model.
    What has to be unpacked goes to `scratch()`. With `listing_only`, the model's other files are
    unpacked only if they are read. Raises SourceError if there is no model, or several.
    """
    if isinstance(typed, Path) and _is_special_file(typed):
        raise SourceError(f"{printable(typed)} is a pipe or device. Save it to a file first.")
    archives: dict[PurePath, Blob] = {}
    notices: list[str] = []
    while True:
        search = Search(store, table, scratch)
        archive = _archive_on_the_way(search, typed)
        if archive is None:
            found = search.resolve(_entry_point(store, typed, entry_points))
            notices += search.notices
            if found.format.read is not None:
                break
            archive = typed = found.path
        limits.ARCHIVE_NESTING.check(len(archives) + 1, str(archive))
        archives[archive] = store.blob(archive)
        archives[archive].copy_to_scratch()
        store = open_archive(archives[archive], archive, scratch)

    source = Source(replace(found, described_by=(*found.described_by, typed)), store, scratch)
    source.archives = archives
    source.notices = notices
    source.listing_only = listing_only
    beside = find_side_files(store, found, side_files)
    parts = [] if listing_only else found.format.find.parts(found, source.neighbours)
    files = source.fetch([*(found.path.with_name(name) for name in parts), *beside.values()])
    source.side_files = {name: files[path] for name, path in beside.items()}
    return source


def _is_special_file(path: Path) -> bool:
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _entry_point(store: Store, typed: PurePath, names: Sequence[str]) -> PurePath:
    """The first of these files in the folder `typed`, or in a wrapper in it; else `typed`."""
    if not names or not store.is_folder(typed):
        return typed
    entries = visible(store, typed)
    folders = [typed, *entries] if len(entries) == 1 else [typed]
    paths = (folder / name for folder in folders for name in names)
    return next(filter(store.is_file, paths), typed)


def _archive_on_the_way(search: Search, typed: PurePath) -> PurePath | None:
    """`typed` may be an archive, or go on inside one to choose among its models."""
    store = search.store
    file = next(filter(store.is_file, (typed, *typed.parents)), None)
    if file is None or search.is_raw_part(file) or not is_archive(store.head(file)):
        return None
    store.blob(file).copy_to_scratch()
    is_itself_a_model = file == typed and search.format_of(file) is not None
    return None if is_itself_a_model else file


def find_side_files(store: Store, found: Found, globs: Sequence[str]) -> dict[str, PurePath]:
    """The files that match `globs`, by name. One beside the weights wins over one further off."""
    if not globs:
        return {}
    folders = [found.path.parent]
    if folders[0].name == "variables":  # A SavedModel or TF Hub module.
        folders += [folders[0].parent / "assets", folders[0].parent]
    for folder in folders:  # A server may list no files, so they are asked for by name.
        store.look_for(folder, [glob.replace("*", "") for glob in globs])
    return {
        path.name: path
        for folder in reversed(folders)
        for path in store.children(folder)
        if any(fnmatchcase(path.name, glob) for glob in globs)
        and not path.name.startswith(".")
        and store.is_file(path)
    }
