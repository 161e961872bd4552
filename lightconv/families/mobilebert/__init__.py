"""The config and tokenizer of MobileBERT."""

from __future__ import annotations

from lightconv.errors import PlanError
from lightconv.families.pretrained.encoder import Encoder
from lightconv.families.pretrained.facts import Config
from lightconv.families.pretrained.shapes import Shapes, dense_norm, linear

_TRANSFORMATION = "mobilebert.embeddings.embedding_transformation"
_POOLS = "classifier_activation"


class MobileBert(Encoder):
    """Its layers work inside a bottleneck, and have several feed-forward networks."""

    model_type = "mobilebert"
    classes = "MobileBert"
    config_files = (*Encoder.config_files, "*_L-*_H-*.json")
    has_tanh_gelu = True
    attention_width_key = "intra_bottleneck_size"
    pooler = "mobilebert.pooler.dense"

    def sizes(self) -> Config:
        facts = self.facts
        config = self.embedding_sizes()
        transformation = facts.shapes.get(f"{_TRANSFORMATION}.weight", (0, 0))
        return config | {
            "hidden_size": facts.columns(f"{self.embeddings}.position_embeddings.weight"),
            "intermediate_size": facts.rows(f"{self.layers}.0.intermediate.dense.weight"),
            "num_hidden_layers": facts.count(f"{self.layers}."),
            "num_feedforward_networks": facts.count(f"{self.layers}.0.ffn.") + 1,
            "trigram_input": transformation[1] == 3 * config["embedding_size"],
            "use_bottleneck": facts.has(f"{self.layers}.0.bottleneck.input.dense.weight"),
        }

    def add_settings(self) -> None:
        self.config |= self._bottleneck()
        super().add_settings()
        normalization = {"normalization_type": self._normalization()}
        self.original.require_supported(normalization)
        self.config |= normalization

    def _bottleneck(self) -> Config:
        """The width inside a layer, and which of its inputs attention reads."""
        facts, original = self.facts, self.original
        inside = facts.columns(f"{self.layers}.0.intermediate.dense.weight")
        is_shared = facts.has(f"{self.layers}.0.bottleneck.attention.dense.weight")
        key = "use_bottleneck_attention"
        if not self.config["use_bottleneck"]:
            original.ignore(key, "intra_bottleneck_size", "key_query_shared_bottleneck")
            reads_bottleneck = False
        elif is_shared or inside != self.width:
            value_inputs = facts.columns(f"{self.layers}.0.attention.self.value.weight")
            reads_bottleneck = not is_shared and value_inputs == inside
        else:  # Both inputs are equally wide, so no tensor tells.
            reads_bottleneck = original.carry({key: False})[key]
        if reads_bottleneck:  # The original then passes over this setting.
            original.ignore("key_query_shared_bottleneck")
        settings = {
            key: reads_bottleneck,
            "intra_bottleneck_size": inside,
            "key_query_shared_bottleneck": is_shared,
        }
        original.require_sizes(settings)
        return settings

    def _normalization(self) -> str:
        scope = self.facts.option("scope") or ""
        keys = (key[len(scope) :] for key in self.facts.catalog.tensors if key.startswith(scope))
        students = (key for key in keys if not key.startswith("teacher/"))
        is_fake = any("bert/embeddings/FakeLayerNorm/" in key for key in students)
        return "no_norm" if is_fake else "layer_norm"

    def attention_and_activation(self) -> list[str]:
        return self.original.require(num_attention_heads=4, hidden_act="relu")

    def is_pooled(self, architecture: str) -> bool:
        """Without a pooler, the heads read the first token as it is."""
        return bool(self.config[_POOLS]) and super().is_pooled(architecture)

    def add_head_settings(self, architecture: str) -> None:
        super().add_head_settings(architecture)
        is_stored = self.facts.has(f"{self.pooler}.weight")
        self.config |= self.original.carry({_POOLS: is_stored})
        if self.is_pooled(architecture) and not is_stored:
            raise PlanError(
                f"{self.original.label} contradicts the checkpoint: it sets {_POOLS}, and there is "
                "no pooler. Put the right config beside it."
            )

    def word_head(self) -> Shapes:
        tokens = self.config["vocab_size"]
        return dense_norm(self.word_transform, inputs=self.width, outputs=self.width) | {
            self.word_bias: (tokens,),
            "cls.predictions.dense.weight": (self.width - self.embedding_width, tokens),
        }

    def input_shapes(self) -> Shapes:
        shapes = self.embedding_shapes(self.width)
        has_trigrams = self.config["trigram_input"]
        width_read = 3 * self.embedding_width if has_trigrams else self.embedding_width
        if width_read != self.width or has_trigrams:  # Otherwise the layer is never called.
            shapes |= linear(_TRANSFORMATION, inputs=width_read, outputs=self.width)
        return shapes

    def layer_shapes(self, layer: str) -> Shapes:
        config, width = self.config, self.width
        inside = config["intra_bottleneck_size"]
        shapes = super().layer_shapes(layer)
        if not config["use_bottleneck_attention"]:
            shapes |= linear(f"{layer}.attention.self.value", inputs=width, outputs=inside)
        for number in range(config["num_feedforward_networks"] - 1):
            shapes |= self.feed_forward_shapes(f"{layer}.ffn.{number}", inside)
        if config["use_bottleneck"]:
            shapes |= dense_norm(f"{layer}.bottleneck.input", inputs=width, outputs=inside)
            shapes |= dense_norm(f"{layer}.output.bottleneck", inputs=inside, outputs=width)
        if config["key_query_shared_bottleneck"]:
            shapes |= dense_norm(f"{layer}.bottleneck.attention", inputs=width, outputs=inside)
        return shapes


files = MobileBert.files
