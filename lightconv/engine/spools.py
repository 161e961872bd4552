"""Scratch files that hold steps of expressions, for the jobs that cannot do without them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from lightconv.core.expression import sources
from lightconv.core.nodes import Expr, Stored
from lightconv.core.tensor import Box, Span, Tensor, whole
from lightconv.engine.job import Job
from lightconv.engine.lowering import Lowered, has_streams
from lightconv.storage.disk import DiskFile
from lightconv.storage.local import LocalFile
from lightconv.storage.store import Scratch, new_path_in


def new_scratch_file(scratch: Scratch) -> LocalFile:
    return LocalFile(new_path_in(scratch(), "pass"))


class Spools:
    """Keeps a scratch file for as long as one job after another uses it."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._held: dict[Expr, tuple[Stored, Path]] = {}
        self._used: set[Expr] = set()

    def find(self, node: Expr) -> Stored | None:
        """A tensor with the values of `node`, if one has been written."""
        if node not in self._held:
            return None
        self._used.add(node)
        copy, _ = self._held[node]
        return copy

    def write(self, node: Expr, run: Callable[[Sequence[Job]], None]) -> None:
        """Compute `node` into a scratch file, by way of jobs that `run` carries out."""
        file = new_scratch_file(self._scratch)
        with DiskFile(file.path, node.nbytes, "a scratch file") as sink:
            jobs, boxes, offset = [], [], 0
            for start, piece in _pieces(node):
                jobs.append(Job(piece, sink, offset))
                boxes.append(Box(start, piece.shape, Span(file, offset, piece.nbytes)))
                offset += piece.nbytes
            run(jobs)
        name = " and ".join(tensor.name for tensor in sources(node))
        copy = Stored(Tensor(name=name, dtype=node.dtype, shape=node.shape, boxes=tuple(boxes)))
        self._held[node] = (copy, file.path)

    def remove_unused(self) -> None:
        """Remove the files that have not been found since the last call."""
        for node in self._held.keys() - self._used:
            _, path = self._held.pop(node)
            path.unlink()
        self._used.clear()


def spooled_bytes(expression: Expr) -> int:
    """An upper bound on the size of the scratch files that a large expression takes."""
    total = 0
    for node in dict.fromkeys(Lowered(expression).missing):
        if isinstance(node, Stored):
            # Slices that are streams are written as slices, and a reshape then joins them.
            is_written_twice = has_streams(node.tensor) and len(node.tensor.boxes) > 1
            total += node.nbytes * (2 if is_written_twice else 1)
        else:
            total += node.nbytes + spooled_bytes(node)
    return total


def _pieces(node: Expr) -> Iterable[tuple[tuple[int, ...], Expr]]:
    """What to write, and where each piece starts. Streams are written one by one, as they are."""
    if not (isinstance(node, Stored) and has_streams(node.tensor)):
        yield (0,) * len(node.shape), node
        return
    for box in node.tensor.boxes:
        boxes = whole(box.shape, box.payload, box.block)
        yield box.start, Stored(node.tensor._replace(shape=box.shape, boxes=boxes, order=None))
