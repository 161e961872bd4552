"""The config and tokenizer of MobileBERT."""

from __future__ import annotations

from lightconv.errors import PlanError
from lightconv.families.pretrained import encoder, heads, word_piece
from lightconv.families.pretrained.assembly import assemble
from lightconv.families.pretrained.facts import Facts
from lightconv.families.pretrained.heads import Architecture
from lightconv.families.pretrained.model import Config, FolderFiles, Shapes
from lightconv.families.pretrained.original import OriginalConfig
from lightconv.families.pretrained.shapes import layer_norm, linear

_EMBEDDINGS = "mobilebert.embeddings"
_LAYERS = "mobilebert.encoder.layer"
_TRANSFORMATION = f"{_EMBEDDINGS}.embedding_transformation"
_POOLER = "mobilebert.pooler.dense"


def files(facts: Facts) -> FolderFiles:
    """The folder's files. Raises PlanError if a setting is unknown, wrong or unsupported."""
    original = OriginalConfig(
        facts, "bert_config.json", "*bert_config*.json", "config.json", "*_L-*_H-*.json"
    )
    config = _structure(facts)
    original.require_sizes(config)
    config |= _bottleneck(facts, original, config)

    head_count, activation = original.require(num_attention_heads=4, hidden_act="relu")
    config |= encoder.settings(
        original,
        heads=head_count,
        activation=encoder.with_tanh_gelu(activation),
        width=config["intra_bottleneck_size"],
        dropout=0.1,
    )
    config["normalization_type"] = _normalization(facts, original)
    config |= original.carry_if_set({"classifier_dropout": float})
    architecture = heads.choose_pooled(facts, _architectures(facts, config))
    config |= heads.settings(architecture, original)
    config["classifier_activation"] = _has_pooler(facts, original, architecture)
    tokenizer = word_piece.tokenizer(facts, config, original)
    original.report()
    return assemble(
        facts,
        model_type="mobilebert",
        config=config,
        shapes=_shapes(config, architecture),
        tokenizer=tokenizer,
        vocabulary_files="vocab.txt",
    )


def _structure(facts: Facts) -> Config:
    config: Config = encoder.embedding_sizes(facts, _EMBEDDINGS, width_key="embedding_size")
    transformation = facts.shapes.get(f"{_TRANSFORMATION}.weight", (0, 0))
    return config | {
        "hidden_size": facts.columns(f"{_EMBEDDINGS}.position_embeddings.weight"),
        "intermediate_size": facts.rows(f"{_LAYERS}.0.intermediate.dense.weight"),
        "num_hidden_layers": facts.count(f"{_LAYERS}."),
        "num_feedforward_networks": facts.count(f"{_LAYERS}.0.ffn.") + 1,
        "trigram_input": transformation[1] == 3 * config["embedding_size"],
        "use_bottleneck": facts.has(f"{_LAYERS}.0.bottleneck.input.dense.weight"),
    }


def _bottleneck(facts: Facts, original: OriginalConfig, config: Config) -> Config:
    """The width inside a layer, and which of its inputs attention reads."""
    inside = facts.columns(f"{_LAYERS}.0.intermediate.dense.weight")
    is_shared = facts.has(f"{_LAYERS}.0.bottleneck.attention.dense.weight")
    key = "use_bottleneck_attention"
    if not config["use_bottleneck"]:
        original.ignore(key, "intra_bottleneck_size", "key_query_shared_bottleneck")
        reads_bottleneck = False
    elif is_shared or inside != config["hidden_size"]:
        value_inputs = facts.columns(f"{_LAYERS}.0.attention.self.value.weight")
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


def _normalization(facts: Facts, original: OriginalConfig) -> str:
    is_fake = any("bert/embeddings/FakeLayerNorm/" in key for key in _student_keys(facts))
    kind = "no_norm" if is_fake else "layer_norm"
    original.require_supported({"normalization_type": kind})
    return kind


def _student_keys(facts: Facts) -> list[str]:
    scope = facts.option("scope") or ""
    keys = [key.removeprefix(scope) for key in facts.catalog.tensors if key.startswith(scope)]
    return [key for key in keys if not key.startswith("teacher/")]


def _has_pooler(facts: Facts, original: OriginalConfig, architecture: Architecture) -> bool:
    """Without a pooler, the heads read the first token as it is."""
    is_stored = facts.has(f"{_POOLER}.weight")
    key = "classifier_activation"
    is_used: bool = original.carry_if_set({key: bool}).get(key, is_stored)
    if is_used and not is_stored and architecture.has_pooler:
        raise PlanError(
            f"{original.label} contradicts the checkpoint: it sets {key}, and there is no pooler. "
            "Put the right config beside it."
        )
    return is_used


def _architectures(facts: Facts, config: Config) -> list[Architecture]:
    hidden = config["hidden_size"]
    extra = (hidden - config["embedding_size"], config["vocab_size"])
    pretraining = heads.bert_pretraining(
        "MobileBert", config, other_word_tensors={"cls.predictions.dense.weight": extra}
    )
    return heads.architectures(facts, "MobileBert", width=hidden, pretraining=pretraining)


def _shapes(config: Config, architecture: Architecture) -> Shapes:
    hidden = config["hidden_size"]
    embedding = config["embedding_size"]
    shapes = encoder.embedding_shapes(config, _EMBEDDINGS, width=hidden)
    shapes[f"{_EMBEDDINGS}.word_embeddings.weight"] = (config["vocab_size"], embedding)
    width_read = 3 * embedding if config["trigram_input"] else embedding
    if width_read != hidden or config["trigram_input"]:  # Otherwise the layer is never called.
        shapes |= linear(_TRANSFORMATION, inputs=width_read, outputs=hidden)
    for number in range(config["num_hidden_layers"]):
        shapes |= _layer_shapes(config, f"{_LAYERS}.{number}")
    if architecture.has_pooler and config["classifier_activation"]:
        shapes |= linear(_POOLER, inputs=hidden, outputs=hidden)
    return shapes | architecture.head


def _layer_shapes(config: Config, layer: str) -> Shapes:
    hidden = config["hidden_size"]
    inside = config["intra_bottleneck_size"]
    inner = config["intermediate_size"]
    value_inputs = inside if config["use_bottleneck_attention"] else hidden
    shapes = linear(f"{layer}.attention.self.value", inputs=value_inputs, outputs=inside)
    for unit in ("query", "key"):
        shapes |= linear(f"{layer}.attention.self.{unit}", inputs=inside, outputs=inside)
    shapes |= _dense_norm(f"{layer}.attention.output", inputs=inside, outputs=inside)

    others = (f"{layer}.ffn.{number}" for number in range(config["num_feedforward_networks"] - 1))
    for network in (*others, layer):
        shapes |= linear(f"{network}.intermediate.dense", inputs=inside, outputs=inner)
        shapes |= _dense_norm(f"{network}.output", inputs=inner, outputs=inside)
    if config["use_bottleneck"]:
        shapes |= _dense_norm(f"{layer}.bottleneck.input", inputs=hidden, outputs=inside)
        shapes |= _dense_norm(f"{layer}.output.bottleneck", inputs=inside, outputs=hidden)
    if config["key_query_shared_bottleneck"]:
        shapes |= _dense_norm(f"{layer}.bottleneck.attention", inputs=hidden, outputs=inside)
    return shapes


def _dense_norm(scope: str, *, inputs: int, outputs: int) -> Shapes:
    dense = linear(f"{scope}.dense", inputs=inputs, outputs=outputs)
    return dense | layer_norm(f"{scope}.LayerNorm", outputs)
