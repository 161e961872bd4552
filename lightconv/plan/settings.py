"""All that affects an output's tensors, beside the source and the recipe."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lightconv.core.spelling import flag, option
from lightconv.core.text import did_you_mean, quote
from lightconv.errors import UsageError

UNMATCHED = ("error", "keep", "drop")
DTYPES = ("float32", "float16", "bfloat16")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each field is the flag of that name. Raises UsageError for a value that makes no sense.

    Values are brought to one form, so that equal settings give equal metadata. A single glob
    becomes a list, and an option's value, which may be a number, a bool or a list, becomes text.
    """

    options: Mapping[str, str] = field(default_factory=dict)
    ema: bool = False
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    unmatched: str = "error"
    dtype: str | None = None
    dequantize: bool | None = None
    """None leaves it to the recipe."""
    allow_doubts: bool = False

    def __post_init__(self) -> None:
        require_choice(self.unmatched, UNMATCHED, flag("unmatched"))
        if self.dtype is not None:
            require_choice(self.dtype, DTYPES, flag("dtype"))
        normalized = {
            "options": _options(self.options),
            "ema": bool(self.ema),
            "include": _globs(self.include),
            "exclude": _globs(self.exclude),
            "dequantize": None if self.dequantize is None else bool(self.dequantize),
            "allow_doubts": bool(self.allow_doubts),
        }
        for name, value in normalized.items():
            object.__setattr__(self, name, value)

    def overridden(self, **given: Any) -> Settings:
        """These settings, with each keyword that is not None in place of its field."""
        return replace(self, **{name: value for name, value in given.items() if value is not None})

    def to_json(self) -> str:
        """The text for an output's metadata."""
        return json.dumps(vars(self), sort_keys=True)

    @classmethod
    def from_json(cls, text: str) -> Settings:
        """Read what `to_json` wrote. What it lacks has its default. Raises ValueError."""
        try:
            return cls(**json.loads(text))
        except (TypeError, RecursionError) as error:
            raise ValueError("these are not settings") from error


def require_choice(value: str, choices: Sequence[str], what: str) -> None:
    """Raise UsageError unless `value`, which was given for `what`, is one of `choices`."""
    if value not in choices:
        hint = did_you_mean(str(value), choices)
        raise UsageError(f"{what} must be one of {', '.join(choices)}, not {quote(value)}.{hint}")


def _globs(value: object) -> tuple[str, ...]:
    """In a fixed order, since the order changes nothing."""
    if isinstance(value, str):
        return (value,)
    if not isinstance(value, Iterable):
        raise wrong_type(
            value, f"{flag('include')} or {flag('exclude')}", "a glob or a list of globs"
        )
    return tuple(sorted(set(map(str, value))))


def _options(given: object) -> dict[str, str]:
    if not given:
        return {}
    if not isinstance(given, Mapping):
        raise wrong_type(given, option(), "a dict")
    return {key: _as_text(value) for key, value in given.items()}


def _as_text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_as_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def wrong_type(value: object, what: str, wanted: str) -> UsageError:
    """Name the type alone, since the value may be a whole model."""
    return UsageError(f"{what} must be {wanted}, not of type {type(value).__name__}.")
