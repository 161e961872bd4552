"""Which layer of a Model Garden BERT each variable belongs to.

A key follows Python attributes, and so differs between a checkpoint, a task's model and a TF Hub
module. The variable's own name, which the object graph holds, differs only in its outer scopes.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass

from lightconv.core.catalog import Catalog
from lightconv.core.names import without_suffix

TABLES = [f"bert.embeddings.{of}_embeddings" for of in ("word", "position", "token_type")]
POOLER = "bert.pooler.dense"
HEAD_POOLER = "pooler of a head"
"""A head may bring its own pooler, and then does not use the encoder's."""
LOGITS = "logits of an unknown head"
"""Several heads give their last layer the same name."""

_BLOCK = r"(?:transformer|encoder)/layer_(\d{1,9})"
_TARGET_BLOCK = r"bert.encoder.layer.\1"

# The end of a layer's name, and its name in transformers.
_LAYERS = {
    "word_embeddings": "bert.embeddings.word_embeddings",
    "position_embedding": "bert.embeddings.position_embeddings",
    "type_embeddings": "bert.embeddings.token_type_embeddings",
    "(?:embeddings|embedding_postprocessor)/layer_norm": "bert.embeddings.LayerNorm",
    f"{_BLOCK}/self_attention/(query|key|value)": rf"{_TARGET_BLOCK}.attention.self.\2",
    f"{_BLOCK}/self_attention(?:_|/attention_)output": f"{_TARGET_BLOCK}.attention.output.dense",
    f"{_BLOCK}/self_attention_layer_norm": f"{_TARGET_BLOCK}.attention.output.LayerNorm",
    f"{_BLOCK}/(intermediate|output)": rf"{_TARGET_BLOCK}.\2.dense",
    f"{_BLOCK}/output_layer_norm": f"{_TARGET_BLOCK}.output.LayerNorm",
    "pooler_transform": POOLER,
    "predictions/transform/(dense|LayerNorm)": r"cls.predictions.transform.\1",
    "predictions/output_bias": "cls.predictions",
    "predictions/transform/logits": LOGITS,
    "(?:sentence_prediction|next_sentence)/pooler_dense": HEAD_POOLER,
    "next_sentence/logits": "cls.seq_relationship",
    "sentence_prediction/logits": "classifier",
    # What the Model Garden and TF Hub's tutorial put on a module's pooled output.
    "^(?:output|classifier)": "classifier",
}
_PATTERNS = [(re.compile(rf"(?:^|/){end}$"), target) for end, target in _LAYERS.items()]
_LEAVES = {
    "kernel": "weight",
    "embeddings": "weight",
    "gamma": "weight",
    "bias": "bias",
    "beta": "bias",
}

_POSITIONAL_KEY = re.compile(r"(?P<encoder>.*)layer_with_weights-(?P<place>\d{1,9})/(?P<rest>.+)")
_FIRST_LAYERS = (
    "word_embeddings",
    "position_embedding",
    "type_embeddings",
    "embeddings/layer_norm",
)
_ATTRIBUTES = {
    "_attention_layer/_query_dense": "self_attention/query",
    "_attention_layer/_key_dense": "self_attention/key",
    "_attention_layer/_value_dense": "self_attention/value",
    "_attention_layer/_output_dense": "self_attention_output",
    "_attention_output_dense": "self_attention_output",
    "_attention_layer_norm": "self_attention_layer_norm",
    "_intermediate_dense": "intermediate",
    "_output_dense": "output",
    "_output_layer_norm": "output_layer_norm",
}


@dataclass(frozen=True, kw_only=True)
class Variable:
    """One variable, in the words of transformers."""

    layer: str
    leaf: str
    """`weight` or `bias`."""
    is_kernel: bool


def identify(catalog: Catalog, keys: Collection[str]) -> dict[str, Variable]:
    """Those of these keys that are BERT's."""
    graph = catalog.object_graph()
    names = graph.full_names if graph else {}
    if not any(names.get(key) for key in keys):
        names = _names_by_position(keys)
    found = {key: _variable(names.get(key, "")) for key in keys}
    return {key: variable for key, variable in found.items() if variable}


def _variable(name: str) -> Variable | None:
    # The first modules on TF Hub hold two of the tables in one layer.
    name = name.replace("postprocessor/position_embeddings", "/position_embedding/embeddings")
    name = name.replace("postprocessor/type_embeddings", "/type_embeddings/embeddings")
    layer, _, leaf = name.rpartition("/")
    for pattern, target in _PATTERNS if leaf in _LEAVES else ():
        if found := pattern.search(layer):
            is_kernel = leaf == "kernel"
            return Variable(layer=found.expand(target), leaf=_LEAVES[leaf], is_kernel=is_kernel)
    return None


def _names_by_position(keys: Collection[str]) -> dict[str, str]:
    """The names that an encoder's variables must have had, for a checkpoint with no object graph.

    Its layers are the three tables, their norm, the blocks, and the pooler, in this order.
    """
    parsed = {key: _POSITIONAL_KEY.fullmatch(without_suffix(key)) for key in keys}
    positional = {key: found for key, found in parsed.items() if found}
    blocks = {
        (found["encoder"], int(found["place"]))
        for found in positional.values()
        if found["rest"].startswith("_attention_layer/")
    }
    encoders = {encoder for encoder, place in blocks if place == len(_FIRST_LAYERS)}
    names = {}
    for key, found in positional.items():
        encoder, place = found["encoder"], int(found["place"])
        attribute, _, leaf = found["rest"].rpartition("/")
        if encoder not in encoders:
            continue
        if attribute in _ATTRIBUTES:
            number = place - len(_FIRST_LAYERS)
            names[key] = f"transformer/layer_{number}/{_ATTRIBUTES[attribute]}/{leaf}"
        elif not attribute and place < len(_FIRST_LAYERS):
            names[key] = f"{_FIRST_LAYERS[place]}/{leaf}"
        elif not attribute and (encoder, place - 1) in blocks:
            names[key] = f"pooler_transform/{leaf}"
    return names
