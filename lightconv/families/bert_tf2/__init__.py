"""BERT from the Model Garden or TF Hub: its variables, its heads, and its folder.

A key follows Python attributes, and so differs between a checkpoint, a task's model and a TF Hub
module. The variable's own name, which the object graph holds, differs only in its outer scopes.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog
from lightconv.core.expression import Expr, Unfit, permute, reshape
from lightconv.core.names import without_suffix
from lightconv.core.spelling import flag, option
from lightconv.core.text import quote
from lightconv.errors import PlanError
from lightconv.families.bert_tf2 import params
from lightconv.families.pretrained.encoder import Encoder
from lightconv.families.pretrained.facts import SINGLE_FILE, Config, Facts, no_class_error
from lightconv.families.pretrained.language_model import usual_heads
from lightconv.families.pretrained.shipped import read_json_object
from lightconv.recipes.mapper import Decision, Drop, Misfit, Missing, Output, Weights
from lightconv.torch.layouts import LEAVES, kernel_axes

_TABLES = [f"bert.embeddings.{of}_embeddings" for of in ("word", "position", "token_type")]
_EMBEDDINGS = [*_TABLES, "bert.embeddings.LayerNorm"]
_BLOCKS = "bert.encoder.layer"
_POOLER = "bert.pooler.dense"
_HEAD_POOLER = "pooler of a head"
"""A head may bring its own pooler, and then does not use the encoder's."""
_LOGITS = "logits of an unknown head"
"""Several heads give their last layer the same name."""

# By the end of a layer's name.
_LAYERS = {
    "word_embeddings": "bert.embeddings.word_embeddings",
    "position_embedding": "bert.embeddings.position_embeddings",
    "type_embeddings": "bert.embeddings.token_type_embeddings",
    "embeddings/layer_norm": "bert.embeddings.LayerNorm",
    "embedding_postprocessor/layer_norm": "bert.embeddings.LayerNorm",
    "pooler_transform": _POOLER,
    "predictions/transform/dense": "cls.predictions.transform.dense",
    "predictions/transform/LayerNorm": "cls.predictions.transform.LayerNorm",
    "predictions/output_bias": "cls.predictions",
    "predictions/transform/logits": _LOGITS,
    "next_sentence/pooler_dense": _HEAD_POOLER,
    "next_sentence/logits": "cls.seq_relationship",
    "sentence_prediction/pooler_dense": _HEAD_POOLER,
    "sentence_prediction/logits": "classifier",
}
# The whole names that the Model Garden and TF Hub's tutorial give a layer on the pooled output.
_CLASSIFIERS = ("output", "classifier")

_IN_BLOCK = {
    "attention.self.query": ("self_attention/query", "_attention_layer/_query_dense"),
    "attention.self.key": ("self_attention/key", "_attention_layer/_key_dense"),
    "attention.self.value": ("self_attention/value", "_attention_layer/_value_dense"),
    "attention.output.dense": (
        "self_attention_output",
        "self_attention/attention_output",
        "_attention_output_dense",
        "_attention_layer/_output_dense",
    ),
    "attention.output.LayerNorm": ("self_attention_layer_norm", "_attention_layer_norm"),
    "intermediate.dense": ("intermediate", "_intermediate_dense"),
    "output.dense": ("output", "_output_dense"),
    "output.LayerNorm": ("output_layer_norm", "_output_layer_norm"),
}
"""Each layer of a block, with its own names, and its Python attributes, which begin with `_`."""

_UNITS = {path: unit for unit, paths in _IN_BLOCK.items() for path in paths}
_BLOCK = re.compile(r"(^|/)(transformer|encoder)/layer_(?P<number>\d{1,9})/(?P<unit>\w+(/\w+)?)$")
_POSITIONAL_KEY = re.compile(r"(?P<encoder>.*)layer_with_weights-(?P<index>\d{1,9})/(?P<rest>.+)")
_USED_LEAVES = ("kernel", "embeddings", "gamma", "bias", "beta")

_WORD_BIAS = "cls.predictions"
_MASKED_LM = {_WORD_BIAS, "cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm"}

_SPANS = "BertForQuestionAnswering"
_SEQUENCES = "BertForSequenceClassification"
_TOKENS = "BertForTokenClassification"
_LAYER_OF = {
    _SPANS: "qa_outputs",
    _SEQUENCES: "classifier",
    _TOKENS: "classifier",
    "BertForMultipleChoice": "classifier",
}
_POOLER_SETTINGS = {"activation": "tanh", "cls_token_idx": 0}


class Place(NamedTuple):
    """Where a variable belongs: its layer in transformers, or "", and its leaf in TensorFlow."""

    layer: str
    leaf: str


def fits(catalog: Catalog) -> bool:
    """Whether BERT's three tables are there, and feed its first block with no projection.

    The Model Garden builds other models of the same blocks.
    """
    shapes = {
        place.layer: catalog.tensors[key].shape
        for key, place in _identify(catalog, catalog.tensors).items()
        if LEAVES[place.leaf] == "weight"
    }
    query = f"{_BLOCKS}.0.attention.self.query"
    return shapes.keys() >= {*_TABLES, query} and shapes[_TABLES[0]][-1:] == shapes[query][:1]


def mapper(weights: Weights, left: Sequence[str]) -> Iterator[Decision]:
    """Convert the encoder and the heads that the Model Garden puts on it."""
    places = _identify(weights.catalog, weights.tensors)
    selected = {key: places[key] for key in left if key in places}
    chosen = weights.options.get("architecture")
    architecture = chosen[0] if chosen else _class_of(weights.catalog, selected)
    logits = _LAYER_OF.get(architecture or "", "cls.seq_relationship")
    renamed = {_LOGITS: logits, _HEAD_POOLER: _POOLER}
    has_head_pooler = any(place.layer == _HEAD_POOLER for place in selected.values())
    for key in left:
        place = selected.get(key)
        if place is None:
            if without_suffix(key).rpartition("/")[2] == "do_lower_case":
                yield Drop(key, "a setting of the tokenizer")
        elif place.layer == _POOLER and has_head_pooler:
            yield Drop(key, "the head uses a pooler of its own")
        else:
            name = f"{renamed.get(place.layer, place.layer)}.{LEAVES[place.leaf]}"
            try:
                yield Output(name, _laid_out(weights.value(key), place), "bert-tf2")
            except Unfit as problem:
                yield Misfit((key,), str(problem))
    for name in _absent(places.values()):
        yield Missing(f"the source of {name}")


def _identify(catalog: Catalog, keys: Collection[str]) -> dict[str, Place]:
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
    if (block := _BLOCK.search(layer)) and block["unit"] in _UNITS:
        return Place(f"{_BLOCKS}.{block['number']}.{_UNITS[block['unit']]}", leaf)
    targets = (target for end, target in _LAYERS.items() if f"/{layer}".endswith(f"/{end}"))
    return Place(next(targets, ""), leaf)


def _by_position(keys: Collection[str]) -> dict[str, Place]:
    """The places of an encoder's keys, in a checkpoint with no object graph.

    Its layers are the three tables, their norm, the blocks, and the pooler, in this order.
    """
    parsed = {key: _POSITIONAL_KEY.fullmatch(without_suffix(key)) for key in keys}
    split = {key: (at["encoder"], int(at["index"]), at["rest"]) for key, at in parsed.items() if at}
    blocks = {
        (encoder, index)
        for encoder, index, rest in split.values()
        if rest.startswith("_attention_layer/")
    }
    first_block = len(_EMBEDDINGS)
    places = {}
    for key, (encoder, index, rest) in split.items():
        attribute, _, leaf = rest.rpartition("/")
        if (encoder, first_block) not in blocks:
            continue
        if attribute in _UNITS and attribute.startswith("_") and index >= first_block:
            places[key] = Place(f"{_BLOCKS}.{index - first_block}.{_UNITS[attribute]}", leaf)
        elif not attribute and index < first_block:
            places[key] = Place(_EMBEDDINGS[index], leaf)
        elif not attribute and (encoder, index - 1) in blocks:
            places[key] = Place(_POOLER, leaf)
    return places


def _laid_out(value: Expr, place: Place) -> Expr:
    """Merge the axes of the heads and of their widths, and put a kernel's outputs first."""
    if LEAVES[place.leaf] == "bias":
        return reshape(value, (value.size,))
    if place.leaf != "kernel":
        return value
    if len(value.shape) == 3 and ".attention." in place.layer:
        input_axes = 2 if place.layer.endswith("output.dense") else 1
        value = reshape(value, (prod(value.shape[:input_axes]), prod(value.shape[input_axes:])))
    return permute(value, kernel_axes(2))


def _absent(places: Collection[Place]) -> Iterator[str]:
    """The tensors that a whole encoder, and whole heads, would have beside these."""
    layers = {place.layer for place in places}
    blocks = {layer.split(".")[3] for layer in layers if layer.startswith(_BLOCKS)}
    layers.update(_EMBEDDINGS)
    for number in range(len(blocks) or 1):
        layers.update(f"{_BLOCKS}.{number}.{unit}" for unit in _IN_BLOCK)
    if layers & _MASKED_LM:
        layers |= _MASKED_LM
    if layers & {"classifier", "cls.seq_relationship"} and _HEAD_POOLER not in layers:
        layers.add(_POOLER)
    present = {(place.layer, LEAVES[place.leaf]) for place in places}
    for layer in sorted(layers):
        leaves = ["weight"] * (layer != _WORD_BIAS) + ["bias"] * (layer not in _TABLES)
        yield from (f"{layer}.{leaf}" for leaf in leaves if (layer, leaf) not in present)


def _class_of(catalog: Catalog, places: Mapping[str, Place]) -> str | None:
    """The class of a head with `_LOGITS`, if there is one. Raises PlanError if nothing tells."""
    logits = [key for key, place in places.items() if place.layer == _LOGITS]
    if not logits:
        return None
    if any(place.layer == _WORD_BIAS for place in places.values()):
        return "BertForPreTraining"
    graph = catalog.object_graph()
    if graph and graph.has_attribute("span_labeling"):
        return _SPANS
    # The token classifier is a bare layer of its model. The other two are networks around it.
    owner = without_suffix(logits[0]).rpartition("/")[0]
    is_network = owner.endswith("layer_with_weights-1/layer_with_weights-0")
    if owner.endswith("layer_with_weights-1"):
        return _TOKENS
    if is_network and catalog.tensors[logits[0]].shape[-1:] != (2,):
        return _SEQUENCES
    raise PlanError(
        f"nothing in {catalog.label} tells what its head predicts. Pass "
        f"{option(architecture=_SEQUENCES)}, which is the usual one, or that option with {_SPANS} "
        f"or {_TOKENS}.",
        {"options": ["architecture"]},
    )


class GardenBert(Encoder):
    """Its attention kernels count the heads, and a trainer's settings describe its own heads."""

    config_files = (*Encoder.config_files, "params.yaml")
    optional_settings = {}
    has_tanh_gelu = True

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._places = _identify(facts.catalog, facts.written_sources)

    def read_settings(self, file: Blob) -> Config:
        return params.read(file) if file.label.endswith("params.yaml") else read_json_object(file)

    def check_sizes(self) -> None:
        self.original.require_sizes(self.config | {"embedding_size": self.width})
        if self.original.get("encoder_type") not in (None, "bert", "bert_v2"):
            raise self.original.unsupported("encoder_type")

    def attention_and_activation(self) -> list[str]:
        return [self._head_count(), self._activation()]

    def _head_count(self) -> str:
        """The middle axis of a query's kernel, or for the first modules a setting."""
        key = "num_attention_heads"
        shapes = [
            self.facts.catalog.tensors[name].shape
            for name, place in self._places.items()
            if place.leaf == "kernel" and place.layer.endswith(".query")
        ]
        counts = {shape[1] for shape in shapes if len(shape) == 3}
        if not counts:
            return self.original.require(num_attention_heads=usual_heads(self.width))[0]
        count = max(counts)
        self.original.require_sizes({key: count})
        if len(counts) > 1 or self.facts.option(key) not in (None, str(count)):
            found = " or ".join(map(str, sorted(counts)))
            raise PlanError(f"config.json needs one {key}, and the attention kernels have {found}.")
        return str(count)

    def _activation(self) -> str:
        """The blocks' activation. Raises PlanError unless their norms are known to come last."""
        activation, norm_first = "gelu", False
        if not self.original.is_shipped:
            if self.facts.source.path.parent.name == "variables":
                activation, norm_first = params.saved_blocks(self.facts.source)
            else:  # The Model Garden ships a config with each checkpoint, so this is a user's own.
                self.original.require(hidden_act="gelu", norm_first="false")
        if norm_first or self.facts.option("norm_first") == "true":
            raise no_class_error(
                "the model was built with norm_first=True, which BERT in transformers cannot do"
            )
        return self.original.chosen_or("hidden_act", activation)

    def likeliest(self, possible: list[str]) -> str:
        return _class_of(self.facts.catalog, self._places) or possible[0]

    def add_head_settings(self, architecture: str) -> None:
        """Raises PlanError if a head that the class loads has settings that transformers lacks.

        There, the masked language model has the blocks' activation, and poolers are all alike.
        """
        for_words = self.original.get("mlm_activation")
        differs = for_words and self.activation_name(str(for_words)) != self.config["hidden_act"]
        if differs and self.word_bias in self.heads()[architecture]:
            raise self._unsupported("mlm_activation", for_words, "*cls/predictions/*")
        heads = self._written_heads()
        for head in heads if self.is_pooled(architecture) else ():
            wrong = [key for key, only in _POOLER_SETTINGS.items() if head.get(key, only) != only]
            if head.get("inner_dim") == 0:  # Such a head has no pooler, and scores every token.
                wrong.append("inner_dim")
            if wrong:
                glob = f"*{head.get('name') or 'sentence'}*"
                raise self._unsupported(f"a head's {wrong[0]}", head[wrong[0]], glob)
        super().add_head_settings(architecture)

    def _written_heads(self) -> list[Config]:
        """The configured heads whose last layer is among the outputs."""
        listed = self.original.get(params.HEADS)
        graph = self.facts.catalog.object_graph()
        if not graph or not isinstance(listed, list):
            return []
        names = (graph.full_names.get(key, "") for key in self.facts.written_sources)
        owners = [name.split("/")[-3] for name in names if name.endswith("/logits/kernel")]
        heads = [head for head in listed if isinstance(head, dict)]
        return [head for head in heads if owners and head.get("name") in (None, *owners)]

    def _unsupported(self, setting: str, value: object, glob: str) -> PlanError:
        return PlanError(
            f"{self.original.label} sets {setting} to {quote(value)}, which that head in "
            f"transformers cannot do. Leave the head out with {flag('exclude', glob)}, or "
            f"{SINGLE_FILE}."
        )


files = GardenBert.files
