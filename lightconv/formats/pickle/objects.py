"""Records that stand for what a pickle would build. Nothing it names is imported or called."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from lightconv.core.blob import Blob, Readable, chunks
from lightconv.core.text import decode_name, quote, valid_name

_LONGEST_ESCAPE = len(r"\U00000000")


class Codec(Enum):
    """How a pickle writes a string."""

    RAW = auto()
    """Bytes, or a Python 2 string."""
    QUOTED = auto()
    """A Python 2 string in protocol 0, with backslash escapes."""
    UTF8 = auto()
    ESCAPED = auto()
    """Text in protocol 0, as raw-unicode-escape."""


class Text(NamedTuple):
    """A string or bytes, which stay in the file until someone needs them."""

    offset: int
    length: int
    codec: Codec
    is_bytes: bool = False
    """Whether it is known to be no text. Python 2 had one type for both."""

    def string(self, source: Readable) -> str:
        """Python 2 strings are read as Latin-1, as Detectron does."""
        data = source.read(self.offset, self.length)
        if self.codec is Codec.UTF8:
            return decode_name(data)
        try:
            if self.codec is Codec.ESCAPED:
                return valid_name(data.decode("raw-unicode-escape"))
            return (_unquote(data) if self.codec is Codec.QUOTED else data).decode("latin-1")
        except ValueError:
            raise source.file.damaged(f"the text at byte {self.offset:,} does not parse") from None

    def can_hold(self, size: int) -> bool:
        most_per_byte = {Codec.RAW: 1, Codec.UTF8: 2}.get(self.codec, _LONGEST_ESCAPE)
        return size <= self.length <= size * most_per_byte

    def decode(self, file: Blob, name: str, size: int) -> Iterator[bytes]:
        """The `size` bytes of an array. Python 3 writes them as Latin-1 text before protocol 3."""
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
        if self.codec is Codec.UTF8:
            return (text.encode("latin-1") for text in codecs.iterdecode(data, "utf-8"))
        if self.codec is Codec.QUOTED:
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


class Malformed(Exception):
    """The opcodes do not build what they claim to."""


@dataclass(slots=True, eq=False)
class Dict:
    """Keys and values in turn. Keys are never hashed, since a nested one can take for ever."""

    items: list[object] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class ElementType:
    code: object
    state: tuple[object, ...] = ()


@dataclass(slots=True, eq=False)
class Array:
    """It is memoized before it is filled in, so it has to be updated in place."""

    data: object = None
    dtype: object = None
    shape: object = None
    fortran: object = False
    """A flag, or the letter of an order."""
    axes: object = None
    """With order "K": how to transpose the stored shape."""
    is_scalar: bool = False
    """Whether it is one of NumPy's numbers, such as `float32(1)`, and no `ndarray`."""
    is_subclass: bool = False
    """If so, its class may keep the values in a state of its own form."""


@dataclass(frozen=True, slots=True)
class Global:
    """A class or function."""

    name: str
    build: Callable[..., object] | None = None
    """Makes the record for a call with these arguments, if lightconv knows it."""


@dataclass(slots=True, eq=False)
class Instance:
    """What a call would have made, where lightconv does not know that."""

    class_name: str
    items: list[object] = field(default_factory=list)
    """All that it was made from or given."""
    state: object = None
    """Its attributes, which are among the `items` too."""
    description: str = ""
    """What it is, where the name of its class would not tell a user."""


def describe(value: object) -> str:
    """What a record stands for, as in "a list"."""
    if isinstance(value, Instance):
        return value.description or f"an object of {quote(value.class_name)}"
    if isinstance(value, Global):
        return f"the class or function {quote(value.name)}"
    if isinstance(value, Text):
        return "bytes" if value.is_bytes else "text"
    if isinstance(value, int | float | complex):
        return "a number"
    kinds = {Dict: "a dict", Array: "one array", list: "a list", tuple: "a tuple"}
    return "None" if value is None else kinds.get(type(value), "an object")


def elements(value: object) -> Sequence[object] | None:
    """The items of a list, a tuple or an array of objects. None for any other record."""
    if isinstance(value, Array):
        items = value.data
        is_numeric = value.shape != () and _begins_with_float(items)
        return items if isinstance(items, list) and not is_numeric else None
    return value if isinstance(value, list | tuple) and not isinstance(value, Text) else None


def _begins_with_float(items: object) -> bool:
    """An array of Python floats, or of rows of them, is numbers in a type that is not read."""
    match items:
        case [float(), *_] | [[float(), *_], *_]:
            return True
    return False


def unboxed(value: object) -> object:
    """The one item of an array of objects that has no axes, as NumPy wraps a dict; else `value`."""
    match value:
        case Array(data=list([item]), shape=()):
            return item
    return value


def _ordered_dict(pairs: object = ()) -> Dict | Instance:
    """Python 2 gives it a list of pairs, and Python 3 adds the items afterwards."""
    if not isinstance(pairs, list):
        return Dict() if pairs == () else Instance("collections.OrderedDict", [pairs])
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise Malformed
    built = Dict([part for pair in pairs for part in pair])
    pairs.clear()  # Or one memoized list could be copied over and over.
    return built


def _default_dict(factory: object = None, *content: object) -> Dict | Instance:
    return Instance("collections.defaultdict", [content]) if content else Dict()


def _frozen_dict(content: object = None) -> Dict | Instance:
    """Flax's and Haiku's are made from a dict. Without one, the items come in a state."""
    return content if isinstance(content, Dict) else Instance("a frozen dict", [content])


def _jax_array(build: object, arguments: object, state: object, *settings: object) -> Array:
    """It is given what NumPy's array would be rebuilt from."""
    if type(state) is not tuple or len(state) != 5:
        raise Malformed
    _, shape, dtype, fortran, data = state
    return Array(data, dtype, shape, fortran)


def _empty_array(kind: object, *placeholders: object) -> Array:
    return Array(is_subclass=isinstance(kind, Global) and kind.name != "numpy.ndarray")


def _latin1_bytes(text: object = None, codec: object = None) -> object:
    if isinstance(text, Text):
        return text._replace(is_bytes=True)
    return Text(0, 0, Codec.RAW) if text is None else text


_FACTORIES = ("dict", "list", "tuple", "int", "long", "float", "bool", "str", "unicode")
GLOBALS: dict[str, Callable[..., object] | None] = {
    "numpy.ndarray": None,
    "numpy.dtype": lambda code, *flags: ElementType(code),
    "numpy.core.multiarray._reconstruct": _empty_array,
    "numpy.core.multiarray.scalar": lambda dtype, data: Array(data, dtype, (), is_scalar=True),
    "numpy.core.numeric._frombuffer": lambda *arguments: Array(*arguments[:5]),
    "collections.OrderedDict": _ordered_dict,
    "collections.defaultdict": _default_dict,
    "flax.core.frozen_dict.FrozenDict": _frozen_dict,
    "haiku._src.data_structures.FlatMapping": _frozen_dict,
    "haiku._src.data_structures.frozendict": _frozen_dict,
    "jax._src.array._reconstruct_array": _jax_array,
    "jax._src.device_array.reconstruct_device_array": _jax_array,
    # These are named as a defaultdict's factory, and not called.
    **dict.fromkeys(f"builtins.{name}" for name in _FACTORIES),
    "_codecs.encode": _latin1_bytes,
    "builtins.bytes": _latin1_bytes,
    "builtins.bytearray": _latin1_bytes,
    "builtins.set": lambda items=(): items,
    "builtins.frozenset": lambda items=(): items,
    "builtins.complex": lambda *parts: 0j,
}
"""The classes and functions that plain data is made with, each with what makes its record."""


def call(function: object, arguments: object) -> object:
    if not (isinstance(function, Global) and function.build and type(arguments) is tuple):
        raise Malformed
    try:
        return function.build(*arguments[:8])
    except TypeError:
        raise Malformed from None
