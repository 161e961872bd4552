"""The config and tokenizer of Google's BERT."""

from __future__ import annotations

from lightconv.families.pretrained import encoder, heads, word_piece
from lightconv.families.pretrained.assembly import assemble
from lightconv.families.pretrained.facts import Facts
from lightconv.families.pretrained.heads import Architecture
from lightconv.families.pretrained.model import Config, FolderFiles, Shapes
from lightconv.families.pretrained.original import OriginalConfig
from lightconv.families.pretrained.shapes import linear


def files(facts: Facts) -> FolderFiles:
    """The folder's files. Raises PlanError if a setting is unknown, wrong or unsupported."""
    original = OriginalConfig(facts, "bert_config.json", "*bert_config*.json", "config.json")
    config = sizes(facts)
    original.require_sizes(config)

    head_count, activation = original.require(
        num_attention_heads=encoder.usual_heads(config["hidden_size"]), hidden_act="gelu"
    )
    config |= encoder.settings(
        original, heads=head_count, activation=activation, width=config["hidden_size"], dropout=0.1
    )
    config |= original.carry_if_set({"classifier_dropout": float, "is_decoder": bool})
    architecture = heads.choose_pooled(facts, architectures(facts, config))
    config |= heads.settings(architecture, original)
    tokenizer = word_piece.tokenizer(facts, config, original)
    original.report()
    return assemble(
        facts,
        model_type="bert",
        config=config,
        shapes=shapes(facts, config, architecture),
        tokenizer=tokenizer,
        vocabulary_files="vocab.txt",
    )


def sizes(facts: Facts) -> Config:
    """The config's entries that the tensors give."""
    config: Config = encoder.embedding_sizes(facts, "bert.embeddings", width_key="hidden_size")
    config["num_hidden_layers"] = facts.count("bert.encoder.layer.")
    config["intermediate_size"] = facts.rows("bert.encoder.layer.0.intermediate.dense.weight")
    return config


def architectures(facts: Facts, config: Config) -> list[Architecture]:
    """BERT's classes, the likeliest first."""
    pretraining = heads.bert_pretraining("Bert", config, other_word_tensors={})
    return heads.architectures(facts, "Bert", width=config["hidden_size"], pretraining=pretraining)


def shapes(facts: Facts, config: Config, architecture: Architecture) -> Shapes:
    """The tensors of this class."""
    hidden = config["hidden_size"]
    tensors = encoder.embedding_shapes(config, "bert.embeddings", width=hidden)
    tensors |= encoder.layer_shapes(config, "bert.encoder.layer")
    if heads.needs_pooler(facts, architecture, "bert.pooler.dense"):
        tensors |= linear("bert.pooler.dense", inputs=hidden, outputs=hidden)
    return tensors | architecture.head
