"""One module for each kind of layer. `convert` chooses among them."""

from __future__ import annotations

from collections.abc import Iterable

from lightconv.core.expression import Unfit
from lightconv.torch import flatten
from lightconv.torch.layers import attention, evidence, jax, plain, recurrent, tf1_cells
from lightconv.torch.model import Choices, Left, NoTwin, Outcome, Parameter, SourceLayer


def convert(layer: SourceLayer, choices: Choices) -> list[Outcome]:
    """The parameters of the layer's PyTorch twin, and the weights that have no place in it."""
    try:
        return [
            flatten.in_chosen_order(outcome, choices) if isinstance(outcome, Parameter) else outcome
            for outcome in _outcomes(layer, choices)
        ]
    except (NoTwin, Unfit) as reason:
        remedy = reason.remedy if isinstance(reason, NoTwin) else ""
        return [
            Left(weight=weight, reason=str(reason), remedy=remedy, has_no_twin=True)
            for weight in layer.weights.values()
        ]


def _outcomes(layer: SourceLayer, choices: Choices) -> Iterable[Outcome]:
    if not evidence.is_surely_plain(layer):
        for whole_layers in (recurrent, tf1_cells, attention):
            if whole_layers.recognises(layer):
                return list(whole_layers.convert(layer, choices))
    jax.require_twin(layer)
    if jax.recognises(layer, choices):
        return list(jax.convert(layer, choices))
    return plain.convert(layer, choices)
