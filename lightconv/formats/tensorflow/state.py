"""The `checkpoint` state file, which names the newest checkpoint of a training folder."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import PurePath

from google.protobuf import text_format

from lightconv.core.blob import HEAD_SIZE
from lightconv.core.text import quote
from lightconv.formats.tensorflow import names, starts
from lightconv.formats.tensorflow.state_pb2 import CheckpointState
from lightconv.locate.format import Found, Search
from lightconv.storage.store import Store

ByPrefix = Callable[[PurePath, str], Found | None]
"""Gives the checkpoint in a folder that has a prefix, if there is one."""


def follow(
    search: Search, state_file: PurePath, candidates: list[Found], by_prefix: ByPrefix
) -> Found | None:
    """The checkpoint that `state_file` names, or one of that name beside it.

    If there is neither, a notice says so. Raises SourceError if only its data shards are there.
    """
    folder = state_file.parent
    parts = _newest_checkpoint(_content(search.store, state_file))
    if parts is None:
        search.notices.append(f"Ignored the state file {quote(state_file)}, which does not parse.")
        return None
    *subfolders, last = parts
    # The prefix "folder/" is recorded as it is, or as "." if the path was made relative.
    stems = ["", "."] if last == "." else [last]
    if _stays_inside(parts):
        for stem in stems:
            if found := by_prefix(folder.joinpath(*subfolders), stem):
                return found

    stems.append(names.V1_SHARD.sub("", stems[0]))
    beside = [found for found in candidates if found.path.parent == folder]
    found = next((found for stem in stems for found in beside if found.stem == stem), None)
    if found is None and last and _stays_inside([last]):
        # Hidden files, and those that a server does not list, are not among the candidates.
        found = by_prefix(folder, last)

    named = quote("/".join(parts))
    if found:
        search.notices.append(
            f"The state file names {named}; took {quote(found.prefix.name)} beside it."
        )
        return found
    for stem in stems:
        if names.has_data(search.store, folder, stem):
            # An older save is no substitute for it.
            raise names.missing_index(search.store, folder, stem)
    search.notices.append(
        f"The state file names {named}, which is not here; took the only one that is."
    )
    return None


def _stays_inside(parts: list[str]) -> bool:
    """A path inside a file must not lead out of that file's folder."""
    is_absolute = "" in parts[:-1] or any(":" in part for part in parts)
    return not is_absolute and ".." not in parts


def _content(store: Store, state_file: PurePath) -> bytes:
    """Its text, or as much of it as is cheap to get; nothing if it is no state file."""
    head = store.head(state_file)
    if not starts.is_state_file(head):
        return b""
    if store.size(state_file) <= HEAD_SIZE:
        return head
    if store.is_in_place(state_file):
        return store.blob(state_file).read_all()
    return head.rpartition(b"\n")[0]  # The newest checkpoint is on the first line.


def _newest_checkpoint(content: bytes) -> list[str] | None:
    """The components of the path that it names, or None if it does not parse."""
    state = CheckpointState()
    try:
        text_format.Merge(content.decode("utf-8-sig"), state)
    except (text_format.ParseError, ValueError):
        return None
    # The path is from the publisher's machine, which may have been Windows.
    path = state.model_checkpoint_path.decode("utf-8", "surrogateescape")
    return re.split(r"[/\\]", path) if path else None
