"""Where every tensor goes. All offsets are fixed before any data moves."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lightconv.core import limits
from lightconv.plan.model import Output

SINGLE_NAME = "model.safetensors"
INDEX_NAME = "model.safetensors.index.json"
ENTRY_POINTS = (INDEX_NAME, SINGLE_NAME)
"""A folder loads only through one of these."""
SHARD_NAME = re.compile(r"model-\d{5,}-of-\d{5,}\.safetensors")

_ALIGNMENT = 8


class Shard(NamedTuple):
    """One file: its header, then its tensors back to back."""

    name: str
    header: bytes
    outputs: Sequence[Output]

    @property
    def nbytes(self) -> int:
        return len(self.header) + sum(output.nbytes for output in self.outputs)


def shard(name: str, outputs: Sequence[Output], metadata: Mapping[str, str]) -> Shard:
    # The format allows no padding between tensors. Putting wider elements first aligns them all.
    outputs = sorted(outputs, key=lambda output: -output.dtype.size)
    text = bytearray(f'{{"__metadata__":{json.dumps(metadata, separators=(",", ":"))}'.encode())
    end = 0
    for output in outputs:
        begin, end = end, end + output.nbytes
        shape = ",".join(map(str, output.shape))
        text += (
            f',{json.dumps(output.name)}:{{"dtype":"{output.dtype.code}","shape":[{shape}],'
            f'"data_offsets":[{begin},{end}]}}'
        ).encode()
    text += b"}"
    text += b" " * (-len(text) % _ALIGNMENT)
    limits.HEADER.check(len(text), name)
    return Shard(name, len(text).to_bytes(8, "little") + text, outputs)


def split(outputs: Sequence[Output], most_bytes: int, metadata: Mapping[str, str]) -> list[Shard]:
    """The shards of a model folder. A tensor is never divided, even if it alone is too large."""
    groups: list[list[Output]] = [[]]
    filled = 0
    for output in outputs:
        if groups[-1] and filled + output.nbytes > most_bytes:
            groups.append([])
            filled = 0
        groups[-1].append(output)
        filled += output.nbytes
    if len(groups) == 1:
        return [shard(SINGLE_NAME, outputs, metadata)]
    return [
        shard(f"model-{number:05}-of-{len(groups):05}.safetensors", group, metadata)
        for number, group in enumerate(groups, 1)
    ]


def index(shards: Sequence[Shard]) -> bytes:
    content = {
        "metadata": {"total_size": sum(out.nbytes for shard in shards for out in shard.outputs)},
        "weight_map": {out.name: shard.name for shard in shards for out in shard.outputs},
    }
    return json.dumps(content, indent=2, sort_keys=True).encode() + b"\n"
