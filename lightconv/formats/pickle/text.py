"""The strings and bytes of a pickle, which stay in the file until someone needs them."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from lightconv.core.blob import Blob, Readable, chunks
from lightconv.core.text import decode_name, quote

_LONGEST_ESCAPE = len(r"\U00000000")


class Spelling(Enum):
    RAW = auto()
    """Bytes, or a Python 2 string."""
    QUOTED = auto()
    """A Python 2 string in protocol 0, with backslash escapes."""
    UTF8 = auto()
    ESCAPED = auto()
    """Text in protocol 0, as raw-unicode-escape."""


class Text(NamedTuple):
    offset: int
    length: int
    spelling: Spelling
    is_bytes: bool = False
    """Whether it is known to be no text. Python 2 had one type for both."""

    def string(self, source: Readable) -> str:
        """Python 2 strings are read as Latin-1, as Detectron does."""
        data = source.read(self.offset, self.length)
        if self.spelling is Spelling.UTF8:
            return decode_name(data)
        try:
            if self.spelling is Spelling.ESCAPED:
                return decode_name(data.decode("raw-unicode-escape").encode(errors="surrogatepass"))
            return (_unquote(data) if self.spelling is Spelling.QUOTED else data).decode("latin-1")
        except ValueError:
            raise source.file.damaged(f"the text at byte {self.offset:,} does not parse") from None

    def can_hold(self, size: int) -> bool:
        most_per_byte = {Spelling.RAW: 1, Spelling.UTF8: 2}.get(self.spelling, _LONGEST_ESCAPE)
        return size <= self.length <= size * most_per_byte

    def decode(self, file: Blob, name: str, size: int) -> Iterator[bytes]:
        """The `size` bytes of an array. Python 3 spells them as Latin-1 text before protocol 3."""
        with file.open() as handle:
            try:
                for chunk in self._decoded(chunks(handle, self.offset, self.length)):
                    size -= len(chunk)
                    if size < 0:
                        break
                    yield chunk
            except ValueError:
                raise file.damaged(f"the data of {quote(name)} does not decode") from None
        if size:
            raise file.damaged(f"the size of {quote(name)} does not match its shape")

    def _decoded(self, data: Iterator[bytes]) -> Iterator[bytes]:
        if self.spelling is Spelling.UTF8:
            return (text.encode("latin-1") for text in codecs.iterdecode(data, "utf-8"))
        if self.spelling is Spelling.QUOTED:
            return _unescaped(data, _unquote)
        return _unescaped(data, lambda part: part.decode("raw-unicode-escape").encode("latin-1"))


def _unquote(data: bytes) -> bytes:
    return data.decode("unicode-escape").encode("latin-1")


def _unescaped(data: Iterator[bytes], decode: Callable[[bytes], bytes]) -> Iterator[bytes]:
    """Decode chunk by chunk, holding back an escape that the next chunk may finish."""
    held = b""
    for chunk in data:
        chunk = held + chunk
        end = chunk.rfind(b"\\", -_LONGEST_ESCAPE)
        if end < 0:
            end = len(chunk)
        else:  # After an odd number of backslashes, this one ends an escape that began before it.
            end -= (end - len(chunk[:end].rstrip(b"\\"))) % 2
        held = chunk[end:]
        yield decode(chunk[:end])
    yield decode(held)
