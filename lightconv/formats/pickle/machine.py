"""An interpreter for the pickle opcodes that describe data. It seeks over every string.

The `pickle` module lends only the opcodes' names; nothing is ever unpickled.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import NoReturn

from lightconv.core import limits
from lightconv.core.blob import Blob, Handle, chunks
from lightconv.errors import SourceError
from lightconv.formats.pickle import objects
from lightconv.formats.pickle.objects import (
    Array,
    Codec,
    Dict,
    ElementType,
    Global,
    Instance,
    Malformed,
    Text,
)
from lightconv.formats.tensorflow.wire import Walker
from lightconv.locate.format import Source

_EXTERNAL = (pickle.EXT1, pickle.EXT2, pickle.EXT4, pickle.NEXT_BUFFER)
_SHORT_LINE = 256
_OPCODES_PER_BYTE, _OPCODES_PER_CHECK = 8, 1024
REFUSAL = "Only containers, numbers, text and NumPy arrays are read, and nothing in it was run."


class Allowance:
    """How many opcodes the pickles in one file may have. Compression can hide a billion in 1 MB."""

    def __init__(self, file: Blob, source: Source) -> None:
        packed_size = min(blob.size for blob in [file, *source.archives.values()])
        self._label = file.label
        self._excess = -_OPCODES_PER_BYTE * packed_size

    def spend(self, opcodes: int) -> None:
        self._excess += opcodes
        limits.PICKLE_OPCODES.check(self._excess, self._label)


class Machine:
    """Reads pickles of containers and NumPy arrays, and steps over objects of any other class.

    A subclass that knows more overrides the four methods from `look_up` to `external`.
    """

    def __init__(self, handle: Handle, allowance: Allowance, position: int = 0) -> None:
        self._handle, self.file, self._walker = handle, handle.file, Walker(handle)
        self.allowance = allowance
        self.position = position
        self.unknown: dict[str, None] = {}
        """The classes and functions that it has met and does not know."""
        self.opcodes_run = 0
        self._global_bytes = 0
        self._stack: list[object] = []
        self._marks: list[int] = []
        self._memo: dict[int, object] = {}
        self._opcodes = self._actions()

    def run(self) -> object:
        """Return the object that the pickle at `position` describes, as records."""
        label = self.file.label
        self._memo.clear()
        while True:
            start = self.position
            code = self._take(1)
            self.opcodes_run += 1
            if not self.opcodes_run % _OPCODES_PER_CHECK:
                self.allowance.spend(_OPCODES_PER_CHECK)
            try:
                if code == pickle.STOP:
                    return self._stack.pop()
                self._opcodes[code]()
            except (Malformed, LookupError, ValueError):
                raise self.file.damaged(f"the opcode at byte {start:,} makes no sense") from None
            limits.PICKLE_STACK.check(len(self._stack) + len(self._marks), label)

    def look_up(self, name: str) -> Global:
        """The record for the class or function of this qualified name."""
        if name not in objects.GLOBALS:
            self.unknown[name] = None
        return Global(name, objects.GLOBALS.get(name))

    def call(self, function: object, arguments: object) -> object:
        """The record for what calling `function` would return."""
        if isinstance(function, Global) and function.build:
            return objects.call(function, arguments)
        # Before protocol 2, a helper is given the class.
        match function, arguments:
            case Global(helper), (Global(name), *_) if helper.endswith("._reconstructor"):
                return Instance(name, [arguments])
            case Global(name), _:
                return Instance(name, [arguments])
            case Instance(), _:
                return Instance("a class that is not known", [function, arguments])
        raise Malformed

    def set_state(self, target: object, state: object) -> None:
        if isinstance(target, Instance):
            target.items.append(state)
            target.state = state
        elif isinstance(target, Dict):
            return  # The attributes of an OrderedDict are not among its items.
        elif isinstance(target, ElementType) and type(state) is tuple:
            target.state = state
        elif isinstance(target, Array) and type(state) is tuple and len(state) in (4, 5):
            target.shape, target.dtype, target.fortran, target.data = state[-4:]
        elif isinstance(target, Array) and target.is_subclass:
            target.dtype = Instance("a subclass of ndarray")
        else:
            raise Malformed

    def external(self, identifier: object) -> object:
        """The record for an object that is kept outside the pickle."""
        self._refuse_external()

    def _actions(self) -> dict[bytes, Callable[[], object]]:
        stack, push, number, line = self._stack, self._stack.append, self._unsigned, self._line
        text, raw, utf8 = self._counted_text, Codec.RAW, Codec.UTF8
        binary = partial(text, codec=raw, is_bytes=True)
        return {
            pickle.PROTO: partial(self._take, 1),
            pickle.FRAME: partial(self._take, 8),
            pickle.MARK: lambda: self._marks.append(len(stack)),
            pickle.POP: self._discard,
            pickle.POP_MARK: self._since_mark,
            pickle.DUP: lambda: push(stack[-1]),
            # Numbers. Only small integers matter, so the others are not decoded.
            pickle.NONE: lambda: push(None),
            pickle.NEWTRUE: lambda: push(True),
            pickle.NEWFALSE: lambda: push(False),
            pickle.INT: lambda: push(int(line())),
            pickle.LONG: lambda: push(int(line().removesuffix(b"L"))),
            pickle.BININT1: lambda: push(number(1)),
            pickle.BININT2: lambda: push(number(2)),
            pickle.BININT: lambda: push(self._signed(4)),
            pickle.LONG1: lambda: push(self._signed(number(1))),
            pickle.LONG4: lambda: self._skip_number(number(4)),
            pickle.FLOAT: lambda: push(float(line())),
            pickle.BINFLOAT: partial(self._skip_number, 8),
            # Strings and bytes.
            pickle.STRING: self._quoted_text,
            pickle.UNICODE: lambda: push(self._text_line(Codec.ESCAPED)),
            pickle.SHORT_BINSTRING: partial(text, 1, raw),
            pickle.BINSTRING: partial(text, 4, raw),
            pickle.SHORT_BINBYTES: partial(binary, 1),
            pickle.BINBYTES: partial(binary, 4),
            pickle.BINBYTES8: partial(binary, 8),
            pickle.BYTEARRAY8: partial(binary, 8),
            pickle.SHORT_BINUNICODE: partial(text, 1, utf8),
            pickle.BINUNICODE: partial(text, 4, utf8),
            pickle.BINUNICODE8: partial(text, 8, utf8),
            # Containers. A set is as good as a list here.
            pickle.EMPTY_TUPLE: lambda: push(()),
            pickle.TUPLE1: lambda: push(tuple(self._pop(1))),
            pickle.TUPLE2: lambda: push(tuple(self._pop(2))),
            pickle.TUPLE3: lambda: push(tuple(self._pop(3))),
            pickle.TUPLE: lambda: push(tuple(self._since_mark())),
            pickle.EMPTY_LIST: lambda: push([]),
            pickle.EMPTY_SET: lambda: push([]),
            pickle.LIST: lambda: push(self._since_mark()),
            pickle.FROZENSET: lambda: push(self._since_mark()),
            pickle.APPEND: lambda: self._append(self._pop(1)),
            pickle.APPENDS: lambda: self._append(self._since_mark()),
            pickle.ADDITEMS: lambda: self._append(self._since_mark()),
            pickle.EMPTY_DICT: lambda: push(Dict()),
            pickle.DICT: self._dict,
            pickle.SETITEM: lambda: self._set_items(self._pop(2)),
            pickle.SETITEMS: lambda: self._set_items(self._since_mark()),
            # The memo.
            pickle.PUT: lambda: self._remember(int(line())),
            pickle.BINPUT: lambda: self._remember(number(1)),
            pickle.LONG_BINPUT: lambda: self._remember(number(4)),
            pickle.MEMOIZE: lambda: self._remember(len(self._memo)),
            pickle.GET: lambda: push(self._memo[int(line())]),
            pickle.BINGET: lambda: push(self._memo[number(1)]),
            pickle.LONG_BINGET: lambda: push(self._memo[number(4)]),
            # Objects.
            pickle.GLOBAL: lambda: push(self._named_global()),
            pickle.INST: lambda: self._construct([self._named_global(), *self._since_mark()]),
            pickle.STACK_GLOBAL: lambda: push(self._global(*map(self.string, self._pop(2)))),
            pickle.OBJ: lambda: self._construct(self._since_mark()),
            pickle.REDUCE: lambda: push(self.call(*self._pop(2))),
            pickle.NEWOBJ: lambda: push(self.call(*self._pop(2))),
            pickle.NEWOBJ_EX: lambda: push(self._call_with_keywords(*self._pop(3))),
            pickle.BUILD: lambda: self.set_state(stack[-2], stack.pop()),
            pickle.BINPERSID: lambda: push(self.external(stack.pop())),
            pickle.PERSID: self._refuse_external,
            **dict.fromkeys(_EXTERNAL, self._refuse_external),
        }

    def string(self, value: object, limit: limits.Limit = limits.NAME) -> str:
        if not isinstance(value, Text):
            raise Malformed
        limit.check(value.length, self.file.label)
        return value.string(self._handle)

    def _take(self, length: int) -> bytes:
        self.position += length
        return self._walker.read(self.position - length, length)

    def _skip(self, length: int) -> None:
        self.position += length
        if self.position > self._handle.size:
            raise self.file.truncated(self._handle.size, self.position)

    def _unsigned(self, width: int) -> int:
        return int.from_bytes(self._take(width), "little")

    def _signed(self, width: int) -> int:
        return int.from_bytes(self._take(width), "little", signed=True)

    def _skip_number(self, width: int) -> None:
        self._skip(width)
        self._stack.append(0.0)

    def _counted_text(self, width: int, codec: Codec, is_bytes: bool = False) -> None:
        length = self._unsigned(width)
        self._stack.append(Text(self.position, length, codec, is_bytes))
        self._skip(length)

    def _text_line(self, codec: Codec) -> Text:
        start, size = self.position, self._handle.size
        first = self._walker.read(start, min(_SHORT_LINE, size - start))
        for chunk in chain(
            [first], chunks(self._handle, start + len(first), size - start - len(first))
        ):
            end = chunk.find(b"\n")
            self.position += len(chunk) if end < 0 else end + 1
            if end >= 0:
                return Text(start, self.position - start - 1, codec)
        raise self.file.truncated(size)

    def _line(self) -> bytes:
        line = self._text_line(Codec.RAW)
        limits.NAME.check(line.length, self.file.label)
        content = self._walker.read(line.offset, line.length)
        if content.endswith(b"\r"):
            raise SourceError(
                f"{self.file.label} is a text pickle with Windows line endings. "
                "Convert them with dos2unix, then try again."
            )
        return content

    def _quoted_text(self) -> None:
        offset, length, codec, _ = self._text_line(Codec.QUOTED)
        ends = self._walker.read(offset, 1) + self._walker.read(offset + length - 1, 1)
        if length < 2 or ends not in (b"''", b'""'):
            raise Malformed
        self._stack.append(Text(offset + 1, length - 2, codec))

    def _pop(self, count: int) -> list[object]:
        if count > len(self._stack) - (self._marks[-1] if self._marks else 0) or count < 0:
            raise Malformed
        start = len(self._stack) - count
        items = self._stack[start:]
        del self._stack[start:]
        return items

    def _discard(self) -> None:
        """Protocol 0 pops a mark as it pops an item."""
        is_mark_on_top = self._marks[-1:] == [len(self._stack)]
        (self._marks if is_mark_on_top else self._stack).pop()

    def _since_mark(self) -> list[object]:
        return self._pop(len(self._stack) - self._marks.pop())

    def _append(self, items: list[object]) -> None:
        self._items_on_top(list).extend(items)

    def _dict(self) -> None:
        items = self._since_mark()
        self._stack.append(Dict())
        self._set_items(items)

    def _set_items(self, items: list[object]) -> None:
        if len(items) % 2:
            raise Malformed
        self._items_on_top(Dict).extend(items)

    def _items_on_top(self, kind: type) -> list[object]:
        """The list to which the top record's items are added. `kind` is `list` or `Dict`."""
        target = self._stack[-1]
        if kind is list and isinstance(target, list):
            return target
        if isinstance(target, Instance) or (kind is Dict and isinstance(target, Dict)):
            return target.items
        raise Malformed

    def _remember(self, slot: int) -> None:
        self._memo[slot] = self._stack[-1]
        limits.PICKLE_MEMO.check(len(self._memo), self.file.label)

    def _named_global(self) -> object:
        return self._global(self._line().decode("latin-1"), self._line().decode("latin-1"))

    def _global(self, module: str, name: str) -> object:
        # A few bytes can name a memoized string, of which each global keeps a copy.
        self._global_bytes += len(module) + len(name)
        limits.ALL_NAMES.check(self._global_bytes, self.file.label)
        module = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        return self.look_up(f"{module}.{name}")

    def _call_with_keywords(self, function: object, arguments: object, keywords: object) -> object:
        result = self.call(function, arguments)
        if isinstance(result, Instance):
            result.items.append(keywords)
        return result

    def _construct(self, class_and_arguments: list[object]) -> None:
        self._stack.append(self.call(class_and_arguments[0], tuple(class_and_arguments[1:])))

    def _refuse_external(self) -> NoReturn:
        raise SourceError(f"{self.file.label} refers to objects outside the pickle. {REFUSAL}")
