"""Placing a group's weights in its shards, and telling which shard is wrong if they do not fit.

The manifest records no offsets and no sizes of shards. So one shard of the wrong size shifts every
later weight, and the only check is that all the bytes add up.
"""

from __future__ import annotations

import io
from collections.abc import Sequence
from itertools import accumulate
from math import prod

from lightconv.core.joined import Joined
from lightconv.core.tensor import Tensor, whole
from lightconv.core.text import MOST_LISTED, examples
from lightconv.errors import DamagedError, SourceError
from lightconv.formats.tfjs.manifest import Group
from lightconv.locate.folder import Folder
from lightconv.storage.signatures import is_gzip

_STRING_LENGTH_SIZE = 4


def place(group: Group, folder: Folder, label: str) -> tuple[list[Tensor], list[SourceError]]:
    """The group's tensors, and the faults of its shards. With any fault, no tensor has data."""
    tensors = [entry.tensor for entry in group.weights]
    if not all(map(folder.has, group.paths)):
        return tensors, folder.faults(dict.fromkeys(group.paths))
    data = Joined([folder.deferred(path) for path in group.paths], f"the shards of {label}")
    lengths = _lengths(tensors, data)
    if sum(lengths) != data.size:
        faults = _not_data(group.paths, folder) or [_wrong_size(data, sum(lengths), label)]
        return tensors, faults

    placed = []
    for tensor, length, end in zip(tensors, lengths, accumulate(lengths), strict=True):
        if tensor.dtype.is_numeric:
            tensor = tensor._replace(boxes=whole(tensor.shape, data.span(end - length, length)))
        placed.append(tensor)
    return placed, []


def _lengths(tensors: Sequence[Tensor], data: Joined) -> list[int]:
    """The stored size of each tensor. Where the data ends within strings, it is a lower bound."""
    lengths, offset = [], 0
    for tensor in tensors:
        length = tensor.nbytes
        if not tensor.dtype.is_numeric:
            length = _length_of_strings(data, offset, prod(tensor.shape))
        lengths.append(length)
        offset += length
    return lengths


def _length_of_strings(data: Joined, offset: int, count: int) -> int:
    """Each string is its length and then its bytes."""
    length = count * _STRING_LENGTH_SIZE
    with data.as_file() as file:
        file.seek(min(offset, data.size))
        for _ in range(count):
            if offset + length > data.size:
                break
            text_length = int.from_bytes(file.read(_STRING_LENGTH_SIZE), "little")
            file.seek(text_length, io.SEEK_CUR)
            length += text_length
    return length


def _not_data(paths: Sequence[str], folder: Folder) -> list[SourceError]:
    """The shards that are still compressed, or are an error page, a pointer or empty."""
    compressed = [path for path in paths if is_gzip(folder.head(path))]
    faults = [
        SourceError(
            f"{folder.deferred(path).label} is still compressed with gzip, as its server sent it. "
            "Decompress it, or download it again with `curl --compressed`."
        )
        for path in compressed[:MOST_LISTED]
    ]
    return faults + folder.faults(dict.fromkeys(paths))


def _wrong_size(data: Joined, needed: int, label: str) -> DamagedError:
    """Name the likely shards. The converter makes them equally large, except for the last."""
    shards = data.parts
    if not shards:
        return DamagedError(f"{label} lists weights, but no shard for them.")
    is_short = data.size < needed
    sizes = [shard.size for shard in shards]
    usual = max(sizes) if is_short else min(sizes[:-1], default=0)
    suspects = [shard for shard in shards[:-1] if shard.size != usual]
    if not suspects:
        # Of two shards, the first has none to be compared with.
        suspects = list(shards) if len(shards) == 2 else [shards[-1]]

    difference = abs(needed - data.size)
    if is_short and len(suspects) == 1:
        return suspects[0].truncated(suspects[0].size, suspects[0].size + difference)
    return DamagedError(
        f"the shards of {label} have {difference:,} bytes {'fewer' if is_short else 'more'} than "
        f"its weights need. Check {examples([shard.label for shard in suspects])}: a shard is "
        "damaged, or is that of another model. Download the model again."
    )
