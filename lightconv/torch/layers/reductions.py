"""Operations along axes: reductions, running sums, and the largest values."""

from __future__ import annotations

from lightconv.graph import operations as ops
from lightconv.torch.call import Call
from lightconv.torch.code import Variable, invoke, one_or_several
from lightconv.torch.layouts import Axes
from lightconv.torch.model import NoTwin

_OF_FLOATS = ("mean", "std", "var", "logsumexp", "norm")
_ALONG_ONE_AXIS = ("prod", "argmax", "argmin")


def reduce(call: Call, operation: ops.Reduce) -> Variable:
    function, keepdim = operation.function, operation.keepdim or None
    if mask := call.mask():
        return _masked_mean(call, mask, operation)
    if operation.dims is None:
        raise NoTwin("it reduces all axes, and the file does not tell how many there are")
    x = call.held()
    if not operation.dims:
        return x
    if function in _OF_FLOATS and not x.is_float:
        raise NoTwin("it is of whole numbers, which the frameworks round differently")
    dims = tuple(dict.fromkeys(x.dims(operation.dims)))
    axes = x.axes if keepdim else without(x.axes, dims)
    if function in _ALONG_ONE_AXIS and len(dims) > 1:
        if function != "prod":
            raise NoTwin("it counts positions along several axes")
        *earlier, last = sorted({range(call.rank())[dim] for dim in dims}, reverse=True)
        for dim in earlier:
            x = call.let(invoke(f"{x}.prod", dim, keepdim=keepdim), x)
        dims = (last,)
    method = f"torch.linalg.vector_norm({x}, dim=" if function == "norm" else f"{x}.{function}("
    correction = 0 if function in ("std", "var") else None
    settings = invoke("", one_or_several(dims), correction=correction, keepdim=keepdim)
    dtype = x.dtype
    if function in ("any", "all"):
        dtype = "bool"
    elif function.startswith("arg") or (function in ("sum", "prod") and not x.is_float):
        dtype = "int64"
    return call.let(method + settings.removeprefix("("), axes=axes, dtype=dtype)


def accumulate(call: Call, operation: ops.Accumulate) -> Variable:
    x = call.held()
    dim = x.dim(operation.dim)
    if operation.reverse:
        x = call.let(f"{x}.flip({dim})", x)
    if operation.exclusive:
        x = call.let(invoke("shifted", x, dim, int(operation.function == "cumprod")), x)
    x = call.let(f"{x}.{operation.function}({dim})", x, dtype=x.dtype if x.is_float else "int64")
    return call.let(f"{x}.flip({dim})", x) if operation.reverse else x


def topk(call: Call, operation: ops.Topk) -> list[Variable]:
    """TensorFlow puts the first of two equal values first, which only a stable sort promises."""
    x = call.input()
    values, indices = call.trace.variable(), call.trace.variable("indices")
    call.trace.assign(f"{values}, {indices}", f"{x}.sort(dim=-1, descending=True, stable=True)")
    return [
        call.let(f"{values}[..., :{operation.k}]", x),
        call.let(f"{indices}[..., :{operation.k}]", dtype="int64"),
    ]


def without(axes: Axes, dims: tuple[int, ...]) -> Axes:
    """The order of what is left of a variable's axes, when it loses these."""
    kept = [axis for dim, axis in enumerate(axes) if dim not in dims]
    return tuple(sorted(kept).index(axis) for axis in kept)


def _masked_mean(call: Call, mask: Variable, operation: ops.Reduce) -> Variable:
    if operation.dims != (1,) or operation.function != "mean":
        raise NoTwin("it has a mask, and is no mean over steps")
    keepdim = operation.keepdim or None
    shares = call.let(f"{mask}.unsqueeze(-1)")
    total = call.let(invoke("torch.sum", f"{call.floats()} * {shares}", 1, keepdim=keepdim))
    count = call.let(invoke(f"{shares}.sum", 1, keepdim=keepdim))
    return call.let(f"{total} / {count}")
