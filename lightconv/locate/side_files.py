"""Finding the configs and vocabularies that came with a checkpoint."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import PurePath

from lightconv.locate.format import Found
from lightconv.storage.store import Store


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
