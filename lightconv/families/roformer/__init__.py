"""RoFormer: the tensors that only transformers stores, and the config and tokenizer."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lightconv.core import limits
from lightconv.core.catalog import Catalog
from lightconv.core.dtypes import FLOAT32
from lightconv.core.expression import Expr, fill, literal
from lightconv.core.spelling import option
from lightconv.core.text import quote
from lightconv.families.pretrained import tokenizers
from lightconv.families.pretrained.encoder import Encoder
from lightconv.families.pretrained.facts import Config, positive
from lightconv.families.pretrained.shapes import Shapes
from lightconv.families.pretrained.shipped import find, read_json_object
from lightconv.families.pretrained.tokenizers import Tokenizer
from lightconv.recipes.mapper import Decision, Output, Question, Weights

_ROTATIONS = "roformer.encoder.embed_positions.weight"
_CONFIG_FILES = ("bert_config.json", "*bert_config*.json", "*roformer*config*.json", "config.json")
_CAUSAL = "RoFormerForCausalLM"
_LENGTH = "max_position_embeddings"
_USUAL_LENGTH = 512
_BASE = 10_000
_WORDS = "bert/embeddings/word_embeddings"
_SEGMENTS = "bert/embeddings/token_type_embeddings"
_QUERY_BIAS = "bert/encoder/layer_0/attention/self/query/bias"
_CHINESE_WORD = re.compile(r"(?m)^[\u4e00-\u9fff]{2,}$")


def fits(catalog: Catalog) -> bool:
    """Whether no config asks for relative positions, as in NEZHA, which has the very same names."""
    return not _shipped_settings(catalog).get("use_relative_position")


def _shipped_settings(catalog: Catalog) -> Config:
    file = find(catalog.side_files, _CONFIG_FILES)
    return read_json_object(file) if file else {}


def mapper(weights: Weights, left: Sequence[str]) -> Iterator[Decision]:
    """Supply the table of rotations, and empty segments for a causal model."""
    words, segments, query_bias = (weights.scope + key for key in (_WORDS, _SEGMENTS, _QUERY_BIAS))
    if words not in weights.tensors or query_bias not in weights.tensors:
        return
    if segments not in weights.tensors:
        if _CAUSAL in weights.options.get("architecture", ()):
            table = weights.value(words)
            zeros = fill(0, table.dtype, (2, *table.shape[1:]))
            yield Output("roformer.embeddings.token_type_embeddings.weight", zeros, "roformer")
        else:
            yield Question(
                "architecture",
                f"There is no {quote(segments)}. That is usual for a causal model (roformer-gpt): "
                f"for one, pass {option(architecture=_CAUSAL)}.",
            )
    settings = _shipped_settings(weights.catalog)
    settings |= {key: values[0] for key, values in weights.options.items() if values}
    # Without the number of heads there is no table, and transformers computes its own.
    if settings.get("num_attention_heads") is not None:
        rotations = _rotations(settings, width=weights.value(query_bias).size)
        yield Output(_ROTATIONS, rotations, "roformer: sines and cosines")


def _rotations(settings: Config, *, width: int) -> Expr:
    """For each position, the sines of its angles and then their cosines."""
    import numpy as np

    heads = positive("num_attention_heads", str(settings["num_attention_heads"]), width)
    head_width = width // heads
    length = positive(_LENGTH, str(settings.get(_LENGTH) or _USUAL_LENGTH))
    limits.SIDE_FILE.check(length * head_width * FLOAT32.size, f"{_LENGTH}={length}")
    frequencies = np.arange(0, head_width, 2) / head_width
    angles = np.arange(length)[:, None] / np.power(_BASE, frequencies)
    values = np.concatenate([np.sin(angles), np.cos(angles)], axis=1).astype("<f4")
    return literal(values.tobytes(), FLOAT32, values.shape)


class RoFormer(Encoder):
    """It has rotations in place of position embeddings, and no pooler."""

    model_type = "roformer"
    classes = "RoFormer"
    config_files = _CONFIG_FILES
    optional_settings = {"rotary_value": bool}
    pretraining = ("ForMaskedLM", "ForCausalLM")
    pooler = None

    def sizes(self) -> Config:
        facts = self.facts
        feed_forward = f"{self.layers}.0.intermediate.dense.weight"
        return {
            "vocab_size": facts.rows(f"{self.embeddings}.word_embeddings.weight"),
            "embedding_size": facts.columns(f"{self.embeddings}.word_embeddings.weight"),
            "type_vocab_size": facts.rows(f"{self.embeddings}.token_type_embeddings.weight"),
            "hidden_size": facts.columns(feed_forward),
            "intermediate_size": facts.rows(feed_forward),
            "num_hidden_layers": facts.count(f"{self.layers}."),
        }

    def check_sizes(self) -> None:
        if self.facts.option("architecture") == _CAUSAL:
            self.original.ignore("type_vocab_size")
            self.config["is_decoder"] = True
        super().check_sizes()

    def add_settings(self) -> None:
        super().add_settings()
        self.config[_LENGTH] = positive(_LENGTH, self.original.chosen_or(_LENGTH, _USUAL_LENGTH))

    def heads(self) -> dict[str, Shapes]:
        """After a pooler, `output_weights` likely classifies the sequence, which no class can."""
        heads = super().heads()
        if self.facts.has("roformer.pooler.dense.weight"):
            unlikely = "RoFormerForTokenClassification"
            heads[unlikely] = heads.pop(unlikely)
        return heads

    def add_head_settings(self, architecture: str) -> None:
        self.note_unloaded(architecture, "roformer.pooler.", "classifier.", "cls.seq_relationship.")
        super().add_head_settings(architecture)

    def tokenizer(self) -> Tokenizer | None:
        """BERT's tokenizer, unless the vocabulary has Chinese words, which it would split."""
        bert = super().tokenizer()
        if bert is None or not _CHINESE_WORD.search(vocabulary := bert.files["vocab.txt"].decode()):
            return bert
        notice = "The vocabulary has Chinese words, so its tokenizer needs rjieba."
        self.facts.notices.append(notice)
        settings = bert.settings | tokenizers.WITH_SEGMENTS
        settings["tokenizer_class"] = "RoFormerTokenizer"
        # Loaded from vocab.txt alone, that class finds no word in it, and splits them all.
        described = _word_piece_json(vocabulary, settings["unk_token"])
        return replace(bert, settings=settings, files={**bert.files, "tokenizer.json": described})

    def input_shapes(self) -> Shapes:
        shapes = super().input_shapes()
        length, _ = shapes.pop(f"{self.embeddings}.position_embeddings.weight")
        return shapes | {_ROTATIONS: (length, self.width // self.config["num_attention_heads"])}


def _word_piece_json(vocabulary: str, unknown: str) -> bytes:
    """The vocabulary in the format of the tokenizers library. The class supplies all the rest."""
    model = {
        "type": "WordPiece",
        "unk_token": unknown,
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": tokenizers.word_piece_ids(vocabulary),
    }
    return json.dumps({"version": "1.0", "added_tokens": [], "model": model}).encode() + b"\n"


files = RoFormer.files
