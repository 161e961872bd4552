"""The formats `hdf5` and `keras`: how their files are recognised, and which belong together.

reader.py opens them, and hdf5.py lists datasets. legacy.py and positional.py give each its role,
from the layers that config.py finds, and recording.py puts that into the catalog. graph.py makes
the network of a config's calls.py and masks.py, with the tables in layers.py and functions.py.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath

from lightconv.locate import shard_index
from lightconv.locate.format import Format, Found, Rank, Sample, Search, reader_in
from lightconv.storage.signatures import is_zip

CONFIG, METADATA = "config.json", "metadata.json"
WEIGHTS = ("model.weights.h5", "model.weights.json")
"""What a `.keras` calls its weights: one file, or the index of several."""
KERAS_SHARD = re.compile(r"(?P<stem>.*)_(?P<number>\d{5})\.weights\.h5")
"""Keras names the shards of `model.weights.json` `model_00000.weights.h5` and so on."""

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SMALLEST_USER_BLOCK = 512
_SUFFIX = ".h5"
_TRANSFORMERS_INDEX = "tf_model.h5.index.json"


def _signature_offsets(size: int) -> Iterator[int]:
    """The signature comes first, or after a user block of 512 bytes, 1,024, 2,048 and so on."""
    offset = 0
    while offset + len(_SIGNATURE) <= size:
        yield offset
        offset = 2 * offset or _SMALLEST_USER_BLOCK


def _is_hdf5(sample: Sample) -> bool:
    head = sample.head
    offsets = _signature_offsets(len(head))
    return not is_zip(head) and any(head.startswith(_SIGNATURE, offset) for offset in offsets)


def _is_keras_zip(sample: Sample) -> bool:
    members = set(sample.members)
    return {CONFIG, METADATA} <= members and not members.isdisjoint(WEIGHTS)


def _with_config(search: Search, found: Found) -> Found:
    """Weights beside a config and Keras's metadata are an unzipped `.keras`."""
    beside = (found.path.with_name(CONFIG), found.path.with_name(METADATA))
    if found.path.name in WEIGHTS and all(map(search.store.is_file, beside)):
        return replace(found, format=KERAS, described_by=beside)
    return found


def _keras_index(shard: PurePath) -> PurePath | None:
    match = KERAS_SHARD.fullmatch(shard.name)
    return shard.with_name(f"{match['stem']}.weights.json") if match else None


class _IndexFinder(shard_index.IndexFinder):
    def whole(self, search: Search, found: Found) -> Found:
        return _with_config(search, super().whole(search, found))


class _FileFinder(shard_index.ShardFinder):
    def whole(self, search: Search, found: Found) -> Found:
        index = _keras_index(found.path)
        if index is None:
            is_keras_member = found.path.name in WEIGHTS
            return _with_config(search, found) if is_keras_member else super().whole(search, found)
        return Found(INDEX, index) if search.store.is_file(index) else found

    def in_folder(self, search: Search, folder: PurePath, sniffed: list[Found]) -> list[Found]:
        unlisted = []
        for found in sniffed:
            index = _keras_index(found.path)
            if index is None or not search.store.is_file(index):
                unlisted.append(_with_config(search, found))
        return super().in_folder(search, folder, unlisted)

    def resolve(self, search: Search, path: PurePath) -> Found | None:
        """Lead from a `.keras` folder's config to its weights, and look past a long user block."""
        if not search.store.is_file(path):
            return None
        if path.name in (CONFIG, METADATA):
            weights = filter(search.store.is_file, map(path.with_name, WEIGHTS))
            return next((Found(HDF5, file) for file in weights), None)
        if search.format_of(path) or search.diagnosis(path):
            return None
        with search.store.blob(path).open() as file:
            starts = (file.read(at, len(_SIGNATURE)) for at in _signature_offsets(file.size))
            return Found(HDF5, path) if _SIGNATURE in starts else None


INDEX = Format(
    name="hdf5",
    description="the index of sharded Keras weights",
    rank=Rank.KERAS,
    sniff=lambda sample: shard_index.is_index(sample.head, _SUFFIX),
    find=_IndexFinder(_SUFFIX),
    read=reader_in(f"{__name__}.reader", "read_sharded"),
    usual_names=(_TRANSFORMERS_INDEX, "model.weights.json"),
)
HDF5 = Format(
    name="hdf5",
    description="an HDF5 file",
    rank=Rank.KERAS,
    sniff=_is_hdf5,
    find=_FileFinder(INDEX, suffix=_SUFFIX, usual_index=_TRANSFORMERS_INDEX),
    read=reader_in(f"{__name__}.reader", "read_hdf5"),
    usual_names=("tf_model.h5", "model.weights.h5"),
)
KERAS = Format(
    name="keras",
    description="a Keras model",
    rank=Rank.KERAS,
    sniff=_is_keras_zip,
    read=reader_in(f"{__name__}.reader", "read_keras"),
)
