"""An interpreter for the pickle opcodes that describe data. It seeks over every string."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import chain

from lightconv import limits
from lightconv.errors import SourceError
from lightconv.files import Handle, chunks
from lightconv.readers import pickle_objects as objects
from lightconv.readers.pickle_objects import Dict, Malformed
from lightconv.readers.pickle_text import Spelling, Text
from lightconv.readers.wire import Walker
from lightconv.text import quote

_STOP = ord(".")
_SHORT_LINE = 256
_REFUSAL = "Only containers, numbers, text and NumPy arrays are read, and nothing in it was run."


class Machine:
    def __init__(self, handle: Handle) -> None:
        self._handle, self._file, self._walker = handle, handle.file, Walker(handle)
        self.position = 0
        self._stack: list[object] = []
        self._marks: list[int] = []
        self._memo: dict[int, object] = {}
        self._opcodes = {code[0]: action for code, action in self._actions().items()}

    def run(self) -> object:
        """The object that the pickle describes, as records."""
        label = self._file.label
        while True:
            start = self.position
            code = self._take(1)[0]
            try:
                if code == _STOP:
                    return self._stack.pop()
                self._opcodes[code]()
            except (Malformed, LookupError, ValueError):
                raise self._file.damaged(f"the opcode at byte {start:,} makes no sense") from None
            limits.PICKLE_STACK.check(len(self._stack) + len(self._marks), label)

    def _actions(self) -> dict[bytes, Callable[[], object]]:
        stack, push, number, line = self._stack, self._stack.append, self._unsigned, self._line
        text, raw, utf8 = self._counted_text, Spelling.RAW, Spelling.UTF8
        return {
            b"\x80": partial(self._take, 1),  # PROTO
            b"\x95": partial(self._take, 8),  # FRAME
            b"(": lambda: self._marks.append(len(stack)),  # MARK
            b"0": stack.pop,  # POP
            b"1": self._since_mark,  # POP_MARK
            b"2": lambda: push(stack[-1]),  # DUP
            # Numbers. Only small integers matter, so the others are not decoded.
            b"N": lambda: push(None),  # NONE
            b"\x88": lambda: push(True),  # NEWTRUE
            b"\x89": lambda: push(False),  # NEWFALSE
            b"I": lambda: push(int(line())),  # INT
            b"L": lambda: push(int(line().removesuffix(b"L"))),  # LONG
            b"K": lambda: push(number(1)),  # BININT1
            b"M": lambda: push(number(2)),  # BININT2
            b"J": lambda: push(self._signed(4)),  # BININT
            b"\x8a": lambda: push(self._signed(number(1))),  # LONG1
            b"\x8b": lambda: self._skip_number(number(4)),  # LONG4
            b"F": lambda: push(float(line())),  # FLOAT
            b"G": partial(self._skip_number, 8),  # BINFLOAT
            # Strings and bytes.
            b"S": self._quoted_text,  # STRING
            b"V": lambda: push(self._text_line(Spelling.ESCAPED)),  # UNICODE
            b"U": partial(text, 1, raw),  # SHORT_BINSTRING
            b"T": partial(text, 4, raw),  # BINSTRING
            b"C": partial(text, 1, raw),  # SHORT_BINBYTES
            b"B": partial(text, 4, raw),  # BINBYTES
            b"\x8e": partial(text, 8, raw),  # BINBYTES8
            b"\x96": partial(text, 8, raw),  # BYTEARRAY8
            b"\x8c": partial(text, 1, utf8),  # SHORT_BINUNICODE
            b"X": partial(text, 4, utf8),  # BINUNICODE
            b"\x8d": partial(text, 8, utf8),  # BINUNICODE8
            # Containers. A set is as good as a list here.
            b")": lambda: push(()),  # EMPTY_TUPLE
            b"\x85": lambda: push(tuple(self._pop(1))),  # TUPLE1
            b"\x86": lambda: push(tuple(self._pop(2))),  # TUPLE2
            b"\x87": lambda: push(tuple(self._pop(3))),  # TUPLE3
            b"t": lambda: push(tuple(self._since_mark())),  # TUPLE
            b"]": lambda: push([]),  # EMPTY_LIST
            b"\x8f": lambda: push([]),  # EMPTY_SET
            b"l": lambda: push(self._since_mark()),  # LIST
            b"\x91": lambda: push(self._since_mark()),  # FROZENSET
            b"a": lambda: self._append(self._pop(1)),  # APPEND
            b"e": lambda: self._append(self._since_mark()),  # APPENDS
            b"\x90": lambda: self._append(self._since_mark()),  # ADDITEMS
            b"}": lambda: push(Dict()),  # EMPTY_DICT
            b"d": self._dict,  # DICT
            b"s": lambda: self._set_items(self._pop(2)),  # SETITEM
            b"u": lambda: self._set_items(self._since_mark()),  # SETITEMS
            # The memo.
            b"p": lambda: self._remember(int(line())),  # PUT
            b"q": lambda: self._remember(number(1)),  # BINPUT
            b"r": lambda: self._remember(number(4)),  # LONG_BINPUT
            b"\x94": lambda: self._remember(len(self._memo)),  # MEMOIZE
            b"g": lambda: push(self._memo[int(line())]),  # GET
            b"h": lambda: push(self._memo[number(1)]),  # BINGET
            b"j": lambda: push(self._memo[number(4)]),  # LONG_BINGET
            # Objects.
            b"c": self._named_global,  # GLOBAL
            b"i": self._instance,  # INST
            b"\x93": lambda: self._global(*map(self.string, self._pop(2))),  # STACK_GLOBAL
            b"R": lambda: push(objects.call(*self._pop(2))),  # REDUCE
            b"b": lambda: objects.set_state(stack[-2], stack.pop()),  # BUILD
            # PERSID, BINPERSID, EXT1, EXT2, EXT4, NEXT_BUFFER
            **dict.fromkeys([b"P", b"Q", b"\x82", b"\x83", b"\x84", b"\x97"], self._external),
        }

    def string(self, value: object) -> str:
        if not isinstance(value, Text):
            raise Malformed
        limits.NAME.check(value.length, self._file.label)
        return value.string(self._handle)

    def _take(self, length: int) -> bytes:
        self.position += length
        return self._walker.read(self.position - length, length)

    def _skip(self, length: int) -> None:
        self.position += length
        if self.position > self._handle.size:
            raise self._file.truncated(self._handle.size, self.position)

    def _unsigned(self, width: int) -> int:
        return int.from_bytes(self._take(width), "little")

    def _signed(self, width: int) -> int:
        return int.from_bytes(self._take(width), "little", signed=True)

    def _skip_number(self, width: int) -> None:
        self._skip(width)
        self._stack.append(0.0)

    def _counted_text(self, width: int, spelling: Spelling) -> None:
        length = self._unsigned(width)
        self._stack.append(Text(self.position, length, spelling))
        self._skip(length)

    def _text_line(self, spelling: Spelling) -> Text:
        start, size = self.position, self._handle.size
        first = self._walker.read(start, min(_SHORT_LINE, size - start))
        for chunk in chain(
            [first], chunks(self._handle, start + len(first), size - start - len(first))
        ):
            end = chunk.find(b"\n")
            self.position += len(chunk) if end < 0 else end + 1
            if end >= 0:
                return Text(start, self.position - start - 1, spelling)
        raise self._file.truncated(size)

    def _line(self) -> bytes:
        line = self._text_line(Spelling.RAW)
        limits.NAME.check(line.length, self._file.label)
        content = self._walker.read(line.offset, line.length)
        if content.endswith(b"\r"):
            raise SourceError(
                f"{self._file.label} is a text pickle with Windows line endings. "
                "Convert them with dos2unix, then try again."
            )
        return content

    def _quoted_text(self) -> None:
        offset, length, spelling = self._text_line(Spelling.QUOTED)
        ends = self._walker.read(offset, 1) + self._walker.read(offset + length - 1, 1)
        if length < 2 or ends not in (b"''", b'""'):
            raise Malformed
        self._stack.append(Text(offset + 1, length - 2, spelling))

    def _pop(self, count: int) -> list[object]:
        if count > len(self._stack) - (self._marks[-1] if self._marks else 0) or count < 0:
            raise Malformed
        start = len(self._stack) - count
        items = self._stack[start:]
        del self._stack[start:]
        return items

    def _since_mark(self) -> list[object]:
        return self._pop(len(self._stack) - self._marks.pop())

    def _append(self, items: list[object]) -> None:
        target = self._stack[-1]
        if not isinstance(target, list):
            raise Malformed
        target += items

    def _dict(self) -> None:
        items = self._since_mark()
        self._stack.append(Dict())
        self._set_items(items)

    def _set_items(self, items: list[object]) -> None:
        target = self._stack[-1]
        if not isinstance(target, Dict) or len(items) % 2:
            raise Malformed
        target.items += items

    def _remember(self, slot: int) -> None:
        self._memo[slot] = self._stack[-1]
        limits.PICKLE_MEMO.check(len(self._memo), self._file.label)

    def _named_global(self) -> None:
        self._global(self._line().decode("latin-1"), self._line().decode("latin-1"))

    def _instance(self) -> None:
        self._named_global()  # Refuses any class of the user's, by name.
        raise Malformed

    def _global(self, module: str, name: str) -> None:
        found = objects.look_up(module, name)
        if found is None:
            what = "PyTorch file, which is not read" if module.startswith("torch") else "pickle"
            raise SourceError(
                f"{self._file.label} is a {what}: it refers to {quote(f'{module}.{name}')}. "
                f"{_REFUSAL} If you trust it, load it yourself and save a plain dict of arrays."
            )
        self._stack.append(found)

    def _external(self) -> None:
        raise SourceError(f"{self._file.label} refers to objects outside the pickle. {_REFUSAL}")
