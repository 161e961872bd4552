"""One module for each kind of layer. `convert` chooses among them."""

from __future__ import annotations

from lightconv.core.expression import Unfit
from lightconv.torch.layers import attention, evidence, plain, recurrent, tf1_cells
from lightconv.torch.model import Choices, Left, NoTwin, Outcome, SourceLayer


def convert(layer: SourceLayer, choices: Choices) -> list[Outcome]:
    """The parameters of the layer's PyTorch twin, and the weights that have no place in it."""
    is_plain = evidence.is_surely_plain(layer)
    try:
        for whole_layers in (recurrent, tf1_cells, attention):
            if not is_plain and whole_layers.recognises(layer):
                return list(whole_layers.convert(layer, choices))
        return list(plain.convert(layer, choices))
    except (NoTwin, Unfit) as reason:
        return [Left(weight=weight, reason=str(reason)) for weight in layer.weights.values()]
