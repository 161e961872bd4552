"""Where every tensor goes. All offsets are fixed before any data moves."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from json.encoder import encode_basestring_ascii
from typing import TYPE_CHECKING

from lightconv.core import limits
from lightconv.core.layout import Shape

if TYPE_CHECKING:
    from lightconv.recipes.mapper import Output  # It would cost `inspect` 20 ms.

SINGLE_NAME = "model.safetensors"
INDEX_NAME = "model.safetensors.index.json"
ENTRY_POINTS = (INDEX_NAME, SINGLE_NAME)
"""A folder loads only through one of these."""
SHARD_NAME = re.compile(r"model-\d{5,}-of-\d{5,}\.safetensors")

_ALIGNMENT = 8
_LENGTH_SIZE = 8


@dataclass(frozen=True, kw_only=True)
class Shard:
    """One file: its header, then its tensors back to back."""

    name: str
    header: bytearray
    outputs: Sequence[Output]
    tensor_bytes: int

    @property
    def nbytes(self) -> int:
        return len(self.header) + self.tensor_bytes


def shard(name: str, outputs: Sequence[Output], metadata: Mapping[str, str]) -> Shard:
    """The file that holds these outputs. Raises LimitError if its header would be too long."""
    # The format allows no padding between tensors. Putting wider elements first aligns them all.
    outputs = sorted(outputs, key=lambda output: -output.expression.dtype.size)
    header = bytearray(_LENGTH_SIZE)
    header += f'{{"__metadata__":{json.dumps(metadata, separators=(",", ":"))}'.encode()
    end = 0
    for output in outputs:
        expression = output.expression
        begin, end = end, end + expression.nbytes
        key = encode_basestring_ascii(output.name)
        fields = _type_and_shape(expression.dtype.code, expression.shape)
        header += f',{key}:{{{fields},"data_offsets":[{begin},{end}]}}'.encode()
    header += b"}"
    header += b" " * (-len(header) % _ALIGNMENT)

    length = len(header) - _LENGTH_SIZE
    limits.HEADER.check(length, name)
    header[:_LENGTH_SIZE] = length.to_bytes(_LENGTH_SIZE, "little")
    return Shard(name=name, header=header, outputs=outputs, tensor_bytes=end)


@lru_cache(maxsize=1024)
def _type_and_shape(code: str, shape: Shape) -> str:
    return f'"dtype":"{code}","shape":[{",".join(map(str, shape))}]'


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
        "metadata": {"total_size": sum(shard.tensor_bytes for shard in shards)},
        "weight_map": {out.name: shard.name for shard in shards for out in shard.outputs},
    }
    return json.dumps(content, indent=2, sort_keys=True).encode() + b"\n"
