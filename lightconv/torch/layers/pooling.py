"""Pooling. In TensorFlow, padding neither wins a maximum nor counts in a mean."""

from __future__ import annotations

import math

from lightconv.graph import operations as ops
from lightconv.graph.shapes import spatial
from lightconv.torch.call import Call
from lightconv.torch.code import Variable, invoke, one_or_all, one_or_several
from lightconv.torch.layers import padding


def pool(call: Call, window: ops.MaxPool | ops.AvgPool) -> Variable:
    rank, kernel = len(window.stride), window.kernel_size or ()
    is_mean = isinstance(window, ops.AvgPool)
    x = call.feature_map(rank, window.channels_first)
    space = spatial(call.node.inputs[0].shape or (None,) * (rank + 2), window.channels_first)
    if space == kernel and window.padding == ((0, 0),) * rank:
        dims = one_or_several(range(2, rank + 2))
        return call.let(invoke(f"{x}.{'mean' if is_mean else 'amax'}", dims, keepdim=True), x)

    function = f"F.{'avg' if is_mean else 'max'}_pool{rank}d"
    stride = None if window.stride == kernel else one_or_all(window.stride)
    own = _own_padding(window, space)
    if own is None and is_mean:
        return call.let(invoke("avg_pool_same", x, kernel, window.stride), x)
    if own is None:
        x = padding.with_margins(call, x, window, -math.inf)
    sides, ceil_mode = own or ((0,), False)
    code = invoke(
        function,
        x,
        one_or_all(kernel),
        stride=stride,
        padding=one_or_all(sides) or None,
        ceil_mode=ceil_mode or None,
        count_include_pad=False if is_mean and any(sides) else None,
    )
    return call.let(code, x)


def unfold(call: Call, window: ops.Unfold) -> Variable:
    """TensorFlow lists a window's positions first, and then their channels."""
    x = call.feature_map(2, channels_first=False)
    if window.padding != ((0, 0),) * 2:
        x = padding.with_margins(call, x, window)
    x = call.trace.moved(x, ())
    for dim, (reach, stride) in enumerate(zip(window.reaches, window.stride, strict=True), start=1):
        x = call.let(f"{x}.unfold({dim}, {reach}, {stride})")
    if window.dilation != (1, 1):
        x = call.let(f"{x}[..., ::{window.dilation[0]}, ::{window.dilation[1]}]")
    return call.let(f"{x}.movedim(3, -1).flatten(3)")


def adaptive_pool(call: Call, pool: ops.AdaptivePool) -> Variable:
    x = call.feature_map(len(pool.size), pool.channels_first)
    return call.let(invoke(f"F.{pool.function}{len(pool.size)}d", x, one_or_all(pool.size)), x)


def _own_padding(
    window: ops.Window, space: tuple[int | None, ...]
) -> tuple[ops.Sizes, bool] | None:
    """The `padding` and `ceil_mode` with which PyTorch's pool has the same windows, if any do."""
    margins = padding.fixed_margins(window)
    axes = list(zip(space, window.kernel_size or (), window.stride, strict=True))
    if len(axes) == 3 and isinstance(window, ops.AvgPool):
        # That one refuses a map which is smaller than its window, whatever the padding.
        may_be_small = any((size or 0) < kernel for size, kernel, _ in axes)
        if may_be_small and margins != ((0, 0),) * 3:
            return None
    if margins is None:
        fits = all(kernel <= min(stride, 2) for _, kernel, stride in axes)
        return ((0,), True) if fits else None
    starts = tuple(start for start, _ in margins)
    if all(start == end for start, end in margins):
        return starts, False
    for (size, kernel, stride), (start, end) in zip(axes, margins, strict=True):
        if size is None:
            return None
        wanted = (size + start + end - kernel) // stride + 1
        rounded_up = math.ceil((size + 2 * start - kernel) / stride) + 1
        if min(rounded_up, math.ceil((size + start) / stride)) != wanted:
            return None
    return starts, True
