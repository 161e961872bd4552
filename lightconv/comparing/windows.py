"""Padding as one setting of a convolution, whether its own argument or another op does it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch.nn.functional as F
from torch import Tensor

from lightconv.comparing.functions import CONVOLUTIONS, TRANSPOSED_CONVOLUTIONS
from lightconv.comparing.tape import Op
from lightconv.graph.operations import Margins, split_margin
from lightconv.torch.layers.padding import last_first

_MODES = {
    "reflect": "by reflecting",
    "replicate": "by repeating the edge",
    "circular": "circularly",
}


class Padding(NamedTuple):
    """What is added before a convolution, or is cut off after a transposed one."""

    margins: Margins
    mode: str = "constant"
    value: float = 0

    def __str__(self) -> str:
        sizes = last_first(self.margins)
        if not any(sizes):
            return "nothing"
        text = f"{sizes[0]} on every side" if len(set(sizes)) == 1 else str(sizes)
        if self.mode != "constant":
            return f"{text} {_MODES[self.mode]}"
        return f"{text} with {self.value:g}" if self.value else text


def gather_padding(ops: Sequence[Op]) -> None:
    """Give each convolution a `Padding`, and its other settings a size for each axis."""
    for op in ops:
        if op.name in CONVOLUTIONS and not op.args:
            _gather_before(op)
        elif op.name in TRANSPOSED_CONVOLUTIONS and not op.args:
            _spell_out_cut(op)
        elif op.name == "getitem":
            _gather_cut(op)


def _for_each_axis(op: Op, *keys: str) -> None:
    rank = len(op.kwargs["weight"].shape) - 2
    for key in keys:
        value = op.kwargs[key]
        sizes = (value,) if isinstance(value, int) else tuple(value)
        op.kwargs[key] = sizes * rank if len(sizes) == 1 else sizes


def _own_margins(op: Op) -> Margins:
    stated = op.kwargs["padding"]
    if isinstance(stated, str):
        axes = zip(op.kwargs["weight"].shape[2:], op.kwargs["dilation"], strict=True)
        return tuple(split_margin((size - 1) * step * (stated == "same")) for size, step in axes)
    _for_each_axis(op, "padding")
    return tuple((size, size) for size in op.kwargs["padding"])


def _gather_before(op: Op) -> None:
    assert op.function
    _for_each_axis(op, "stride", "dilation")
    padding = Padding(_own_margins(op))
    pad, count = op.kwargs["input"].op, 2 * len(padding.margins)
    if pad and pad.name == "pad" and all(isinstance(size, int) for size in pad.kwargs["pad"]):
        sizes = [*pad.kwargs["pad"], *[0] * count]
        mode, value = pad.kwargs["mode"], pad.kwargs["value"] or 0
        own = last_first(padding.margins)
        has_one_kind = (mode, value) == ("constant", 0) or not any(own)
        if has_one_kind and not any(sizes[count:]):
            total = [more + size for more, size in zip(sizes, own, strict=False)]
            margins = tuple(zip(total[::2], total[1::2], strict=True))[::-1]
            padding = Padding(margins, mode, value) if any(total) else padding
            op.rewire((), {**op.kwargs, "input": pad.kwargs["input"]})
    op.function, op.kwargs["padding"] = partial(_convolve, op.function), padding


def _convolve(conv: Callable[..., Tensor], input: Tensor, padding: Padding, **rest: Any) -> Tensor:
    starts, ends = zip(*padding.margins, strict=True)
    if starts == ends and min(starts) >= 0 and padding == Padding(padding.margins):
        return conv(input, padding=starts, **rest)
    return conv(F.pad(input, last_first(padding.margins), padding.mode, padding.value), **rest)


def _spell_out_cut(op: Op) -> None:
    assert op.function
    _for_each_axis(op, "stride", "dilation", "padding", "output_padding")
    axes = zip(op.kwargs["padding"], op.kwargs.pop("output_padding"), strict=True)
    op.kwargs["padding"] = Padding(tuple((size, size - added) for size, added in axes))
    op.function = partial(_convolve_transposed, op.function)


def _gather_cut(op: Op) -> None:
    """If it cuts margins off a transposed convolution's result, make it that convolution."""
    whole, index = op.args
    conv = whole.op
    if conv is None or not isinstance(conv.kwargs.get("padding"), Padding):
        return
    if conv.name not in TRANSPOSED_CONVOLUTIONS or not isinstance(index, tuple):
        return
    parts = [part for part in index if part is not ...]
    rest = [slice(None)] * (len(whole.shape) - len(parts))
    parts = [*rest, *parts] if index[0] is ... else [*parts, *rest]
    if any(not isinstance(part, slice) or part.step for part in parts) or ... in index[1:-1]:
        return
    kept = [range(size)[part] for size, part in zip(whole.shape, parts, strict=True)]
    cuts = [(part.start, size - part.stop) for size, part in zip(whole.shape, kept, strict=True)]
    if not any(chain(*cuts[:2])):
        pairs = zip(conv.kwargs["padding"].margins, cuts[2:], strict=True)
        margins = tuple((start + more, end + further) for (start, end), (more, further) in pairs)
        op.name, op.function = conv.name, conv.function
        op.rewire((), {**conv.kwargs, "padding": Padding(margins)})


def _convolve_transposed(conv: Callable[..., Tensor], padding: Padding, **rest: Any) -> Tensor:
    added = [max(start - end, 0) for start, end in padding.margins]
    result = conv(padding=[start for start, _ in padding.margins], output_padding=added, **rest)
    surplus = [slice(min(start - end, 0) or None) for start, end in padding.margins]
    return result[(..., *surplus)]
