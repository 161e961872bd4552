"""What to call the layer of each operator.

A TFLite file has no layers. Its converter names a tensor after every TensorFlow operation that
went into it, as in `net/relu/Relu;net/norm/FusedBatchNormV3;net/stem/Conv2D`, or else just numbers
it, as in `arith.constant7`. The layer is the scope of the operation that the operator stands for.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from lightconv.core.role import Use

_OPERATIONS = {
    Use.CONVOLUTION: r"Conv[23]D|conv1d|convolution|separable_conv2d",
    Use.DEPTHWISE: r"(?:separable_conv2d/)?depthwise|DepthwiseConv2dNative",
    Use.TRANSPOSED_CONVOLUTION: r"conv(?:[123]d)?_transpose|Conv[23]DBackpropInput\w*",
    Use.DENSE: r"(?:Tensordot/)?MatMul|Tensordot|(?:einsum/)?Einsum",
    Use.TABLE: r"embedding_lookup|Gather(?:V2)?|ResourceGather",
    Use.SLOPE: r"add|Neg|Relu|mul",
    Use.SCALE: r"FusedBatchNorm(?:V[23])?|batchnorm/mul",
    Use.BIAS: r"BiasAdd",
}
# The converter appends digits to a name that is taken.
_SCOPE_OF = {
    use: re.compile(rf"(.+?)/({operation})(?:_?\d+)?(?:_dequantize|/.*)?")
    for use, operation in _OPERATIONS.items()
}
_PLUMBING = re.compile(
    r"(?:Stateful)?PartitionedCall(?:_\d+)?|ReadVariableOp\w*|resource\w*|read|FakeQuant\w+|transpose"
)


def by_operation(use: Use | None, weight_name: str, result_name: str) -> str:
    """The scope of the operation that gave a weight this use, or an empty string.

    Equal constants are merged, so a name can list operations of other layers too. An operator's own
    comes first in the name of its weight, and last in that of its result.
    """
    if use not in _SCOPE_OF:
        return ""
    for name in [*weight_name.split(";"), *reversed(result_name.split(";"))]:
        if found := _SCOPE_OF[use].fullmatch(_without_plumbing(name)):
            scope, operation = found.groups()
            if operation.startswith("separable_conv2d"):
                return f"{scope}/{'depthwise' if use is Use.DEPTHWISE else 'pointwise'}"
            return scope
    return ""


def by_scope(tensor_names: Iterable[str]) -> str:
    """The first scope that any of these names has, such as `conv2d` in `conv2d/Kernel`."""
    scopes = (_without_plumbing(name.split(";")[0]).rpartition("/")[0] for name in tensor_names)
    return next(filter(None, scopes), "")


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


def _without_plumbing(name: str) -> str:
    return "/".join(step for step in name.split("/") if not _PLUMBING.fullmatch(step))
