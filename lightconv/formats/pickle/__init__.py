"""Pickles, interpreted without importing or running anything that they name."""

from __future__ import annotations

import pickle
import re

from lightconv.core.catalog import Catalog
from lightconv.locate.format import Format, Rank, Sample, Source

_PROTOCOLS = range(2, 6)
_OPCODES = {
    value
    for name, value in vars(pickle).items()
    if name.isupper() and isinstance(value, bytes) and len(value) == 1
}
_TEXT_CONTAINERS = (pickle.MARK + pickle.DICT, pickle.MARK + pickle.LIST)
_BINARY_CONTAINERS = (pickle.EMPTY_DICT, pickle.EMPTY_LIST)
_TEXT_ITEMS = (pickle.STRING + b"'", pickle.STRING + b'"', pickle.UNICODE, pickle.INT)
_BINARY_ITEMS = (pickle.MARK, pickle.SHORT_BINSTRING, pickle.BINUNICODE, pickle.BININT1)
_GLOBAL = re.compile(pickle.GLOBAL + rb"([\w.]+)\r?\n[\w.]+\r?\n")
# Python 3 numbers its memo from 0, and Python 2's cPickle from 1.
_FIRST_PUT = re.compile(rb"%b[01]\r?\n|%b[\0\1]" % (pickle.PUT, pickle.BINPUT))
_PYTORCH_NUMBER = 0x1950A86A20F9469CFC6C
_PYTORCH_MAGIC = pickle.LONG1 + b"\x0a" + _PYTORCH_NUMBER.to_bytes(10, "little")
_FRAME_SIZE = 9


def is_old_pytorch(head: bytes) -> bool:
    """Before it wrote zips, `torch.save` wrote several pickles, the first of a magic number."""
    if head.startswith(b"%b%dL\n" % (pickle.LONG, _PYTORCH_NUMBER)):  # Protocol 1.
        return True
    opcodes = head[2:]
    if opcodes.startswith(pickle.FRAME):
        opcodes = opcodes[_FRAME_SIZE:]
    return head.startswith(pickle.PROTO) and opcodes.startswith(_PYTORCH_MAGIC)


def is_pickle(head: bytes) -> bool:
    """Whether a file's first bytes are opcodes in an order in which a pickler writes them.

    Before protocol 2 a pickle has no signature, and can look like any text.
    """
    if head.startswith(pickle.PROTO):
        return head[2:3] in _OPCODES and head[1] in _PROTOCOLS
    if head.startswith(_TEXT_CONTAINERS):
        return _continues_container(head[2:], _TEXT_ITEMS)
    if head.startswith(_BINARY_CONTAINERS):
        return _continues_container(head[1:], _BINARY_ITEMS)
    if named := _GLOBAL.match(head):
        # The lines "cat" and "dog" spell the global `at.dog`, so its arguments must follow.
        rest = head[named.end() :]
        put = _FIRST_PUT.match(rest)
        arguments = rest[put.end() :] if put else rest
        has_arguments = arguments.startswith((pickle.MARK, pickle.EMPTY_TUPLE))
        return has_arguments and (put is not None or named[1] == b"collections")
    return False


def _continues_container(rest: bytes, items: tuple[bytes, ...]) -> bool:
    """A container is put in the memo, unless the pickle was optimized."""
    return bool(_FIRST_PUT.match(rest)) or rest.startswith(items) or rest == pickle.STOP


def _sniff(sample: Sample) -> bool:
    return is_pickle(sample.head) and not is_old_pytorch(sample.head)


def _read(source: Source) -> Catalog:
    from lightconv.formats.pickle.reader import read  # It would cost other formats 4 ms.

    return read(source)


FORMAT = Format(
    name="pickle",
    description="a pickle",
    rank=Rank.ARRAYS,
    sniff=_sniff,
    read=_read,
    may_hold_no_weights=True,
)
