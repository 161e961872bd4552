"""Padding, pooling and resizing of feature maps, as TensorFlow does them."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def pad_same(
    x: Tensor, window: tuple[int, ...], stride: tuple[int, ...], value: float = 0.0
) -> Tensor:
    """TensorFlow's "same" padding, which depends on the size and is more at the end."""
    margins: list[int] = []
    for size, reach, step in zip(x.shape[-len(window) :], window, stride):
        total = max(reach - (size - 1) % step - 1, 0)
        margins = [total // 2, total - total // 2, *margins]
    return F.pad(x, margins, value=value)


def pad_mirror(x: Tensor, dim: int, start: int, end: int, edge: bool = False) -> Tensor:
    """Pad one axis with its mirror image, which repeats the `edge` or not."""
    gap = 0 if edge else 1
    before = x.narrow(dim, gap, start).flip(dim)
    after = x.narrow(dim, x.shape[dim] - gap - end, end).flip(dim)
    return torch.cat([before, x, after], dim)


def avg_pool_same(
    x: Tensor, window: tuple[int, ...], stride: tuple[int, ...]
) -> Tensor:
    """The mean of each window, in which TensorFlow's "same" padding does not count."""
    pool = [F.avg_pool1d, F.avg_pool2d, F.avg_pool3d][len(window) - 1]
    counted = pad_same(torch.ones_like(x[:1, :1]), window, stride)
    means = pool(pad_same(x, window, stride), window, stride)
    return means / pool(counted, window, stride)


def depth_to_space(x: Tensor, size: int) -> Tensor:
    """F.pixel_shuffle, for channels in TensorFlow's order."""
    return F.pixel_shuffle(F.channel_shuffle(x, size * size), size)


def space_to_depth(x: Tensor, size: int) -> Tensor:
    """F.pixel_unshuffle, with the channels in TensorFlow's order."""
    return F.channel_shuffle(F.pixel_unshuffle(x, size), x.shape[1])


def space_to_batch(
    x: Tensor, blocks: tuple[int, ...], margins: Sequence[Sequence[int]]
) -> Tensor:
    """Each offset within a block becomes a sample. The channels are last."""
    for dim in range(len(blocks), 0, -1):
        x = F.pad(x, [*[0, 0] * (x.ndim - 1 - dim), *margins[dim - 1]])
        x = x.unflatten(dim, (-1, blocks[dim - 1])).movedim(dim + 1, 0).flatten(0, 1)
    return x


def batch_to_space(
    x: Tensor, blocks: tuple[int, ...], margins: Sequence[Sequence[int]]
) -> Tensor:
    """Samples become the offsets within blocks. The channels are last."""
    for dim, (block, (start, end)) in enumerate(zip(blocks, margins), start=1):
        x = x.unflatten(0, (block, -1)).movedim(0, dim + 1).flatten(dim, dim + 1)
        x = x.narrow(dim, start, x.shape[dim] - start - end)
    return x


def crop_to_aspect(x: Tensor, size: tuple[int, int]) -> Tensor:
    """The largest middle part that has the proportions of `size`."""
    height, width = x.shape[2:]
    rows = max(min(height, width * size[0] // size[1]), 1)
    columns = max(min(width, height * size[1] // size[0]), 1)
    top, left = (height - rows) // 2, (width - columns) // 2
    return x[:, :, top : top + rows, left : left + columns]


def pad_to_aspect(x: Tensor, size: tuple[int, int], value: float = 0.0) -> Tensor:
    """Add equal margins, for about the proportions of `size`."""
    height, width = x.shape[2:]
    rows = max(width * size[0] // size[1] - height, 0) // 2
    columns = max(height * size[1] // size[0] - width, 0) // 2
    return F.pad(x, (columns, columns, rows, rows), value=value)


def center_crop(x: Tensor, size: tuple[int, int]) -> Tensor:
    """The middle part. An image that is too small is enlarged."""
    top, left = (x.shape[2] - size[0]) // 2, (x.shape[3] - size[1]) // 2
    if top < 0 or left < 0:
        return F.interpolate(crop_to_aspect(x, size), size, mode="bilinear")
    return x[:, :, top : top + size[0], left : left + size[1]]


def nearest_by_corners(x: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize by the nearest pixel, with the corners aligned."""
    for dim, length in enumerate(size, start=2):
        step = (x.shape[dim] - 1) / max(length - 1, 1)
        places = torch.arange(length, device=x.device) * step
        x = x.index_select(dim, (places + 0.5).long())
    return x


def bilinear_from_corner(x: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize as TensorFlow 1 did, with only the first pixels aligned."""
    for dim, length in enumerate(size, start=2):
        places = torch.arange(length, device=x.device) * (x.shape[dim] / length)
        before = places.long()
        after = torch.clamp(before + 1, max=x.shape[dim] - 1)
        shares = (places - before).to(x.dtype).view(-1, *[1] * (3 - dim))
        x = torch.lerp(x.index_select(dim, before), x.index_select(dim, after), shares)
    return x


def bicubic_from_corner(
    x: Tensor, size: tuple[int, int], align_corners: bool = False
) -> Tensor:
    """Resize as TensorFlow 1 did, which looked its weights up in 1024 steps."""
    for dim, length in enumerate(size, start=2):
        ends = int(align_corners and length > 1)
        step = (x.shape[dim] - ends) / (length - ends)
        places = torch.arange(length, device=x.device) * step
        shares = torch.round(places.frac() * 1024) / 1024
        terms = []
        for offset in range(-1, 3):
            gap = torch.abs(shares - offset).to(x.dtype).view(-1, *[1] * (3 - dim))
            near = (1.25 * gap - 2.25) * gap * gap + 1
            far = ((3.75 - 0.75 * gap) * gap - 6) * gap + 3
            pixels = torch.clamp(places.long() + offset, 0, x.shape[dim] - 1)
            terms.append(x.index_select(dim, pixels) * near.where(gap <= 1, far))
        x = torch.stack(terms).sum(0)
    return x


def crop_transposed(
    x: Tensor, size: tuple[int, ...], stride: tuple[int, ...]
) -> Tensor:
    """Cut a transposed convolution's result to the size that TensorFlow was told."""
    for dim, (length, step) in enumerate(zip(size, stride), start=2):
        surplus = x.shape[dim] - (step - 1) - length
        x = x.narrow(dim, max(surplus, 0) // 2, length)
    return x


def resize_by_area(x: Tensor, size: tuple[int, int]) -> Tensor:
    """Each new pixel is the mean of the area that it covers."""
    for dim, length in enumerate(size, start=2):
        old = torch.arange(x.shape[dim], device=x.device)
        step = x.shape[dim] / length
        starts = torch.arange(length, device=x.device)[:, None] * step
        overlaps = torch.minimum(starts + step, old + 1) - torch.maximum(starts, old)
        weights = F.relu(overlaps).to(x.dtype) / step
        x = weights @ x if dim == 2 else x @ weights.T
    return x


def resample(
    x: Tensor,
    size: tuple[int, int],
    kernel: Callable[[Tensor], Tensor],
    antialias: bool = False,
) -> Tensor:
    """Resize with a `kernel`, which gives a pixel's weight from its distance."""
    for dim, length in enumerate(size, start=2):
        step = x.shape[dim] / length
        old = torch.arange(x.shape[dim], device=x.device) + 0.5
        new = (torch.arange(length, device=x.device) + 0.5) * step
        distances = torch.abs(new[:, None] - old) / (max(step, 1) if antialias else 1)
        weights = kernel(distances).to(x.dtype)
        weights = weights / weights.sum(1, keepdim=True)
        x = weights @ x if dim == 2 else x @ weights.T
    return x


def keys_cubic(distance: Tensor) -> Tensor:
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return torch.where(distance < 1, near, far) * (distance < 2)


def tabulated_cubic(distance: Tensor) -> Tensor:
    """TensorFlow looks the weights up in a table of 1024 steps."""
    return keys_cubic(torch.round(distance * 1024) / 1024)


def mitchell_cubic(distance: Tensor) -> Tensor:
    near = (7 / 6 * distance - 2) * distance * distance + 8 / 9
    far = ((2 - 7 / 18 * distance) * distance - 10 / 3) * distance + 16 / 9
    return torch.where(distance < 1, near, far) * (distance < 2)


def lanczos3(distance: Tensor) -> Tensor:
    return torch.sinc(distance) * torch.sinc(distance / 3) * (distance < 3)


def lanczos5(distance: Tensor) -> Tensor:
    return torch.sinc(distance) * torch.sinc(distance / 5) * (distance < 5)


def gaussian(distance: Tensor) -> Tensor:
    return torch.exp(-2 * distance.square()) * (distance < 1.5)
