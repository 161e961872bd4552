"""A tokenizer from a WordPiece vocabulary: BERT's `vocab.txt`, with one token on each line."""

from __future__ import annotations

import re

from lightconv.core.blob import Blob
from lightconv.errors import PlanError
from lightconv.families.pretrained.facts import Facts
from lightconv.families.pretrained.model import Config, Tokenizer
from lightconv.families.pretrained.original import OriginalConfig
from lightconv.families.pretrained.shipped import read_text
from lightconv.families.pretrained.vocabulary import (
    Vocabulary,
    is_uncased,
    no_tokenizer,
    special_tokens,
)

_SCORE = re.compile(r"(?m)[\t ]-?[0-9][0-9.eE+-]{0,30}$")


def tokenizer(facts: Facts, config: Config, original: OriginalConfig) -> Tokenizer | None:
    """Return a BertTokenizer for the shipped vocabulary, or None if there is none.

    Raises PlanError if the vocabulary does not fit the model or would not give a working one.
    """
    file = facts.vocabulary_file("vocab.txt", "vocab*.txt")
    if file is None:
        return None
    text = _without_scores(read_text(file))
    tokens = tokens_of(text)
    ids = {token: number for number, token in enumerate(tokens)}
    vocabulary = Vocabulary(label=file.label, ids=ids, embeddings=config["vocab_size"])
    vocabulary.require_fit()
    _refuse_sentence_pieces(file, tokens)

    special = special_tokens(vocabulary, framing=("cls", "sep"), optional=("pad", "mask"))
    settings = {
        "tokenizer_class": "BertTokenizer",
        "do_lower_case": _lowers_case(facts, original, vocabulary),
        "model_max_length": config["max_position_embeddings"],
        **special,
    }
    return Tokenizer(
        files={"vocab.txt": text.encode()},
        settings=settings,
        token_ids={"pad_token_id": vocabulary.id_of(special["pad_token"])},
    )


def tokens_of(text: str) -> list[str]:
    """The tokens of a `vocab.txt`, in the order of their ids."""
    # Not splitlines: the Chinese vocabulary has tokens that Unicode counts as line breaks.
    return [line.rstrip(" \t") for line in text.rstrip("\n").split("\n")]


def _without_scores(text: str) -> str:
    """Remove a column of scores or counts, which transformers would take as part of each token."""
    # A token holds no white space, so a number that follows some is never a part of it.
    return _SCORE.sub("", text)


def _refuse_sentence_pieces(file: Blob, tokens: list[str]) -> None:
    """WordPiece marks the pieces that continue a word, and SentencePiece those that begin one."""
    beginnings = sum(token.startswith("▁") and token != "▁" for token in tokens)
    continuations = sum(token.startswith("##") for token in tokens)
    if beginnings > continuations:
        raise PlanError(
            f"{file.label} lists SentencePiece pieces, from which a WordPiece tokenizer would "
            f"give wrong ids. Tokenize with the SentencePiece .model file, and {no_tokenizer()}."
        )


def _lowers_case(facts: Facts, original: OriginalConfig, vocabulary: Vocabulary) -> bool:
    stated = original.carry_if_set({"do_lower_case": bool})
    if stated and not facts.option("do_lower_case"):
        return bool(stated["do_lower_case"])
    return is_uncased(facts, vocabulary)
