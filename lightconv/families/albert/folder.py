"""The config and tokenizer of Google's ALBERT."""

from __future__ import annotations

from lightconv.families.pretrained import encoder, heads, sentence_piece, word_piece
from lightconv.families.pretrained.assembly import assemble
from lightconv.families.pretrained.facts import Facts, positive
from lightconv.families.pretrained.heads import Architecture
from lightconv.families.pretrained.model import Config, FolderFiles, Shapes, Tokenizer
from lightconv.families.pretrained.original import OriginalConfig
from lightconv.families.pretrained.shapes import layer_norm, linear
from lightconv.families.pretrained.vocabulary import is_uncased, special_tokens

_GROUPS = "albert.encoder.albert_layer_groups"
_RELEASES = {768: (12, 12), 1024: (16, 24), 2048: (16, 24), 4096: (64, 12)}
"""By width, the numbers of heads and of layers in Google's second release."""


def files(facts: Facts) -> FolderFiles:
    """The folder's files. Raises PlanError if a setting is unknown, wrong or unsupported."""
    original = OriginalConfig(facts, "albert_config.json", "*bert_config*.json", "config.json")
    config: Config = _sizes(facts)
    original.require_sizes(config)

    heads_released, layers_released = _RELEASES.get(config["hidden_size"], (None, None))
    head_count, activation, layers = original.require(
        num_attention_heads=heads_released, hidden_act="gelu", num_hidden_layers=layers_released
    )
    activation = encoder.with_tanh_gelu(activation)
    config["num_hidden_layers"] = positive("num_hidden_layers", layers)
    config |= encoder.settings(
        original, heads=head_count, activation=activation, width=config["hidden_size"], dropout=0.0
    )
    config |= original.carry_if_set({"classifier_dropout_prob": float})
    architecture = heads.choose_pooled(facts, _architectures(facts, config))
    config |= heads.settings(architecture, original)
    tokenizer = _tokenizer(facts, config, original)
    original.report()
    return assemble(
        facts,
        model_type="albert",
        config=config,
        shapes=_shapes(facts, config, architecture),
        tokenizer=tokenizer,
        vocabulary_files="a SentencePiece .model or vocab.txt",
    )


def _sizes(facts: Facts) -> dict[str, int]:
    feed_forward = f"{_GROUPS}.0.albert_layers.0.ffn.weight"
    return {
        **encoder.embedding_sizes(facts, "albert.embeddings", width_key="embedding_size"),
        "hidden_size": facts.columns(feed_forward),
        "intermediate_size": facts.rows(feed_forward),
        "num_hidden_groups": facts.count(f"{_GROUPS}."),
        "inner_group_num": facts.count(f"{_GROUPS}.0.albert_layers."),
    }


def _architectures(facts: Facts, config: Config) -> list[Architecture]:
    hidden = config["hidden_size"]
    embedding = config["embedding_size"]
    words = {
        **linear("predictions.dense", inputs=hidden, outputs=embedding),
        **layer_norm("predictions.LayerNorm", embedding),
        "predictions.bias": (config["vocab_size"],),
    }
    sentences = linear("sop_classifier.classifier", inputs=hidden, outputs=2)
    pretraining = [
        Architecture(name="AlbertForPreTraining", head=words | sentences, has_pooler=True),
        Architecture(name="AlbertForMaskedLM", head=words, has_pooler=False),
    ]
    return heads.architectures(facts, "Albert", width=hidden, pretraining=pretraining)


def _shapes(facts: Facts, config: Config, architecture: Architecture) -> Shapes:
    hidden = config["hidden_size"]
    embedding = config["embedding_size"]
    shapes = encoder.embedding_shapes(config, "albert.embeddings", width=embedding)
    shapes |= linear("albert.encoder.embedding_hidden_mapping_in", inputs=embedding, outputs=hidden)
    for group in range(config["num_hidden_groups"]):
        for inner in range(config["inner_group_num"]):
            shapes |= _layer_shapes(config, f"{_GROUPS}.{group}.albert_layers.{inner}")
    if heads.needs_pooler(facts, architecture, "albert.pooler"):
        shapes |= linear("albert.pooler", inputs=hidden, outputs=hidden)
    return shapes | architecture.head


def _layer_shapes(config: Config, layer: str) -> Shapes:
    hidden = config["hidden_size"]
    intermediate = config["intermediate_size"]
    shapes = layer_norm(f"{layer}.attention.LayerNorm", hidden)
    for unit in ("query", "key", "value", "dense"):
        shapes |= linear(f"{layer}.attention.{unit}", inputs=hidden, outputs=hidden)
    shapes |= linear(f"{layer}.ffn", inputs=hidden, outputs=intermediate)
    shapes |= linear(f"{layer}.ffn_output", inputs=intermediate, outputs=hidden)
    return shapes | layer_norm(f"{layer}.full_layer_layer_norm", hidden)


def _tokenizer(facts: Facts, config: Config, original: OriginalConfig) -> Tokenizer | None:
    model = sentence_piece.find(facts, embeddings=config["vocab_size"])
    if model is None:
        return word_piece.tokenizer(facts, config, original)
    model.require_unknown_at(1)
    # AlbertTokenizer puts these two around every text, whatever its settings say.
    model.vocabulary.require("[CLS]", "[SEP]")
    special = special_tokens(model.vocabulary, optional=("pad", "mask"))
    settings = {
        "tokenizer_class": "AlbertTokenizer",
        "do_lower_case": is_uncased(facts, model.vocabulary),
        "model_max_length": config["max_position_embeddings"],
        **special,
    }
    token_ids = {
        "pad_token_id": model.vocabulary.id_of(special["pad_token"]),
        "bos_token_id": model.vocabulary.id_of("[CLS]"),
        "eos_token_id": model.vocabulary.id_of("[SEP]"),
    }
    return Tokenizer(files={"spiece.model": model.content}, settings=settings, token_ids=token_ids)
