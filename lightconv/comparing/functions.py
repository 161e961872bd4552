"""What is known of PyTorch's functions. A tape records any other too, and only replays it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lightconv.comparing.tape import Arguments, Op, leaves

CONVOLUTIONS = ("conv1d", "conv2d", "conv3d")
TRANSPOSED_CONVOLUTIONS = ("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
RECURRENT = "recurrent"
"""One layer of cells over a whole sequence, whatever computes it."""
USUAL_CELL: Mapping[str, object] = {
    "activation": torch.tanh,
    "gate": torch.sigmoid,
    "cell_clip": torch.inf,
}
"""The settings of the cells that `port` writes, as those of `torch.nn` have them."""

OUTPUT_AXES = {
    **dict.fromkeys([*CONVOLUTIONS, "linear", "embedding", "getitem", RECURRENT], 0),
    **dict.fromkeys(TRANSPOSED_CONVOLUTIONS, 1),
    **dict.fromkeys(["matmul", "mm", "bmm", "addmm", "einsum"], -1),
}
"""The functions that have a kernel, each with the axis of it along which the outputs run."""
NORMS = ("batch_norm", "layer_norm", "group_norm", "instance_norm", "rms_norm")
ARITHMETIC = ("add", "sub", "mul", "div")

_MOVES = """
clone contiguous data detach double expand flatten float half movedim moveaxis mT permute reshape
reshape_as squeeze swapaxes T t to transpose type_as unbind unflatten unsqueeze view view_as
"""
REJOINED = "rejoined"
"""The results of a fused layer's parts, side by side."""
MOVES = frozenset([*_MOVES.split(), REJOINED])
"""They keep every value, and perhaps not its place."""
_ACTIVATIONS = """
celu clamp clip elu gelu glu hardsigmoid hardswish hardtanh leaky_relu log_sigmoid log_softmax mish
prelu relu relu6 selu sigmoid silu softmax softplus softsign tanh threshold
"""
ACTIVATIONS = frozenset(_ACTIVATIONS.split())

_SYNONYMS = {
    **{f"{side}{name}": name for side in "ir" for name in ("add", "mul")},
    **dict.fromkeys(["truediv", "itruediv", "true_divide", "divide"], "div"),
    "isub": "sub",
    "multiply": "mul",
    "concat": "cat",
    "concatenate": "cat",
}
_IN_PLACE_OPERATORS = {
    f"__{name}__" for name in ("setitem", "iadd", "isub", "imul", "itruediv", "iand", "ior")
}


def _linear(input: Any, weight: Any, bias: Any = None) -> None: ...


def _conv(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> None: ...


def _conv_transpose(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> None: ...


_SIGNATURES: dict[object, Callable[..., object]] = {
    F.linear: _linear,
    **{getattr(F, name): _conv for name in CONVOLUTIONS},
    **{getattr(F, name): _conv_transpose for name in TRANSPOSED_CONVOLUTIONS},
    **{getattr(F, name): getattr(F, name) for name in (*NORMS, "embedding", "pad")},
}
"""Built-in functions tell no signature, so another function has it."""


def name_of(function: Callable[..., object]) -> str:
    """One name for a function, its method, its operator and their forms in place."""
    name: str = function.__name__
    if name == "__get__":  # An attribute, such as `T`.
        name = function.__self__.__name__  # type: ignore[attr-defined]
    return _SYNONYMS.get(name.strip("_"), name.strip("_"))


def by_keyword(
    function: object, args: tuple[Any, ...], kwargs: Arguments
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The same arguments. Those of a layer's function all have their names, with the defaults."""
    if function not in _SIGNATURES:
        return args, dict(kwargs)
    return (), all_by_keyword(_SIGNATURES[function], args, kwargs)


def all_by_keyword(
    function: Callable[..., object], args: Sequence[Any], kwargs: Arguments
) -> dict[str, Any]:
    bound = _signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


_signature = cache(inspect.signature)


def changed_in_place(
    function: Callable[..., object], args: Sequence[Any], kwargs: Arguments
) -> list[Tensor]:
    """The tensors that a call writes to, given the arguments that `by_keyword` returns."""
    name = function.__name__
    if name in _IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith("__")):
        return leaves(args[:1], Tensor)
    if kwargs.get("inplace"):
        return leaves(args[:1], Tensor)
    if kwargs.get("training") or kwargs.get("use_input_stats"):
        return leaves([kwargs.get("running_mean"), kwargs.get("running_var")], Tensor)
    if function is F.embedding and kwargs["max_norm"] is not None:
        return [kwargs["weight"]]
    return leaves(kwargs.get("out"), Tensor)


def only_moves(op: Op) -> bool:
    """Whether it keeps every value. Dropout does so at inference."""
    return op.name in MOVES or ("dropout" in op.name and not is_training(op))


def is_training(op: Op) -> bool:
    return bool(op.kwargs.get("training"))
