"""The TOML text of a draft, laid out as the built-in recipes are."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lightconv.core.text import printable
from lightconv.drafting.folding import Folded
from lightconv.drafting.rules import Body
from lightconv.recipes.quoting import toml_string

_WIDTH = 100
_LONGEST_COMMENT = 500


def render(
    *,
    preface: Sequence[str],
    parent: str,
    layers: Mapping[str, list[Body]],
    rules: Sequence[Folded],
    unfilled: Sequence[str],
) -> str:
    """A whole recipe file, in ASCII. `preface` and the `unfilled` targets become comments."""
    sections = [[*_comments(preface), _entry("format", 1), _entry("extends", parent)]]
    if layers:
        sections.append(["[layers]"])
        for name, definition in layers.items():
            sections[-1] += [f"{name} = [", *map(_layer_rule, definition), "]"]
    for rule in rules:
        needs_match = rule.match or rule.body.keys().isdisjoint({"fill", "use"})
        keys = {"match": rule.match} if needs_match else {}
        entries = [_entry(key, value) for key, value in (keys | rule.body).items()]
        sections.append([*_comments([rule.note]), "[[rule]]", *entries])
    if unfilled:
        listed = [line for name in unfilled for line in _short_lines(f"#   {_plain(name)}")]
        sections.append(["# No source was found for these tensors of the model:", *listed])
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def _comments(paragraphs: Iterable[str]) -> list[str]:
    wrapper = textwrap.TextWrapper(
        _WIDTH, "# ", "# ", break_long_words=False, break_on_hyphens=False
    )
    wrapped = [line for paragraph in paragraphs for line in wrapper.wrap(_plain(paragraph))]
    return [part for line in wrapped for part in _short_lines(line)]


def _plain(text: str) -> str:
    return printable(text).encode("ascii", "backslashreplace").decode()


def _short_lines(comment: str) -> list[str]:
    """A line of comment as it is, unless a name in it is too long for a recipe's line."""
    starts = range(len("# "), len(comment), _LONGEST_COMMENT)
    return [f"# {comment[start : start + _LONGEST_COMMENT]}" for start in starts]


def _layer_rule(rule: Body) -> str:
    """An inline table may break its line only within an array."""
    line = f"  {_inline(rule)},"
    if len(line) <= _WIDTH:
        return line
    entries = [_entry(key, value, width=_WIDTH // 2) for key, value in rule.items()]
    return textwrap.indent(f"{{ {', '.join(entries)} }},", "  ")


def _entry(key: str, value: Any, width: int = _WIDTH) -> str:
    line = f"{key} = {_inline(value)}"
    if isinstance(value, list) and len(line) > width:
        return "\n".join([f"{key} = [", *(f"  {_inline(item)}," for item in value), "]"])
    return line


def _inline(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{key} = {_inline(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return toml_string(value) if isinstance(value, str) else repr(value)
