"""The functions that a Keras model can be built with: TensorFlow's in Keras 2, and `keras.ops`.

A new one is a row of `FUNCTIONS`. Where the two have one function under two names, both are there.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

from lightconv.formats.keras.arguments import ACTIVATIONS, Arguments, plain, whole
from lightconv.formats.keras.parts import snake_case
from lightconv.graph import operations as ops

Row = Callable[[Arguments], ops.Operation]

PREFIX = "ops."
"""It keeps a function apart from a layer's class."""
_NAMESPACE = re.compile(
    r"(?:compat\.v1\.(?!where|image\.resize))?(?:(?:math|nn|linalg|image|__operators__)\.)?"
)
"""TensorFlow 1's `where` and `resize` compute something else than today's."""


def kind_of(name: str) -> str:
    """The kind of a layer that is one function, as TensorFlow's `math.add` or Keras's `Add`."""
    return PREFIX + snake_case(_NAMESPACE.sub("", name, count=1)).removeprefix("reduce_")


def always(operation: ops.Operation) -> Row:
    return lambda settings: operation


def relu(settings: Arguments) -> ops.Activation:
    slope = settings.number("negative_slope", "alpha", default=0)
    threshold = settings.number("threshold", default=0)
    bound = settings.optional_number("max_value")
    if not (slope or threshold) and bound in (None, 6):
        return ACTIVATIONS["relu6" if bound else "relu"]
    return ops.Activation(
        "relu", negative_slope=slope or None, max_val=bound, threshold=threshold or None
    )


def leaky_relu(slope: float, settings: Arguments) -> ops.Activation:
    stated = settings.number("negative_slope", "alpha", default=slope)
    return ops.Activation("leaky_relu", negative_slope=stated)


def with_alpha(function: str, settings: Arguments) -> ops.Activation:
    return ops.Activation(function, alpha=settings.number("alpha", default=1))


def resize(size: tuple[int | None, ...], settings: Arguments) -> ops.Interpolate:
    pads, crops = (settings.flag(f"{fit}_to_aspect_ratio") for fit in ("pad", "crop"))
    fill_mode, fill_value = settings.take("fill_mode"), settings.optional_number("fill_value")
    if settings.flag("preserve_aspect_ratio") or (pads and fill_mode != "constant"):
        raise ValueError("it has no row")
    return ops.Interpolate(
        mode=str(settings.take("interpolation", "method", default="bilinear")),
        size=None if None in size else tuple(filter(None, size)),
        antialias=settings.flag("antialias"),
        fit="crop" if crops else "pad" if pads else None,
        fill_value=fill_value if pads else None,
        channels_first=settings.channels_first,
    )


def _along_an_axis(function: str, settings: Arguments) -> ops.Activation:
    return ops.Activation(function, dim=settings.dim(default=-1))


def _with_threshold(name: str, settings: Arguments) -> ops.Activation:
    return replace(ACTIVATIONS[name], threshold=settings.number("threshold", default=0.5))


def _clip(settings: Arguments) -> ops.Operation:
    """TensorFlow's bounds are operands."""
    if "x_min" not in settings.left:
        return ops.Elementwise("clamp")
    low, high = settings.number("x_min"), settings.number("x_max")
    return ops.Activation("hardtanh", min_val=low, max_val=high)


def _round(settings: Arguments) -> ops.Elementwise:
    if settings.flag("decimals"):
        raise ValueError("it keeps decimals")
    return ops.Elementwise("round")


def _axes(settings: Arguments) -> ops.Sizes | None:
    return None if settings.left.get("axis") is None else settings.sizes("axis")


def _first_dim(settings: Arguments) -> int:
    """Without an axis, TensorFlow takes the first. Keras then flattens, which has no row."""
    return settings.dim(default=None if settings.keras.is_3 else 0)


def _reduce(function: str, settings: Arguments) -> ops.Reduce:
    keepdim = settings.flag("keepdims", "keep_dims")
    return ops.Reduce(function, dims=_axes(settings), keepdim=keepdim)


def _find(function: str, settings: Arguments) -> ops.Reduce:
    """Without an axis, TensorFlow takes the first and Keras all."""
    if not settings.keras.is_3:
        settings.left["axis"] = settings.take("axis", "dimension", default=0)
    return _reduce(function, settings)


def _norm(settings: Arguments) -> ops.Reduce:
    if settings.take("ord", default="euclidean") not in ("euclidean", 2):
        raise ValueError("it is of another order")
    return _reduce("norm", settings)


def _normalize(settings: Arguments) -> ops.Normalize:
    if settings.take("order") != 2:
        raise ValueError("it is of another order")
    eps = settings.number("epsilon", default=1e-7)
    return ops.Normalize(dims=settings.sizes("axis", default=-1), eps=eps)


def _l2_normalize(settings: Arguments) -> ops.Normalize:
    """Its epsilon bounds the square of the length."""
    eps = settings.number("epsilon", default=1e-12) ** 0.5
    return ops.Normalize(dims=settings.sizes("axis", "dim"), eps=float(eps))


def _accumulate(function: str, settings: Arguments) -> ops.Accumulate:
    return ops.Accumulate(
        function,
        dim=_first_dim(settings),
        exclusive=settings.flag("exclusive"),
        reverse=settings.flag("reverse"),
    )


def _top_k(settings: Arguments) -> ops.Topk:
    settings.take("sorted", "is_stable", "index_type")  # Sorted is one of the orders it may have.
    return ops.Topk(k=settings.sizes("k", default=1)[0])


def _matmul(settings: Arguments) -> ops.Matmul:
    settings.take("a_is_sparse", "b_is_sparse", "grad_a", "grad_b")
    return ops.Matmul(
        transposes_input=settings.flag("transpose_a") | settings.flag("adjoint_a"),
        transposes_other=settings.flag("transpose_b") | settings.flag("adjoint_b"),
    )


def _slice(settings: Arguments) -> ops.Slice:
    def number(value: Any) -> Any:
        return value if value is None or isinstance(value, ops.Computed) else whole(value)

    def entry(value: Any) -> Any:
        match value:
            case {"class_name": "__ellipsis__"}:
                return ...
            case {"config": {"start": _} as bounds} | ({"start": _} as bounds):
                return slice(*(number(bounds[key]) for key in ("start", "stop", "step")))
        return number(value)

    index = settings.take("slice_spec", "key")
    return ops.Slice(index=tuple(map(entry, index if isinstance(index, list) else [index])))


def _slice_by_sizes(settings: Arguments) -> ops.Slice:
    bounds = zip(settings.sizes("begin"), settings.sizes("size"), strict=True)
    index = [slice(start or None, None if size < 0 else start + size) for start, size in bounds]
    return ops.Slice(index=tuple(index))


def _split(settings: Arguments) -> ops.Split:
    """TensorFlow lists the sizes of the parts, and Keras where they meet."""
    settings.take("num")
    dim, key = settings.dim(default=0), "indices_or_sections"
    joints = plain(settings.take(key))
    parts = plain(settings.take("num_or_size_splits", default=joints))
    if not isinstance(parts, list):
        return ops.Split(dim=dim, chunks=range(1 << 16)[parts])
    if joints is not None:
        parts = [*(last - first for first, last in pairwise([0, *joints])), -1]
        if min(parts[:-1]) < 0:
            raise ValueError("its parts overlap")
    return ops.Split(dim=dim, chunks=len(parts), sizes=tuple(map(whole, parts)))


def _unstack(settings: Arguments) -> ops.Unbind:
    return ops.Unbind(dim=settings.dim(default=0), chunks=range(1 << 16)[settings.take("num") or 0])


def _pad(settings: Arguments) -> ops.Pad:
    rows = map(plain, plain(settings.take("paddings", "pad_width")))
    margins = tuple((whole(before), whole(after)) for before, after in rows)
    return ops.Pad(padding=margins, mode=settings.take("mode", default="constant").lower())


def _transpose(settings: Arguments) -> ops.Permute:
    settings.take("conjugate")
    return ops.Permute(dims=settings.sizes("perm", "axes"))


def _one_hot(settings: Arguments) -> ops.OneHot:
    classes = settings.integer("depth", "num_classes")
    return ops.OneHot(num_classes=classes, dim=settings.dim(default=-1))


def _shuffle(function: str, settings: Arguments) -> ops.Blocks:
    size = settings.sizes("block_size", rank=2)
    return ops.Blocks(function, block_size=size, channels_first=settings.channels_first)


def _full_like(value: float, settings: Arguments) -> ops.FullLike:
    settings.take("optimize")
    return ops.FullLike(value=value, dtype=settings.dtype())


def _convert(settings: Arguments) -> ops.Operation:
    dtype = settings.dtype()
    return ops.Cast(dtype=dtype) if dtype else ops.Identity()


_NAMED_ALIKE = """
add abs exp expm1 log log1p log2 log10 sqrt rsqrt square sin cos tan sinh cosh asin acos atan atan2
erf erfc floor ceil sign reciprocal maximum minimum pow logical_and logical_or logical_not
logical_xor where floor_divide squared_difference logaddexp
"""
_ELEMENTWISE = {
    **{name: name for name in _NAMED_ALIKE.split()},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2")},
    **dict.fromkeys(["divide", "truediv", "true_divide", "realdiv"], "div"),
    **dict.fromkeys(["mod", "floormod"], "remainder"),
    **dict.fromkeys(["equal", "eq"], "eq"),
    **dict.fromkeys(["not_equal", "ne"], "ne"),
    **dict.fromkeys(["is_nan", "isnan"], "isnan"),
    "add_n": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide_no_nan": "div_no_nan",
    **dict.fromkeys(["floordiv", "floor_div"], "floor_divide"),
    "negative": "neg",
    "absolute": "abs",
    "power": "pow",
    "greater": "gt",
    "greater_equal": "ge",
    "less": "lt",
    "less_equal": "le",
    "clip_by_value": "clamp",
}
_REDUCTIONS = {
    **{name: name for name in ("mean", "sum", "prod", "any", "all", "std", "var", "logsumexp")},
    **dict.fromkeys(["max", "amax"], "amax"),
    **dict.fromkeys(["min", "amin"], "amin"),
    "variance": "var",
}
_WITHOUT_SETTINGS = """
relu6 sigmoid tanh selu softplus softsign silu swish mish hard_sigmoid hard_silu hard_tanh
log_sigmoid tanh_shrink sparse_plus sparse_sigmoid
"""

FUNCTIONS: dict[str, Row] = {
    # Functions of each element.
    **{name: always(ops.Elementwise(word)) for name, word in _ELEMENTWISE.items()},
    **{name: partial(Arguments.named_activation, name=name) for name in _WITHOUT_SETTINGS.split()},
    **{name: partial(_along_an_axis, name) for name in ("softmax", "log_softmax", "glu")},
    **{name: partial(with_alpha, name) for name in ("elu", "celu")},
    **{name: partial(_with_threshold, name) for name in ("hard_shrink", "soft_shrink")},
    **dict.fromkeys(["relu", "re_lu"], relu),
    "leaky_relu": partial(leaky_relu, 0.2),
    "gelu": lambda settings: ops.Activation(
        "gelu", approximate="tanh" if settings.flag("approximate") else None
    ),
    "threshold": lambda settings: ops.Activation(
        "threshold", threshold=settings.number("threshold"), value=settings.number("default_value")
    ),
    "clip": _clip,
    "round": _round,
    "zeros_like": partial(_full_like, 0),
    "ones_like": partial(_full_like, 1),
    **dict.fromkeys(["cast", "convert_to_tensor"], _convert),
    **dict.fromkeys(["identity", "copy"], always(ops.Identity())),
    "stop_gradient": always(ops.Elementwise("detach")),
    # Along axes.
    **{name: partial(_reduce, word) for name, word in _REDUCTIONS.items()},
    **{name: partial(_find, name) for name in ("argmax", "argmin")},
    **{name: partial(_accumulate, name) for name in ("cumsum", "cumprod")},
    "norm": _norm,
    "normalize": _normalize,
    "l2_normalize": _l2_normalize,
    "top_k": _top_k,
    "matmul": _matmul,
    "einsum": lambda settings: ops.Einsum(equation=settings.take("subscripts").strip()),
    "resize": lambda settings: resize(settings.free_sizes("size"), settings),
    # Moving elements.
    **dict.fromkeys(["getitem", "get_item"], _slice),
    **dict.fromkeys(["concat", "concatenate"], lambda settings: ops.Cat(dim=settings.dim(0))),
    **dict.fromkeys(["gather", "take"], lambda settings: ops.IndexSelect(dim=_first_dim(settings))),
    **dict.fromkeys(["reverse", "flip"], lambda settings: ops.Flip(dims=settings.sizes("axis"))),
    **{name: partial(_shuffle, name) for name in ("depth_to_space", "space_to_depth")},
    "slice": _slice_by_sizes,
    "stack": lambda settings: ops.Stack(dim=settings.dim(default=0)),
    "split": _split,
    "unstack": _unstack,
    "reshape": lambda settings: ops.Reshape(shape=settings.free_sizes("shape", "newshape")),
    "transpose": _transpose,
    "moveaxis": lambda settings: ops.Movedim(
        "movedim", settings.sizes("source"), settings.sizes("destination")
    ),
    "swapaxes": lambda settings: ops.Movedim(
        "transpose", settings.sizes("axis1"), settings.sizes("axis2")
    ),
    "expand_dims": lambda settings: ops.Unsqueeze(dim=settings.dim()),
    "squeeze": lambda settings: ops.Squeeze(dims=_axes(settings)),
    "pad": _pad,
    "tile": lambda settings: ops.Tile(repeats=settings.free_sizes("multiples", "repeats")),
    "broadcast_to": lambda settings: ops.Expand(shape=settings.free_sizes("shape")),
    "repeat": lambda settings: ops.RepeatInterleave(
        repeats=whole(settings.take("repeats")), dim=settings.dim()
    ),
    "roll": lambda settings: ops.Roll(shifts=settings.sizes("shift"), dims=settings.sizes("axis")),
    "gather_nd": always(ops.GatherNd()),
    "take_along_axis": lambda settings: ops.TakeAlongDim(dim=settings.dim()),
    "one_hot": _one_hot,
    "range": always(ops.Arange()),
    "shape": always(ops.Size()),
}
