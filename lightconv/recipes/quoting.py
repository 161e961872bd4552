"""Writing any name into a recipe, so that the recipe loads and means exactly that name."""

from __future__ import annotations

import re

_SPACE_AT_AN_END = re.compile(r"\A\s|\s\Z")
_ESCAPES = {'"': r"\"", "\\": r"\\", "\t": r"\t", "\n": r"\n"}
_LONGEST_STRING, _CHARACTERS_PER_LINE = 300, 90
"""A longer string is broken into lines, which stay within their limit even if all is escaped."""


def as_pattern(name: str) -> str:
    """The `match` that takes only this name."""
    return name.replace("{", "{{").replace("}", "}}").replace("*", "{*}")


def as_template(name: str) -> str:
    """The `to`, or the operand, that gives this name."""
    return _SPACE_AT_AN_END.sub(r"{\g<0>}", as_pattern(name))


def toml_string(text: str) -> str:
    """`text` as a TOML string. It is ASCII, which any stream and any shell leave as it is."""
    if len(escaped := _escaped(text)) <= _LONGEST_STRING:
        return f'"{escaped}"'
    starts = range(0, len(text), _CHARACTERS_PER_LINE)
    lines = [_escaped(text[start : start + _CHARACTERS_PER_LINE]) for start in starts]
    # A backslash at the end of a line joins it to the next, and swallows the spaces there.
    lines = [rf"\u0020{line[1:]}" if line.startswith(" ") else line for line in lines]
    return '"""\\\n  ' + "\\\n  ".join(lines) + '"""'


def _escaped(text: str) -> str:
    return "".join(map(_escaped_character, text))


def _escaped_character(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    if " " <= character <= "~":
        return character
    code = ord(character)
    return rf"\u{code:04x}" if code <= 0xFFFF else rf"\U{code:08x}"
