"""Keras's MultiHeadAttention, and Flax's attention, which has the same weights.

The kernels of the query, key and value are [width, heads, head size], and the output's is
[heads, head size, width]. With the two axes of the heads merged, each is a dense layer's kernel.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from lightconv.core.expression import Expr, concat, permute, reshape
from lightconv.core.spelling import option
from lightconv.formats.keras.scopes import PROJECTIONS
from lightconv.graph import operations as ops
from lightconv.torch.model import (
    DENSE,
    Choices,
    NoTwin,
    Parameter,
    SourceLayer,
    SourceWeight,
    require_module,
)

*_INPUTS, _ = PROJECTIONS
# A checkpoint tells only the class of the projections.
_KERAS_CLASSES = ("", "MultiHeadAttention", "EinsumDense")


def recognises(layer: SourceLayer) -> bool:
    kernels = [layer.weights.get(f"{projection}/kernel") for projection in PROJECTIONS]
    return all(kernel is not None and kernel.rank >= 3 for kernel in kernels)


def convert(layer: SourceLayer, choices: Choices) -> Iterator[Parameter]:
    """The parameters of `nn.MultiheadAttention`, or of four `nn.Linear`.

    Raises NoTwin if the weights do not fit the one that was chosen.
    """
    _require_usual_weights(layer)
    return _four_linear_layers(layer) if choices.splits_attention else _one_module(layer, choices)


def _require_usual_weights(layer: SourceLayer) -> None:
    weights = layer.weights
    expected = {f"{name}/{leaf}" for name in PROJECTIONS for leaf in ("kernel", "bias")}
    if others := sorted(weights.keys() - expected):
        raise NoTwin(f"part of an attention layer with the unknown weight {others[0]!r}")
    query, key, value = (weights[f"{name}/kernel"].shape for name in _INPUTS)
    output = weights["output/kernel"].shape
    has_heads = len(query) == len(key) == len(value) == 3 and output[:2] == (query[1], value[2])
    for name in PROJECTIONS:
        outputs = output[2:] if name == "output" else weights[f"{name}/kernel"].shape[1:]
        bias = weights.get(f"{name}/bias")
        if not has_heads or (bias and bias.shape != outputs):
            raise NoTwin("part of an attention layer whose shapes are not MultiHeadAttention's")


def _four_linear_layers(layer: SourceLayer) -> Iterator[Parameter]:
    remarks = tuple(f"The twin of {{layers}} needs {setting}." for setting in _differences(layer))
    for part, weight in layer.weights.items():
        leaf = part.replace("/kernel", ".weight").replace("/", ".")
        value = _as_linear(weight)
        yield Parameter(leaf=leaf, value=value, weights=(weight,), twin=DENSE, remarks=remarks)


def _one_module(layer: SourceLayer, choices: Choices) -> Iterator[Parameter]:
    _require_twin(layer)
    weights = layer.weights
    kernels = [weights[f"{name}/kernel"] for name in _INPUTS]
    if len({kernel.shape for kernel in kernels}) == 1:
        made_from = {"in_proj_weight": kernels}
    else:  # The keys or the values have a width of their own: PyTorch's kdim and vdim.
        made_from = {f"{kernel.part[0]}_proj_weight": [kernel] for kernel in kernels}
    made_from["out_proj.weight"] = [weights["output/kernel"]]
    if "output/bias" in weights:
        made_from["in_proj_bias"] = [weights[f"{name}/bias"] for name in _INPUTS]
        made_from["out_proj.bias"] = [weights["output/bias"]]

    heads = kernels[0].shape[1]
    remarks = [f"The twin of {{layers}} needs num_heads={heads}, and batch_first=True."]
    remarks += require_module("MultiheadAttention", _differences(layer), choices)
    told = layer.operation(ops.MultiheadAttention)
    if told and told.dims not in (None, (1,)):
        axes = list(told.dims or ())
        remarks.append(f"The attention of {{layers}} is over the axes {axes}, not one sequence.")
    for leaf, parts in made_from.items():
        yield Parameter(
            leaf=leaf,
            value=concat([_as_linear(part) for part in parts], 0),
            weights=tuple(parts),
            twin="MultiheadAttention",
            remarks=tuple(remarks),
        )


def _differences(layer: SourceLayer) -> list[str]:
    told = layer.operation(ops.MultiheadAttention)
    return [f"sliding_window={told.sliding_window}"] if told and told.sliding_window else []


def _require_twin(layer: SourceLayer) -> None:
    weights = layer.weights
    query, key, value = (weights[f"{name}/kernel"].shape for name in _INPUTS)
    width, heads, head_size = query
    biases = sum(f"{name}/bias" in weights for name in PROJECTIONS)
    if layer.kind not in _KERAS_CLASSES:
        difference = f"of the class {layer.kind}"
    elif heads * head_size != width:
        difference = f"whose {heads} heads of {head_size} do not add up to its width of {width}"
    elif key[1:] != query[1:] or value[1:] != query[1:]:
        difference = "whose keys or values have other heads than its queries"
    elif weights["output/kernel"].shape[2:] != (width,):
        difference = "whose output has another width than its queries"
    elif biases not in (0, len(PROJECTIONS)):
        difference = "with a bias in only some projections"
    else:
        return
    raise NoTwin(
        f"part of an attention layer {difference}, unlike nn.MultiheadAttention; "
        f"{option(attention='linear')} writes its four projections"
    )


def _as_linear(weight: SourceWeight) -> Expr:
    """One kernel or bias as `nn.Linear` has it."""
    if weight.part.endswith("bias"):
        return reshape(weight.value, (weight.value.size,))
    input_axes = 2 if weight.part == "output/kernel" else 1
    inputs, outputs = prod(weight.shape[:input_axes]), prod(weight.shape[input_axes:])
    return permute(reshape(weight.value, (inputs, outputs)), (1, 0))
