"""Recurrent layers with any activation, and with masks."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Recurrent(nn.Module):
    """Runs `step` over a batch of sequences, and returns its outputs and last state."""

    def forward(
        self,
        x: Tensor,
        state: tuple[Tensor, ...] = (),
        mask: Tensor | None = None,  # with mask
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        outputs: list[Tensor] = []
        for inputs in x.unbind(1):
            new = self.step(inputs, *state)
            output = new[0]
            if mask is not None:  # with mask
                # A step that is masked repeats the last output and state.  # with mask
                shape = [-1] + [1] * (output.ndim - 1)  # with mask
                keep = mask[:, len(outputs)].view(shape)  # with mask
                output = output.where(keep, outputs[-1] if outputs else 0)  # with mask
                pairs = zip(new, state or (0, 0))  # with mask
                new = tuple(part.where(keep, old) for part, old in pairs)  # with mask
            outputs.append(output)
            state = new
        return torch.stack(outputs, dim=1), state


class RNN(Recurrent, nn.RNNCell):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        activation: Callable[[Tensor], Tensor] = torch.tanh,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self.activation = activation

    def step(self, x: Tensor, h: Tensor | None = None) -> tuple[Tensor]:
        h = x.new_zeros(len(x), self.hidden_size) if h is None else h
        x = F.linear(x, self.weight_ih, self.bias_ih)
        return (self.activation(x + F.linear(h, self.weight_hh, self.bias_hh)),)


class LSTM(Recurrent, nn.LSTMCell):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        activation: Callable[[Tensor], Tensor] = torch.tanh,
        gate: Callable[[Tensor], Tensor] = torch.sigmoid,
        cell_clip: float = torch.inf,  # with cell_clip
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self.activation, self.gate = activation, gate
        self.cell_clip = cell_clip  # with cell_clip

    def step(
        self, x: Tensor, h: Tensor | None = None, c: Tensor | float = 0.0
    ) -> tuple[Tensor, Tensor]:
        h = x.new_zeros(len(x), self.hidden_size) if h is None else h
        x = F.linear(x, self.weight_ih, self.bias_ih)
        i, f, g, o = torch.chunk(x + F.linear(h, self.weight_hh, self.bias_hh), 4, 1)
        c = self.gate(f) * c + self.gate(i) * self.activation(g)
        c = torch.clamp(c, -self.cell_clip, self.cell_clip)  # with cell_clip
        return self.gate(o) * self.activation(c), c


class GRU(Recurrent, nn.GRUCell):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        activation: Callable[[Tensor], Tensor] = torch.tanh,
        gate: Callable[[Tensor], Tensor] = torch.sigmoid,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self.activation, self.gate = activation, gate

    def step(self, x: Tensor, h: Tensor | None = None) -> tuple[Tensor]:
        h = x.new_zeros(len(x), self.hidden_size) if h is None else h
        x_r, x_z, x_n = F.linear(x, self.weight_ih, self.bias_ih).chunk(3, 1)
        h_r, h_z, h_n = F.linear(h, self.weight_hh, self.bias_hh).chunk(3, 1)
        reset, update = self.gate(x_r + h_r), self.gate(x_z + h_z)
        return (update * h + (1 - update) * self.activation(x_n + reset * h_n),)


class GRUResetBefore(Recurrent, nn.GRUCell):
    """Applies its reset gate before the product with its state. nn.GRU does after."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        activation: Callable[[Tensor], Tensor] = torch.tanh,
        gate: Callable[[Tensor], Tensor] = torch.sigmoid,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self.activation, self.gate = activation, gate

    def step(self, x: Tensor, h: Tensor | None = None) -> tuple[Tensor]:
        h = x.new_zeros(len(x), self.hidden_size) if h is None else h
        bias = self.bias_ih + self.bias_hh if self.bias else None
        x_r, x_z, x_n = F.linear(x, self.weight_ih, bias).chunk(3, 1)
        w_r, w_z, w_n = self.weight_hh.chunk(3)
        reset, update = self.gate(x_r + h @ w_r.T), self.gate(x_z + h @ w_z.T)
        return (update * h + (1 - update) * self.activation(x_n + (reset * h) @ w_n.T),)


class ConvLSTM2d(Recurrent):
    """An LSTM over feature maps, with convolutions for its products."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, ...],
        activation: Callable[[Tensor], Tensor] = torch.tanh,
        gate: Callable[[Tensor], Tensor] = torch.sigmoid,
        **settings: int | tuple[int, ...],
    ) -> None:
        super().__init__()
        self.input = nn.Conv2d(in_channels, 4 * out_channels, kernel_size, **settings)
        self.hidden = nn.Conv2d(
            out_channels, 4 * out_channels, kernel_size, padding="same", bias=False
        )
        self.activation, self.gate = activation, gate

    def step(
        self, x: Tensor, h: Tensor | None = None, c: Tensor | float = 0.0
    ) -> tuple[Tensor, Tensor]:
        x = self.input(x) if h is None else self.input(x) + self.hidden(h)
        i, f, g, o = x.chunk(4, 1)
        c = self.gate(f) * c + self.gate(i) * self.activation(g)
        return self.gate(o) * self.activation(c), c


class Stateful(nn.Module):
    """Hands a layer's last state to its next call. Set `state` to None for zeros."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer
        self.state: Tensor | tuple[Tensor, ...] | None = None

    def forward(
        self, x: Tensor, **settings: Tensor
    ) -> tuple[Tensor, Tensor | tuple[Tensor, ...]]:
        given = [] if self.state is None else [self.state]
        x, state = self.layer(x, *given, **settings)
        if isinstance(state, Tensor):
            self.state = state.detach()
        else:
            self.state = tuple(part.detach() for part in state)
        return x, state
