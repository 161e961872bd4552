"""Running each node's twin, which gives the network as one flat list of statements."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from lightconv.core.expression import Expr, Unfit
from lightconv.graph import operations as ops
from lightconv.graph import shapes
from lightconv.graph.excerpt import End
from lightconv.graph.model import Node, Value
from lightconv.porting.network import Network
from lightconv.porting.stubs import Stubs, kind_of
from lightconv.torch.call import CASTS, Call, Result, Trace, UnknownShape, plain_if_sorted
from lightconv.torch.code import VARIABLE, Statement, Variable
from lightconv.torch.layers import activations, sizes
from lightconv.torch.layouts import Axes
from lightconv.torch.model import NoTwin
from lightconv.torch.twins import TWINS

_RANGES = {"relu": (0.0, math.inf), "relu6": (0.0, 6.0)}
_SATURATE = ("sigmoid", "tanh", "softmax", "log_softmax")
"""TFLite fixes the range of their results."""
_KEEP_RANGE = (
    *(ops.Identity, ops.Reshape, ops.Squeeze, ops.Unsqueeze, ops.Permute, ops.Slice, ops.Split),
    *(ops.Unbind, ops.Cat, ops.Stack, ops.Pad, ops.Tile, ops.Blocks, ops.MaxPool, ops.AvgPool),
    *(ops.Interpolate, ops.IndexSelect, ops.Embedding, ops.Flip, ops.Expand, ops.GatherNd),
)
_WORDS = (
    *("function", "padding", "mode", "fit", "merge", "score", "window", "dtype", "approximate"),
    *("equation", "bias_dims", "in_training", "cell_name", "given"),
)
"""The settings that may be text. A twin looks each up in a table, or checks its form."""
_REASONS = {
    r"Lambda$|PyFunc": "it is Python code, which is never run or decoded",
    r">": "it is of the author's own class",
    r"^loop$": "it is no LSTM, GRU or simple cell that runs over a whole sequence",
    r"^state$": "it changes a variable, so one call depends on the one before",
    r"^variable$": "the checkpoint does not have it, or has it in another shape",
    r"^gradient$": "it is part of the backward pass",
    r"^constant$|String|Decode|Parse": "it needs strings, which PyTorch's tensors do not hold",
    r"HashTable|Lookup": "it looks values up in a table",
}
"""Why there is no twin, by what the kind of a layer looks like."""
_STEP = 1 / 255
"""Of its range, the least by which a quantized value can differ."""


class Problem(NamedTuple):
    """A layer that has no twin."""

    name: str
    kind: str
    reason: str
    is_consequence: bool = False
    node: Node | None = None


def causes_among(problems: Sequence[Problem]) -> Sequence[Problem]:
    """Those that do not follow from an earlier one, or all if there are no such."""
    return [problem for problem in problems if not problem.is_consequence] or problems


class Boundary(NamedTuple):
    """An input or an output, as the module's caller sees it."""

    name: str
    variable: Variable
    shape: tuple[int | None, ...] | None
    bounds: tuple[float, float] | None = None
    at_inference: bool | None = None
    """Its value then, if it is a training flag."""


@dataclass
class Traced:
    trace: Trace
    inputs: list[Boundary] = field(default_factory=list)
    outputs: list[Boundary] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    """A stub stands for each."""


def traced(
    network: Network,
    tensor: Callable[[str], Expr],
    *,
    float_type: str,
    feature_maps: Mapping[Value, int],
    lacking: Mapping[str, str],
    stubs: Stubs,
) -> Traced:
    """The ends among `feature_maps` have their channels first.

    `lacking` has the reason for each layer whose weights are not all there.
    """
    trace = Trace(tensor, float_type)
    result = Traced(trace)
    for end in network.inputs:
        dtype = network.dtypes[end.value]
        if dtype not in CASTS:
            result.problems.append(Problem(end.name, "input", f"PyTorch has no tensors of {dtype}"))
        variable = Variable(trace.variable(), dtype, _outer_axes(end, feature_maps))
        trace.record(end.value, variable)
        result.inputs.append(
            _boundary(end, variable)._replace(at_inference=network.flags.get(end.value))
        )
    trace.device = trace.variable("device")
    tensors = [end for end in result.inputs if end.shape != () and end.at_inference is None]
    first = (tensors or result.inputs)[0].variable if result.inputs else "torch.zeros(())"
    trace.assign(trace.device, f"{first}.device")

    for node in network.nodes:
        trace.node = node
        outputs, problem = _attempted(trace, node, lacking.get(node.name))
        if problem:
            result.problems.append(problem._replace(node=node))
            outputs = stubs.write(Call(trace, node), problem.reason)
        for value, output in zip(node.outputs, outputs, strict=False):
            trace.record(value, output)

    for end in network.outputs:
        trace.node = Node(end.name, ops.Identity(), [end.value], [], {})
        try:
            variable = Call(trace, trace.node).input(0, _outer_axes(end, feature_maps))
        except NoTwin as reason:
            result.problems.append(Problem(end.name, "output", str(reason)))
            variable = Variable("None", float_type)
        result.outputs.append(_boundary(end, variable))
    trace.statements = _live(trace.statements, [end.variable.name for end in result.outputs])
    return result


def _attempted(
    trace: Trace, node: Node, lack: str | None
) -> tuple[Sequence[Result], Problem | None]:
    try:
        if lack:
            raise NoTwin(lack)
        return _twin_of(Call(trace, node)), None
    except NoTwin as reason:
        return [], Problem(node.name, kind_of(node), str(reason), isinstance(reason, UnknownShape))
    except (Unfit, *shapes.UNSOUND):  # A file may claim anything.
        return [], Problem(node.name, kind_of(node), "its settings, weights and inputs do not fit")


def _twin_of(call: Call) -> Sequence[Result]:
    node = call.node
    if type(node.operation) not in TWINS:
        raise NoTwin(_why_no_row(node))
    if node.unread:
        raise NoTwin(f"{_listed(node.unread)}, which is not known here")
    if _has_stray_text(node.operation) or _has_stray_text(node.activation):
        raise Unfit
    is_from_config = not any(weight.use for weight in node.weights.values())
    if not node.inputs or (is_from_config and not shapes.fits_its_weights(node)):
        raise Unfit
    clamp = _clamp(node)
    if clamp and isinstance(node.operation, ops.Activation) and node.operation.function in _RANGES:
        return [activations.applied(call, call.floats(axes=None), clamp)]

    result = sizes.computed(call) or TWINS[type(node.operation)](call, node.operation)
    outputs = list(result) if isinstance(result, Sequence) else [result]
    if call.unused_weights:
        raise NoTwin(f"its twin has no place for the weight {next(iter(call.unused_weights))!r}")
    if call.unused_keywords:
        raise NoTwin(f"its twin cannot take its {min(call.unused_keywords)}")
    if len(outputs) < len(node.outputs):
        raise NoTwin("it has more outputs than its twin")
    is_subsumed = clamp and node.activation and node.activation.function in _RANGES
    for activation in (None if is_subsumed else node.activation, clamp):
        if activation and isinstance(outputs[0], Variable):
            outputs[0] = activations.applied(call, outputs[0], activation)
    return outputs


def _has_stray_text(value: object) -> bool:
    """Whether a file has put text, or any other object, where a twin would write a number."""
    if isinstance(value, ops.Operation):
        settings = vars(value).items()
        return any(
            _has_stray_text(item)
            for key, item in settings
            if key not in _WORDS or not isinstance(item, str)
        )
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, tuple | list):
        return any(map(_has_stray_text, value))
    return not (value is None or value is ... or isinstance(value, int | float))


def _why_no_row(node: Node) -> str:
    if isinstance(node.operation, ops.Control):
        return "it is part of a loop or a branch"
    if isinstance(node.operation, ops.Random):
        return "it draws at random, so no port gives the same outputs"
    for kinds, reason in _REASONS.items():
        if re.search(kinds, kind_of(node)):
            return reason
    return "it has no twin, or none for these settings"


def _listed(settings: Mapping[str, object]) -> str:
    shown = [f"{key}={str(value)[:40]}" for key, value in settings.items()]
    return "it has " + " and ".join(shown[:4])


def _clamp(node: Node) -> ops.Activation | None:
    """What keeps a quantized result within its range, unless it cannot leave that.

    A converter removes a ReLU or a ReLU6 whose work the range does.
    """
    own = node.operation if isinstance(node.operation, ops.Activation) else node.activation
    if node.output.bounds is None or (own and own.function in _SATURATE):
        return None
    low, high = node.output.bounds
    step = (high - low) * _STEP
    is_mean = isinstance(node.operation, ops.Reduce) and node.operation.function != "sum"
    if (is_mean or isinstance(node.operation, _KEEP_RANGE)) and not own:
        given = [value.bounds for value in node.inputs if value.bounds]
        is_lookup = isinstance(node.operation, ops.Embedding | ops.IndexSelect)
        if is_lookup or (given and all(low - step < a and b < high + step for a, b in given)):
            return None
    least, greatest = _RANGES.get(own.function if own else "", (-math.inf, math.inf))
    low, high = max(low, least), min(high, greatest)
    if low == 0 and abs(high - 6) < step:
        return ops.Activation("relu6")
    return ops.Activation("hardtanh", min_val=float(f"{low:.4g}"), max_val=float(f"{high:.4g}"))


def _outer_axes(end: End, feature_maps: Mapping[Value, int]) -> Axes:
    lead, rank = feature_maps.get(end.value, 0), end.value.rank or 0
    if not 0 < lead < rank:
        return ()
    return plain_if_sorted((*range(lead), rank - 1, *range(lead, rank - 1)))


def _boundary(end: End, variable: Variable) -> Boundary:
    shape = end.value.shape
    if shape and variable.axes:
        shape = tuple(shape[axis] for axis in variable.axes)
    return Boundary(end.name, replace(variable, remake=None), shape, end.value.bounds)


def _live(statements: Sequence[Statement], outputs: Sequence[str]) -> list[Statement]:
    """Those that the outputs depend on. Twins write some in case they are needed."""
    needed = set(VARIABLE.findall(" ".join(outputs)))
    kept = []
    for statement in reversed(statements):
        if needed.intersection(statement.writes):
            needed.update(statement.reads)
            kept.append(statement)
    return kept[::-1]
