"""Classes and functions that PyTorch lacks, which a written module gets a copy of if it uses them.

The files here are read as text, and never imported. A name that ends in `2d` stands for `1d` and
`3d` too. A line that ends in `# with NAME` is copied only if the module passes that keyword.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_START = re.compile(r"(?:def|class) (\w+)")
_OPTIONAL = re.compile(r"(.*?)  # with (\w+)")
_RANKS = ("1d", "2d", "3d")


@cache
def definitions() -> dict[str, str]:
    """The text of each by its name, after any others that it uses."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("[a-z]*.py")):
        for text in path.read_text("utf-8").rstrip().split("\n\n\n"):
            if start := _START.match(text):
                for rank in _RANKS if start[1].endswith("2d") else ["2d"]:
                    found[start[1].replace("2d", rank)] = text.replace("2d", rank)
    return found


def needed_by(code: str) -> list[str]:
    """The text of each that `code` uses, directly or through another."""
    keywords = set(re.findall(r"(\w+)=", code))
    used, texts = names_in(code), []
    for name, whole in reversed(definitions().items()):
        if name in used:
            texts.append("\n".join(_lines(whole, keywords)))
            used |= names_in(texts[-1])
    return texts[::-1]


def names_in(code: str) -> set[str]:
    """Those in it that are neither attributes nor keywords, nor stand in a docstring."""
    return set(re.findall(r"(?<![\w.])\w+\b(?!=)", re.sub(r'(?s)""".*?"""', "", code)))


def _lines(text: str, keywords: set[str]) -> Iterator[str]:
    for line in text.split("\n"):
        optional = _OPTIONAL.fullmatch(line)
        if optional is None:
            yield line
        elif optional[2] in keywords:
            yield optional[1]
