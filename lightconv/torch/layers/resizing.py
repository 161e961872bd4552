"""Layers that change the size of a feature map: resizing, cropping, and shuffling blocks."""

from __future__ import annotations

from math import prod

from lightconv.graph import operations as ops
from lightconv.torch.call import Call
from lightconv.torch.code import Variable, invoke, one_or_all
from lightconv.torch.model import NoTwin

_KERNELS = {
    "bicubic": "keys_cubic",
    "lanczos3": "lanczos3",
    "lanczos5": "lanczos5",
    "gaussian": "gaussian",
    "mitchellcubic": "mitchell_cubic",
}
"""The modes that PyTorch lacks or computes otherwise, each with its snippet."""


def interpolate(call: Call, resize: ops.Interpolate) -> Variable:
    rank = len(resize.scale_factor or resize.size or (0, 0))
    x = call.feature_map(rank, resize.channels_first)
    size: tuple[int | str, ...]
    if factors := resize.scale_factor:
        if set(factors) == {1}:
            return x
        if resize.mode == "nearest":
            return call.let(invoke("F.interpolate", x, scale_factor=one_or_all(factors)), x)
        if resize.mode == "bilinear" and resize.half_pixel_centers:
            code = invoke("F.interpolate", x, scale_factor=one_or_all(factors), mode='"bilinear"')
            return call.let(code, x)
        listed = enumerate(factors, start=2)
        size = tuple(call.let_size(f"{x}.shape[{dim}] * {factor}") for dim, factor in listed)
    else:
        size = resize.size or call.sizes(1, rank)
    if resize.fit:
        fill = resize.fill_value or None
        x = call.let(invoke(f"{resize.fit}_to_aspect", x, size, value=fill), x)
    return call.let(_resized(x, size, resize), x)


def center_crop(call: Call, crop: ops.CenterCrop) -> Variable:
    x = call.feature_map(2, crop.channels_first)
    return call.let(invoke("center_crop", x, crop.size), x)


def blocks(call: Call, shuffle: ops.Blocks) -> Variable:
    if "batch" in shuffle.function:
        x, margins = call.input(), shuffle.padding or f"{call.input(1)}.tolist()"
        return call.let(invoke(shuffle.function, x, shuffle.block_size, margins), x)
    x = call.feature_map(2, shuffle.channels_first)
    size = shuffle.block_size[0]
    channels = call.node.inputs[0].size(1 if shuffle.channels_first else -1)
    if shuffle.function == "depth_to_space" and channels == prod(shuffle.block_size):
        return call.let(invoke("F.pixel_shuffle", x, size), x)
    return call.let(invoke(shuffle.function, x, size), x)


def _resized(x: Variable, size: tuple[int | str, ...], resize: ops.Interpolate) -> str:
    corners, centers = resize.align_corners, resize.half_pixel_centers
    antialias = resize.antialias or None
    if corners and centers:
        raise NoTwin("it has both align_corners and half_pixel_centers")
    match resize.mode:
        case "nearest" if corners:
            return invoke("nearest_by_corners", x, size)
        case "nearest":
            return invoke("F.interpolate", x, size, mode='"nearest-exact"' if centers else None)
        case "bilinear" if corners or centers:
            settings = {"align_corners": corners or None, "antialias": antialias}
            return invoke("F.interpolate", x, size, mode='"bilinear"', **settings)
        case "bilinear":
            return invoke("bilinear_from_corner", x, size)
        case "bicubic" if not centers:
            return invoke("bicubic_from_corner", x, size, align_corners=corners or None)
        case "area" if not corners:
            return invoke("resize_by_area", x, size)
        case "bicubic" if not antialias:
            return invoke("resample", x, size, "tabulated_cubic")
        case mode if mode in _KERNELS:
            return invoke("resample", x, size, _KERNELS[mode], antialias=antialias)
    raise NoTwin("it interpolates in a mode that has no row")
