"""Which layer of a Model Garden BERT each variable belongs to.

A key follows Python attributes, and so differs between a checkpoint, a task's model and a TF Hub
module. The variable's own name, which the object graph holds, differs only in its outer scopes.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

from lightconv.core.catalog import Catalog
from lightconv.core.names import tails, without_suffix

TABLES = [f"bert.embeddings.{of}_embeddings" for of in ("word", "position", "token_type")]
EMBEDDINGS = [*TABLES, "bert.embeddings.LayerNorm"]
BLOCKS = "bert.encoder.layer"
POOLER = "bert.pooler.dense"
HEAD_POOLER = "pooler of a head"
"""A head may bring its own pooler, and then does not use the encoder's."""
LOGITS = "logits of an unknown head"
"""Several heads give their last layer the same name."""

# By the end of a layer's name.
_LAYERS = {
    "word_embeddings": "bert.embeddings.word_embeddings",
    "position_embedding": "bert.embeddings.position_embeddings",
    "type_embeddings": "bert.embeddings.token_type_embeddings",
    "embeddings/layer_norm": "bert.embeddings.LayerNorm",
    "embedding_postprocessor/layer_norm": "bert.embeddings.LayerNorm",
    "pooler_transform": POOLER,
    "predictions/transform/dense": "cls.predictions.transform.dense",
    "predictions/transform/LayerNorm": "cls.predictions.transform.LayerNorm",
    "predictions/output_bias": "cls.predictions",
    "predictions/transform/logits": LOGITS,
    "next_sentence/pooler_dense": HEAD_POOLER,
    "next_sentence/logits": "cls.seq_relationship",
    "sentence_prediction/pooler_dense": HEAD_POOLER,
    "sentence_prediction/logits": "classifier",
}
# The whole names that the Model Garden and TF Hub's tutorial give a layer on the pooled output.
_CLASSIFIERS = ("output", "classifier")

IN_BLOCK = {
    "attention.self.query": ("self_attention/query", "_attention_layer/_query_dense"),
    "attention.self.key": ("self_attention/key", "_attention_layer/_key_dense"),
    "attention.self.value": ("self_attention/value", "_attention_layer/_value_dense"),
    "attention.output.dense": (
        *("self_attention_output", "_attention_output_dense"),
        *("self_attention/attention_output", "_attention_layer/_output_dense"),
    ),
    "attention.output.LayerNorm": ("self_attention_layer_norm", "_attention_layer_norm"),
    "intermediate.dense": ("intermediate", "_intermediate_dense"),
    "output.dense": ("output", "_output_dense"),
    "output.LayerNorm": ("output_layer_norm", "_output_layer_norm"),
}
"""Each layer of a block, with its own name and its Python attribute in the Model Garden."""

_UNITS = {spelling: unit for unit, spellings in IN_BLOCK.items() for spelling in spellings}
_BLOCK = re.compile(r"(?:.*/)?(?:transformer|encoder)/layer_(?P<number>\d{1,9})/(?P<unit>.+)")
_POSITIONAL_KEY = re.compile(r"(?P<encoder>.*)layer_with_weights-(?P<place>\d{1,9})/(?P<rest>.+)")
_USED_LEAVES = ("kernel", "embeddings", "gamma", "bias", "beta")


class Place(NamedTuple):
    """Where a variable belongs: its layer in transformers, or "", and its leaf in TensorFlow."""

    layer: str
    leaf: str


def identify(catalog: Catalog, keys: Collection[str]) -> dict[str, Place]:
    """Those of these keys that are BERT's."""
    graph = catalog.object_graph()
    names = graph.full_names if graph else {}
    has_names = any(names.get(key) for key in keys)
    found = {key: _by_name(names.get(key, "")) for key in keys} if has_names else _by_position(keys)
    return {key: at for key, at in found.items() if at.layer and at.leaf in _USED_LEAVES}


def _by_name(name: str) -> Place:
    # The first modules on TF Hub hold two of the tables in one layer.
    name = name.replace("postprocessor/position_embeddings", "/position_embedding/embeddings")
    name = name.replace("postprocessor/type_embeddings", "/type_embeddings/embeddings")
    layer, _, leaf = name.rpartition("/")
    if layer in _CLASSIFIERS:
        return Place("classifier", leaf)
    if (block := _BLOCK.fullmatch(layer)) and block["unit"] in _UNITS:
        return Place(f"{BLOCKS}.{block['number']}.{_UNITS[block['unit']]}", leaf)
    return Place(next((_LAYERS[end] for end in tails(layer) if end in _LAYERS), ""), leaf)


def _by_position(keys: Collection[str]) -> dict[str, Place]:
    """The places of an encoder's keys, in a checkpoint with no object graph.

    Its layers are the three tables, their norm, the blocks, and the pooler, in this order.
    """
    parsed = {key: _POSITIONAL_KEY.fullmatch(without_suffix(key)) for key in keys}
    positional = {key: found for key, found in parsed.items() if found}
    blocks = {
        (found["encoder"], int(found["place"]))
        for found in positional.values()
        if found["rest"].startswith("_attention_layer/")
    }
    encoders = {encoder for encoder, place in blocks if place == len(EMBEDDINGS)}
    places = {}
    for key, found in positional.items():
        encoder, place = found["encoder"], int(found["place"])
        attribute, _, leaf = found["rest"].rpartition("/")
        if encoder not in encoders:
            continue
        if attribute in _UNITS and place >= len(EMBEDDINGS):
            places[key] = Place(f"{BLOCKS}.{place - len(EMBEDDINGS)}.{_UNITS[attribute]}", leaf)
        elif not attribute and place < len(EMBEDDINGS):
            places[key] = Place(EMBEDDINGS[place], leaf)
        elif not attribute and (encoder, place - 1) in blocks:
            places[key] = Place(POOLER, leaf)
    return places
