"""Lists of tensors in an error: short ones in full, and long ones folded."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from lightconv.core.folding import LONGEST_UNFOLDED, fold, natural_key
from lightconv.core.spelling import full_lists
from lightconv.core.text import count, listing

_MOST_LINES = 100


@dataclass(frozen=True, slots=True)
class Entry:
    """One tensor in a list."""

    name: str
    remark: str = ""
    """What follows the name, with its leading spaces. Entries fold only if this is the same."""
    layer_name: str = ""


def paragraph(entries: Sequence[Entry], what: str) -> str:
    """A heading such as `3 tensors WHAT:`, and the entries below it in natural order."""
    lines = _in_full(entries) if len(entries) <= LONGEST_UNFOLDED else _folded(entries)
    text = f"{count(len(entries), 'tensor')} {what}:{listing(lines[:_MOST_LINES], _MOST_LINES)}"
    if len(lines) > _MOST_LINES:
        rest = count(len(lines) - _MOST_LINES, "more line")
        text += f"\n  and {rest}; {full_lists()} lists them all"
    return text


def _in_full(entries: Sequence[Entry]) -> list[str]:
    lines = []
    for entry in sorted(entries, key=lambda entry: natural_key(entry.name)):
        also = f" = {entry.layer_name}" if entry.layer_name else ""
        lines.append(entry.name + also + entry.remark)
    return lines


def _folded(entries: Sequence[Entry]) -> list[str]:
    """By layer names where there are any, since `variables/{0..99}` would say nothing."""
    by_remark: dict[str, list[str]] = defaultdict(list)
    for entry in entries:
        by_remark[entry.remark].append(entry.layer_name or entry.name)
    if len(by_remark) > LONGEST_UNFOLDED and len(remarks := fold(by_remark)) == 1:
        # They differ only in a number, such as that of a missing shard.
        by_remark = {remarks[0]: list(chain(*by_remark.values()))}
    lines = [pattern + remark for remark, names in by_remark.items() for pattern in fold(names)]
    return sorted(lines, key=natural_key)
