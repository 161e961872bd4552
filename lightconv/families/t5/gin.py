"""Reading the `operative_config.gin` that Mesh TensorFlow writes beside a checkpoint."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection

from lightconv.core.blob import Blob
from lightconv.families.pretrained.facts import Config
from lightconv.families.pretrained.shipped import read_text

_BINDING = re.compile(r"([\w./]+)\s*=(.*)")
_LONGEST_LITERAL = 1000


def read_bindings(file: Blob, *, configurables: Collection[str], scopes: Collection[str]) -> Config:
    """Return the parameters of these configurables, under keys such as `encoder/Layer.size`.

    A binding without a scope holds in each of the `scopes` that has none of its own. Macros are
    filled in. A value that is not a Python literal, such as `@function`, is returned as text.
    """
    texts = _value_texts(read_text(file))
    bindings: Config = {}
    for key, text in texts.items():
        scope, _, selector = key.rpartition("/")
        path, _, parameter = selector.rpartition(".")
        configurable = path.rpartition(".")[2]
        if configurable not in configurables:
            continue
        if text.startswith("%"):
            text = texts.get(text[1:], text)
        if scope:
            bindings[f"{scope}/{configurable}.{parameter}"] = _literal(text)
        else:
            for inheriting in scopes:
                bindings.setdefault(f"{inheriting}/{configurable}.{parameter}", _literal(text))
    return bindings


def _value_texts(source: str) -> dict[str, str]:
    """Each binding's value as it is written. A value may go on over the following lines."""
    pieces: dict[str, list[str]] = {}
    current: list[str] = []
    for line in source.splitlines():
        code = line.partition("#")[0].strip().removesuffix("\\")
        if binding := _BINDING.fullmatch(code):
            current = [binding[2]]
            pieces[binding[1]] = current
        elif code and not code.startswith(("import ", "include ")):
            current.append(code)
    return {key: " ".join(lines).strip() for key, lines in pieces.items()}


def _literal(text: str) -> object:
    if len(text) > _LONGEST_LITERAL:
        return text
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return text
