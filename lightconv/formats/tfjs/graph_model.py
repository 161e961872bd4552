"""What the nodes of a graph model say of its weights: their order, roles and layers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from lightconv.core.role import Role, Use
from lightconv.core.tensor import Tensor
from lightconv.formats.operators import layers
from lightconv.formats.operators.layers import Reading, with_roles
from lightconv.formats.tensorflow.graph_cells import ADDITIONS
from lightconv.formats.tensorflow.graph_nodes import Body, GraphFile, Node
from lightconv.formats.tensorflow.graph_operands import Uses
from lightconv.formats.tensorflow.graph_readers import USES, reading
from lightconv.formats.tensorflow.graph_roles import Tracer
from lightconv.formats.tfjs.graphdef import FUSED_OPS

_PARTS = {
    Use.CONVOLUTION: "kernel",
    Use.DEPTHWISE: "kernel",
    Use.TRANSPOSED_CONVOLUTION: "kernel",
    Use.DENSE: "kernel",
    Use.TABLE: "embeddings",
    Use.BIAS: "bias",
    Use.SCALE: "gamma",
    Use.SHIFT: "beta",
    Use.MEAN: "moving_mean",
    Use.VARIANCE: "moving_variance",
}
_FUSED_BIAS = 2
_BIAS = Role(part="bias", use=Use.BIAS)
_SCALE = Role(part="scale", use=Use.SCALE)
_SLOPE = Role(part="alpha", use=Use.SLOPE)


class GraphModel:
    """A graph whose `constants` are given by name, with the dtypes that the graph sees."""

    def __init__(self, graph: GraphFile, constants: Mapping[str, Tensor], label: str) -> None:
        self._graph = graph
        self._constants = constants
        self._body = Body.of(graph.nodes(), label)
        self._flow = _in_running_order(self._body)
        self._uses = Uses()
        for node in self._flow:
            self._uses.add(node.name, node.op, _sources(node))
        self.operands = self._uses.operands(constants)
        self._traced = self._trace()

    def order(self) -> list[str]:
        """The constants as the operations read them. Those that none reads come last."""
        operations = [node for node in self._flow if node.op != "Identity"]
        read = [self._uses.origin(name) for node in operations for name in _sources(node)]
        names = dict.fromkeys([*read, *self._constants])
        return [name for name in names if name in self._constants]

    def roles(self) -> dict[str, Role]:
        """By name. The weights of one operation, with a bias that follows it, share a layer."""
        readings = [found for node in self._flow for found in self._readings(node)]
        names = {name: name for name in self._constants}
        return self._traced | layers.roles(readings, names, has_batch_norms=True)

    def _trace(self) -> dict[str, Role]:
        tracer = Tracer(self._graph, self._constants)
        body = tracer.body()
        traced = {}
        for name, tensor in self._constants.items():
            is_weight = tensor.shape and name not in self.operands
            if is_weight and (role := tracer.role(tracer.readings(body, name), tensor.shape)):
                traced[name] = role
        return traced

    def _readings(self, node: Node) -> Iterator[Reading[str]]:
        has_weights = node.op in USES or node.op in ("Mul", "Prelu")
        if not has_weights:
            return
        fused = self._graph.attributes(node).text(FUSED_OPS).split(",")
        if roles := self._main_roles(node):
            main = next(iter(roles.values()))
            bias, addition = self._bias(node, fused)
            if main.part in ("kernel", "scale") and bias:
                roles.setdefault(bias, _BIAS)
            yield Reading(
                operator=node.op,
                use=main.use,
                roles=roles,
                result_name=node.name,
                settings=main.settings,
                flattened=main.flattened,
                bias_addition=addition,
            )
        slope = self._weight(node, len(node.inputs) - 1)
        if slope and "Prelu" in (node.op, *fused):
            roles = {slope: _SLOPE}
            yield Reading(operator="Prelu", use=Use.SLOPE, roles=roles, result_name=node.name)

    def _main_roles(self, node: Node) -> dict[str, Role]:
        """Those of its weights on whose use all their readers agree."""
        if node.op == "Mul":  # What is left of a normalisation that no convolution took in.
            scale = self._vector(node, 1)
            return {scale: _SCALE} if scale else {}
        roles: dict[str, Role] = {}
        for position in USES.get(node.op, {}):
            name = self._weight(node, position)
            role = self._traced.get(name)
            if self._vector(node, position) and position > 0:  # Equal ones may be merged.
                role = reading(self._graph, self._body, node, position)
            if role and role.use in _PARTS:
                roles = with_roles(roles, {name: replace(role, part=_PARTS[role.use])})
        return roles

    def _bias(self, node: Node, fused: list[str]) -> tuple[str, str | None]:
        """The vector that is added to a node's result, if any, and the node that adds it."""
        if fused[0] == "BiasAdd":
            return self._vector(node, _FUSED_BIAS), None
        match self._body.readers.get(node.name):
            case [(addition, position)] if addition.op in ADDITIONS and not any(fused):
                return self._vector(addition, 1 - position), addition.name
        return "", None

    def _weight(self, node: Node, position: int) -> str:
        """The name of the weight at an input, or an empty string."""
        name = self._uses.origin(node.source(position)) if position >= 0 else ""
        return name if name in self._constants and name not in self.operands else ""

    def _vector(self, node: Node, position: int) -> str:
        name = self._weight(node, position)
        return name if name and len(self._constants[name].shape) == 1 else ""


def _sources(node: Node) -> list[str]:
    return [node.source(position) for position in range(len(node.inputs))]


def _in_running_order(body: Body) -> list[Node]:
    """The nodes as they are stored, except that each comes after those that it reads."""
    ordered, seen = [], set()
    pending = [(node, False) for node in reversed(body.nodes.values())]
    while pending:
        node, has_its_inputs = pending.pop()
        if has_its_inputs:
            ordered.append(node)
        elif node.name not in seen:
            seen.add(node.name)
            pending.append((node, True))
            inputs = [body.nodes[name] for name in _sources(node) if name in body.nodes]
            pending += [(source, False) for source in reversed(inputs)]
    return ordered
