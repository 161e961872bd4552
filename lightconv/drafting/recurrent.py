"""Supplying PyTorch's recurrent layers, whose gates and biases are not laid out as Keras's."""

from __future__ import annotations

from dataclasses import replace

from lightconv.drafting.layers import Layer, Slot, Weight
from lightconv.drafting.layouts import Operation
from lightconv.drafting.supply import Supply

_GRU_GATES, _LSTM_GATES = 3, 4
_TRANSPOSE: Operation = {"permute": [1, 0]}
_KERAS_GRU_ORDER: Operation = {"reorder": {"axis": 0, "parts": [1, 0, 2]}}
"""Update, reset, new becomes reset, update, new."""
_TF1_LSTM_ORDER: Operation = {"reorder": {"axis": 0, "parts": [0, 2, 1, 3]}}
"""Input, cell, forget, output becomes input, forget, cell, output."""


def supply_recurrent(source: Layer, target: Layer) -> list[Supply]:
    """Supplies for a target with `weight_hh`. There are none if the source is no such cell."""
    if Slot.MAIN not in source.weights or Slot.MAIN not in target.weights:
        return []
    kernel, recurrent = target.main, target.weights[Slot.RECURRENT]
    if len(kernel.shape) != 2 or len(recurrent.shape) != 2:
        return []
    (outputs, inputs), units = kernel.shape, recurrent.shape[1]
    ours = source.weights.get(Slot.RECURRENT)

    if ours and ours.leaf.startswith("weight_hh") and ours.shape == recurrent.shape:
        shared = [slot for slot in target.weights if slot in source.weights]
        return [Supply(target.weights[slot], source.weights[slot]) for slot in shared]
    if ours and (source.main.shape, ours.shape) == ((inputs, outputs), (units, outputs)):
        return _from_keras(source, target, is_gru=outputs == _GRU_GATES * units)
    if source.main.shape == (inputs + units, outputs) and outputs == _LSTM_GATES * units:
        return _from_tf1_lstm(source, target)
    return []


def _from_keras(source: Layer, target: Layer, *, is_gru: bool) -> list[Supply]:
    gates = [_KERAS_GRU_ORDER] if is_gru else []
    supplies = [
        Supply(target.weights[slot], source.weights[slot], [_TRANSPOSE, *gates])
        for slot in (Slot.MAIN, Slot.RECURRENT)
    ]
    bias, wanted = source.weights.get(Slot.BIAS), _biases(target)
    if not bias or not wanted:
        return supplies

    doubt = None
    if bias.size == wanted[0].size:
        supplies += [Supply(wanted[0], bias, gates), Supply(wanted[1])]
        if is_gru:
            doubt = "a GRU with one bias resets before its matrix, and nn.GRU after it"
    elif bias.size == 2 * wanted[0].size:
        for part, half in enumerate(wanted):
            take: list[Operation] = [
                {"reshape": [-1]},
                {"chunk": {"axis": 0, "part": part, "of": 2}},
            ]
            supplies.append(Supply(half, bias, [*take, *gates]))
        if len(bias.shape) == 1:
            doubt = 'a CuDNN layer stores each gate transposed; try `use = "torch"`'
    return [replace(supply, doubt=doubt) for supply in supplies]


def _from_tf1_lstm(source: Layer, target: Layer) -> list[Supply]:
    """Its one kernel has the inputs' rows and then the state's."""
    recurrent = target.weights[Slot.RECURRENT]
    inputs = target.main.shape[1]
    rows = {target.main: {"stop": inputs}, recurrent: {"start": inputs}}
    supplies = [
        Supply(weight, source.main, [{"cut": {"axis": 0, **span}}, _TRANSPOSE, _TF1_LSTM_ORDER])
        for weight, span in rows.items()
    ]
    bias, wanted = source.weights.get(Slot.BIAS), _biases(target)
    if bias and wanted and bias.shape == wanted[0].shape:
        first, cell, forget, last = (
            [{"chunk": {"axis": 0, "part": part, "of": _LSTM_GATES}}] for part in range(_LSTM_GATES)
        )
        others = [{"from": bias, "ops": ops} for ops in ([*forget, {"add": 1}], cell, last)]
        joined: list[Operation] = [*first, {"concat": {"axis": 0, "with": others}}]
        doubt = "the file does not hold the cell's forget_bias, so the default of 1 is added"
        supplies += [Supply(wanted[0], bias, joined, doubt=doubt), Supply(wanted[1])]
    return supplies


def _biases(target: Layer) -> list[Weight]:
    """Both of PyTorch's biases, or neither."""
    found = [target.weights.get(slot) for slot in (Slot.BIAS, Slot.RECURRENT_BIAS)]
    return [bias for bias in found if bias] if all(found) else []
