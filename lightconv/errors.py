"""Every way to fail has a class, and a `kind` that `--json` reports."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

# A URL that has been through `pathlib` has lost a slash, or has a backslash for both.
_URL_START = r"(\w://|(?i:https?):[/\\])"
_URL_USER = re.compile(
    _URL_START + r"(?:[^\s/@:]{0,999}:(?!\d*[/\s'])[^\n@]{0,999}(?=@)"  # It may hold a space.
    r"|[^\s/@:]{0,999}(?::|(?=@)))\S{0,9999}@"
)
_URL_QUERY = re.compile(_URL_START + r"([^\s?]{0,9999})\?\S*?(?=['.,:]{0,3}(?:\s|$))")


def without_secrets(message: str) -> str:
    """`message` without the password or query of any URL, whichever argument that was given as."""
    return _URL_QUERY.sub(r"\1\2", _URL_USER.sub(r"\1***@", message))


class LightconvError(Exception):
    """Something that the user can put right. The message says what, and how."""

    kind = "error"

    def __init__(self, message: str = "") -> None:
        super().__init__(without_secrets(message))


class UsageError(LightconvError, ValueError):
    """An argument has a value that makes no sense."""

    kind = "usage"


class SourceError(LightconvError):
    """The source is absent, ambiguous, unreadable, or of a kind that is not read."""

    kind = "source"


def needs_extra(label: str, what: str, library: str, extra: str) -> SourceError:
    """The error for a source, which is `what`, that cannot be read without an optional library."""
    return SourceError(
        f"{label} is {what}, and reading it needs {library}, from the extra '{extra}'. "
        f"In lightconv's source folder, run: pip install '.[{extra}]'"
    )


class DamagedError(SourceError):
    """The source is truncated, malformed, or fails a checksum."""

    kind = "damaged"


class LimitError(SourceError):
    """An input is past one of the limits in `lightconv.core.limits`."""

    kind = "limit"


class ServerFailure(LightconvError):
    """A server did not give what it has. Callers of the public functions get a SourceError.

    It is none itself, since readers pass over an optional file that raises one, and a file
    that a server withholds may be needed.
    """

    kind = SourceError.kind


class UnknownTensorError(SourceError, KeyError):
    """A checkpoint was asked for a name that it does not hold."""

    # KeyError would print the message in quotes.
    __str__ = Exception.__str__


class RecipeError(LightconvError):
    """A recipe is unknown or badly written, or was given an option that it does not have."""

    kind = "recipe"


class PlanError(LightconvError):
    """The tensors do not fit the recipe, the settings or the target model.

    The message folds long lists. `problems` has them whole: the names of the tensors by what is
    wrong with them, as in `{"unmatched": [...], "missing": [...]}`.
    """

    kind = "plan"

    def __init__(self, message: str, problems: Mapping[str, Sequence[str]] | None = None) -> None:
        super().__init__(message)
        self.problems = {kind: list(names) for kind, names in (problems or {}).items()}


class CastError(LightconvError):
    """A cast or a rule's arithmetic gives a value that its dtype cannot hold."""

    kind = "cast"


class OutputError(LightconvError):
    """The output may not, or could not, be written."""

    kind = "output"


class Difference(NamedTuple):
    """One tensor of an output that is not what its source converts to."""

    name: str
    problem: str
    largest: float | None = None


class MismatchError(LightconvError):
    """An output is not what its source converts to."""

    kind = "mismatch"

    def __init__(self, message: str, differences: Sequence[Difference] = ()) -> None:
        super().__init__(message)
        self.differences = tuple(differences)
