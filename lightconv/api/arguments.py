"""Checking what a caller passes, and keeping the system's exceptions from reaching them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from numbers import Real
from pathlib import Path
from types import ModuleType

from lightconv.core.spelling import flag
from lightconv.core.text import printable, quote
from lightconv.errors import LightconvError, ServerFailure, SourceError, UsageError
from lightconv.plan.settings import wrong_type
from lightconv.storage import system
from lightconv.storage.url import is_url

PathLike = str | os.PathLike[str]
Globs = str | Iterable[str]
OptionValues = Mapping[str, object]

_SIZE = re.compile(r"(?i)\s*([0-9]{1,18}(?:\.[0-9]{1,18})?)\s*(?:([kmgt])(i)?)?b?\s*")


def path(value: PathLike, what: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise wrong_type(value, what, "a path")
    text = os.fsdecode(value)
    if not text or "\0" in text:
        raise UsageError(f"{what} must be a path, not {quote(value)}.")
    if is_url(text):
        raise UsageError(
            f"{what} must be on this machine, and not a URL. Only a source is read from a server."
        )
    return Path(text)


def size(value: int | str, what: str) -> int:
    """`5GB` counts in powers of ten, as Hugging Face does, and `4MiB` in powers of two."""
    parsed = _SIZE.fullmatch(str(value))
    if parsed:
        number, prefix, binary = parsed.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        total: int = round(float(number) * (1024 if binary else 1000) ** power)
        if total > 0:
            return total
    raise UsageError(f"{what} must be a size above zero, such as 64MiB or 5GB, not {quote(value)}.")


def resources(max_memory: int | str | None, threads: int | None) -> tuple[int | None, int | None]:
    if threads is not None and (type(threads) is not int or threads < 1):
        raise UsageError(
            f"{flag('threads')} must be a whole number above zero, not {quote(threads)}."
        )
    return None if max_memory is None else size(max_memory, flag("max_memory")), threads


def tolerance(value: float, what: str) -> float:
    if not isinstance(value, Real) or not float(value) >= 0:
        raise UsageError(f"{what} must be a number that is not negative, not {quote(value)}.")
    return float(value)


def pytorch(user: str, otherwise: str = "") -> ModuleType:
    """The package `torch`, which `user` needs."""
    try:
        return import_module("torch")
    except ImportError:
        raise UsageError(f"{user} needs PyTorch. Install it{otherwise}.") from None


@contextmanager
def system_errors() -> Iterator[None]:
    """For a server's failure, and for the rare one that no stage has better words for."""
    try:
        yield
    except ServerFailure as failure:
        raise SourceError(str(failure)) from None
    except OSError as error:
        where = f"{printable(error.filename)}: " if error.filename else ""
        remedy = system.remedy(error, otherwise="Check the path, its permissions and its disk.")
        raise LightconvError(f"{where}{printable(error.strerror or error)}. {remedy}") from error
    except MemoryError as error:
        raise LightconvError(
            f"out of memory. Try a lower {flag('max_memory')} and {flag('threads', 1)}."
        ) from error
