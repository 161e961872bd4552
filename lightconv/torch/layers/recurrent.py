"""Keras's LSTM, GRU and SimpleRNN, alone or in a Bidirectional, and their CuDNN forms.

Keras keeps a cell's gates side by side, in the columns of each kernel. PyTorch has them in rows.
An LSTM's gates are in the same order in both, and a GRU's are not.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from lightconv.core.expression import Expr, cut, fill, permute, reorder, reshape, sources
from lightconv.core.spelling import option
from lightconv.graph import operations as ops
from lightconv.torch.model import (
    Choices,
    NoTwin,
    Parameter,
    SourceLayer,
    SourceWeight,
    require_module,
)

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_TWINS = {gates: twin for twin, gates in GATES.items()}
_GRU_ORDER = (1, 0, 2)
"""Keras has update, reset, new, and PyTorch reset, update, new."""
_PARTS = {"kernel", "recurrent_kernel", "bias"}
RELU_REMARK = 'The twin of {layers} needs nonlinearity="relu".'
_AS_USERS_SAY = {"identity": "linear", "custom": "of its own"}
_DIRECTIONS = {"forward/": "", "backward/": "_reverse"}
_CLASSES = {"", "RNN", "Bidirectional", "TimeDistributed", "CuDNNLSTM", "CuDNNGRU"}
_CLASSES |= {"LSTM", "GRU", "SimpleRNN", "LSTMCell", "GRUCell", "SimpleRNNCell"}
_CLASSES |= {"StackedRNNCells"}


@dataclass(frozen=True, kw_only=True)
class _Cell:
    kernel: SourceWeight
    recurrent_kernel: SourceWeight
    bias: SourceWeight | None

    @property
    def units(self) -> int:
        return self.recurrent_kernel.shape[0]

    @property
    def width(self) -> int:
        """The units of all its gates."""
        return self.recurrent_kernel.shape[1]

    @property
    def twin(self) -> str:
        return _TWINS[self.width // self.units]

    @property
    def is_cudnn(self) -> bool:
        """CuDNN's layers have both of PyTorch's biases, end to end."""
        return self.twin != "RNN" and self.bias is not None and self.bias.shape == (2 * self.width,)


def recognises(layer: SourceLayer) -> bool:
    return any(part.endswith("recurrent_kernel") for part in layer.weights)


def convert(layer: SourceLayer, choices: Choices) -> Iterator[Parameter]:
    """The parameters of `nn.LSTM`, `nn.GRU` or `nn.RNN`. Raises NoTwin if none of them fits."""
    _require_known_class(layer)
    is_bidirectional = "forward/recurrent_kernel" in layer.weights
    suffixes = _DIRECTIONS if is_bidirectional else {"": ""}
    expected = {prefix + part for prefix in suffixes for part in _PARTS}
    if others := sorted(layer.weights.keys() - expected):
        kind = "peepholes" if "peephole" in others[0] else f"the weight {others[0]!r}"
        raise NoTwin(f"part of a recurrent layer with {kind}, which PyTorch's do not have")

    cells = {suffix: _cell(layer.weights, prefix) for prefix, suffix in suffixes.items()}
    forms = {(cell.recurrent_kernel.shape, cell.bias is None) for cell in cells.values()}
    if len(forms) > 1:
        raise NoTwin("part of a Bidirectional layer whose two directions differ")
    twin = cells[""].twin
    differences = list(_differences(list(cells.values()), layer, choices))
    remarks = (*require_module(twin, differences, choices), *_remarks(cells[""], layer))
    for suffix, cell in cells.items():
        for name, value, weight in _values(cell):
            takes_inputs = weight is cell.kernel
            yield Parameter(
                leaf=f"{name}_l0{suffix}",
                value=value,
                weights=(weight,),
                twin=twin,
                is_constant=not sources(value),
                features=(weight.shape[0], cell.units) if takes_inputs else None,
                spans_inputs=takes_inputs,
                remarks=remarks,
            )


def _require_known_class(layer: SourceLayer) -> None:
    """A cell of another class may compute anything from weights of the usual names."""
    told = layer.told.operation
    for class_name in [layer.kind, told.kind if isinstance(told, ops.Unknown) else ""]:
        if class_name not in _CLASSES:
            raise NoTwin(f"part of a recurrent {class_name}, which has no twin in PyTorch")


def told_cells(layer: SourceLayer) -> list[ops.Recurrent]:
    """What its config, or else its graph, says of each direction and each cell within it."""
    read = [weight.role.operation for weight in layer.weights.values()]
    told = [layer.told.operation] if layer.told.operation else read
    cells = [operation for operation in told if isinstance(operation, ops.Recurrent)]
    for cell in cells:  # It grows meanwhile.
        cells += [*(cell.below or ()), *filter(None, [cell.backward])]
    return cells


def _cell(weights: Mapping[str, SourceWeight], prefix: str) -> _Cell:
    kernel = weights.get(f"{prefix}kernel")
    recurrent = weights.get(f"{prefix}recurrent_kernel")
    if kernel is None or recurrent is None:
        raise NoTwin("part of a recurrent cell whose other weights cannot be found")
    if kernel.rank != 2 or recurrent.rank != 2:
        raise NoTwin("part of a convolutional recurrent cell, which PyTorch does not have")
    units, width = recurrent.shape
    if not units or width not in [gates * units for gates in _TWINS] or kernel.shape[1] != width:
        raise NoTwin("part of a recurrent cell that is no LSTM, GRU or SimpleRNN")
    cell = _Cell(kernel=kernel, recurrent_kernel=recurrent, bias=weights.get(f"{prefix}bias"))
    if cell.bias and not cell.is_cudnn and cell.bias.shape not in [(width,), (2, width)]:
        raise NoTwin("part of a recurrent cell whose bias does not fit its kernels")
    return cell


def _differences(cells: Sequence[_Cell], layer: SourceLayer, choices: Choices) -> Iterator[str]:
    """The settings of the layer, or of either direction, that `torch.nn`'s module lacks."""
    twin, told = cells[0].twin, told_cells(layer)
    if twin == "GRU" and not all(_resets_after(cell, layer, choices) for cell in cells):
        yield "reset_after=False"
    yield from activation_differences(twin, told)

    has_gate_activation = twin != "RNN" and not cells[0].is_cudnn
    is_untold = not any(cell.gate_activation for cell in told)
    if layer.told.may_have_hard_gates and has_gate_activation and is_untold:
        yield "hard_sigmoid in its gates, if it kept the default of the Keras that saved it"


def activation_differences(twin: str, told: Sequence[ops.Recurrent]) -> Iterator[str]:
    """Of the cells that are to be one module. `nn.RNN` has a relu, for all its cells or none."""
    if not is_relu_rnn(twin, told):
        names = _names(cell.activation for cell in told)
        yield from (f"the activation {name}" for name in names if name != "tanh")
    gates = _names(cell.gate_activation for cell in told)
    yield from (f"{name} in its gates" for name in gates if name != "sigmoid")


def is_relu_rnn(twin: str, told: Sequence[ops.Recurrent]) -> bool:
    return twin == "RNN" and _names(cell.activation for cell in told) == ["relu"]


def _names(activations: Iterable[ops.Activation | None]) -> list[str]:
    functions = {activation.function for activation in activations if activation}
    return sorted(_AS_USERS_SAY.get(function, function) for function in functions)


def _resets_after(cell: _Cell, layer: SourceLayer, choices: Choices) -> bool:
    told = [one.reset_after for one in told_cells(layer) if one.reset_after is not None]
    if cell.bias:
        reset_after: bool | None = cell.bias.shape != (cell.width,)
    else:
        reset_after = all(told) if told else choices.reset_after
    if reset_after is None and not choices.has_custom_twin:
        raise NoTwin(
            "part of a GRU without a bias, so the file does not tell whether it has "
            "reset_after=True, as PyTorch's does and as is usual since TensorFlow 2; if it has, "
            f"pass {option(reset_after='true')}"
        )
    return reset_after is None or reset_after


def _values(cell: _Cell) -> Iterator[tuple[str, Expr, SourceWeight]]:
    """Each of the twin's parameters for one direction, and the weight that it comes from."""
    bias = cell.bias.value if cell.bias else None
    values = cell_parameters(cell.kernel.value, cell.recurrent_kernel.value, bias)
    for name, value in values.items():
        kernel = cell.kernel if name == "weight_ih" else cell.recurrent_kernel
        yield name, value, cell.bias if cell.bias and name.startswith("bias") else kernel


def cell_parameters(kernel: Expr, recurrent_kernel: Expr, bias: Expr | None) -> dict[str, Expr]:
    """The weights of one of Keras's cells, by the names that `nn.LSTMCell` and its like have."""
    units, width = recurrent_kernel.shape
    gates = width // units
    is_cudnn = gates > 1 and bias is not None and bias.shape == (2 * width,)
    values = {}
    for name, stored in (("weight_ih", kernel), ("weight_hh", recurrent_kernel)):
        values[name] = _cudnn_rows(stored, gates) if is_cudnn else permute(stored, (1, 0))
    if bias and bias.shape == (width,):
        values |= {"bias_ih": bias, "bias_hh": fill(0, bias.dtype, bias.shape)}
    elif bias:
        both = reshape(bias, (2 * width,))
        values |= {"bias_ih": cut(both, 0, 0, width), "bias_hh": cut(both, 0, width, 2 * width)}
    if gates != GATES["GRU"]:
        return values
    return {
        name: reorder(value, 0, _GRU_ORDER) if sources(value) else value
        for name, value in values.items()
    }


def _cudnn_rows(kernel: Expr, gates: int) -> Expr:
    """Read row by row, each gate's [inputs, units] block already is PyTorch's [units, inputs]."""
    inputs, width = kernel.shape
    blocks = reshape(kernel, (inputs, gates, width // gates))
    return reshape(permute(blocks, (1, 0, 2)), (width, inputs))


def _remarks(cell: _Cell, layer: SourceLayer) -> Iterator[str]:
    """What the layer does that its twin will not do by default."""
    told = told_cells(layer)
    if not any(one.activation for one in told) and not cell.is_cudnn:
        yield (
            "The source does not tell the activations of {layers}. Check that they are those of "
            "the twin, which are tanh and sigmoid in torch.nn."
        )
    if is_relu_rnn(cell.twin, told):
        yield RELU_REMARK
    if told and told[0].go_backwards:
        yield "The input of {layers} is read backwards (go_backwards): flip it in time."
    if told and told[0].merge not in (None, "concat"):
        merge = told[0].merge
        yield f"The directions of {{layers}} are merged by {merge}; PyTorch concatenates them."
