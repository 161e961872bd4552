"""Showing that one step of a loop is a recurrent cell, and gathering its weights as Keras has them.

Each gate's input is read as a sum of products with constants, so it does not matter how the source
joined or cut its kernels, or where it added a bias.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from lightconv.core import expression
from lightconv.core.expression import Expr, Unfit, combine, concat, cut
from lightconv.graph import operations as ops
from lightconv.graph.model import Value
from lightconv.graph.shapes import UNSOUND
from lightconv.porting.lifting.constants import Constants
from lightconv.porting.lifting.formulas import both_ways, is_filled, number_of, operands_of

_DEEPEST = 12
_LINEAR = ops.Activation("identity")


@dataclass(frozen=True)
class Cell:
    operation: ops.Recurrent
    x: Value
    """Its input at one step."""
    states: tuple[Value, ...]
    """At the start of a step. The first is its output at the step before."""
    weights: Mapping[str, Expr]


@dataclass(frozen=True)
class _Sum:
    """Products of values with kernels, a bias, and perhaps a gate times another such sum."""

    width: int
    kernels: Mapping[Value, Expr] = field(default_factory=dict)
    bias: Expr | None = None
    gated: tuple[Value, _Sum] | None = None
    windows: Mapping[Value, ops.Conv] = field(default_factory=dict)
    """For the products that are convolutions."""

    def columns(self, start: int, stop: int) -> _Sum:
        if self.gated or self.windows:
            raise Unfit("it is cut after a gate or a convolution")
        kernels = {x: cut(kernel, 1, start, stop) for x, kernel in self.kernels.items()}
        return _Sum(stop - start, kernels, self.bias and cut(self.bias, 0, start, stop))

    def __add__(self, other: _Sum) -> _Sum:
        if self.width != other.width or self.kernels.keys() & other.kernels.keys():
            raise Unfit("they do not add up to one product for each value")
        if self.gated and other.gated:
            raise Unfit("it has two gates")
        both = self.bias and other.bias and combine("add", self.bias, other.bias)
        return _Sum(
            self.width,
            kernels={**self.kernels, **other.kernels},
            bias=both or self.bias or other.bias,
            gated=self.gated or other.gated,
            windows={**self.windows, **other.windows},
        )


class Cells:
    def __init__(self, constants: Constants, news: Mapping[Value, Value]) -> None:
        """`news` has each state of the loop at the start of a step, with its value at the end."""
        self._constants, self._news = constants, news

    def giving(self, h: Value) -> Cell | None:
        """The cell that has this state for its output."""
        for kind in (self._lstm, self._gru, self._rnn):
            with suppress(Unfit, *UNSOUND):
                if cell := next(kind(h), None):
                    return cell
        return None

    def _lstm(self, h: Value) -> Iterator[Cell]:
        for output, squashed in both_ways(self._news[h], "mul"):
            activation, new = _activated(squashed)
            clip, total = _unclipped(new)
            gate = _function(output)
            lstm = ops.Recurrent(
                "lstm", activation=activation, gate_activation=gate, cell_clip=clip
            )
            for forget, c, added in _kept_and_added(total):
                for taken, candidate in both_ways(added, "mul") if self._news.get(c) is new else ():
                    gates = (taken, forget, candidate, output)
                    if list(map(_function, gates)) == [gate, gate, activation, gate]:
                        yield _cell(lstm, list(map(self._argument, gates)), (h, c))

    def _gru(self, h: Value) -> Iterator[Cell]:
        for update, old, added in _kept_and_added(self._news[h]):
            for rest, candidate in both_ways(added, "mul") if old is h else ():
                operands = operands_of(rest, "sub")
                if operands[1:] == [update] and number_of(operands[0]) == 1:
                    yield from self._with_reset(h, update, candidate)

    def _with_reset(self, h: Value, update: Value, candidate: Value) -> Iterator[Cell]:
        """The reset gate comes after the product with the state, or before it."""
        gate, total = _function(update), self._argument(candidate)
        gru = partial(ops.Recurrent, "gru", activation=_function(candidate), gate_activation=gate)

        def gates(reset: Value) -> list[_Sum]:
            if _function(reset) != gate:
                raise Unfit("its gates differ")
            return [self._argument(update), self._argument(reset)]

        if total.gated:
            reset, of_state = total.gated
            if of_state.kernels.keys() == {h} and not of_state.gated:
                joined = replace(total, gated=None) + replace(of_state, bias=None)
                cell = _cell(gru(reset_after=True), [*gates(reset), joined], (h,))
                yield _with_second_bias(cell, of_state)
        for product, kernel in total.kernels.items():
            for reset, old in both_ways(product, "mul"):
                if _plain(old) is h and h not in total.kernels:
                    kernels = {x: one for x, one in total.kernels.items() if x is not product}
                    joined = replace(total, kernels={**kernels, h: kernel})
                    yield _cell(gru(reset_after=False), [*gates(reset), joined], (h,))

    def _rnn(self, h: Value) -> Iterator[Cell]:
        rnn = ops.Recurrent("rnn", activation=_function(self._news[h]))
        yield _cell(rnn, [self._argument(self._news[h])], (h,))

    def _argument(self, gate: Value) -> _Sum:
        """What its `_function` is applied to."""
        whole = _uncut(gate)
        total = self._sum(_activated(whole)[1])
        return total if whole is gate else _part(total, gate)

    def _sum(self, value: Value, depth: int = 0) -> _Sum:
        """Raises Unfit if it is no such sum."""
        node = value.node
        if node is None or depth > _DEEPEST:
            raise Unfit("it is no product")
        inner = partial(self._sum, depth=depth + 1)
        match node.operation, node.inputs:
            case ops.Matmul(transposes_input=False, transposes_other=is_turned), [x, kernel]:
                tensor = self._constants.of(kernel)
                tensor = expression.permute(tensor, (1, 0) if is_turned else (0, 1))
                return _Sum(tensor.shape[1], dict(_rows(x, tensor)))
            case ops.Conv(groups=1, depth_multiplier=None) as window, [x]:
                tensor = self._constants.tensor(node.weights["kernel"].name)
                sizes = window.kernel_size or ()
                tensor = expression.reshape(tensor, (*sizes, *tensor.shape[-2:]))
                return _Sum(tensor.shape[-1], {_plain(x): tensor}, windows={_plain(x): window})
            case ops.AddBias(channels_first=channels_first), [x] if "bias" in node.weights:
                total = inner(x)
                if channels_first == _has_channels_first(total):
                    return _biased(total, self._constants.tensor(node.weights["bias"].name))
            case ops.Elementwise("add"), [left, right]:
                for x, addend in both_ways(value, "add"):
                    if addend.constant and not _has_channels_first(total := inner(x)):
                        return _biased(total, self._constants.of(addend))
                return inner(left) + inner(right)
            case ops.Elementwise("mul"), _:
                for gate, x in both_ways(value, "mul"):
                    if _function(gate) != _LINEAR:
                        total = inner(x)
                        return _Sum(total.width, gated=(gate, total))
            case ops.Split() | ops.Slice(), [x]:
                return _part(inner(x), value)
        raise Unfit("it is no sum of products")


def _part(total: _Sum, value: Value) -> _Sum:
    """The columns that a split or a slice takes for this result."""
    match value.node and value.node.operation:
        case ops.Split(dim=1 | -1) if value.node:
            widths = [one.size(-1) or 0 for one in value.node.outputs]
            at = value.node.outputs.index(value)
            return total.columns(sum(widths[:at]), sum(widths[: at + 1]))
        case ops.Slice(index=[rows, slice(step=None) as part]) if rows in (slice(None), ...):
            kept = range(total.width)[part]
            return total.columns(kept.start, kept.stop)
    raise Unfit("it takes more than columns")


def _kept_and_added(total: Value) -> Iterator[tuple[Value, Value, Value]]:
    """Each way to read it as a gate times a state, plus something else."""
    for kept, added in both_ways(total, "add"):
        for gate, state in both_ways(kept, "mul"):
            yield gate, state, added


def _activated(value: Value) -> tuple[ops.Activation, Value]:
    node = value.node
    if node and isinstance(node.operation, ops.Activation) and len(node.inputs) == 1:
        return node.operation, node.inputs[0]
    return _LINEAR, value


def _uncut(gate: Value) -> Value:
    """TF1's GRU applies one function to both its gates, and then splits them."""
    whole = next(iter(operands_of(gate, "split")), gate)
    activation, _ = _activated(whole)
    return gate if activation == _LINEAR or activation.dim is not None else whole


def _function(gate: Value) -> ops.Activation:
    return _activated(_uncut(gate))[0]


def _plain(value: Value) -> Value:
    """Early Keras multiplied by ones where it had no dropout."""
    return next((x for x, other in both_ways(value, "mul") if is_filled(other, 1)), value)


def _unclipped(state: Value) -> tuple[float | None, Value]:
    match _activated(state):
        case ops.Activation("hardtanh", min_val=low, max_val=float(high)), x if low == -high:
            return high, x
    return None, state


def _rows(x: Value, kernel: Expr) -> Iterator[tuple[Value, Expr]]:
    """Each value that `x` joins, with its rows of the kernel."""
    joins = x.node is not None and x.node.operation in (ops.Cat(dim=1), ops.Cat(dim=-1))
    parts = operands_of(x, "cat") if joins else [_plain(x)]
    widths = [part.size(-1) for part in parts]
    rest = kernel.shape[0] - sum(filter(None, widths))
    if widths.count(None) > 1 or len(set(parts)) < len(parts) or (rest and None not in widths):
        raise Unfit("its parts do not fit the kernel")
    start = 0
    for part, width in zip(parts, widths, strict=True):
        yield part, cut(kernel, 0, start, start + (width or rest))
        start += width or rest


def _has_channels_first(total: _Sum) -> bool:
    return any(window.channels_first for window in total.windows.values())


def _biased(total: _Sum, addend: Expr) -> _Sum:
    if addend.size == 1:
        addend = combine("add", _zeros(addend, total.width), expression.reshape(addend, [1]))
    if addend.shape[-1] != total.width:
        raise Unfit("it is no bias")
    return total + _Sum(total.width, bias=expression.reshape(addend, [total.width]))


def _zeros(like: Expr, width: int) -> Expr:
    return expression.fill(0, like.dtype, [width])


def _cell(operation: ops.Recurrent, gates: Sequence[_Sum], states: tuple[Value, ...]) -> Cell:
    """Raises Unfit unless each gate takes the state, one input and nothing else."""
    h, units = states[0], gates[0].width
    x = next((value for value in gates[0].kernels if value is not h), h)
    for gate in gates:
        if x is h or gate.kernels.keys() != {x, h} or gate.gated or gate.width != units:
            raise Unfit("it is no usual cell")
    weights = {
        "kernel": concat([gate.kernels[x] for gate in gates], -1),
        "recurrent_kernel": concat([gate.kernels[h] for gate in gates], -1),
    }
    if any(gate.bias for gate in gates):
        zeros = _zeros(weights["kernel"], units)
        weights["bias"] = concat([gate.bias or zeros for gate in gates], 0)
    if any(gate.windows for gate in gates):
        operation = _convolutional(operation, gates, x, h)
    return Cell(replace(operation, hidden_size=units), x, states, weights)


def _convolutional(cell: ops.Recurrent, gates: Sequence[_Sum], x: Value, h: Value) -> ops.Recurrent:
    """Raises Unfit unless it is an LSTM whose state keeps its size, in windows as its input's."""
    ((window, of_state),) = {(gate.windows[x], gate.windows[h]) for gate in gates}
    ones = (1,) * len(window.stride)
    margins = tuple(ops.split_margin(size - 1) for size in window.kernel_size or ())
    same = replace(window, stride=ones, dilation=ones, padding="same")
    usual = (same, replace(same, padding=margins))
    if cell.function != "lstm" or cell.cell_clip or of_state not in usual:
        raise Unfit("it is no usual convolutional cell")
    return replace(cell, function="conv_lstm", conv=window)


def _with_second_bias(cell: Cell, of_state: _Sum) -> Cell:
    """That of a GRU's product with its state, of which only the candidate's part matters."""
    if of_state.bias is None:
        return cell
    second = concat([_zeros(of_state.bias, 2 * of_state.width), of_state.bias], 0)
    first = cell.weights.get("bias") or _zeros(second, second.size)
    return replace(cell, weights={**cell.weights, "bias": expression.stack([first, second], 0)})
