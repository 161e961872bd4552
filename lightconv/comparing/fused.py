"""Functions of PyTorch that are several layers of a source, taken apart so that each can pair."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from lightconv.comparing.functions import all_by_keyword
from lightconv.comparing.tape import Arguments, mapped

_STACKS = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
_CELL_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def in_parts(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: Arguments
) -> Callable[[], object] | None:
    """What computes the same call by smaller ones, or None if it is to stay whole."""
    if function is F.multi_head_attention_forward:
        return partial(_attention, all_by_keyword(function, args, kwargs))
    # A packed sequence has other arguments, and a projection a fifth weight.
    if function in _STACKS and isinstance(args[3], bool):
        layers, directions = args[4], 1 + args[7]
        if len(args[2]) == layers * directions * (4 if args[3] else 2):
            return partial(_stack, function, *args)
    return None


def _attention(arguments: dict[str, Any]) -> object:
    """PyTorch's own code, with a product for each of the query, the key and the value."""
    if not arguments["use_separate_proj_weight"]:
        names = ("q_proj_weight", "k_proj_weight", "v_proj_weight")
        arguments |= zip(names, arguments["in_proj_weight"].chunk(3), strict=True)
        arguments |= {"in_proj_weight": None, "use_separate_proj_weight": True}
    whole = F.multi_head_attention_forward
    # It begins by handing itself to the recorder, which this copy does not.
    unwatched = FunctionType(whole.__code__, {**vars(F), "has_torch_function": lambda _: False})
    return unwatched(**arguments)


def _stack(
    cell: Callable[..., Any],
    x: Tensor,
    state: Tensor | Sequence[Tensor],
    weights: Sequence[Tensor],
    has_bias: bool,
    layers: int,
    dropout: float,
    training: bool,
    is_bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    """`nn.LSTM`, `nn.GRU` or `nn.RNN`, one layer at a time."""
    suffixes = ["", "_reverse"] if is_bidirectional else [""]
    names = [name + suffix for suffix in suffixes for name in _CELL_WEIGHTS[: 4 if has_bias else 2]]
    last_states = []
    for layer in range(layers):
        if layer and training and dropout:
            x = F.dropout(x, dropout)
        rows = slice(layer * len(suffixes), (layer + 1) * len(suffixes))
        first = state[rows] if isinstance(state, Tensor) else [part[rows] for part in state]
        own = dict(zip(names, weights[layer * len(names) :], strict=False))
        x, *last = recurrent(x, state=first, cell=cell, batch_first=batch_first, **own)
        last_states.append(last)
    return x, *(torch.cat(parts) for parts in zip(*last_states, strict=True))


def recurrent(x: Tensor, **arguments: Any) -> Any:
    """One layer of such a stack. Its weights have the names that PyTorch's cells give them."""
    if has_torch_function([x]):
        return handle_torch_function(recurrent, [x], x, **arguments)
    cell, state, batch_first = (arguments.pop(name) for name in ("cell", "state", "batch_first"))
    # Zeros that were made for another batch serve too, so that `batch_first` can be changed.
    batch = x.shape[not batch_first]
    state = mapped(state, Tensor, lambda one: one if one.any() else one[:, :1].repeat(1, batch, 1))
    has_bias, is_bidirectional = "bias_ih" in arguments, "weight_ih_reverse" in arguments
    weights = list(arguments.values())
    return cell(x, state, weights, has_bias, 1, 0.0, False, is_bidirectional, batch_first)
