"""Finding the index that lists a safetensors file as one shard of a model."""

from __future__ import annotations

import json
import re
from pathlib import Path

from lightconv.core.text import listing, printable
from lightconv.errors import SourceError
from lightconv.locate.kinds import Kind
from lightconv.locate.tree import Tree, read_small

NUMBERED = re.compile(r"\d[-_]of[-_]\d")


def index_of(tree: Tree, shard: Path) -> Path | None:
    """The index beside `shard` that lists it, whatever the two are called, or None.

    If none does and `shard` is numbered, an index that cannot be read is returned, so that its
    fault is reported. Raises SourceError if several list it.
    """
    indexes = [path for path in tree.children(shard.parent) if _may_be_index(tree, path)]
    files = {index: _listed_files(tree, index) for index in indexes}
    owners = [index for index in indexes if shard.name.casefold() in files[index]]
    if len(owners) > 1:
        raise SourceError(
            f"{printable(shard)} is a shard of several models. Pass one index:{listing(owners)}"
        )
    if not owners and NUMBERED.search(shard.name):
        owners = [index for index in indexes if not files[index] and ".safetensors" in index.name]
    return owners[0] if owners else None


def _may_be_index(tree: Tree, path: Path) -> bool:
    if path.name.startswith(".") or path.suffix != ".json" or not tree.is_file(path):
        return False
    try:
        return "index" in path.name or tree.kind(path) is Kind.SHARD_INDEX
    except SourceError:
        return False  # Some other JSON file that cannot be read is of no concern.


def _listed_files(tree: Tree, index: Path) -> set[str]:
    """The names in its weight map, without case; empty if it cannot be read."""
    file = tree.fetch([index])[index]
    try:
        content = json.loads(read_small(file))
    except (SourceError, ValueError, RecursionError):
        return set()
    match content:
        case {"weight_map": dict(homes)}:
            return {name.casefold() for name in homes.values() if isinstance(name, str)}
    return set()
