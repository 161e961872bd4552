"""Inputs for both networks: seeded ones, and the layouts in which the module might take them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product

import torch
from torch import Tensor

from lightconv.comparing.source import distinct
from lightconv.core import limits
from lightconv.core.spelling import flag
from lightconv.core.text import count, examples
from lightconv.errors import UsageError
from lightconv.graph import operations as ops
from lightconv.graph.model import Dims, Node, Value
from lightconv.porting.plan import Attempt
from lightconv.porting.tracing import Boundary

Inputs = dict[str, Tensor]
"""By the source's names, in its order."""

_BATCH = 2
_BATCH_OF_FEW = 23
"""A model of few features gets more samples, so that more of its units are awake."""
_FEW_FEATURES = 256
_FREE_SIZES = (64, 128, 256, 16, 1024, 16384)
"""Each can be halved again and again, and an even size shows uneven padding."""
_FREE_CHANNELS = (None, 3, 1)
"""None stands for the other free sizes."""
_MOST_ON_A_GUESS = 1 << 22
"""Elements. The largest sizes are for signals, and not for images."""
_MOST_LAYOUTS = 8
_KEEP_TOKENS = (
    *(ops.Cast, ops.Identity, ops.Reshape, ops.Flatten, ops.Squeeze, ops.Unsqueeze, ops.Slice),
    *(ops.Split, ops.Unbind, ops.Cat, ops.Pad, ops.Permute, ops.MergeTime, ops.Masking),
)


class Samples:
    """What the source's graph tells of its inputs."""

    def __init__(self, attempt: Attempt, label: str) -> None:
        network, self._label = attempt.reading.network, label
        boundaries = attempt.traced.inputs
        self._ends = dict(zip(distinct([end.name for end in boundaries]), boundaries, strict=True))
        self._has_windows = any(isinstance(node.operation, ops.Window) for node in network.nodes)
        readers = network.readers()
        self._shapes: dict[str, Dims | None] = {}
        self._tokens: dict[str, int] = {}
        """For each input that indexes a table, the rows of that."""
        self._at_inference: dict[str, float] = {}
        """For training flags and rates of dropout, their values then."""
        for (name, end), (_, value) in zip(self._ends.items(), network.inputs, strict=True):
            if rows := min(_tables_after(value, readers), default=0):
                self._tokens[name] = rows
            if end.at_inference is not None:
                self._at_inference[name] = end.at_inference
            for node in readers[value]:
                if node and isinstance(node.operation, ops.Dropout) and value in node.inputs[1:]:
                    self._at_inference[name] = node.operation.is_given_keep
            is_scalar = end.shape is None and name in self._at_inference
            self._shapes[name] = () if is_scalar else _shape_of(end, readers[value])

    def seeded(self) -> Iterator[Inputs]:
        """Each to be tried if the source does not run on those before. Raises UsageError."""
        if shapeless := [name for name, shape in self._shapes.items() if shape is None]:
            raise UsageError(
                f"{self._label} does not tell the shape of {examples(shapeless)}. Give values for "
                f"it with {flag('inputs')}."
            )
        tried: list[object] = []
        for size, channels in product(_FREE_SIZES, _FREE_CHANNELS):
            shapes = self._filled_in(size, channels)
            is_huge = tried and sum(map(math.prod, shapes.values())) > _MOST_ON_A_GUESS
            for is_signed in () if is_huge or shapes in tried else (True, False):
                generator = torch.Generator().manual_seed(0)
                yield {
                    name: self._drawn(name, shape, is_signed, generator)
                    for name, shape in shapes.items()
                }
            tried.append(shapes)

    def _filled_in(self, size: int, channels: int | None) -> dict[str, list[int]]:
        """Each input's shape, with these for the sizes that are free."""
        shapes = {name: shape or () for name, shape in self._shapes.items()}
        of_sample = {}
        for name, shape in shapes.items():
            sizes = list(shape[1:])
            if len(sizes) > 1:
                sizes[-1] = sizes[-1] or channels
            of_sample[name] = [one or size for one in sizes]
        has_few_features = sum(map(math.prod, of_sample.values())) < _FEW_FEATURES
        usual = _BATCH_OF_FEW if has_few_features else _BATCH
        batch = next((shape[0] for shape in shapes.values() if shape and shape[0]), usual)
        return {
            name: [shape[0] or batch, *of_sample[name]] if shape else []
            for name, shape in shapes.items()
        }

    def _drawn(
        self, name: str, shape: list[int], is_signed: bool, generator: torch.Generator
    ) -> Tensor:
        end = self._ends[name]
        limits.SAMPLE.check(math.prod(shape), self._label)
        dtype = getattr(torch, end.variable.dtype)
        if name in self._at_inference:
            return torch.full(shape, self._at_inference[name], dtype=dtype)
        if name in self._tokens:
            tokens = torch.randint(self._tokens[name], shape, generator=generator)
            if tokens.ndim > 1 and shape[-1] > 2:
                tokens[0, ..., -1] = 0  # It may stand for padding, which a mask hides.
            return tokens.to(dtype)
        if dtype == torch.uint8:
            return torch.randint(256, shape, generator=generator).to(dtype)
        if not dtype.is_floating_point:  # A mask, or else a length.
            least = 0 if len(shape) > 1 else 1
            return torch.randint(least, 2, shape, generator=generator).to(dtype)
        low, high = end.bounds or (0, 1)
        values = low + (high - low) * torch.rand(shape, generator=generator)
        if is_signed and shape and not end.bounds:  # Some models saturate on either kind.
            values[::2].normal_(generator=generator)
        return values.to(dtype)

    def fitted(self, values: Sequence[Tensor]) -> list[Inputs]:
        """The user's values in each layout that the source's shapes allow. Raises UsageError."""
        names = list(self._ends)
        if len(values) != len(names):
            names = [name for name in names if name not in self._at_inference]
        if len(values) != len(names):
            raise UsageError(
                f"{self._label} takes {count(len(names), 'input')} ({examples(names, 9)}), and was "
                f"given {len(values)}."
            )
        choices = {name: [torch.tensor(value)] for name, value in self._at_inference.items()}
        for name, value in zip(names, values, strict=True):
            choices[name] = self._fitting(name, value)
        every = product(*(choices[name] for name in self._ends))
        return [dict(zip(self._ends, one, strict=True)) for one in islice(every, _MOST_LAYOUTS)]

    def _fitting(self, name: str, value: Tensor) -> list[Tensor]:
        end = self._ends[name]
        value = value.to("cpu", getattr(torch, end.variable.dtype))
        moves = [(1, -1), (0, 1), *[(2, -1)] * (value.ndim > 4)] if value.ndim > 2 else []
        layouts = [value, *(value.movedim(*move).contiguous() for move in moves)]
        if fitting := [layout for layout in layouts if _fits(layout, end)]:
            return fitting
        stated = [size or "any" for size in end.shape or ()]
        raise UsageError(
            f"{self._label} takes {examples([name])} as [{', '.join(map(str, stated))}], and was "
            f"given {list(value.shape)}."
        )

    def for_module(self, inputs: Inputs, given: Sequence[Tensor] | None) -> Iterator[Inputs]:
        """The same values in each way that the module might take them, the likeliest first."""
        essential = [name for name in inputs if name not in self._at_inference]
        for names in dict.fromkeys([tuple(essential), tuple(inputs)]):
            options = [self._layouts(name, inputs[name]) for name in names]
            # Mostly all the inputs are laid out alike.
            alike = [tuple(min(at, len(each) - 1) for each in options) for at in range(2)]
            mixed = product(*(range(len(each)) for each in options))
            for choice in dict.fromkeys([*alike, *islice(mixed, _MOST_LAYOUTS)]):
                chosen = (each[at].contiguous() for each, at in zip(options, choice, strict=True))
                yield dict(zip(names, chosen, strict=True))
            if given and len(given) == len(names):
                yield dict(zip(names, given, strict=True))

    def _layouts(self, name: str, value: Tensor) -> list[Tensor]:
        if name in self._tokens:
            return [value.long(), value]
        if value.ndim < 3:
            return [value]
        moved = [value.movedim(-1, place) for place in (1, 2)[: 1 + (value.ndim > 4)]]
        return [*moved, value] if self._has_windows else [value, *moved]


def _shape_of(end: Boundary, readers: Sequence[Node | None]) -> Dims | None:
    """As it is stated, or else as a reshape or a dense layer takes it."""
    for node in filter(None, readers) if end.shape is None else ():
        if isinstance(node.operation, ops.Reshape):
            return node.output.shape
        if isinstance(node.operation, ops.Linear) and (kernel := node.weights.get("kernel")):
            return None, kernel.shape[-1 if kernel.outputs_first else 0]
    return end.shape


def _fits(value: Tensor, end: Boundary) -> bool:
    """A file may state a batch of one and run with any."""
    if end.shape is None:
        return True
    pairs = zip(value.shape[1:], end.shape[1:], strict=False)
    return value.ndim == len(end.shape) and all(stated in (None, size) for size, stated in pairs)


def _tables_after(value: Value, readers: Mapping[Value, Sequence[Node | None]]) -> Iterator[int]:
    """The rows of each table that it indexes."""
    pending, seen = [value], set()
    while pending:
        for node in filter(None, readers.get(pending.pop(), ())):
            operation = node.operation
            if isinstance(operation, ops.Embedding) and "embeddings" in node.weights:
                yield node.weights["embeddings"].shape[0]
            elif isinstance(operation, ops.OneHot | ops.CountTokens) and operation.num_classes:
                yield operation.num_classes
            elif isinstance(operation, _KEEP_TOKENS) and node not in seen:
                seen.add(node)
                pending += node.outputs
