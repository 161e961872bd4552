"""The config and tokenizer of RoFormer."""

from __future__ import annotations

import json
import re
from dataclasses import replace

from lightconv.families.pretrained import encoder, heads, word_piece
from lightconv.families.pretrained.assembly import assemble
from lightconv.families.pretrained.facts import Facts, positive
from lightconv.families.pretrained.heads import Architecture
from lightconv.families.pretrained.model import Config, FolderFiles, Shapes, Tokenizer
from lightconv.families.pretrained.original import OriginalConfig
from lightconv.families.pretrained.shapes import layer_norm, linear
from lightconv.families.pretrained.vocabulary import WITH_SEGMENTS
from lightconv.families.roformer import positions

_EMBEDDINGS = "roformer.embeddings"
_LAYERS = "roformer.encoder.layer"
_CHINESE_WORD = re.compile(r"(?m)^[\u4e00-\u9fff]{2,}$")


def files(facts: Facts) -> FolderFiles:
    """The folder's files. Raises PlanError if a setting is unknown, wrong or unsupported."""
    original = OriginalConfig(facts, *positions.CONFIG_FILES)
    config = _sizes(facts)
    if facts.option("architecture") == "RoFormerForCausalLM":
        original.ignore("type_vocab_size")
        config["is_decoder"] = True
    original.require_sizes(config)

    head_count, activation = original.require(
        num_attention_heads=encoder.usual_heads(config["hidden_size"]), hidden_act="gelu"
    )
    config |= encoder.settings(
        original, heads=head_count, activation=activation, width=config["hidden_size"], dropout=0.1
    )
    key = "max_position_embeddings"
    config[key] = positive(key, original.chosen_or(key, positions.USUAL_LENGTH))
    config |= original.carry_if_set({"rotary_value": bool})
    architecture = heads.choose(facts, _architectures(facts, config))
    heads.note_kept(facts, architecture, "roformer.pooler.", "classifier.", "cls.seq_relationship.")
    config |= heads.settings(architecture, original)
    tokenizer = _tokenizer(facts, config, original)
    original.report()
    return assemble(
        facts,
        model_type="roformer",
        config=config,
        shapes=_shapes(config) | architecture.head,
        tokenizer=tokenizer,
        vocabulary_files="vocab.txt",
    )


def _sizes(facts: Facts) -> Config:
    feed_forward = f"{_LAYERS}.0.intermediate.dense.weight"
    return {
        "vocab_size": facts.rows(f"{_EMBEDDINGS}.word_embeddings.weight"),
        "embedding_size": facts.columns(f"{_EMBEDDINGS}.word_embeddings.weight"),
        "type_vocab_size": facts.rows(f"{_EMBEDDINGS}.token_type_embeddings.weight"),
        "hidden_size": facts.columns(feed_forward),
        "intermediate_size": facts.rows(feed_forward),
        "num_hidden_layers": facts.count(f"{_LAYERS}."),
    }


def _architectures(facts: Facts, config: Config) -> list[Architecture]:
    hidden = config["hidden_size"]
    embedding = config["embedding_size"]
    words = {
        **linear("cls.predictions.transform.dense", inputs=hidden, outputs=embedding),
        **layer_norm("cls.predictions.transform.LayerNorm", embedding),
        "cls.predictions.bias": (config["vocab_size"],),
    }
    pretraining = [
        Architecture(name=name, head=words, has_pooler=False)
        for name in ("RoFormerForMaskedLM", "RoFormerForCausalLM")
    ]
    candidates = heads.poolerless_architectures(
        facts, "RoFormer", width=hidden, pretraining=pretraining
    )
    # After a pooler, `output_weights` most likely classifies the sequence, which no class can.
    if facts.has("roformer.pooler.dense.weight"):
        candidates.sort(key=lambda candidate: candidate.name.endswith("ForTokenClassification"))
    return candidates


def _shapes(config: Config) -> Shapes:
    hidden = config["hidden_size"]
    embedding = config["embedding_size"]
    shapes = encoder.embedding_shapes(config, _EMBEDDINGS, width=embedding)
    del shapes[f"{_EMBEDDINGS}.position_embeddings.weight"]
    head_width = hidden // config["num_attention_heads"]
    shapes[positions.TABLE] = (config["max_position_embeddings"], head_width)
    if embedding != hidden:
        shapes |= linear("roformer.embeddings_project", inputs=embedding, outputs=hidden)
    return shapes | encoder.layer_shapes(config, _LAYERS)


def _tokenizer(facts: Facts, config: Config, original: OriginalConfig) -> Tokenizer | None:
    """BERT's tokenizer, unless the vocabulary has Chinese words, which it would split."""
    tokenizer = word_piece.tokenizer(facts, config, original)
    if tokenizer is None or not _CHINESE_WORD.search(tokenizer.files["vocab.txt"].decode()):
        return tokenizer
    facts.notices.append("The vocabulary has Chinese words, so its tokenizer needs rjieba.")
    settings = {**tokenizer.settings, **WITH_SEGMENTS, "tokenizer_class": "RoFormerTokenizer"}
    # Loaded from vocab.txt alone, that class finds no word in it, and splits them all.
    described = _word_piece_json(tokenizer.files["vocab.txt"].decode(), settings["unk_token"])
    files = {**tokenizer.files, "tokenizer.json": described}
    return replace(tokenizer, settings=settings, files=files)


def _word_piece_json(vocabulary: str, unknown: str) -> bytes:
    """The vocabulary in the format of the tokenizers library. The class supplies all the rest."""
    model = {
        "type": "WordPiece",
        "unk_token": unknown,
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {token: number for number, token in enumerate(word_piece.tokens_of(vocabulary))},
    }
    return json.dumps({"version": "1.0", "added_tokens": [], "model": model}).encode() + b"\n"
