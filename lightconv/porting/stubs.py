"""What stands in for a layer that has no twin: a class with its weights, for the user to finish."""

from __future__ import annotations

from collections.abc import Mapping

from lightconv.core.expression import Expr
from lightconv.graph import operations as ops
from lightconv.graph.listing import settings_of
from lightconv.graph.model import Node
from lightconv.porting import formatting, names
from lightconv.porting.formatting import INDENT, data
from lightconv.torch.call import Call
from lightconv.torch.code import Constructor, Variable, invoke
from lightconv.torch.model import NoTwin


def kind_of(node: Node) -> str:
    """What to call its operation before a user."""
    operation = node.operation
    return operation.kind if isinstance(operation, ops.Unknown) else operation.name


class Stubs:
    """The classes of one file. Layers that are alike in all but their weights' values share one."""

    def __init__(self, classes: names.Names) -> None:
        self._classes = classes
        self._names: dict[tuple[str, str], str] = {}

    def __contains__(self, class_name: str) -> bool:
        return class_name in self._names.values()

    def texts(self) -> list[str]:
        return [f"class {name}(nn.Module):\n{body}" for (_, body), name in self._names.items()]

    def write(self, call: Call, reason: str) -> list[Variable]:
        """Call a stub with the node's inputs, which have their axes as in the source."""
        node, trace = call.node, call.trace
        leaves, tensors = names.attributes(), {}
        for part, weight in node.weights.items():
            leaf = leaves.give(f"weight_{part}" if part.isdigit() else part, "weight")
            tensors[leaf] = trace.tensor(weight.name)
        kind, body = kind_of(node), _body(node, reason, tensors)
        if (kind, body) not in self._names:
            own = kind.rpartition(">")[2].removeprefix("ops.")
            spelt = names.camel_case(own.lower() if own.isupper() else own)
            self._names[kind, body] = self._classes.give(spelt, "Stub", joint="")
        member = call.layer(Constructor(self._names[kind, body]), tensors)
        outputs = [Variable(trace.variable(), trace.float_type) for _ in node.outputs]
        operands = [_operand(call, at) for at in range(len(node.inputs))]
        trace.assign(", ".join(map(str, outputs)), invoke(member, *operands))
        return outputs


def _operand(call: Call, position: int) -> str:
    """None stands for what the file does not hold, such as a state."""
    try:
        return call.number(position) or call.input(position).name
    except NoTwin:
        return "None"


def _body(node: Node, reason: str, tensors: Mapping[str, Expr]) -> str:
    settings = {"kind": kind_of(node), **settings_of(node.operation), **(node.unread or {})}
    if node.activation:
        settings["activation"] = node.activation.function
    if node.keywords:
        settings["last_inputs"] = node.keywords
    shapes = [value.shape for value in node.outputs]
    lines = [
        f'{INDENT}"""To be written. Its inputs, outputs and weights have the source\'s layouts."""',
        "",
        *formatting.signature("__init__", [], "None"),
        f"{INDENT * 2}super().__init__()",
        *formatting.broken("self.settings = ", data(settings), 2),
    ]
    for leaf, tensor in tensors.items():
        is_float = tensor.dtype.is_float
        dtype = None if is_float else f"torch.{tensor.dtype.name}"
        zeros = invoke("torch.zeros", tensor.shape, dtype=dtype)
        code = f"nn.Parameter({zeros})" if is_float else f"nn.Buffer({zeros})"
        lines += formatting.broken(f"self.{leaf} = ", code, 2)
    returned = "Tensor" if len(shapes) == 1 else "tuple[Tensor, ...]"
    lines += ["", *formatting.signature("forward", ["*inputs: Tensor"], returned)]
    if None not in shapes and len(listed := " and ".join(map(data, shapes))) < 60:
        lines.append(f"{INDENT * 2}# It gives {listed}.")
    lines += formatting.broken("raise ", f"NotImplementedError({data(reason)})", 2)
    return "\n".join(lines)
