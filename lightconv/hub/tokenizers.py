"""The vocabulary files of each language model, and its tokenizer's settings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from lightconv.errors import PlanError
from lightconv.files import File
from lightconv.hub.configs import Config
from lightconv.hub.facts import Facts, content, json_object, text

_END_OF_TEXT = "<|endoftext|>"
_SENTENCEPIECE = ("spiece.model", "*.model")


class Tokenizer(NamedTuple):
    files: dict[str, bytes]
    settings: dict[str, Any]
    token_ids: Mapping[str, int] = {}
    """For the model's config."""


def word_piece(facts: Facts, config: Config) -> Tokenizer | None:
    file = facts.file("vocab.txt", "vocab*.txt")
    if file is None:
        return None
    vocabulary = text(file)
    # Not splitlines: the Chinese vocabulary has tokens that Unicode counts as line breaks.
    tokens = vocabulary.rstrip("\n").split("\n")
    _check_size(file, len(tokens), config)
    settings = {
        "tokenizer_class": "BertTokenizer",
        "do_lower_case": _is_uncased(facts, file, tokens),
        "model_max_length": config["max_position_embeddings"],
    }
    return Tokenizer({"vocab.txt": vocabulary.encode()}, settings)


def _is_uncased(facts: Facts, file: File, tokens: list[str]) -> bool:
    if chosen := facts.option("do_lower_case"):
        return chosen == "true"
    words = [token for token in tokens if token[:1] + token[-1:] not in ("[]", "<>")]
    capitalised = sum(word != word.lower() for word in words)
    if 0 < capitalised < min(100, len(words) / 100):
        raise PlanError(
            f"{file.label} has capitals in only {capitalised} tokens, so it may be cased or not. "
            "Pass --option do_lower_case=true or --option do_lower_case=false."
        )
    return not capitalised


def albert(facts: Facts, config: Config) -> Tokenizer | None:
    file = facts.file(*_SENTENCEPIECE)
    if file is None:
        return word_piece(facts, config)
    if not facts.option("do_lower_case"):
        facts.notices.append(
            "The tokenizer lower-cases, as those of Google's ALBERT releases do. For a cased "
            "model, pass --option do_lower_case=false."
        )
    settings = {
        "tokenizer_class": "AlbertTokenizer",
        "do_lower_case": facts.option("do_lower_case") != "false",
        "model_max_length": config["max_position_embeddings"],
    }
    return Tokenizer({"spiece.model": content(file)}, settings)


def gpt2(facts: Facts, config: Config) -> Tokenizer | None:
    encoder, merges = (
        facts.file("encoder.json", "vocab.json"),
        facts.file("vocab.bpe", "merges.txt"),
    )
    if encoder is None or merges is None:
        return None
    ids = json_object(encoder)
    _check_size(encoder, len(ids), config)
    end = ids.get(_END_OF_TEXT)
    return Tokenizer(
        {"vocab.json": text(encoder).encode(), "merges.txt": text(merges).encode()},
        {"tokenizer_class": "GPT2Tokenizer", "model_max_length": config["n_positions"]},
        {"bos_token_id": end, "eos_token_id": end} if isinstance(end, int) else {},
    )


def t5(facts: Facts, config: Config) -> Tokenizer | None:
    file = facts.file(*_SENTENCEPIECE)
    if file is None:
        return None
    return Tokenizer({"spiece.model": content(file)}, {"tokenizer_class": "T5Tokenizer"})


def _check_size(file: File, tokens: int, config: Config) -> None:
    if tokens > config["vocab_size"]:
        raise PlanError(
            f"{file.label} contradicts the checkpoint: it has {tokens:,} tokens, and there are "
            f"embeddings for {config['vocab_size']:,}. Put the right vocabulary beside it."
        )
