"""The two layouts of a PyTorch file. Each has a pickle, and the storages' bytes apart from it.

zip:    NAME/data.pkl, NAME/data/KEY for each storage, NAME/byteorder
older:  pickles of a magic number, a version, the system, the object and the storages' keys;
        then each storage, as a count of elements and its little-endian bytes
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from lightconv.core.blob import Blob, Handle
from lightconv.core.catalog import Catalog
from lightconv.core.checksum import CRC32
from lightconv.core.tensor import Span, Tensor
from lightconv.core.text import quote
from lightconv.errors import SourceError
from lightconv.formats.pickle import is_old_pytorch
from lightconv.formats.pickle.machine import Allowance
from lightconv.formats.pickle.objects import Instance, Malformed, describe
from lightconv.formats.pickle.reader import note_rest
from lightconv.formats.pytorch.records import Strided, TorchMachine, TorchNesting
from lightconv.formats.pytorch.strides import Gatherer, place
from lightconv.locate import shard_index
from lightconv.locate.folder import Folder
from lightconv.locate.format import Source

_PICKLES_BEFORE_THE_OBJECT = 3
_COUNT_SIZE = 8


@dataclass(frozen=True, kw_only=True)
class _Contents:
    """One file's pickle, while it is open, and where each of its storages lies."""

    file: Blob
    machine: TorchMachine
    top: object
    storages: Mapping[str, Span]
    is_big_endian: bool = False


def read(source: Source) -> Catalog:
    """List the tensors of one file, in the order in which they were saved."""
    catalog = Catalog("pytorch", source.label, has_checksums=True)
    catalog.check_repeats(_add_file(source.main, source, catalog))
    return catalog


def read_sharded(source: Source) -> Catalog:
    """List the tensors of the shards that an index names."""
    catalog = Catalog("pytorch", source.label, has_checksums=True)
    stored: list[int] = []
    shard_index.read_shards(
        source, catalog, lambda shard: stored.append(_add_file(shard, source, catalog))
    )
    catalog.check_repeats(sum(stored))
    return catalog


def _add_file(file: Blob, source: Source, catalog: Catalog) -> int:
    """Add the tensors of one file, and return the number of bytes that hold their values."""
    allowance = Allowance(file, source)
    if is_old_pytorch(file.head()):
        catalog.has_checksums = False
        with file.open() as handle:
            return _add_tensors(_older_layout(handle, allowance, catalog), source, catalog)
    members = source.unzipped(file)
    pickle_name = next((name for name in members.names() if name.endswith("/data.pkl")), None)
    if pickle_name is None:
        raise file.damaged("it has no data.pkl")
    pickle = members.blob(pickle_name)
    pickle.check_crc32()
    if pickle.crc32 is None and members.is_in_place(pickle_name):
        catalog.has_checksums = False
    with pickle.open() as handle:
        folder = pickle_name.removesuffix("data.pkl")
        contents = _zip_layout(file, TorchMachine(handle, allowance), members, folder)
        return _add_tensors(contents, source, catalog)


def _zip_layout(file: Blob, machine: TorchMachine, members: Folder, folder: str) -> _Contents:
    top = machine.run()
    names = {key: f"{folder}data/{key}" for key in machine.storages}
    if absent := [name for name in names.values() if not members.has(name)]:
        raise file.damaged(f"it lacks the storage {quote(absent[0])}")
    blobs = members.fetch(names.values())
    storages = {
        key: Span(blobs[name], 0, blobs[name].size, blobs[name].crc32, CRC32)
        for key, name in names.items()
    }
    order = f"{folder}byteorder"
    is_big_endian = members.has(order) and members.blob(order).read_all() == b"big"
    return _Contents(
        file=file,
        machine=machine,
        top=top,
        storages=storages,
        is_big_endian=is_big_endian,
    )


def _older_layout(handle: Handle, allowance: Allowance, catalog: Catalog) -> _Contents:
    file, machine = handle.file, TorchMachine(handle, allowance)
    for _ in range(_PICKLES_BEFORE_THE_OBJECT):
        machine.run()
    top = machine.run()
    listed = machine.run()
    try:
        keys = [machine.string(key) for key in listed] if isinstance(listed, list) else None
    except Malformed:
        keys = None
    if keys is None or sorted(keys) != sorted(machine.storages):
        raise file.damaged("its list of storages does not match its tensors")

    storages, position = {}, machine.position
    for key in keys:
        storage = machine.storages[key]
        start = position + _COUNT_SIZE
        if start <= handle.size:
            count = int.from_bytes(handle.read(position, _COUNT_SIZE), "little")
            if count != storage.elements:
                raise file.damaged(f"the storage at byte {position:,} has the wrong length")
        storages[key] = Span(file, start, storage.elements * storage.dtype.size)
        position = start + storages[key].length
    if position > handle.size:
        catalog.faults.append(file.truncated(handle.size, position))
    note_rest(handle, position, allowance, catalog)
    return _Contents(file=file, machine=machine, top=top, storages=storages)


def _add_tensors(contents: _Contents, source: Source, catalog: Catalog) -> int:
    """As `_add_file`."""
    gatherers = {key: Gatherer(span, source.scratch) for key, span in contents.storages.items()}

    def placed(name: str, strided: Strided) -> Tensor:
        gatherer = gatherers[strided.storage.key]
        return place(name, strided, gatherer, contents.is_big_endian)

    top = contents.top
    nesting = TorchNesting(contents.machine, catalog, placed)
    if nesting.is_container(top):
        nesting.add_top(top)
    elif isinstance(top, Instance):
        raise SourceError(
            f"{contents.file.label} holds {describe(top)}, which is not read, and nothing in it "
            "was run. If you trust it, load it and save its state_dict(), or dense tensors."
        )
    else:
        nesting.add(top, "tensor")
    in_storages = sum(span.length for span in contents.storages.values())
    return in_storages + contents.machine.position  # NumPy's arrays lie in the pickle.
