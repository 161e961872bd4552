"""Keras's attention layers, and that of Flax and Haiku, which has MultiHeadAttention's weights.

The kernels of the query, key and value are [width, heads, head size], and the output's is
[heads, head size, width]. With the two axes of the heads merged, each is a dense layer's kernel.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import prod

from lightconv.core.expression import Expr, concat, reshape
from lightconv.core.spelling import option
from lightconv.formats.keras.scopes import PROJECTIONS
from lightconv.graph import operations as ops
from lightconv.torch.call import Call
from lightconv.torch.code import Variable, constructor, invoke
from lightconv.torch.layers.activations import MASKED_SCORE
from lightconv.torch.layers.products import linear_weight
from lightconv.torch.model import (
    DENSE,
    Choices,
    NoTwin,
    Parameter,
    SourceLayer,
    require_module,
)

*_INPUTS, _ = PROJECTIONS
# A checkpoint tells only the class of the projections.
_KERAS_CLASSES = ("", "MultiHeadAttention", "EinsumDense")


def multihead_attention(call: Call, layer: ops.MultiheadAttention) -> list[Variable]:
    names = [*PROJECTIONS, *["gate"] * layer.has_gate]
    parts = [f"{name}/kernel" for name in names]
    parts += [part for name in names if (part := f"{name}/bias") in call.node.weights]
    weights = {part: call.weight(part) for part in parts}
    shapes = {name: weights[f"{name}/kernel"].shape for name in names}
    rank = call.node.inputs[0].rank or 3
    attended = [range(rank)[dim] for dim in layer.dims or range(1, rank - 1)]
    axes = (*(axis for axis in range(rank - 1) if axis not in attended), *attended, rank - 1)
    query, value, key = (call.floats(min(at, call.count - 1), axes) for at in range(3))
    whole_query = query
    if len(attended) > 1:
        flat = {x: call.let(f"{x}.flatten({-1 - len(attended)}, -2)") for x in (query, value, key)}
        query, value, key = flat[query], flat[value], flat[key]
    mask = _mask(call, layer, query, value)
    if rank != 3 and (mask or layer.need_weights):
        raise NoTwin("it has a mask or gives its weights, and its inputs are no plain sequences")

    x, scores = Variable(call.trace.variable(), query.dtype), call.trace.variable("weights")
    if rank == 3 and not (mask or layer.has_gate or layer.need_weights) and _is_usual(shapes):
        member = _usual_module(call, layer, weights)
        call.trace.assign(f"{x}, _", invoke(member, query, key, value, need_weights=False))
    else:
        member = _own_module(call, layer, weights)
        call.trace.assign(f"{x}, {scores}", invoke(member, query, key, value, mask=mask))
    if len(attended) > 1:
        x = call.let(f"{x}.unflatten(-2, {whole_query}.shape[{-1 - len(attended)}:-1])")
    if len(shapes["output"]) > 3:
        if whole_query.axes:
            raise NoTwin("it has both attention_axes and an output_shape of several axes")
        x = call.let(invoke(f"{x}.unflatten", -1, shapes["output"][2:]))
    return [Variable(x.name, x.dtype, whole_query.axes), Variable(scores, x.dtype)]


def attention(call: Call, layer: ops.Attention) -> list[Variable]:
    query, value, key = (call.floats(min(at, call.count - 1)) for at in range(3))
    stored = call.optional_weight("scale")
    scale = f" * {call.parameter(stored, '_scale')}" if stored else ""
    if layer.score == "dot":
        scores = call.let(f"{query} @ {key}.mT{scale}", hint="scores")
    elif layer.score in ("additive", "concat"):
        pairs = call.let(f"{query}.unsqueeze(-2) + {key}.unsqueeze(-3)")
        terms = f"torch.tanh({pairs}){scale}"
        if layer.score == "concat":
            weight = call.parameter(call.weight("concat_score_weight"), "_weight")
            terms = f"{call.let(f'torch.tanh({pairs}{scale})')} * {weight}"
        scores = call.let(f"torch.sum({terms}, -1)", hint="scores")
    else:
        raise NoTwin("its score_mode has no row")
    query_mask = call.mask("query_mask")
    if mask := _mask(call, layer, query, value):
        scores = call.let(f"{scores}.masked_fill(~{mask}, {MASKED_SCORE})", hint="scores")
    weights = call.let(f"F.softmax({scores}, dim=-1)", hint="weights")
    if mask and layer.zeroes_masked:
        weights = call.let(f"{weights} * {mask}", hint="weights")
    if layer.dropout:
        dropout = call.layer(constructor("nn.Dropout", {"p": layer.dropout}), suffix="_dropout")
        weights = call.let(f"{dropout}({weights})", hint="weights")
    x = call.let(f"{weights} @ {value}")
    return [call.let(f"{x} * {query_mask}.unsqueeze(-1)") if query_mask else x, weights]


def _mask(
    call: Call, layer: ops.MultiheadAttention | ops.Attention, query: Variable, value: Variable
) -> Variable | None:
    """For each query, the keys that it may attend to."""
    terms = []
    for keyword, dim in (("query_mask", -1), ("value_mask", -2), ("key_mask", -2)):
        if keyword in call.unused_keywords:
            terms.append(f"{call.mask(keyword)}.unsqueeze({dim})")
    if layer.is_causal:
        terms.append(invoke("causal_mask", query, value))
    if isinstance(layer, ops.MultiheadAttention) and layer.sliding_window:
        terms.append(invoke("window_mask", query, value, layer.sliding_window))
    if stated := call.mask("attention_mask"):
        if call.rank(len(call.node.inputs) - 1) > 3:
            raise NoTwin("its attention_mask has an axis for the heads")
        terms.append(stated.name)
    mask = None
    for term in dict.fromkeys(terms):
        mask = call.let(f"{mask} & {term}" if mask else term, dtype="bool")
    return mask


def _is_usual(shapes: Mapping[str, tuple[int, ...]]) -> bool:
    """Whether `nn.MultiheadAttention` has such kernels."""
    width, heads, head_size = shapes["query"]
    are_alike = shapes["query"] == shapes["key"] == shapes["value"]
    return are_alike and heads * head_size == width and shapes["output"][2:] == (width,)


def _usual_module(call: Call, layer: ops.MultiheadAttention, weights: Mapping[str, Expr]) -> str:
    width, heads, _ = weights["query/kernel"].shape
    has_bias = "output/bias" in weights
    tensors: dict[str, Expr] = {}
    for leaf, stored in [("weight", "kernel"), *[("bias", "bias")] * has_bias]:
        parts = [f"{name}/{stored}" for name in PROJECTIONS]
        *inputs, output = (_as_linear(part, weights[part]) for part in parts)
        tensors |= {f"in_proj_{leaf}": concat(inputs, 0), f"out_proj.{leaf}": output}
    sizes = {"embed_dim": width, "num_heads": heads}
    settings = {"dropout": layer.dropout, "bias": has_bias, "batch_first": True}
    return call.layer(constructor("nn.MultiheadAttention", sizes, **settings), tensors)


def _own_module(call: Call, layer: ops.MultiheadAttention, weights: Mapping[str, Expr]) -> str:
    query, key, value, output = (weights[f"{name}/kernel"].shape for name in PROJECTIONS)
    width, heads, head_size = query

    def unless(usual: int, size: int) -> int | None:
        return None if size == usual else size

    made_by = constructor(
        "MultiHeadAttention",
        {"embed_dim": width, "num_heads": heads, "head_dim": head_size},
        kdim=unless(width, key[0]),
        vdim=unless(width, value[0]),
        value_head_dim=unless(head_size, value[2]),
        out_dim=unless(width, prod(output[2:])),
        key_heads=unless(heads, key[1]),
        dropout=layer.dropout,
        bias="output/bias" in weights,
        gated=layer.has_gate or None,
        zeroes_masked=(layer.zeroes_masked and bool(call.node.keywords)) or None,
    )
    return call.layer(
        made_by, {_leaf(part): _as_linear(part, one) for part, one in weights.items()}
    )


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
        leaf, value = _leaf(part), _as_linear(part, weight.value)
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

    heads = "Haiku's num_heads" if layer.is_haiku else f"num_heads={kernels[0].shape[1]}"
    remarks = [f"The twin of {{layers}} needs {heads}, and batch_first=True."]
    remarks += require_module("MultiheadAttention", _differences(layer), choices)
    told = layer.operation(ops.MultiheadAttention)
    if told and told.dims not in (None, (1,)):
        axes = list(told.dims or ())
        remarks.append(f"The attention of {{layers}} is over the axes {axes}, not one sequence.")
    for leaf, parts in made_from.items():
        yield Parameter(
            leaf=leaf,
            value=concat([_as_linear(weight.part, weight.value) for weight in parts], 0),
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


def _leaf(part: str) -> str:
    return part.replace("/kernel", ".weight").replace("/", ".")


def _as_linear(part: str, weight: Expr) -> Expr:
    """One kernel or bias as `nn.Linear` has it."""
    if part.endswith("bias"):
        return reshape(weight, (weight.size,))
    return linear_weight(weight, input_axes=2 if part == "output/kernel" else 1)
