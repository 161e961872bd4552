"""JAX's trees of arrays, as Flax's msgpack files and as the folders of Orbax and T5X."""

from __future__ import annotations

import re

from lightconv.formats.jax import folders
from lightconv.locate import shard_index
from lightconv.locate.format import Format, Rank, Sample, reader_in

_READER = "lightconv.formats.jax.reader"
_SHARD_SUFFIX = ".msgpack"
_USUAL_INDEX = "flax_model.msgpack.index.json"

# msgpack has no signature. A tree begins as a map whose first key is a string.
_FIRST_KEY = re.compile(
    rb"(?:[\x81-\x8f]|\xde..|\xdf\0...)(?:(?P<short>[\xa1-\xbf])|\xd9(?P<long>[^\0]))", re.DOTALL
)
_WORD = re.compile(rb"[\w./~-]{3,}")
_ARRAY = re.compile(
    rb"[\1\3]\x93[\x90-\x9f].{0,80}?(?:float|int|bool|complex)|PLACEHOLDER://|kvstore", re.DOTALL
)


def _is_tree(head: bytes) -> bool:
    """Whether the first key is a word, or else an array follows it."""
    start = _FIRST_KEY.match(head)
    if start is None:
        return False
    length = start["long"][0] if start["long"] else start["short"][0] & 0x1F
    key = head[start.end() : start.end() + length]
    return bool(_WORD.fullmatch(key) or _ARRAY.search(head))


def _is_of_orbax(sample: Sample) -> bool:
    """Only a name tells these files from other JSON and msgpack."""
    if sample.name == folders.AGGREGATE:
        return _is_tree(sample.head)
    is_metadata = sample.name in (folders.TREE_METADATA, folders.STEP_METADATA)
    return is_metadata and sample.head.startswith(b"{")


INDEX = Format(
    name="flax",
    description="the index of a sharded Flax model",
    rank=Rank.TREE,
    sniff=lambda sample: shard_index.is_index(sample.head, _SHARD_SUFFIX),
    find=shard_index.IndexFinder(_SHARD_SUFFIX),
    read=reader_in(_READER, "read_shards"),
    usual_names=(_USUAL_INDEX,),
)
FLAX = Format(
    name="flax",
    description="a msgpack file, as Flax writes them",
    rank=Rank.TREE,
    sniff=lambda sample: _is_tree(sample.head),
    find=shard_index.ShardFinder(INDEX, suffix=_SHARD_SUFFIX, usual_index=_USUAL_INDEX),
    read=reader_in(_READER, "read_msgpack"),
    may_hold_no_weights=True,
    usual_names=("flax_model.msgpack",),
)
ORBAX = Format(
    name="orbax",
    description="a part of an Orbax or T5X checkpoint",
    rank=Rank.CHECKPOINT,
    sniff=_is_of_orbax,
    find=folders.OrbaxFinder(),
    read=reader_in(_READER, "read_folder"),
    usual_names=(folders.TREE_METADATA,),
)
