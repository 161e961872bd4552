"""A model's tensors as a tree of scopes, in which numbered siblings share a line.

blocks_{0..15}/   tensors  parameters     size
  conv/                32      12,288  48.0 KiB  bias [*], kernel [3, 3, *, *]
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING

from lightconv.core.folding import join_numbers, natural_key, split_numbers
from lightconv.core.text import byte_size

if TYPE_CHECKING:
    from lightconv.api.listing import Entry

HEADINGS = ("", "tensors", "parameters", "size", "")

_AFTER_SEPARATOR = re.compile(r"(?<=[/.])(?=.)")
_DEEPEST = 32
_MOST_LEAVES_IN_A_LINE = 4

Row = tuple[str, ...]


@dataclass
class _Branch:
    """All the scopes, or tensors, whose names differ only in their numbers."""

    words: tuple[str, ...] = ()
    numbers: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The values that each number of the name takes."""
    entries: list[Entry] = field(default_factory=list)
    children: dict[tuple[str, ...], _Branch] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return join_numbers(self.words, self.numbers.values())


def tree_rows(entries: Iterable[Entry]) -> Iterator[Row]:
    """Yield a row under `HEADINGS` for each branch, by layer names where there are any."""
    root = _Branch()
    for entry in sorted(entries, key=lambda entry: natural_key(entry.short_name)):
        _insert(root, entry)
    for branch in root.children.values():
        yield from _rows(branch, indent="")


def totals(entries: Sequence[Entry]) -> Row:
    """The cells for the number of tensors, the number of parameters and their size."""
    parameters = sum(prod(entry.shape) for entry in entries if entry.nbytes)
    size = sum(entry.nbytes for entry in entries)
    return f"{len(entries):,}", f"{parameters:,}", byte_size(size)


def _insert(root: _Branch, entry: Entry) -> None:
    branch = root
    for part in _AFTER_SEPARATOR.split(entry.short_name, maxsplit=_DEEPEST):
        words, numbers = split_numbers(part)
        if words not in branch.children:
            branch.children[words] = _Branch(words)
        branch = branch.children[words]
        branch.entries.append(entry)
        for place, number in enumerate(numbers):
            branch.numbers[place].add(number)


def _rows(branch: _Branch, indent: str) -> Iterator[Row]:
    label = branch.label
    while len(branch.children) == 1:
        (branch,) = branch.children.values()
        label += branch.label
    children = list(branch.children.values())
    is_layer = not any(child.children for child in children)
    if not children:
        yield indent + label, *totals(branch.entries), _common_shape(branch)
    elif is_layer and len(children) <= _MOST_LEAVES_IN_A_LINE:
        yield indent + label, *totals(branch.entries), _leaves(children)
    else:
        yield indent + label, *totals(branch.entries), ""
        for child in children:
            yield from _rows(child, indent + "  ")


def _leaves(leaves: Sequence[_Branch]) -> str:
    """Name a layer's tensors with their shapes, as in `beta, gamma [64]; kernel [3, 64]`."""
    by_shape: dict[str, list[str]] = defaultdict(list)
    for leaf in leaves:
        by_shape[_common_shape(leaf)].append(leaf.label)
    return "; ".join(f"{', '.join(labels)} {shape}" for shape, labels in by_shape.items())


def _common_shape(leaf: _Branch) -> str:
    """The shape of a leaf's tensors, with `*` for a size in which they differ."""
    shapes = {entry.shape for entry in leaf.entries}
    if len({len(shape) for shape in shapes}) > 1:
        return "[...]"
    axes = [set(sizes) for sizes in zip(*shapes, strict=True)]
    return "[" + ", ".join(str(min(sizes)) if len(sizes) == 1 else "*" for sizes in axes) + "]"
