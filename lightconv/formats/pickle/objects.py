"""Records that stand for what a pickle would build. Nothing it names is imported or called."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from lightconv.formats.pickle.text import Spelling, Text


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


@dataclass(frozen=True, slots=True)
class Global:
    build: Callable[..., object] | None
    """Makes the record for a call with these arguments."""


def _ordered_dict(pairs: object = ()) -> Dict:
    if not isinstance(pairs, list | tuple):
        raise Malformed
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise Malformed
    built = Dict([part for pair in pairs for part in pair])
    if isinstance(pairs, list):
        pairs.clear()  # Or one memoized list could be copied over and over.
    elif pairs:
        raise Malformed
    return built


def _latin1_bytes(text: object = None, encoding: object = None) -> object:
    return Text(0, 0, Spelling.RAW) if text is None else text


_FACTORIES = ("dict", "list", "tuple", "int", "long", "float", "bool", "str", "unicode")
_GLOBALS: dict[str, Callable[..., object] | None] = {
    "numpy.ndarray": None,
    "numpy.dtype": lambda code, *flags: ElementType(code),
    "numpy.core.multiarray._reconstruct": lambda *placeholders: Array(),
    "numpy.core.multiarray.scalar": lambda dtype, data: Array(data, dtype, ()),
    "numpy.core.numeric._frombuffer": Array,
    "collections.OrderedDict": _ordered_dict,
    "collections.defaultdict": lambda factory=None: Dict(),
    # These are named as a defaultdict's factory, and not called.
    **dict.fromkeys(f"builtins.{name}" for name in _FACTORIES),
    "_codecs.encode": _latin1_bytes,
    "builtins.bytes": _latin1_bytes,
    "builtins.bytearray": _latin1_bytes,
    "builtins.set": lambda *items: [],
    "builtins.frozenset": lambda *items: [],
    "builtins.complex": lambda *parts: 0j,
}


def look_up(module: str, name: str) -> Global | None:
    module = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
    qualified = f"{module}.{name}"
    return Global(_GLOBALS[qualified]) if qualified in _GLOBALS else None


def call(function: object, arguments: object) -> object:
    if not (isinstance(function, Global) and function.build and type(arguments) is tuple):
        raise Malformed
    try:
        return function.build(*arguments[:8])
    except TypeError:
        raise Malformed from None


def set_state(target: object, state: object) -> None:
    if isinstance(target, Dict):
        return  # The attributes of an OrderedDict are not among its items.
    if type(state) is not tuple:
        raise Malformed
    if isinstance(target, ElementType):
        target.state = state
    elif isinstance(target, Array) and len(state) in (4, 5):
        target.shape, target.dtype, target.fortran, target.data = state[-4:]
    else:
        raise Malformed
