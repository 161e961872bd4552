"""Breaking long lines where `ruff format` does, for the few forms that written code has."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

WIDTH = 88
INDENT = "    "

_CLOSING = {")": "(", "]": "[", "}": "{"}
_OPERATOR = re.compile(r" (?:[-+*/%@&|<>]|//|[=!<>]=) ")


def broken(head: str, code: str, depth: int, tail: str = "") -> list[str]:
    """The lines of `head`, the expression `code` and `tail`, indented so many times."""
    margin = INDENT * depth
    if len(margin + head + code + tail) <= WIDTH:
        return [margin + head + code + tail]
    if len(items(code)) > 1:
        return _one_to_a_line(f"{head}(", items(code), f"){tail}", depth)
    if not is_atom(code) and not code.startswith("lambda"):
        return [f"{margin}{head}(", *_by_operators(code, depth + 1), f"{margin}){tail}"]
    if code[-1] not in _CLOSING:
        return [margin + head + code + tail]

    start = max(at for at, char in _outside_brackets(code) if char == _CLOSING[code[-1]]) + 1
    opening, inside, closing = head + code[:start], code[start:-1], code[-1] + tail
    is_call = start > 1
    if is_call and len(margin + INDENT + inside) <= WIDTH:
        return [margin + opening, margin + INDENT + inside, margin + closing]
    if is_call and len(items(inside)) == 1:
        return [margin + opening, *_item(inside, depth + 1, ""), margin + closing]
    return _one_to_a_line(opening, items(inside), closing, depth)


def signature(name: str, parameters: list[str], returned: str) -> list[str]:
    """The first lines of a method."""
    inside, closing = ", ".join(["self", *parameters]), f") -> {returned}:"
    if len(whole := f"{INDENT}def {name}({inside}{closing}") <= WIDTH:
        return [whole]
    if len(2 * INDENT + inside) <= WIDTH:
        return [f"{INDENT}def {name}(", 2 * INDENT + inside, INDENT + closing]
    return _one_to_a_line(f"def {name}(", ["self", *parameters], closing, 1)


def is_atom(code: str) -> bool:
    """Whether it binds as tightly as a name does, so that it can stand anywhere."""
    return code[0] not in "-~" and all(char != " " for _, char in _outside_brackets(code))


def operators(code: str) -> list[str]:
    """The binary ones that no bracket holds."""
    return [found[0].strip() for found in _operators(code)]


def items(code: str) -> list[str]:
    """Its parts between the commas that no bracket holds."""
    commas = [at for at, char in _outside_brackets(code) if char == ","]
    bounds = zip([-1, *commas], [*commas, len(code)], strict=True)
    return [item for start, end in bounds if (item := code[start + 1 : end].strip())]


def data(value: object, depth: int = 0) -> str:
    """Plain data from a file as a Python literal. No text can break out of its quotes."""
    if isinstance(value, dict) and depth < 8:
        pairs = (f"{data(str(key))}: {data(item, depth + 1)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple) and depth < 8:
        return f"[{', '.join(data(item, depth + 1) for item in value)}]"
    if (
        value is None
        or isinstance(value, int)
        or (isinstance(value, float) and math.isfinite(value))
    ):
        return repr(value).replace("e+", "e")
    escaped = str(value).encode("unicode_escape").decode("ascii").replace('"', "\\x22")
    return f'"{escaped}"'


def _one_to_a_line(opening: str, listed: list[str], closing: str, depth: int) -> list[str]:
    lines = [line for item in listed for line in _item(item, depth + 1, ",")]
    return [INDENT * depth + opening, *lines, INDENT * depth + closing]


def _item(item: str, depth: int, tail: str) -> list[str]:
    """An argument, which may have a keyword, or an element, which may have a key."""
    key = re.match(r'(?:\w+=(?!=)|"[^"]*": )?', item)
    head = key[0] if key else ""
    code = item.removeprefix(head)
    if is_atom(code) or ":" in code or len(INDENT * depth + item + tail) <= WIDTH:
        return broken(head, code, depth, tail)
    *lines, last = _by_operators(item, depth)
    return [*lines, last + tail]


def _by_operators(code: str, depth: int) -> list[str]:
    if len(INDENT * depth + code) <= WIDTH:
        return [INDENT * depth + code]
    cuts = [found.start() for found in _operators(code)]
    bounds = zip([0, *cuts], [*cuts, len(code)], strict=True)
    return [INDENT * depth + code[start:end].strip() for start, end in bounds]


def _operators(code: str) -> list[re.Match[str]]:
    outside = {at for at, _ in _outside_brackets(code)}
    return [found for found in _OPERATOR.finditer(code) if found.start() in outside]


def _outside_brackets(code: str) -> Iterator[tuple[int, str]]:
    """Each character that no bracket or string holds, with its place. An opening bracket is one."""
    depth, is_text = 0, False
    for at, char in enumerate(code):
        is_text ^= char == '"'
        if is_text:
            continue
        if depth == 0:
            yield at, char
        depth += (char in "([{") - (char in _CLOSING)
