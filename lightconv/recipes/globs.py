"""Globs as the command line takes them: only `*` and `?` are special."""

from __future__ import annotations

import fnmatch
import re


class Glob:
    def __init__(self, text: str) -> None:
        self.text = text
        # Brackets are literal, as Detectron's `_[mask]_fcn1_w` needs.
        self._match = re.compile(fnmatch.translate(text.replace("[", "[[]"))).match

    def matches(self, name: str) -> bool:
        return self._match(name) is not None
