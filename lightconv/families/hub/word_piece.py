"""A tokenizer from a WordPiece vocabulary: BERT's `vocab.txt`, with one token on each line."""

from __future__ import annotations

import re

from lightconv.core.blob import Blob
from lightconv.errors import PlanError
from lightconv.families.hub.facts import Facts
from lightconv.families.hub.model import Config, Tokenizer
from lightconv.families.hub.original import OriginalConfig
from lightconv.families.hub.shipped import read_text
from lightconv.families.hub.vocabulary import Vocabulary, special_tokens

_SCORE = re.compile(r"(?m)[\t ]-?[0-9][0-9.eE+-]{0,30}$")


def tokenizer(facts: Facts, config: Config, original: OriginalConfig) -> Tokenizer | None:
    """Return a BertTokenizer for the shipped vocabulary, or None if there is none.

    Raises PlanError if the vocabulary does not fit the model or would not give a working one.
    """
    file = facts.file("vocab.txt", "vocab*.txt")
    if file is None:
        return None
    text = _without_scores(read_text(file))
    tokens = tokens_of(text)
    ids = {token: number for number, token in enumerate(tokens)}
    vocabulary = Vocabulary(label=file.label, ids=ids, embeddings=config["vocab_size"])
    vocabulary.require_fit()
    _refuse_sentence_pieces(file, tokens)

    special = special_tokens(facts, vocabulary, framing=("cls", "sep"), optional=("pad", "mask"))
    settings = {
        "tokenizer_class": "BertTokenizer",
        "do_lower_case": _is_uncased(facts, original, file, tokens),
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
            "give wrong ids. Move it away, and tokenize with the SentencePiece .model file."
        )


def _is_uncased(facts: Facts, original: OriginalConfig, file: Blob, tokens: list[str]) -> bool:
    if chosen := facts.option("do_lower_case"):
        return chosen == "true"
    if stated := original.carry_if_set({"do_lower_case": bool}):
        return bool(stated["do_lower_case"])
    words = [token for token in tokens if not _is_bracketed(token)]
    capitalised = sum(word != word.lower() for word in words)
    if 0 < capitalised < min(100, len(words) / 100):
        raise PlanError(
            f"{file.label} has capitals in only {capitalised} tokens, so it may be cased or not. "
            "Pass --option do_lower_case=true or --option do_lower_case=false."
        )
    return capitalised == 0


def _is_bracketed(token: str) -> bool:
    return token[:1] + token[-1:] in ("[]", "<>")
