"""BERT from the Model Garden or TF Hub: its layouts, its heads, and its folder."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from math import prod

from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog
from lightconv.core.expression import Expr, Unfit, permute, reshape
from lightconv.core.names import without_suffix
from lightconv.core.spelling import flag, option
from lightconv.core.text import quote
from lightconv.errors import PlanError
from lightconv.families.bert_tf2 import params, variables
from lightconv.families.bert_tf2.variables import BLOCKS, HEAD_POOLER, LOGITS, POOLER, TABLES, Place
from lightconv.families.pretrained.encoder import Encoder
from lightconv.families.pretrained.facts import SINGLE_FILE, Config, Facts, needs_own_class
from lightconv.families.pretrained.language_model import usual_heads
from lightconv.families.pretrained.shipped import read_json_object
from lightconv.recipes.mapper import Decision, Drop, Misfit, Missing, Output, Weights
from lightconv.torch.layouts import LEAVES, kernel_axes

_WORD_BIAS = "cls.predictions"
_MASKED_LM = {_WORD_BIAS, "cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm"}

_SPANS = "BertForQuestionAnswering"
_SEQUENCES = "BertForSequenceClassification"
_TOKENS = "BertForTokenClassification"
_PRETRAINING = "BertForPreTraining"
_LAYER_OF = {
    _SPANS: "qa_outputs",
    _SEQUENCES: "classifier",
    _TOKENS: "classifier",
    "BertForMultipleChoice": "classifier",
}
_POOLER_SETTINGS = {"activation": "tanh", "cls_token_idx": 0}


def fits(catalog: Catalog) -> bool:
    """Whether BERT's three tables are there, and feed its first block with no projection.

    The Model Garden builds other models of the same blocks.
    """
    shapes = {
        place.layer: catalog.tensors[key].shape
        for key, place in variables.identify(catalog, catalog.tensors).items()
        if LEAVES[place.leaf] == "weight"
    }
    query = f"{BLOCKS}.0.attention.self.query"
    return shapes.keys() >= {*TABLES, query} and shapes[TABLES[0]][-1:] == shapes[query][:1]


def mapper(weights: Weights, left: Sequence[str]) -> Iterator[Decision]:
    """Convert the encoder and the heads that the Model Garden puts on it."""
    places = variables.identify(weights.catalog, weights.tensors)
    selected = {key: places[key] for key in left if key in places}
    chosen = weights.options.get("architecture")
    architecture = chosen[0] if chosen else _class_of(weights.catalog, selected)
    logits = _LAYER_OF.get(architecture or "", "cls.seq_relationship")
    renamed = {LOGITS: logits, HEAD_POOLER: POOLER}
    has_head_pooler = any(place.layer == HEAD_POOLER for place in selected.values())
    for key in left:
        place = selected.get(key)
        if place is None:
            if without_suffix(key).rpartition("/")[2] == "do_lower_case":
                yield Drop(key, "a setting of the tokenizer")
        elif place.layer == POOLER and has_head_pooler:
            yield Drop(key, "the head uses a pooler of its own")
        else:
            name = f"{renamed.get(place.layer, place.layer)}.{LEAVES[place.leaf]}"
            try:
                yield Output(name, _laid_out(weights.value(key), place), "bert-tf2")
            except Unfit as problem:
                yield Misfit((key,), str(problem))
    for name in _absent(places.values()):
        yield Missing(f"the source of {name}")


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
    blocks = {layer.split(".")[3] for layer in layers if layer.startswith(BLOCKS)}
    layers.update(variables.EMBEDDINGS)
    for number in range(len(blocks) or 1):
        layers.update(f"{BLOCKS}.{number}.{unit}" for unit in variables.IN_BLOCK)
    if layers & _MASKED_LM:
        layers |= _MASKED_LM
    if layers & {"classifier", "cls.seq_relationship"} and HEAD_POOLER not in layers:
        layers.add(POOLER)
    present = {(place.layer, LEAVES[place.leaf]) for place in places}
    for layer in sorted(layers):
        leaves = ["weight"] * (layer != _WORD_BIAS) + ["bias"] * (layer not in TABLES)
        yield from (f"{layer}.{leaf}" for leaf in leaves if (layer, leaf) not in present)


def _class_of(catalog: Catalog, places: Mapping[str, Place]) -> str | None:
    """The class that a head of `LOGITS` shows, if there is one. Raises PlanError if it does not."""
    logits = [key for key, place in places.items() if place.layer == LOGITS]
    if not logits:
        return None
    if any(place.layer == "cls.predictions" for place in places.values()):
        return _PRETRAINING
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
        self._places = variables.identify(facts.catalog, facts.written_sources)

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
            raise needs_own_class(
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
