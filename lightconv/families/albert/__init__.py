"""The config and tokenizer of Google's ALBERT."""

from __future__ import annotations

from lightconv.families.pretrained import tokenizers
from lightconv.families.pretrained.encoder import Encoder
from lightconv.families.pretrained.facts import Config, positive
from lightconv.families.pretrained.shapes import Shapes, layer_norm, linear
from lightconv.families.pretrained.tokenizers import Tokenizer

_GROUPS = "albert.encoder.albert_layer_groups"
_RELEASES = {768: (12, 12), 1024: (16, 24), 2048: (16, 24), 4096: (64, 12)}
"""By width, the numbers of heads and of layers in Google's second release."""


class Albert(Encoder):
    """Its layers share their weights, so the tensors tell groups, and not the depth."""

    model_type = "albert"
    classes = "Albert"
    pretraining = ("ForPreTraining", "ForMaskedLM")
    config_files = ("albert_config.json", "*bert_config*.json", "config.json")
    vocabulary_files = "a SentencePiece .model or vocab.txt"
    optional_settings = {"classifier_dropout_prob": float}
    dropout = 0.0
    has_tanh_gelu = True
    pooler = "albert.pooler"
    sentence_head = "sop_classifier.classifier"
    word_transform = "predictions"
    word_bias = "predictions.bias"

    def sizes(self) -> Config:
        feed_forward = f"{_GROUPS}.0.albert_layers.0.ffn.weight"
        return self.embedding_sizes() | {
            "hidden_size": self.facts.columns(feed_forward),
            "intermediate_size": self.facts.rows(feed_forward),
            "num_hidden_groups": self.facts.count(f"{_GROUPS}."),
            "inner_group_num": self.facts.count(f"{_GROUPS}.0.albert_layers."),
        }

    def attention_and_activation(self) -> list[str]:
        """The depth is asked for in the same question."""
        usual_heads, usual_depth = _RELEASES.get(self.width, (None, None))
        heads, activation, depth = self.original.require(
            num_attention_heads=usual_heads, hidden_act="gelu", num_hidden_layers=usual_depth
        )
        self.config["num_hidden_layers"] = positive("num_hidden_layers", depth)
        return [heads, activation]

    def tokenizer(self) -> Tokenizer | None:
        pieces = tokenizers.sentence_pieces(self.facts, embeddings=self.config["vocab_size"])
        if pieces is None:
            return super().tokenizer()
        pieces.require_unknown_at(1)
        # AlbertTokenizer puts these two around every text, whatever its settings say.
        pieces.require("[CLS]", "[SEP]")
        special = pieces.special_tokens(optional=("pad", "mask"))
        settings = {
            "tokenizer_class": "AlbertTokenizer",
            "do_lower_case": pieces.is_uncased(self.facts),
            "model_max_length": self.config["max_position_embeddings"],
            **special,
        }
        return pieces.tokenizer(settings, pad=special["pad_token"], bos="[CLS]", eos="[SEP]")

    def input_shapes(self) -> Shapes:
        mapping = "albert.encoder.embedding_hidden_mapping_in"
        shapes = self.embedding_shapes(self.embedding_width)
        return shapes | linear(mapping, inputs=self.embedding_width, outputs=self.width)

    def layer_names(self) -> list[str]:
        return [
            f"{_GROUPS}.{group}.albert_layers.{inner}"
            for group in range(self.config["num_hidden_groups"])
            for inner in range(self.config["inner_group_num"])
        ]

    def layer_shapes(self, layer: str) -> Shapes:
        width, inner = self.width, self.config["intermediate_size"]
        shapes = layer_norm(f"{layer}.attention.LayerNorm", width)
        for unit in ("query", "key", "value", "dense"):
            shapes |= linear(f"{layer}.attention.{unit}", inputs=width, outputs=width)
        shapes |= linear(f"{layer}.ffn", inputs=width, outputs=inner)
        shapes |= linear(f"{layer}.ffn_output", inputs=inner, outputs=width)
        return shapes | layer_norm(f"{layer}.full_layer_layer_norm", width)


files = Albert.files
