"""The twins of recurrent layers: `torch.nn`'s where that is exact, and else a class of snippets.

Both kinds take a batch of sequences and perhaps a state, and give the outputs and the last state.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from lightconv.core.expression import Expr, concat, fill, reshape
from lightconv.graph import operations as ops
from lightconv.graph.model import LSTM_GATES, Use
from lightconv.torch.call import Call
from lightconv.torch.code import Constructor, Variable, constructor, invoke
from lightconv.torch.layers import conv, padding
from lightconv.torch.layers.activations import ALONG_AN_AXIS, as_function
from lightconv.torch.layers.recurrent import GATES, cell_parameters
from lightconv.torch.model import NoTwin

_TANH, _SIGMOID, _RELU = (ops.Activation(name) for name in ("tanh", "sigmoid", "relu"))
_KERAS_1_GATES = {"lstm": "ifco", "gru": "zrh"}
"""Keras 1 had a weight for each gate, such as `W_i`."""


class _Run(NamedTuple):
    """What one direction of a layer gives."""

    steps: Variable
    """Its output at each step, in the order in which it read them."""
    states: list[Variable]


def recurrent(call: Call, layer: ops.Recurrent) -> list[Variable]:
    if layer.return_sequences is None or layer.activation is None:
        raise NoTwin("it is a single step of a cell")
    if layer.dropout or layer.recurrent_dropout:
        call.remark("have dropout within their cells in training, which is left out")
    x, mask = _sequences(call, layer), call.mask()
    given = [] if _is_fused(call) else list(range(1, call.count))
    if mask and (layer.time_major or call.rank(len(call.node.inputs) - 1) != 2):
        raise NoTwin("its mask is not one of a batch of steps")

    if layer.backward is None:
        run = _one_direction(call, layer, "", x, mask, given)
        outputs, states = [_output(call, layer, run.steps)], run.states
    elif not (given or mask) and _is_one_module(layer, layer.backward):
        outputs, states = _both_directions(call, layer, x)
    else:
        count = len(given) and sum(map(_state_count, _stack(layer)))
        first = _one_direction(call, layer, "forward/", x, mask, given[:count])
        other = _one_direction(call, layer.backward, "backward/", x, mask, given[count:])
        steps = other.steps
        if layer.return_sequences:
            steps = call.let(f"{steps}.flip(1)", steps)
        pair = [_output(call, layer, first.steps), _output(call, layer, steps)]
        outputs, states = _merged(call, layer, pair), [*first.states, *other.states]
    return [*outputs, *(states if layer.return_state else ())]


def _sequences(call: Call, layer: ops.Recurrent) -> Variable:
    """The input with its batch first, and then its steps and its features or channels."""
    if layer.conv is None:
        return call.floats(0, (1, 0, 2) if layer.time_major else ())
    if layer.time_major:
        raise NoTwin("it is convolutional, and has its steps first")
    rank = len(layer.conv.stride) + 3
    channels_third = (0, 1, rank - 1, *range(2, rank - 1))
    return call.floats(0, () if layer.conv.channels_first else channels_third)


def _output(call: Call, layer: ops.Recurrent, steps: Variable) -> Variable:
    if layer.return_sequences:
        return steps
    return call.let(f"{steps}[:, -1]", axes=_without_steps(steps) if layer.conv else ())


def _without_steps(x: Variable) -> tuple[int, ...]:
    return tuple(axis - (axis > 1) for axis in x.axes if axis != 1)


def _merged(call: Call, layer: ops.Recurrent, pair: list[Variable]) -> list[Variable]:
    first, other = pair
    formulas = {
        "concat": f"torch.cat([{first}, {other}], dim={first.dim(-1)})",
        "sum": f"{first} + {other}",
        "mul": f"{first} * {other}",
        "ave": f"({first} + {other}) / 2",
    }
    return pair if layer.merge == "none" else [call.let(formulas[str(layer.merge)], first)]


def _is_one_module(layer: ops.Recurrent, backward: ops.Recurrent) -> bool:
    """Whether one of PyTorch's bidirectional modules computes both directions."""
    own = replace(layer, backward=None, merge=None, go_backwards=True)
    is_plain = not (layer.go_backwards or layer.stateful or layer.below)
    return is_plain and own == backward and _is_usual(layer)


def _both_directions(
    call: Call, layer: ops.Recurrent, x: Variable
) -> tuple[list[Variable], list[Variable]]:
    forward, backward = (_parameters(call, layer, prefix) for prefix in ("forward/", "backward/"))
    tensors = {f"{leaf}_l0": tensor for leaf, tensor in forward.items()}
    tensors |= {f"{leaf}_l0_reverse": tensor for leaf, tensor in backward.items()}
    member = call.layer(_usual_constructor(layer, forward, bidirectional=True), tensors)
    steps, states = _called(call, layer, invoke(member, x), x, is_usual=True)
    of_each = [call.let(f"{state}[{direction}]") for direction in (0, 1) for state in states]
    if not layer.return_sequences:
        return _merged(call, layer, of_each[:: len(states)]), of_each
    if layer.merge == "concat":
        return [steps], of_each
    halves = [replace(steps, name=call.trace.variable()) for _ in range(2)]
    call.trace.assign(f"{halves[0]}, {halves[1]}", f"{steps}.chunk(2, dim=-1)")
    return _merged(call, layer, halves), of_each


def _one_direction(
    call: Call,
    layer: ops.Recurrent,
    prefix: str,
    x: Variable,
    mask: Variable | None,
    given: list[int],
) -> _Run:
    """`given` has the positions of the inputs that are its first states."""
    if layer.go_backwards:
        x = call.let(f"{x}.flip(1)", x)
        mask = mask and call.let(f"{mask}.flip(1)", mask)
    cells, states = _stack(layer), []
    if given and (layer.stateful or len(given) != sum(map(_state_count, cells))):
        raise NoTwin("it is stateful and is given a state, or takes constants")
    width = call.node.inputs[0].size(-1)
    for number, cell in enumerate(cells):
        own, given = given[: _state_count(cell)], given[_state_count(cell) :]
        suffix = "_" + prefix.rstrip("/") if prefix else ""
        scope = prefix
        if cell.cell_name:
            suffix, scope = f"{suffix}_{number}", _scope_in_stack(call, cell, prefix, width)
        cell = replace(cell, stateful=layer.stateful)
        x, of_cell = _one_cell(call, cell, (scope, suffix), x, mask, own)
        states += of_cell
        width = cell.hidden_size
    if mask and layer.zeroes_masked:
        rank = len(layer.conv.stride) + 3 if layer.conv else 3
        x = call.let(f"{x} * {mask}[:, :{', None' * (rank - 2)}]", x)
    return _Run(x, states)


def _one_cell(
    call: Call,
    cell: ops.Recurrent,
    place: tuple[str, str],
    x: Variable,
    mask: Variable | None,
    given: list[int],
) -> _Run:
    """`place` has what the parts of its weights begin with, and what its name ends in."""
    prefix, suffix = place
    is_usual = mask is None and _is_usual(cell) and not _may_reach_clip(call, cell)
    if cell.conv:
        x, sides = padding.before_window(call, x, cell.conv)
        made_by, tensors = _convolutional(call, cell, cell.conv, prefix, sides)
    elif is_usual:
        parameters = _parameters(call, cell, prefix)
        made_by = _usual_constructor(cell, parameters)
        tensors = {f"{leaf}_l0": tensor for leaf, tensor in parameters.items()}
    else:
        tensors = _parameters(call, cell, prefix)
        made_by = _own_constructor(cell, tensors)
    if cell.stateful:
        call.remark("are stateful: they begin with zeros, and keep their state from call to call")
        made_by = replace(made_by, wrapper="Stateful({})")
        tensors = {f"layer.{leaf}": tensor for leaf, tensor in tensors.items()}

    axes = _without_steps(x) if cell.conv else ()
    first = tuple(f"{call.floats(at, axes)}{'[None]' * is_usual}" for at in given)
    state = [first[0] if is_usual and len(first) == 1 else first] if first else []
    code = invoke(call.layer(made_by, tensors, suffix), x, *state, mask=mask)
    steps, states = _called(call, cell, code, x, is_usual=is_usual)
    if is_usual:
        states = [call.let(f"{state}[0]") for state in states]
    return _Run(steps, [replace(state, axes=axes) for state in states])


def _called(call: Call, cell: ops.Recurrent, code: str, x: Variable, *, is_usual: bool) -> _Run:
    steps = Variable(call.trace.variable(), x.dtype, x.axes)
    names = [call.trace.variable(hint) for hint in "hc"[: _state_count(cell)]]
    is_tuple = len(names) > 1 or not is_usual
    listed = ", ".join(names) if len(names) > 1 else f"{names[0]},"
    call.trace.assign(f"{steps}, ({listed})" if is_tuple else f"{steps}, {names[0]}", code)
    return _Run(steps, [Variable(name, x.dtype) for name in names])


def _stack(layer: ops.Recurrent) -> list[ops.Recurrent]:
    return [*(layer.below or ()), layer]


def _state_count(cell: ops.Recurrent) -> int:
    return 2 if cell.function.endswith("lstm") else 1


def _is_usual(cell: ops.Recurrent) -> bool:
    """Whether `torch.nn` has such a cell."""
    if cell.function == "rnn":
        return cell.activation in (_TANH, _RELU)
    has_usual_gates = cell.activation == _TANH and cell.gate_activation in (None, _SIGMOID)
    return has_usual_gates and cell.conv is None and cell.reset_after is not False


def _may_reach_clip(call: Call, cell: ops.Recurrent) -> bool:
    """With tanh, a cell's state grows by less than 1 at each step."""
    if cell.cell_clip is None:
        return False
    steps = call.shape()[not cell.time_major]
    return steps is None or steps > cell.cell_clip


def _sizes(parameters: Mapping[str, Expr]) -> dict[str, object]:
    inputs, units = (parameters[leaf].shape[1] for leaf in ("weight_ih", "weight_hh"))
    return {"input_size": inputs, "hidden_size": units}


def _usual_constructor(
    cell: ops.Recurrent, parameters: Mapping[str, Expr], *, bidirectional: bool = False
) -> Constructor:
    return constructor(
        f"nn.{cell.function.upper()}",
        _sizes(parameters),
        nonlinearity='"relu"' if cell.activation == _RELU else None,
        bias="bias_ih" in parameters,
        batch_first=True,
        bidirectional=bidirectional,
    )


def _own_constructor(cell: ops.Recurrent, parameters: Mapping[str, Expr]) -> Constructor:
    return constructor(
        "GRUResetBefore" if cell.reset_after is False else cell.function.upper(),
        _sizes(parameters),
        bias="bias_ih" in parameters,
        **_activations(cell),
        cell_clip=cell.cell_clip,
    )


def _activations(cell: ops.Recurrent) -> dict[str, object]:
    stated = {"activation": (cell.activation, _TANH), "gate": (cell.gate_activation, _SIGMOID)}
    return {
        keyword: as_function(activation) if activation and activation != usual else None
        for keyword, (activation, usual) in stated.items()
    }


def _convolutional(
    call: Call, cell: ops.Recurrent, window: ops.Conv, prefix: str, sides: ops.Sizes
) -> tuple[Constructor, dict[str, Expr]]:
    functions = [one.function for one in (cell.activation, cell.gate_activation) if one]
    if any(function in ALONG_AN_AXIS for function in functions):
        raise NoTwin("it is convolutional, and has an activation along an axis")
    kernel = conv.weight_of(call, f"{prefix}kernel", Use.CONVOLUTION, window)
    recurrent = conv.weight_of(call, f"{prefix}recurrent_kernel", Use.CONVOLUTION, window)
    tensors = {"input.weight": kernel, "hidden.weight": recurrent}
    if bias := call.optional_weight(f"{prefix}bias"):
        tensors["input.bias"] = bias
    made_by = constructor(
        f"ConvLSTM{len(window.stride)}d",
        conv.sizes_of(kernel.shape[1], recurrent.shape[1], window),
        **conv.settings_of(window, sides),
        bias=bias is not None,
        **_activations(cell),
    )
    return made_by, tensors


def _parameters(call: Call, cell: ops.Recurrent, prefix: str) -> dict[str, Expr]:
    """A cell's weights, by the names that PyTorch's cells have for them."""
    if _is_fused(call):
        return _fused_parameters(call)
    gates = _KERAS_1_GATES.get(cell.function, "")
    if gates and f"{prefix}W_{gates[0]}" in call.node.weights:
        kernel, recurrent, joined = (
            concat([call.weight(f"{prefix}{letter}_{gate}") for gate in gates], -1)
            for letter in "WUb"
        )
        return cell_parameters(kernel, recurrent, joined)
    kernel = call.optional_weight(f"{prefix}W") or call.weight(f"{prefix}kernel")
    recurrent = call.weight(f"{prefix}recurrent_kernel")
    if recurrent.shape[1] != GATES[cell.function.upper()] * recurrent.shape[0]:
        raise NoTwin("its weights are those of another kind of cell")
    return cell_parameters(kernel, recurrent, call.optional_weight(f"{prefix}bias"))


def _is_fused(call: Call) -> bool:
    """Whether it is TFLite's LSTM, whose further inputs are states that begin as zeros."""
    return "input_to_forget_weights" in call.node.weights


def _fused_parameters(call: Call) -> dict[str, Expr]:
    if call.rank() != 3 or call.count > 3 or any(one.node for one in call.node.inputs[1:]):
        raise NoTwin("it is a single step, has layer norms, or is given its states")
    call.remark("begin each call with zeros, where TFLite would keep their state until a reset")

    def joined(pattern: str) -> Expr:
        return concat([call.weight(pattern.format(gate)) for gate in LSTM_GATES], 0)

    bias = joined("{}_gate_bias")
    return {
        "weight_ih": joined("input_to_{}_weights"),
        "weight_hh": joined("recurrent_to_{}_weights"),
        "bias_ih": reshape(bias, (bias.size,)),
        "bias_hh": fill(0, bias.dtype, (bias.size,)),
    }


def _scope_in_stack(call: Call, cell: ops.Recurrent, prefix: str, width: int | None) -> str:
    """What the parts of one cell's weights begin with. Its name tells, or else its sizes do."""
    shape = (width, GATES[cell.function.upper()] * (cell.hidden_size or 0))
    scopes: Sequence[str] = [
        part.removesuffix("kernel")
        for part, weight in call.unused_weights.items()
        if part.startswith(prefix) and f"/{part}".endswith("/kernel") and weight.shape == shape
    ]
    scopes = [scope for scope in scopes if scope.endswith(f"/{cell.cell_name}/")] or scopes
    if len(scopes) != 1:
        raise NoTwin("the file does not tell which of its stacked cells has which weights")
    return scopes[0]
