"""The typed value fields of a TensorProto, as V1 checkpoints and graphs store them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from lightconv.core.blob import CHUNK, Blob, Readable, chunks
from lightconv.core.dtypes import DType
from lightconv.core.tensor import repeated
from lightconv.core.text import quote
from lightconv.formats.decoding.protobuf import DELIMITED, FIXED32, FIXED64, MAX_VARINT, VARINT
from lightconv.formats.tensorflow.wire import Field, Walker

_VARINT_CHUNK = 1 << 16  # Decoding needs some thirty times this in temporary arrays.


@dataclass(frozen=True)
class _Encoding:
    field: int
    unpacked: int
    """The wire type of a value that stands alone."""


_INT = _Encoding(7, VARINT)
_BYTES = _Encoding(18, DELIMITED)
_ENCODINGS = {
    "float32": _Encoding(5, FIXED32),
    "float64": _Encoding(6, FIXED64),
    "complex64": _Encoding(9, FIXED32),
    "int64": _Encoding(10, VARINT),
    "bool": _Encoding(11, VARINT),
    "complex128": _Encoding(12, FIXED64),
    "float16": _Encoding(13, VARINT),
    "bfloat16": _Encoding(13, VARINT),
    "uint32": _Encoding(16, VARINT),
    "uint64": _Encoding(17, VARINT),
}


class Values(NamedTuple):
    """The elements of one tensor or slice, somewhere in the TensorProto at `message`."""

    name: str
    dtype: DType
    elements: int
    message: Field

    @property
    def field_number(self) -> int:
        """The field in which a tensor of this dtype lists its values."""
        return self._encoding.field

    @property
    def _encoding(self) -> _Encoding:
        return _ENCODINGS.get(self.dtype.name, _BYTES if self.dtype.is_float else _INT)

    def _runs(self, walker: Walker) -> Iterator[Field]:
        encoding = self._encoding
        for field in walker.fields(self.message):
            if field.number == encoding.field:
                if field.wire_type not in (DELIMITED, encoding.unpacked):
                    raise walker.file.damaged(f"the values of {quote(self.name)} do not parse")
                yield field

    def raw_run(self, walker: Walker) -> Field | None:
        """Where the elements lie, if they are all there in one piece and need no decoding."""
        runs = list(islice(self._runs(walker), 2))
        is_raw = self._encoding.unpacked != VARINT
        if is_raw and len(runs) == 1 and runs[0].length == self.elements * self.dtype.size:
            return runs[0]
        return None

    @property
    def most_stored(self) -> int:
        """An upper bound on the elements that the message spells out."""
        return self.message.length // (1 if self._encoding.unpacked == VARINT else self.dtype.size)

    def decode(
        self, open_source: Callable[[], AbstractContextManager[Readable]], *, fill: bool
    ) -> Iterator[bytes]:
        """With `fill`, the last value repeats to make up the count, and no value means zeros."""
        size = self.dtype.size
        left, last = self.elements * size, bytes(size)
        with open_source() as source:
            data = self._stored_bytes(Walker(source))
            if self._encoding.unpacked == VARINT:
                data = _decode_varints(data, self.dtype, source.file)
            for chunk in data:
                left -= len(chunk)
                if left < 0:
                    break
                last = (last + chunk[-size:])[-size:]
                yield chunk
            if left < 0 or left % size or (left and not fill):
                raise source.file.damaged(
                    f"{quote(self.name)} has too {'many' if left < 0 else 'few'} values"
                )
        yield from repeated(last, left // size)

    def _stored_bytes(self, walker: Walker) -> Iterator[bytes]:
        """Every run in turn, with values that stand alone gathered into chunks."""
        size = _VARINT_CHUNK if self._encoding.unpacked == VARINT else CHUNK
        gathered = bytearray()
        for run in self._runs(walker):
            if run.length < size:
                gathered += walker.read(run.start, run.length)
            if len(gathered) >= size or run.length >= size:
                yield bytes(gathered)
                gathered.clear()
            if run.length >= size:
                yield from chunks(walker.source, run.start, run.length, size)
        yield bytes(gathered)


def _decode_varints(data: Iterator[bytes], dtype: DType, file: Blob) -> Iterator[bytes]:
    import numpy as np  # Listing a file needs no NumPy, which is slow to load.

    unfinished = b""
    for chunk in data:
        chunk = unfinished + chunk
        raw = np.frombuffer(chunk, np.uint8)
        ends = np.flatnonzero(raw < 0x80)
        unfinished = chunk[ends[-1] + 1 :] if ends.size else chunk
        lengths = np.diff(ends, prepend=-1)
        longest = int(lengths.max(initial=0))
        if longest > MAX_VARINT or len(unfinished) >= MAX_VARINT:
            raise file.damaged("a packed number does not end")
        starts = ends - lengths + 1
        # Bits past the element's width are only the sign, repeated.
        kind = np.dtype(f"<u{dtype.size}")
        values = np.zeros(ends.size, kind)
        for index in range(min(longest, (8 * dtype.size + 6) // 7)):
            group = (raw.take(starts + index, mode="clip") & 0x7F) * (lengths > index)
            values |= group.astype(kind) << kind.type(7 * index)
        yield (values != 0 if dtype.name == "bool" else values).tobytes()
    if unfinished:
        raise file.damaged("a packed number does not end")
