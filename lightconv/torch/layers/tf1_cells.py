"""The recurrent cells of TF1, which multiply the inputs and the state by one joined kernel.

An LSTM's gates are in another order than PyTorch's, and the cell adds its `forget_bias` to the
forget gate at every step, outside the stored bias.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from lightconv.core.expression import Expr, combine, concat, cut, fill, permute, reorder, sources
from lightconv.core.role import Origin
from lightconv.graph import operations as ops
from lightconv.graph.model import LSTM_GATES, TF1_LSTM_GATES, Use
from lightconv.torch.layers import recurrent
from lightconv.torch.model import (
    Choices,
    NoTwin,
    Parameter,
    SourceLayer,
    SourceWeight,
    require_module,
)

_GATE_COUNT = len(LSTM_GATES)
_DEFAULT_FORGET_BIAS = 1.0
_CLIPS = ("cell_clip", "proj_clip")

_LSTM_CELL = re.compile(
    r"(?:(?:basic_|cudnn_compatible_)?lstm|lstm_fused|lstm_block)_cell(?:_\d+)?"
)
_RNN_CELL = re.compile(r"basic_rnn_cell(?:_\d+)?")
_CUDNN_COMPATIBLE = re.compile(r"cudnn_compatible_")
_ANY_CELL = re.compile(r"(?:^|[/_])(?:lstm|gru|rnn)_cell(?:_\d+)?/")
# The scopes in which dynamic_rnn and MultiRNNCell build a cell, whatever its own name.
_AROUND_CELL = re.compile(r"(?:rnn|fw|bw)(?:_\d+)?|cell_\d+")
_LSTM_NAME = re.compile(r"(?:.*_)?(?:bi)?lstm_?\d*", re.IGNORECASE)
_CUDNN_GRU_SCOPES = ("gates", "candidate/input_projection", "candidate/hidden_projection")


def recognises(layer: SourceLayer) -> bool:
    """Whether it is a cell, or looks too much like one to be taken for a dense layer."""
    has_cell_parts = any(part.startswith("gates/") for part in layer.weights)
    return (
        has_cell_parts
        or not {"w_f_diag", "opaque_kernel"}.isdisjoint(layer.weights)
        or _is_lstm(layer)
        or any(_ANY_CELL.search(f"{scope}/") for scope in layer.scopes)
        or _suspected_cell(layer) is not None
    )


def convert(layer: SourceLayer, choices: Choices) -> Iterator[Parameter]:
    """The parameters of `nn.LSTM`, `nn.GRU` or `nn.RNN`. Raises NoTwin if none of them fits."""
    parameters = list(_parameters(layer, choices))
    twin = parameters[0].twin
    told = recurrent.told_cells(layer)
    clips = [clip for clip in _CLIPS if any(getattr(cell, clip) for cell in told)]
    differences = [*recurrent.activation_differences(twin, told), *clips]
    remarks = require_module(twin, differences, choices)
    if recurrent.is_relu_rnn(twin, told):
        remarks += (recurrent.RELU_REMARK,)
    return (replace(parameter, remarks=remarks) for parameter in parameters)


def _parameters(layer: SourceLayer, choices: Choices) -> Iterator[Parameter]:
    if "opaque_kernel" in layer.weights:
        raise NoTwin("cuDNN's flat buffer of all the kernels and biases of a recurrent network")
    if "w_f_diag" in layer.weights:
        raise NoTwin("part of a TF1 LSTM cell with peepholes, which PyTorch's does not have")
    if "candidate/hidden_projection/kernel" in layer.weights:
        return _cudnn_compatible_gru(layer)
    if any(part.startswith("gates/") for part in layer.weights):
        raise NoTwin(
            "part of a TF1 GRU cell, which applies its reset gate earlier than PyTorch's does"
        )
    if _is_lstm(layer):
        return _lstm(layer, choices)
    if layer.is_called(_RNN_CELL):
        return _simple_cell(layer)
    raise NoTwin(_suspected_cell(layer) or "part of a recurrent cell that has no twin in PyTorch")


def _is_lstm(layer: SourceLayer) -> bool:
    is_read_as_one = any(weight.use is Use.LSTM for weight in layer.weights.values())
    return is_read_as_one or layer.is_called(_LSTM_CELL)


def _suspected_cell(layer: SourceLayer) -> str | None:
    """Why a layer with a name of its own is probably a cell, if it is."""
    kernel = layer.kernel
    if layer.origin is not Origin.TF1 or kernel is None or kernel.rank != 2:
        return None
    if layer.bias is None or layer.sounds_dense:
        return None
    if kernel.use is Use.DENSE and not isinstance(kernel.role.operation, ops.Recurrent):
        return None
    # A cell's kernel has a row for each input and each unit, and a column for each gate's units.
    rows, columns = kernel.shape
    fits_lstm = columns % _GATE_COUNT == 0 and rows > columns // _GATE_COUNT
    outer_scope = layer.name.rpartition("/")[0].rpartition("/")[2]
    is_in_rnn = bool(_AROUND_CELL.fullmatch(outer_scope))
    if fits_lstm and (is_in_rnn or layer.is_called(_LSTM_NAME)):
        return "probably part of a TF1 LSTM cell, though no graph (.meta) shows that it is one"
    if rows > columns and is_in_rnn:
        return "probably part of a recurrent cell"
    return None


def _lstm(layer: SourceLayer, choices: Choices) -> Iterator[Parameter]:
    projection = layer.first_of(("projection/kernel", "projection/weights"))
    kernel, bias = _kernel_and_bias(layer, gates=_GATE_COUNT, beside=projection)
    units = kernel.shape[1] // _GATE_COUNT
    state_size = units
    if projection:
        if projection.rank != 2 or projection.shape[0] != units:
            raise NoTwin("part of a TF1 LSTM cell whose projection does not fit it")
        state_size = projection.shape[1]
        yield _parameter("weight_hr", permute(projection.value, (1, 0)), "LSTM", projection)
    told = layer.operation(ops.Recurrent) or ops.Recurrent("lstm")
    order = [(told.gates or TF1_LSTM_GATES).index(gate) for gate in LSTM_GATES]
    for name, rows in zip(("weight_ih", "weight_hh"), _halves(kernel, state_size), strict=True):
        yield _parameter(name, reorder(rows, 0, order), "LSTM", kernel)

    forget_bias = _forget_bias(layer, told, choices)
    gates = [cut(bias.value, 0, gate * units, (gate + 1) * units) for gate in order]
    if forget_bias:
        forget = LSTM_GATES.index("forget")
        gates[forget] = combine("add", gates[forget], forget_bias)
    bias_ih = _parameter("bias_ih", concat(gates, 0), "LSTM", bias)
    yield replace(bias_ih, needs="forget_bias" if forget_bias is None else "")
    yield _parameter("bias_hh", fill(0, bias.value.dtype, bias.shape), "LSTM", bias)


def _forget_bias(layer: SourceLayer, told: ops.Recurrent, choices: Choices) -> float | None:
    """What the cell adds to its forget gate, if the user or the source tells."""
    if choices.forget_bias is not None:
        return choices.forget_bias
    if told.forget_bias is not None:
        return told.forget_bias
    if layer.mentions(_CUDNN_COMPATIBLE):
        return 0.0
    return _DEFAULT_FORGET_BIAS if choices.assumes_forget_bias else None


def _simple_cell(layer: SourceLayer) -> Iterator[Parameter]:
    kernel, bias = _kernel_and_bias(layer, gates=1, beside=None)
    from_input, from_state = _halves(kernel, state_size=kernel.shape[1])
    yield _parameter("weight_ih", from_input, "RNN", kernel)
    yield _parameter("weight_hh", from_state, "RNN", kernel)
    yield _parameter("bias_ih", bias.value, "RNN", bias)
    yield _parameter("bias_hh", fill(0, bias.value.dtype, bias.shape), "RNN", bias)


def _cudnn_compatible_gru(layer: SourceLayer) -> Iterator[Parameter]:
    """This cell has PyTorch's formula and order of gates, and keeps the candidate's apart."""
    parts = [f"{scope}/{leaf}" for leaf in ("kernel", "bias") for scope in _CUDNN_GRU_SCOPES]
    if layer.weights.keys() != set(parts):
        raise NoTwin("part of a TF1 GRU cell that lacks the usual weights, or has others")
    gates, for_input, for_state, gate_bias, input_bias, state_bias = map(
        layer.weights.__getitem__, parts
    )
    if for_state.rank != 2 or gates.shape[1:] != (2 * for_state.shape[1],):
        raise NoTwin("part of a TF1 GRU cell whose kernels do not fit each other")
    halves = _halves(gates, state_size=for_state.shape[1])
    candidates = {"weight_ih": for_input, "weight_hh": for_state}
    for (name, candidate), rows in zip(candidates.items(), halves, strict=True):
        joined = concat([rows, permute(candidate.value, (1, 0))], 0)
        yield _parameter(name, joined, "GRU", gates, candidate)
    zeros = fill(0, gate_bias.value.dtype, gate_bias.shape)
    bias_ih = concat([gate_bias.value, input_bias.value], 0)
    yield _parameter("bias_ih", bias_ih, "GRU", gate_bias, input_bias)
    yield _parameter("bias_hh", concat([zeros, state_bias.value], 0), "GRU", state_bias)


def _kernel_and_bias(
    layer: SourceLayer, *, gates: int, beside: SourceWeight | None
) -> tuple[SourceWeight, SourceWeight]:
    """A cell's one matrix and one vector. Their names changed twice in TF1's first year."""
    weights = [weight for weight in layer.weights.values() if weight is not beside]
    weights.sort(key=lambda weight: weight.rank, reverse=True)
    if [weight.rank for weight in weights] != [2, 1]:
        raise NoTwin("part of a recurrent cell that lacks the usual weights, or has others")
    kernel, bias = weights
    if kernel.shape[1] % gates or bias.shape != kernel.shape[1:]:
        raise NoTwin("part of a recurrent cell whose bias does not fit its kernel")
    return kernel, bias


def _halves(kernel: SourceWeight, state_size: int) -> tuple[Expr, Expr]:
    """The part of a joined kernel for the inputs and that for the state, with gates in rows."""
    rows = kernel.shape[0]
    inputs = rows - state_size
    if inputs < 1:
        raise NoTwin("part of a recurrent cell whose kernel has no rows for its inputs")
    transposed = permute(kernel.value, (1, 0))
    return cut(transposed, 1, 0, inputs), cut(transposed, 1, inputs, rows)


def _parameter(name: str, value: Expr, twin: str, *weights: SourceWeight) -> Parameter:
    takes_inputs = name == "weight_ih"
    units = value.shape[0] // recurrent.GATES[twin]
    return Parameter(
        leaf=f"{name}_l0",
        value=value,
        weights=weights,
        twin=twin,
        is_constant=not sources(value),
        features=(value.shape[1], units) if takes_inputs else None,
        spans_inputs=takes_inputs,
    )
