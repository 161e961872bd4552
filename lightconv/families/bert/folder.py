"""The config and tokenizer of Google's BERT."""

from __future__ import annotations

from lightconv.families.hub import encoder, heads, word_piece
from lightconv.families.hub.assembly import assemble
from lightconv.families.hub.facts import Facts
from lightconv.families.hub.heads import Architecture
from lightconv.families.hub.model import Config, FolderFiles, Shapes
from lightconv.families.hub.original import OriginalConfig
from lightconv.families.hub.shapes import layer_norm, linear


def files(facts: Facts) -> FolderFiles:
    """The folder's files. Raises PlanError if a setting is unknown, wrong or unsupported."""
    original = OriginalConfig(facts, "bert_config.json", "*bert_config*.json", "config.json")
    config: Config = encoder.embedding_sizes(facts, "bert.embeddings", width_key="hidden_size")
    config["num_hidden_layers"] = facts.count("bert.encoder.layer.")
    config["intermediate_size"] = facts.rows("bert.encoder.layer.0.intermediate.dense.weight")
    original.require_sizes(config)

    head_count, activation = original.require("num_attention_heads", "hidden_act")
    config |= encoder.settings(
        original, heads=head_count, activation=activation, width=config["hidden_size"], dropout=0.1
    )
    config |= original.carry_if_set({"classifier_dropout": float, "is_decoder": bool})
    architecture = heads.choose(facts, _architectures(facts, config))
    config |= heads.settings(architecture, original)
    original.report()
    return assemble(
        facts,
        model_type="bert",
        config=config,
        shapes=_shapes(config, architecture),
        tokenizer=word_piece.tokenizer(facts, config),
        vocabulary_files="vocab.txt",
    )


def _architectures(facts: Facts, config: Config) -> list[Architecture]:
    hidden = config["hidden_size"]
    words = {
        **linear("cls.predictions.transform.dense", inputs=hidden, outputs=hidden),
        **layer_norm("cls.predictions.transform.LayerNorm", hidden),
        "cls.predictions.bias": (config["vocab_size"],),
    }
    sentences = linear("cls.seq_relationship", inputs=hidden, outputs=2)
    pretraining = [
        Architecture(name="BertForPreTraining", head=words | sentences, has_pooler=True),
        Architecture(name="BertForMaskedLM", head=words, has_pooler=False),
        Architecture(name="BertForNextSentencePrediction", head=sentences, has_pooler=True),
    ]
    return heads.architectures(facts, "Bert", width=hidden, pretraining=pretraining)


def _shapes(config: Config, architecture: Architecture) -> Shapes:
    hidden = config["hidden_size"]
    shapes = encoder.embedding_shapes(config, "bert.embeddings", width=hidden)
    shapes |= encoder.layer_shapes(config, "bert.encoder.layer")
    if architecture.has_pooler:
        shapes |= linear("bert.pooler.dense", inputs=hidden, outputs=hidden)
    return shapes | architecture.head
