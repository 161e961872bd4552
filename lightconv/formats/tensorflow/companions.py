"""The graphs beside a checkpoint, which tell what its variables are for."""

from __future__ import annotations

from contextlib import suppress

from lightconv.core.blob import Blob
from lightconv.errors import SourceError
from lightconv.locate.folder import Folder
from lightconv.locate.source import Source


def describing_files(source: Source) -> dict[str, Blob]:
    """Those that exist of `meta`, `saved_model` and `keras_metadata`. This never raises.

    A file is unpacked only when it is opened, which can raise SourceError. For a mere listing,
    none is asked of a server.
    """
    if source.listing_only and not source.main.seeks_cheaply:
        return {}
    home = source.path.parent
    paths = {"meta": home / f"{source.stem}.meta"}
    if source.stem == "variables":
        above = home.parent if home.name else home / ".."
        paths["saved_model"] = above / "saved_model.pb"
        paths["keras_metadata"] = above / "keras_metadata.pb"
    files = {}
    for key, path in paths.items():
        with suppress(SourceError):
            if source.store.is_file(path):
                file = Folder(source.store, path.parent).deferred(path.name)
                file.check_crc32()
                files[key] = file
    return files
