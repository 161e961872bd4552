"""Padding: as a layer of its own, and around the windows of convolutions and pools."""

from __future__ import annotations

from collections.abc import Mapping

from lightconv.graph import operations as ops
from lightconv.torch.call import Call, second
from lightconv.torch.code import Sizes, Variable, invoke
from lightconv.torch.model import NoTwin

Margin = tuple[int, int]


def pad(call: Call, operation: ops.Pad) -> Variable:
    if operation.padding is None:
        return _computed(call, operation)
    listed = enumerate(operation.padding, start=operation.first_dim)
    margins = {dim: margin for dim, margin in listed if any(margin)}
    if not margins:
        return call.held()
    if operation.mode != "constant":
        return _mirrored(call, margins, operation.mode)
    x = call.held()
    by_dim = {x.dim(dim): margin for dim, margin in margins.items()}
    if max(map(max, margins.values())) <= 0:
        return cropped(call, x, {dim: (-start, -end) for dim, (start, end) in by_dim.items()})
    rank = call.node.inputs[0].rank or operation.first_dim + len(operation.padding) + 1
    if call.node.inputs[0].rank is None and operation.first_dim != 1:
        rank -= 1
    every = tuple(by_dim.get(dim, (0, 0)) for dim in range(min(by_dim), rank))
    return padded(call, x, every, _value(call, 1))


def padded(call: Call, x: Variable, margins: ops.Margins, value: object = None) -> Variable:
    """`x` with these margins around its last axes."""
    return call.let(invoke("F.pad", x, last_first(margins), value=value), x)


def last_first(margins: ops.Margins) -> tuple[int, ...]:
    """As `F.pad` takes them."""
    return tuple(size for margin in reversed(margins) for size in margin)


def cropped(call: Call, x: Variable, margins: Mapping[int, Margin]) -> Variable:
    """`x` without these margins, which go by its own axes."""
    every = (margins.get(dim, (0, 0)) for dim in range(max(margins) + 1))
    index = [f"{start or ''}:{-end or ''}" for start, end in every]
    return call.let(f"{x}[{', '.join(index)}]", x)


def fixed_margins(window: ops.Window) -> ops.Margins | None:
    """Its padding, or None if that depends on a size which is free."""
    if not isinstance(window.padding, str):
        return window.padding
    totals = [reach - 1 for reach in window.reaches]
    if window.padding != "same":
        return tuple((total if window.padding == "causal" else 0, 0) for total in totals)
    if any(total and stride > 1 for total, stride in zip(totals, window.stride, strict=True)):
        return None
    return tuple(map(ops.split_margin, totals))


def before_window(call: Call, x: Variable, window: ops.Window) -> tuple[Variable, ops.Sizes]:
    """`x` with any padding that PyTorch's layer cannot add, and what it adds on each side."""
    margins = fixed_margins(window)
    if margins and all(start == end for start, end in margins):
        return x, tuple(start for start, _ in margins)
    return with_margins(call, x, window), (0,)


def with_margins(call: Call, x: Variable, window: ops.Window, value: object = None) -> Variable:
    if margins := fixed_margins(window):
        return padded(call, x, margins, value)
    return call.let(invoke("pad_same", x, window.reaches, window.stride, value=value), x)


def _value(call: Call, position: int) -> str | None:
    """What it pads with, or None for zeros."""
    value = call.number(position) if position < call.count else "0"
    if value is None:
        raise NoTwin("the graph computes the value that it pads with")
    return None if value in ("0", "0.0") else value


def _computed(call: Call, operation: ops.Pad) -> Variable:
    if operation.mode != "constant":
        raise NoTwin("it mirrors by margins that the graph computes")
    if isinstance(sizes := call.trace.results.get(call.node.inputs[1]), Sizes):
        x, pairs = call.held(), list(zip(sizes.items[::2], sizes.items[1::2], strict=True))
        pairs = [pairs[axis] for axis in x.axes] or pairs
        listed = tuple(size for pair in reversed(pairs) for size in pair)
        while listed[-2:] == (0, 0):
            listed = listed[:-2]
        return call.let(invoke("F.pad", x, listed, value=_value(call, 2)), x)
    x = call.input()
    margins = call.let(f"{call.input(1)}.flip(0).flatten().tolist()", hint="margins")
    return call.let(invoke("F.pad", x, margins, value=_value(call, 2)), x)


def _mirrored(call: Call, margins: Mapping[int, Margin], mode: str) -> Variable:
    if mode not in ("reflect", "symmetric"):
        raise NoTwin("it pads in a mode that has no row")
    rank = call.rank()
    space = range(1, rank - 1)
    is_narrow = max(map(max, margins.values())) == 1
    if 3 <= rank <= 5 and all(dim in space for dim in margins) and (mode == "reflect" or is_narrow):
        x = call.input(0, second(-1, rank))
        sizes = last_first(tuple(margins.get(dim, (0, 0)) for dim in space))
        word = '"reflect"' if mode == "reflect" else '"replicate"'
        return call.let(invoke("F.pad", x, sizes, mode=word), x)
    x = call.held()
    for dim, (start, end) in margins.items():
        repeats_edge = mode == "symmetric" or None
        x = call.let(invoke("pad_mirror", x, x.dim(dim), start, end, edge=repeats_edge), x)
    return x
