"""Rows of text as aligned columns."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence

from lightconv.core.text import printable

_WIDEST_COLUMN = 90
"""One very long name should not push every other row's next column off the screen."""


def table(rows: Iterable[Sequence[str]], numeric: Container[int] = ()) -> Iterator[str]:
    """Yield a line for each row. The columns numbered in `numeric` are aligned to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(_WIDEST_COLUMN, max(map(len, column))) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = [
            cell.rjust(width) if column in numeric else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        yield "  ".join(padded).rstrip()
