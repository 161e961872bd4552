"""Reading the configs and vocabularies that are shipped beside a checkpoint, and writing JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from lightconv.core.blob import Blob
from lightconv.core.text import examples, printable
from lightconv.errors import SourceError
from lightconv.storage.signatures import Kind, diagnose

_WEB_PAGE = re.compile(rb"(?i)\W*<(?:!doctype|html|\?xml)")


def find(
    shipped: Mapping[str, Blob], globs: Sequence[str], *, unless: Sequence[str] = ()
) -> Blob | None:
    """The file that matches the earliest of `globs`, and none of `unless`.

    Raises SourceError if several match that glob.
    """
    allowed = [name for name in shipped if not any(fnmatchcase(name, glob) for glob in unless)]
    for glob in globs:
        names = [name for name in allowed if fnmatchcase(name, glob)]
        if len(names) > 1:
            raise SourceError(
                f"several files beside the checkpoint could be meant: {examples(names)}. "
                "Move the wrong ones away."
            )
        if names:
            return shipped[names[0]]
    return None


def read_bytes(file: Blob) -> bytes:
    """Return the file's content. Raises SourceError for what a failed download leaves."""
    data = file.read_all()
    kind = diagnose(data)
    # A vocabulary may well begin with a tag, such as <pad>.
    is_page = kind is Kind.WEB_PAGE and _WEB_PAGE.match(data)
    if kind and (kind in (Kind.EMPTY, Kind.LFS_POINTER) or is_page):
        raise SourceError(f"{file.label} {kind.value}")
    return data


def read_text(file: Blob) -> str:
    """Return the file's text, with no byte order mark and with Unix line ends."""
    try:
        return read_bytes(file).decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise SourceError(f"{file.label} is not UTF-8 text. Save it as UTF-8.") from None


def read_json_object(file: Blob) -> dict[str, Any]:
    """Return the JSON object in the file. Raises SourceError if it holds anything else."""
    try:
        parsed = json.loads(read_bytes(file))
    except (ValueError, RecursionError) as error:
        raise SourceError(
            f"{file.label} is not valid JSON: {printable(error)}. Correct it."
        ) from None
    if not isinstance(parsed, dict):
        raise SourceError(f"{file.label} is not a JSON object. Replace it with the model's own.")
    return parsed


def json_file(content: dict[str, Any]) -> bytes:
    """The content of a config file, the same for the same settings."""
    return json.dumps(content, indent=2, sort_keys=True).encode() + b"\n"
