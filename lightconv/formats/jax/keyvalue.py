"""Where Orbax keeps the metadata and chunks of its arrays: a file for each, or an OCDBT database.

tensorstore decodes the database's nodes, and is handed each in memory. It never gets a path, so
a checkpoint cannot lead it anywhere, and may lie in an archive or on a server.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Protocol
from urllib.parse import unquote

import tensorstore

from lightconv.core import limits
from lightconv.core.blob import Blob, InMemory
from lightconv.core.text import decode_name
from lightconv.formats.jax.folders import MANIFEST
from lightconv.locate.folder import Folder


class KeyValueStore(Protocol):
    is_complete: bool
    """Whether a key that is absent was never written, and cannot have been lost."""

    def find(self, keys: Iterable[str]) -> Mapping[str, Blob]:
        """The values of those keys that exist. One call may cost a pass over an archive."""


class Files:
    """Each key is a file below `start`, which is a subfolder's name with its slash, or empty."""

    is_complete = False

    def __init__(self, folder: Folder, start: str) -> None:
        self._folder = folder
        self._start = start

    def find(self, keys: Iterable[str]) -> Mapping[str, Blob]:
        files = self._folder.fetch(filter(self._folder.has, (self._start + key for key in keys)))
        return {name.removeprefix(self._start): file for name, file in files.items()}


class Ocdbt:
    """A checksummed B+tree, whose values lie in its leaves or in ranges of data files.

    Raises SourceError if a file of the tree is missing, damaged or outside the folder.
    """

    is_complete = True

    def __init__(self, folder: Folder, start: str) -> None:
        self._folder = folder
        self._start = start
        self._manifest = folder.blob(start + MANIFEST)
        self._inline: dict[str, Blob] = {}
        self._locations: dict[str, str] = {}
        self._nodes_seen: set[str] = set()

        manifest = _decoded(self._manifest, MANIFEST, node=None)
        root = manifest["versions"][-1]["root"] if manifest["versions"] else {}
        level = {root["location"]: b""} if "location" in root else {}
        while level:
            level = self._read_level(level)

    def find(self, keys: Iterable[str]) -> Mapping[str, Blob]:
        wanted = list(keys)
        ranges = self._ranges(
            {key: self._locations[key] for key in wanted if key in self._locations}
        )
        return {key: self._inline[key] for key in wanted if key in self._inline} | ranges

    def _read_level(self, prefixes: Mapping[str, bytes]) -> dict[str, bytes]:
        """Note the values of these nodes, and return their children with what their keys share."""
        if not self._nodes_seen.isdisjoint(prefixes):
            raise self._manifest.damaged("its tree has a circle")
        self._nodes_seen.update(prefixes)
        children = {}
        for location, node in self._ranges({place: place for place in prefixes}).items():
            # A node names files from the base path of its own.
            base = location.split(":")[1]
            alone = f"btreenode:{base}:node:0:{node.size}"
            prefix = prefixes[location]
            for entry in _decoded(node, f"{unquote(base)}node", alone)["entries"]:
                key = decode_name(prefix + entry["key"])
                if "inline_value" in entry:
                    self._inline[key] = InMemory(entry["inline_value"], node.label)
                elif "indirect_value" in entry:
                    self._locations[key] = entry["indirect_value"]
                else:
                    children[entry["location"]] = prefix + entry["subtree_common_prefix"]
            entries = len(self._inline) + len(self._locations) + len(children)
            limits.TREE_VALUES.check(entries, self._manifest.label)
        return children

    def _ranges(self, locations: Mapping[str, str]) -> dict[str, Blob]:
        """The bytes at each location, which is written `kind:base:path:offset:length`."""
        fields = {key: location.split(":") for key, location in locations.items()}
        names = {
            key: self._start + unquote(base + path) for key, (_, base, path, *_) in fields.items()
        }
        files = self._folder.require(names.values())
        ranges = {}
        for key, (*_, offset, length) in fields.items():
            file = files[names[key]]
            ranges[key] = file.window(int(offset), int(length), file.label)
        return ranges


def in_memory(key: str, value: bytes) -> Any:
    """A store of tensorstore's own that holds this one value."""
    store = tensorstore.KvStore.open("memory://").result()
    store[key] = value
    return store


def _decoded(file: Blob, key: str, node: str | None) -> Any:
    """The manifest in `file`, or else the node, as JSON."""
    content = file.read_all(limits.METADATA)
    try:
        return tensorstore.ocdbt.dump(in_memory(key, content), node).result()
    except ValueError:
        raise file.damaged("a part of its index fails its checksum, or does not parse") from None
