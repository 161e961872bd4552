"""Converting the variables of a Model Garden BERT, whose attention kernels have three axes."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from math import prod

from lightconv.core.expression import Expr, Unfit, permute, reshape
from lightconv.core.names import without_suffix
from lightconv.families.bert_tf2 import heads
from lightconv.families.bert_tf2.variables import (
    HEAD_POOLER,
    LOGITS,
    POOLER,
    TABLES,
    Variable,
    identify,
)
from lightconv.recipes.mapper import Decision, Drop, Misfit, Missing, Output, Weights

_BLOCKS = "bert.encoder.layer."
_IN_BLOCK = (
    "attention.self.query",
    "attention.self.key",
    "attention.self.value",
    "attention.output.dense",
    "attention.output.LayerNorm",
    "intermediate.dense",
    "output.dense",
    "output.LayerNorm",
)
_WORD_BIAS = "cls.predictions"
_MASKED_LM = {_WORD_BIAS, "cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm"}


class Bert:
    """Converts the encoder and the heads that the Model Garden puts on it."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._variables = identify(weights.catalog, weights.tensors)

    def map(self, left: Sequence[str]) -> Iterator[Decision]:
        selected = {key: self._variables[key] for key in left if key in self._variables}
        architecture = heads.architecture(self._weights.catalog, selected, self._weights.options)
        renamed = {LOGITS: heads.logits_layer(architecture), HEAD_POOLER: POOLER}
        has_head_pooler = any(variable.layer == HEAD_POOLER for variable in selected.values())
        for key in left:
            variable = selected.get(key)
            if variable is None:
                if without_suffix(key).rpartition("/")[2] == "do_lower_case":
                    yield Drop(key, "a setting of the tokenizer")
            elif variable.layer == POOLER and has_head_pooler:
                yield Drop(key, "the head uses a pooler of its own")
            else:
                name = f"{renamed.get(variable.layer, variable.layer)}.{variable.leaf}"
                try:
                    yield Output(name, _laid_out(self._weights.value(key), variable), "bert-tf2")
                except Unfit as problem:
                    yield Misfit((key,), str(problem))
        for name in _absent(self._variables.values()):
            yield Missing(f"the source of {name}")


def _laid_out(value: Expr, variable: Variable) -> Expr:
    """Merge the axes of the heads and of their widths, and put a kernel's outputs first."""
    if variable.leaf == "bias":
        return reshape(value, (value.size,))
    if not variable.is_kernel:
        return value
    if len(value.shape) == 3 and ".attention." in variable.layer:
        input_axes = 2 if variable.layer.endswith("output.dense") else 1
        value = reshape(value, (prod(value.shape[:input_axes]), prod(value.shape[input_axes:])))
    return permute(value, (1, 0))


def _absent(variables: Collection[Variable]) -> Iterator[str]:
    """The tensors that a whole encoder, and whole heads, would have beside these."""
    layers = {variable.layer for variable in variables}
    blocks = {layer.split(".")[3] for layer in layers if layer.startswith(_BLOCKS)}
    layers |= {*TABLES, "bert.embeddings.LayerNorm"}
    layers |= {f"{_BLOCKS}{n}.{unit}" for n in range(len(blocks) or 1) for unit in _IN_BLOCK}
    if layers & _MASKED_LM:
        layers |= _MASKED_LM
    if layers & {"classifier", "cls.seq_relationship"} and HEAD_POOLER not in layers:
        layers.add(POOLER)
    present = {(variable.layer, variable.leaf) for variable in variables}
    for layer in sorted(layers):
        leaves = ["weight"] * (layer != _WORD_BIAS) + ["bias"] * (layer not in TABLES)
        yield from (f"{layer}.{leaf}" for leaf in leaves if (layer, leaf) not in present)


mapper = Bert
