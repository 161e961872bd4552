"""Activations. A new one is a row of `FUNCTIONS`."""

from __future__ import annotations

import re

from lightconv.graph import operations as ops
from lightconv.torch.call import Call
from lightconv.torch.code import Variable, invoke, literal, one_or_several
from lightconv.torch.model import NoTwin

_IN_F = """
relu relu6 selu softplus softsign silu mish hardsigmoid hardswish tanhshrink logsigmoid
"""
FUNCTIONS: dict[str, tuple[str, ...]] = {
    **{name: (f"F.{name}",) for name in _IN_F.split()},
    **{name: (f"torch.{name}",) for name in ("sigmoid", "tanh", "exp")},
    **{name: (name,) for name in ("hard_sigmoid", "sparse_plus", "sparse_sigmoid", "squareplus")},
    **{name: (f"F.{name}", "alpha") for name in ("elu", "celu")},
    **{name: (f"F.{name}", "threshold") for name in ("hardshrink", "softshrink")},
    "leaky_relu": ("F.leaky_relu", "negative_slope"),
    "hardtanh": ("torch.clamp", "min_val", "max_val"),
    "threshold": ("F.threshold", "threshold", "value"),
    "gelu": ("F.gelu",),
}
"""The function, and the settings that are its further arguments."""
ALONG_AN_AXIS = {
    **{name: f"F.{name}" for name in ("softmax", "log_softmax", "glu")},
    "sparsemax": "sparsemax",
}
MASKED_SCORE = "-1e9"
"""Keras's. Unlike infinity, it gives no NaN where a whole row is masked."""


def activation(call: Call, operation: ops.Activation) -> Variable:
    mask = call.mask()
    if mask is None:
        is_identity = operation.function == "identity"
        return call.held() if is_identity else applied(call, call.floats(axes=None), operation)
    x = call.let(f"{call.floats()}.masked_fill(~{mask}, {MASKED_SCORE})")
    x = applied(call, x, operation)
    return call.let(f"{x} * {mask}") if operation.zeroes_masked else x


def applied(call: Call, x: Variable, operation: ops.Activation) -> Variable:
    """The activation of `x`, whose axes stay in their order."""
    if operation.function == "identity":
        return x
    if operation.function not in ALONG_AN_AXIS:
        return call.let(_of_each_element(str(x), operation), x)
    if operation.beta is not None:
        x = call.let(f"{x} * {literal(operation.beta)}", x)
    stated = -1 if operation.dim is None else operation.dim
    dims = x.dims(stated if isinstance(stated, tuple) else [stated])
    if len(dims) == 1:
        return call.let(invoke(ALONG_AN_AXIS[operation.function], x, dim=dims[0]), x)
    total = call.let(invoke(f"{x}.logsumexp", one_or_several(dims), keepdim=True), x)
    return call.let(f"torch.exp({x} - {total})", x)


def as_function(operation: ops.Activation) -> str:
    """Code for the activation itself, as a cell takes it. An axis that it has is the last."""
    if operation.function == "identity":
        return "nn.Identity()"
    if operation.function in ALONG_AN_AXIS:
        code = invoke(ALONG_AN_AXIS[operation.function], "x", dim=-1)
    else:
        code = _of_each_element("x", operation)
    plain = re.fullmatch(r"([\w.]+)\(x\)", code)
    return plain[1] if plain else f"lambda x: {code}"


def _of_each_element(x: str, operation: ops.Activation) -> str:
    if operation.function == "relu" and operation != ops.Activation("relu"):
        return _general_relu(x, operation)
    if operation.function not in FUNCTIONS:
        raise NoTwin("its activation is a function of the author's own")
    function, *settings = FUNCTIONS[operation.function]
    values = [getattr(operation, setting) for setting in settings]
    if settings == ["alpha"] and values[0] in (None, 1):
        values = []
    return invoke(function, x, *values, approximate='"tanh"' if operation.approximate else None)


def _general_relu(x: str, relu: ops.Activation) -> str:
    slope, bound, threshold = relu.negative_slope, relu.max_val, relu.threshold
    if not (slope or threshold):
        return invoke("torch.clamp", x, 0.0, bound)
    if bound is None and not threshold:
        return invoke("F.leaky_relu", x, slope)
    if bound is None and not slope:
        return invoke("F.threshold", x, threshold, 0.0)
    return invoke("general_relu", x, slope or 0.0, threshold or 0.0, bound=bound)
