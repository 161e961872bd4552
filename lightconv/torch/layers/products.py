"""Dense layers, tables, and the other products of matrices."""

from __future__ import annotations

import re
from math import prod

from lightconv.core.expression import Expr, permute, reshape
from lightconv.graph import operations as ops
from lightconv.torch.call import Call
from lightconv.torch.code import Variable, constructor, invoke, literal
from lightconv.torch.layouts import kernel_axes
from lightconv.torch.model import NoTwin

_EQUATION = re.compile(r"(?:[a-zA-Z,]|\.\.\.)*->(?:[a-zA-Z]|\.\.\.)*")
_LONGEST_EQUATION = 48


def linear_weight(kernel: Expr, input_axes: int = 1) -> Expr:
    """A kernel whose first axes are its inputs and the rest its outputs, as `nn.Linear` has it."""
    inputs, outputs = prod(kernel.shape[:input_axes]), prod(kernel.shape[input_axes:])
    return permute(reshape(kernel, (inputs, outputs)), kernel_axes(2))


def linear_layer(call: Call, x: Variable, weight: Expr, bias: Expr | None) -> Variable:
    outputs, inputs = weight.shape
    sizes = {"in_features": inputs, "out_features": outputs}
    made_by = constructor("nn.Linear", sizes, bias=bias is not None)
    return call.apply(made_by, x, {"weight": weight, "bias": bias and reshape(bias, (outputs,))})


def linear(call: Call, operation: ops.Linear) -> Variable:
    x, bias = _features(call), call.optional_weight("bias")
    if call.count > 1:  # TFLite's operator also takes what the graph computes.
        others = [call.floats(at) for at in range(1, call.count)]
        if "kernel" in call.node.weights:
            x = linear_layer(call, x, call.weight("kernel"), None)
            return call.let(f"{x} + {others[0]}", x)
        biases = [call.parameter(bias, "_bias")] if bias else []
        return call.let(invoke("F.linear", x, *others, *biases), x)
    kernel = call.weight("kernel")
    is_stored_so = call.node.weights["kernel"].outputs_first
    return linear_layer(call, x, kernel if is_stored_so else linear_weight(kernel), bias)


def ternary_linear(call: Call, operation: ops.TernaryLinear) -> Variable:
    weight, bias = linear_weight(call.weight("kernel")), call.optional_weight("bias")
    sizes = {"in_features": weight.shape[1], "out_features": weight.shape[0]}
    settings = {"bias": bias is not None, "threshold": operation.threshold}
    made_by = constructor("TernaryLinear", sizes, **settings)
    return call.apply(made_by, _features(call), {"weight": weight, "bias": bias})


def matmul(call: Call, operation: ops.Matmul) -> Variable:
    call.ignore("kernel")  # It is one of the inputs too.
    left, right = call.input(0), call.input(1)
    if left.dtype != right.dtype:
        left, right = call.floats(0), call.floats(1)
    left_side = f"{left}.mT" if operation.transposes_input else left
    right_side = f"{right}.mT" if operation.transposes_other else right
    return call.let(f"{left_side} @ {right_side}", left)


def einsum(call: Call, operation: ops.Einsum) -> Variable:
    equation = operation.equation.replace(" ", "")
    if not _EQUATION.fullmatch(equation) or len(equation) > _LONGEST_EQUATION:
        raise NoTwin("its equation is not of the usual form")
    operands = [call.floats(at) for at in range(call.count)]
    kernel, bias = call.optional_weight("kernel"), call.optional_weight("bias")
    if kernel and call.count == 1 and (dense := _as_dense(call, equation, kernel, bias)):
        return dense
    operands += [call.parameter(kernel, "_weight")] if kernel else []
    x = call.let(invoke("torch.einsum", f'"{equation}"', *operands))
    return call.let(f"{x} + {call.parameter(bias, '_bias')}") if bias else x


def dot(call: Call, operation: ops.Dot) -> Variable:
    operands, terms = [], []
    for position, letters in enumerate(("cdefghij", "mnopqrst")):
        x, dim = call.floats(position), range(call.rank(position))[operation.dims[position]]
        if operation.normalize:
            x = call.let(invoke("F.normalize", x, dim=dim, eps=operation.eps))
        own = letters[: call.rank(position) - 2]
        operands.append(x)
        terms.append(f"b{own[: dim - 1]}k{own[dim - 1 :]}")
    if terms == ["bk", "bk"]:
        return call.let(invoke("torch.sum", f"{operands[0]} * {operands[1]}", 1, keepdim=True))
    result = "b" + re.sub("[bk]", "", "".join(terms))
    return call.let(invoke("torch.einsum", f'"{",".join(terms)}->{result}"', *operands))


def embedding(call: Call, operation: ops.Embedding) -> Variable:
    tokens = call.cast(call.input(), "int64")
    table = call.trace.tensor(call.node.weights["embeddings"].name)
    if not table.dtype.is_float:
        call.ignore("embeddings")
        held = call.parameter(table)
        return call.let(f"{held}[{tokens}]", held)
    call.ignore("reverse_embeddings")
    return call.let(f"{_table(call)}({tokens})")


def unembedding(call: Call, operation: ops.Unembedding) -> Variable:
    x = _features(call)
    if own := call.optional_weight("reverse_embeddings"):
        call.ignore("embeddings")
        x = call.let(f"{x} @ {call.parameter(own, '_reverse')}", x)
    else:
        x = call.let(f"F.linear({x}, {_table(call)}.weight)", x)
    if operation.soft_cap is None:
        return x
    bound = literal(operation.soft_cap)
    return call.let(f"torch.tanh({x} / {bound}) * {bound}", x)


def _features(call: Call) -> Variable:
    """The input with its last axis last. The order of the others does not matter."""
    x = call.floats(axes=None)
    return x if x.axes and x.axes[-1] == len(x.axes) - 1 else call.trace.moved(x, ())


def _table(call: Call) -> str:
    table = call.weight("embeddings")
    rows, width = table.shape
    made_by = constructor("nn.Embedding", {"num_embeddings": rows, "embedding_dim": width})
    return call.layer(made_by, {"weight": table})


def _as_dense(call: Call, equation: str, kernel: Expr, bias: Expr | None) -> Variable | None:
    """The einsum as a dense layer over its input's last axes, or None if it is none."""
    operands, result = equation.replace("...", ".").split("->")
    term, letters = operands.split(",")
    summed = "".join(letter for letter in letters if letter in term)
    made = letters.removeprefix(summed)
    is_dense = term.endswith(summed) and result == term.removesuffix(summed) + made
    outputs = kernel.shape[len(summed) :]
    if not (is_dense and summed and made) or (bias and bias.shape != outputs):
        return None
    x = call.floats()
    if len(summed) > 1:
        x = call.let(f"{x}.flatten({-len(summed)})")
    x = linear_layer(call, x, linear_weight(kernel, len(summed)), bias)
    return call.let(invoke(f"{x}.unflatten", -1, outputs)) if len(made) > 1 else x
