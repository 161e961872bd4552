"""Ops and their settings as a PyTorch user would write them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from lightconv.comparing.tape import Op, Slot, value_of
from lightconv.comparing.windows import Padding
from lightconv.core.text import printable
from lightconv.torch.code import DEFAULTS

_MOST_NUMBERS = 4
_UNSAID = ("inplace", "momentum", "cell", "state", "_stacklevel")
"""They change no result, or the op's name tells."""
_USUAL = {**DEFAULTS, "count_include_pad": "True", "mode": "'constant'"}
_OF_AVG_POOL = ("input", "kernel_size", "stride", "padding", "ceil_mode", "count_include_pad")


def op_text(op: Op, operand: Callable[[Slot], str] | None = None) -> str:
    """Such as `max_pool2d(3, stride=2)`. If it reads several values, `operand` names each."""

    def words(value: Any) -> Iterator[str]:
        if isinstance(value, Slot) and value.varies:
            yield from [operand(value)] if operand and len(op.operands) > 1 else ()
        elif isinstance(value, tuple | list) and any(isinstance(item, Slot) for item in value):
            yield from (word for item in value for word in words(item))
        else:
            yield value_text(value)

    args, kwargs = op.args, op.kwargs
    if op.name.startswith("avg_pool"):
        args, kwargs = (), dict(zip(_OF_AVG_POOL, args, strict=False)) | kwargs
    listed = [word for value in args for word in words(value)]
    for key, value in kwargs.items():
        text = value_text(value)
        is_unsaid = key in _UNSAID or isinstance(value, Slot) or value is None
        if not is_unsaid and text != _USUAL.get(key, "False"):
            listed.append(text if key == "kernel_size" else f"{key}={text}")
    return f"{op.name}({', '.join(listed)})" if listed else op.name


def value_text(value: Any) -> str:
    if isinstance(value, Slot):
        if value.varies or math.prod(value.shape) > _MOST_NUMBERS:
            return f"a tensor of {list(value.shape)}"
        value = value_of(value).flatten().tolist()
    if isinstance(value, Padding):
        return str(value) if any(map(any, value.margins)) else "0"
    if isinstance(value, slice):
        bounds = [value.start, value.stop, *filter(None, [value.step])]
        return ":".join("" if bound is None else str(bound) for bound in bounds)
    if isinstance(value, tuple | list):
        items = [value_text(item) for item in value]
        return items[0] if len(set(items)) == 1 else f"({', '.join(items)})"
    if isinstance(value, float):
        return f"{value:.6g}"
    if callable(value):
        return printable(getattr(value, "__name__", type(value).__name__))
    return "..." if value is ... else printable(repr(value))


def failure_text(failure: Exception) -> str:
    return printable(f"{type(failure).__name__}: {failure}".partition("\n")[0].rstrip("."))
