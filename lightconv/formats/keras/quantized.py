"""The layers that Keras 3's `quantize` has changed, in any of its files.

Only `int8` has a formula here. The other modes pack several values into a byte, in ways that have
changed between releases.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from lightconv.core import limits
from lightconv.core.quantization import Divisor, Quantization, Unknown
from lightconv.core.role import Layer
from lightconv.core.tensor import Tensor, stored_bytes
from lightconv.formats.keras.parts import holds_codes

_CODES = ("kernel", "quantized_kernel", "embeddings", "reverse_embeddings")
_GROUPING = ("kernel_zero", "embeddings_zero", "zero_point", "awq_scales", "g_idx")
_LARGEST_SCALE = 16 * limits.MiB
_SAMPLE_SIZE = 4096
_FEW_VALUES = 256


@dataclass(frozen=True)
class _Owner:
    """A layer, or one projection of an attention layer."""

    layer: Layer
    projection: str


def schemes(tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, Quantization]]:
    """The name of each quantized one among `tensors`, which have their roles, and its scheme."""
    by_owner: dict[_Owner, dict[str, Tensor]] = defaultdict(dict)
    for tensor in tensors.values():
        if tensor.role and tensor.role.layer:
            projection, _, leaf = tensor.role.part.rpartition("/")
            by_owner[_Owner(tensor.role.layer, projection)][leaf] = tensor
    for owner, weights in by_owner.items():
        for leaf, codes in weights.items():
            if leaf in _CODES and holds_codes(codes) and (scheme := _scheme(owner, leaf, weights)):
                yield codes.name, scheme
        if all(map(str.isdigit, weights)):
            *others, last = weights.values()
            for codes in filter(holds_codes, others if last.dtype.is_float else ()):
                yield codes.name, Unknown(scheme="custom or unrecorded", inputs=(last.name,))


def _scheme(owner: _Owner, leaf: str, weights: Mapping[str, Tensor]) -> Quantization | None:
    codes = weights[leaf]
    scale = weights.get(f"{leaf.removeprefix('quantized_')}_scale")
    mode = _stated_mode(owner.layer)
    if scale is None:
        return Unknown(scheme=f"unscaled {mode}") if mode else None
    inputs = (scale.name, *(weights[other].name for other in _GROUPING if other in weights))
    is_simple = len(inputs) == 1 and codes.dtype.name == "int8"
    if not is_simple or not (mode == "int8" if mode else _has_whole_bytes(codes, scale)):
        return Unknown(scheme=mode or "packed", inputs=inputs)

    axes = _scaled_axes(owner, leaf, codes, scale)
    sizes = [codes.shape[axis] for axis in axes or ()]
    fits = [size for size in sizes if size != 1] == [size for size in scale.shape if size != 1]
    is_readable = scale.dtype.is_float and len(scale.boxes) == 1 and not scale.big_endian
    if axes is None or not fits or not is_readable or scale.nbytes > _LARGEST_SCALE:
        return Unknown(scheme="irregularly scaled", inputs=inputs)
    return Divisor(
        axis=min(axes, default=None),
        scale_axes=axes,
        sizes=tuple(sizes),
        dtype=scale.dtype,
        read=partial(_start_of, scale, scale.nbytes),
        inputs=inputs,
    )


def _stated_mode(layer: Layer) -> str:
    """What the config's dtype policy says, such as `int8` or `int4`, or an empty string."""
    match layer.settings.get("dtype"):
        case {"config": {"mode": str(policy)}}:
            pass
        case {"config": {"name": str(policy)}} | str(policy) if "_from_" in policy:
            pass
        case _:
            return ""
    return re.split(r"\W|_", policy)[0]


def _has_whole_bytes(codes: Tensor, scale: Tensor) -> bool:
    """Whether the values are of `int8`. Those of `int4` can be stored in the very same shapes.

    Each half of their bytes lies between -7 and 7, so it is never 8. A few values of `int8` may
    lack that too, but they reach 127 or -127 once for each scale.
    """
    sample = _start_of(codes, _SAMPLE_SIZE) if codes.boxes else b""
    if any(8 in divmod(byte, 16) for byte in set(sample)):
        return True
    scale_count = scale.nbytes // scale.dtype.size
    return len(sample) < _FEW_VALUES and sample.count(127) >= scale_count


def _scaled_axes(owner: _Owner, leaf: str, codes: Tensor, scale: Tensor) -> tuple[int, ...] | None:
    """The axes of `codes` that `scale` runs over, in its own order, or None if that is unclear."""
    if len(codes.shape) == 2 and len(scale.shape) == 1:
        return (0,) if leaf == "embeddings" else (1,)

    # An EinsumDense's scale is laid out as its result is, with a size of 1 for any other axis.
    equation = str(owner.layer.settings.get("equation")).replace(" ", "")
    if terms := re.fullmatch(r"[.\w]+,(\w+)->([.\w]+)", equation):
        kernel, result = terms.groups()
        axes = tuple(kernel.index(letter) for letter in result if letter in kernel)
        is_sound = len(kernel) == len(codes.shape) and len(set(axes)) == len(axes)
        return axes if is_sound else None
    sizes = [size for size in scale.shape if size != 1]
    if all(codes.shape.count(size) == 1 == sizes.count(size) for size in sizes):
        return tuple(map(codes.shape.index, sizes))
    if owner.projection:
        long_axes = [axis for axis, size in enumerate(codes.shape) if size != 1]
        return tuple(long_axes[-len(sizes) :])
    return None


def _start_of(tensor: Tensor, length: int) -> bytes:
    """The first `length` bytes of a tensor's first box, or all if it has fewer."""
    content = b""
    for piece in stored_bytes(tensor, length):
        content += piece
        if len(content) >= length:
            break
    return content[:length]
