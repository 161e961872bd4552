"""What to call the layer of each operator.

Converters name a tensor after the TensorFlow operations that went into it, as in
`net/relu/Relu;net/norm/FusedBatchNormV3;net/stem/Conv2D`, or else just number it, as in
`arith.constant7`. The layer is the scope of the operation that the operator stands for.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from lightconv.core.role import Use

_OPERATIONS = {
    Use.CONVOLUTION: r"Conv[123]D|conv1d|convolution|separable_conv2d",
    Use.DEPTHWISE: r"depthwise|DepthwiseConv2dNative",
    Use.TRANSPOSED_CONVOLUTION: r"conv(?:[123]d)?_transpose|Conv[23]DBackpropInput\w*",
    Use.DENSE: r"MatMul|Tensordot|Einsum",
    Use.TABLE: r"embedding_lookup|Gather(?:V2)?|ResourceGather",
    Use.SLOPE: r"add|Neg|Relu|mul",
    Use.SCALE: r"FusedBatchNorm(?:V[23])?|batchnorm/mul",
    Use.BIAS: r"BiasAdd",
}
# The converter appends digits to a name that is taken.
_SCOPE_OF = {
    use: re.compile(rf"(.+)/({operation})(?:_?\d+)?(?:_dequantize|_weights|/ExpandDims\w*)?")
    for use, operation in _OPERATIONS.items()
}
_SEPARABLE = "separable_conv2d"
_VARIABLE = re.compile(r"([^;]+)/(?:kernel|(?:depthwise_)?weights(?:_quant)?|embeddings|gamma)")
_PLUMBING = re.compile(
    r"(?:Stateful)?PartitionedCall(?:_\d+)?|ReadVariableOp\w*|resource\w*|read|FakeQuant\w+|transpose"
)
_NUMBERED_STEP = re.compile(r"(?<![^/])(?P<stem>[^/]{1,200})_\d+(?![^/])")
_STEP_OF_CELL = re.compile(r"(?<=_cell)(?:_\d+)+")
_DEFAULT_NAME = re.compile(r"dense|embedding|p_re_lu|\w*conv\dd(?:_transpose)?|\w+_normalization")


@dataclass(frozen=True, kw_only=True)
class Clues:
    """The stored names around one operator."""

    use: Use | None
    weights: Sequence[str]
    """The main one first."""
    result: str


def layer_name(clues: Clues) -> str:
    """The best name that the clues give, or an empty string."""
    if variable := _VARIABLE.fullmatch(_without_plumbing(clues.weights[0])):
        return variable[1]
    return by_operation(clues) or _by_scope([*clues.weights, clues.result])


def by_operation(clues: Clues) -> str:
    """The scope of the operation that gave the main weight its use, or an empty string.

    Equal constants are merged, so a name can list operations of other layers too. An operator's own
    comes first in the name of its weight, and last in that of its result.
    """
    if clues.use not in _SCOPE_OF:
        return ""
    for name in [*clues.weights[0].split(";"), *reversed(clues.result.split(";"))]:
        if found := _SCOPE_OF[clues.use].fullmatch(_without_plumbing(name)):
            scope, operation = found.groups()
            if operation == _SEPARABLE:
                return f"{scope}/pointwise"
            if operation == "depthwise" and scope.endswith(f"/{_SEPARABLE}"):
                return f"{scope.removesuffix(_SEPARABLE)}depthwise"
            return scope.removesuffix("/Tensordot").removesuffix("/einsum")
    return ""


def scope_of_call(use: Use | None, result: str) -> str:
    """The scope that an operator ran in, whatever its weights are called. A cell's has no step."""
    return _STEP_OF_CELL.sub("", layer_name(Clues(use=use, weights=[""], result=result)))


def is_called_again(scope: str, earlier: Collection[str]) -> bool:
    """Whether an operator in this scope is another call of a layer in one of the earlier scopes.

    Keras 3 numbers a layer's further calls as it numbers the layers that were given no name.
    Of those the file cannot tell, and each counts as a layer.
    """
    unnumbered = [
        scope[: step.end("stem")] + scope[step.end() :]
        for step in _NUMBERED_STEP.finditer(scope)
        if not _DEFAULT_NAME.fullmatch(step["stem"])
    ]
    return any(name in earlier for name in (scope, *unnumbered))


def without_model(names: Sequence[str]) -> list[str]:
    """The names without the outermost scope, if all that have one have the same: the model's."""
    outermost = {name.partition("/")[0] for name in names if "/" in name}
    are_all_inside = sum("/" in name for name in names) > max(1, len(names) // 2)
    if len(outermost) != 1 or not are_all_inside:
        return list(names)
    return [name.partition("/")[2] or name for name in names]


def distinct(names: Sequence[str]) -> list[str]:
    """The names, with `_1`, `_2` and so on appended to each repeat."""
    taken = set(names)
    repeats: Counter[str] = Counter()
    result = []
    for name in names:
        numbered = name
        while repeats[name] and numbered in taken:
            numbered = f"{name}_{repeats[name]}"
            repeats[name] += 1
        repeats[name] = repeats[name] or 1
        taken.add(numbered)
        result.append(numbered)
    return result


def _by_scope(tensor_names: Iterable[str]) -> str:
    """The first scope that any of these names has, such as `conv2d` in `conv2d/Kernel`."""
    scopes = (_without_plumbing(name.split(";")[0]).rpartition("/")[0] for name in tensor_names)
    return next(filter(None, scopes), "")


def _without_plumbing(name: str) -> str:
    return "/".join(step for step in name.split("/") if not _PLUMBING.fullmatch(step))
