"""The folder of BERT, and of each encoder like it."""

from __future__ import annotations

from lightconv.core.spelling import option
from lightconv.core.text import examples, quote
from lightconv.errors import PlanError
from lightconv.families.pretrained import tokenizers
from lightconv.families.pretrained.facts import Config, Facts, positive
from lightconv.families.pretrained.language_model import LanguageModel, usual_heads
from lightconv.families.pretrained.shapes import Shapes, dense_norm, layer_norm, linear
from lightconv.families.pretrained.tokenizers import Tokenizer

_ACTIVATIONS = (
    "gelu",
    "gelu_fast",
    "gelu_new",
    "gelu_pytorch_tanh",
    "linear",
    "mish",
    "relu",
    "silu",
    "swish",
    "tanh",
)

# Forks of BERT change the computation through these keys, and keep every tensor's name and shape.
_SUPPORTED = {
    "hierarchical_position": False,
    "ln_type": "postln",
    "norm_first": False,
    "position_embedding_type": "absolute",
    "pre_layer_norm": False,
    "pre_ln": False,
    "relative_attention": False,
    "residual_attention_scores": False,
    "use_relative_position": False,
}
_UNPOOLED = ("ForMaskedLM", "ForQuestionAnswering", "ForTokenClassification")


class Encoder(LanguageModel):
    """BERT. A subclass states how it differs in the attributes, and overrides only real logic."""

    model_type = "bert"
    config_files: tuple[str, ...] = ("bert_config.json", "*bert_config*.json", "config.json")
    vocabulary_files = "vocab.txt"
    classes = "Bert"
    """What the names of its classes begin with, as those of its tensors do with `model_type`."""
    pretraining: tuple[str, ...] = ("ForPreTraining", "ForMaskedLM", "ForNextSentencePrediction")
    """The classes that it has for the heads of pretraining."""
    optional_settings: dict[str, type] = {"classifier_dropout": float}
    """Those that are carried over if the original config has them."""
    dropout = 0.1
    has_tanh_gelu = False
    """Whether the original code means the tanh approximation by `gelu`."""
    attention_width_key = "hidden_size"
    pooler: str | None = "bert.pooler.dense"
    sentence_head = "cls.seq_relationship"
    word_transform = "cls.predictions.transform"
    word_bias = "cls.predictions.bias"

    def __init__(self, facts: Facts) -> None:
        self.embeddings = f"{self.model_type}.embeddings"
        self.layers = f"{self.model_type}.encoder.layer"
        super().__init__(facts)
        self.width: int = self.config["hidden_size"]
        self.embedding_width: int = self.config.get("embedding_size") or self.width

    def sizes(self) -> Config:
        return self.embedding_sizes(width_key="hidden_size") | {
            "num_hidden_layers": self.facts.count(f"{self.layers}."),
            "intermediate_size": self.facts.rows(f"{self.layers}.0.intermediate.dense.weight"),
        }

    def embedding_sizes(self, width_key: str = "embedding_size") -> Config:
        rows, words = self.facts.rows, f"{self.embeddings}.word_embeddings.weight"
        return {
            "vocab_size": rows(words),
            width_key: self.facts.columns(words),
            "max_position_embeddings": rows(f"{self.embeddings}.position_embeddings.weight"),
            "type_vocab_size": rows(f"{self.embeddings}.token_type_embeddings.weight"),
        }

    def add_settings(self) -> None:
        heads, activation = self.attention_and_activation()
        self.original.require_supported(_SUPPORTED)
        if activation.lower() not in _ACTIVATIONS:
            raise PlanError(
                f"hidden_act is {quote(activation)}, which transformers does not have. If it is "
                f"another name for the usual one, pass {option(hidden_act='gelu')}."
            )
        width = self.config[self.attention_width_key]
        self.config["num_attention_heads"] = positive("num_attention_heads", heads, divides=width)
        self.config["hidden_act"] = self.activation_name(activation)
        rates = dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob"), self.dropout)
        self.config |= self.original.carry({"layer_norm_eps": 1e-12, **rates})
        optional = {"initializer_range": float, **self.optional_settings}
        self.config |= self.original.carry_if_set(optional)

    def attention_and_activation(self) -> list[str]:
        """The number of attention heads and the activation, as an option or the original says."""
        return self.original.require(num_attention_heads=usual_heads(self.width), hidden_act="gelu")

    def activation_name(self, original: str) -> str:
        """transformers' name for what the original code calls so."""
        name = original.lower()
        return "gelu_new" if name == "gelu" and self.has_tanh_gelu else name

    def heads(self) -> dict[str, Shapes]:
        """Fine-tuned heads come before those of pretraining, which fine-tuning often keeps."""
        width = self.width
        labels = self.count_labels("classifier.out_proj.weight", "classifier.weight")
        scores = linear("classifier", inputs=width, outputs=labels)
        heads = {"ForSequenceClassification": scores}
        if not self.pooler:  # The sequence classifier then has a dense layer of its own.
            sequences = linear("classifier.dense", inputs=width, outputs=width)
            sequences |= linear("classifier.out_proj", inputs=width, outputs=labels)
            heads = {"ForSequenceClassification": sequences, "ForTokenClassification": scores}
        heads["ForQuestionAnswering"] = linear("qa_outputs", inputs=width, outputs=2)
        heads |= {end: self.pretraining_heads()[end] for end in self.pretraining}
        heads["Model"] = {}
        if self.pooler:
            heads["ForTokenClassification"] = scores
            heads["ForMultipleChoice"] = linear("classifier", inputs=width, outputs=1)
        return {self.classes + end: head for end, head in heads.items()}

    def pretraining_heads(self) -> dict[str, Shapes]:
        words = self.word_head()
        sentences = linear(self.sentence_head, inputs=self.width, outputs=2)
        return {
            "ForPreTraining": words | sentences,
            "ForMaskedLM": words,
            "ForCausalLM": words,
            "ForNextSentencePrediction": sentences,
        }

    def word_head(self) -> Shapes:
        """The tensors of the masked language model's head."""
        transform = dense_norm(self.word_transform, inputs=self.width, outputs=self.embedding_width)
        return transform | {self.word_bias: (self.config["vocab_size"],)}

    def likeliest(self, possible: list[str]) -> str:
        """`output_weights` may label sequences, through the pooler, or tokens.

        Both classes have the same tensors, so either loads the folder and is right.
        """
        chosen = possible[0]
        if not self.pooler or "ForSequence" not in chosen:
            return chosen
        for_tokens = chosen.replace("ForSequence", "ForToken")
        # Adam keeps slots only for the variables that the loss depends on.
        trained = [name for name in self.facts.catalog.tensors if name.endswith("/adam_m")]
        if not any(name.endswith("output_weights/adam_m") for name in trained):
            self.facts.notices.append(
                f"config.json names {chosen}. If output_weights labels tokens, load the folder "
                f"with {for_tokens}, or pass {option(architecture=for_tokens)}."
            )
            return chosen
        is_encoder_trained = any("/encoder/" in name for name in trained)
        is_pooler_trained = any("/pooler/" in name for name in trained)
        return for_tokens if is_encoder_trained and not is_pooler_trained else chosen

    def note_unloaded(self, architecture: str, *prefixes: str) -> None:
        """Add a notice if tensors with these prefixes are written, and the class lacks them."""
        head = self.heads()[architecture]
        kept = [key for key in self.facts.shapes if key.startswith(prefixes) and key not in head]
        if kept:
            self.facts.notices.append(
                f"transformers has no class that computes {examples(kept)}. They are in the "
                f"weights, in PyTorch's layout, for a class of your own; {architecture} passes "
                "over them."
            )

    def tokenizer(self) -> Tokenizer | None:
        return tokenizers.word_piece(self.facts, self.config, self.original)

    def shapes(self, architecture: str) -> Shapes:
        shapes = self.input_shapes()
        for layer in self.layer_names():
            shapes |= self.layer_shapes(layer)
        if not self.pooler or not self.is_pooled(architecture):
            return shapes
        if architecture.endswith("Model") and not self.facts.has(f"{self.pooler}.weight"):
            notice = "The model has no pooler, so load it with add_pooling_layer=False."
            self.facts.notices.append(notice)
            return shapes
        return shapes | linear(self.pooler, inputs=self.width, outputs=self.width)

    def is_pooled(self, architecture: str) -> bool:
        return not architecture.endswith(_UNPOOLED)

    def input_shapes(self) -> Shapes:
        """The tensors before the first layer."""
        shapes = self.embedding_shapes(self.embedding_width)
        if self.embedding_width != self.width:
            projection = f"{self.embeddings}_project"
            shapes |= linear(projection, inputs=self.embedding_width, outputs=self.width)
        return shapes

    def embedding_shapes(self, width: int) -> Shapes:
        scope, config = self.embeddings, self.config
        return {
            f"{scope}.word_embeddings.weight": (config["vocab_size"], self.embedding_width),
            f"{scope}.position_embeddings.weight": (config["max_position_embeddings"], width),
            f"{scope}.token_type_embeddings.weight": (config["type_vocab_size"], width),
            **layer_norm(f"{scope}.LayerNorm", width),
        }

    def layer_names(self) -> list[str]:
        return [f"{self.layers}.{number}" for number in range(self.config["num_hidden_layers"])]

    def layer_shapes(self, layer: str) -> Shapes:
        width = self.config[self.attention_width_key]
        shapes: Shapes = {}
        for unit in ("query", "key", "value"):
            shapes |= linear(f"{layer}.attention.self.{unit}", inputs=width, outputs=width)
        shapes |= dense_norm(f"{layer}.attention.output", inputs=width, outputs=width)
        return shapes | self.feed_forward_shapes(layer, width)

    def feed_forward_shapes(self, scope: str, width: int) -> Shapes:
        inner = self.config["intermediate_size"]
        shapes = linear(f"{scope}.intermediate.dense", inputs=width, outputs=inner)
        return shapes | dense_norm(f"{scope}.output", inputs=inner, outputs=width)
