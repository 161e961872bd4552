"""Tokenizers from the vocabulary that is shipped: WordPiece's list, or a SentencePiece model."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lightconv.core.blob import Block
from lightconv.core.spelling import option
from lightconv.core.text import decode_name
from lightconv.errors import DamagedError, PlanError, SourceError
from lightconv.families.pretrained.facts import Config, Facts, OriginalConfig
from lightconv.families.pretrained.shipped import read_bytes, read_text
from lightconv.formats.tensorflow.wire import Walker, message_at

WITH_SEGMENTS: Config = {"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]}
"""The setting for a tokenizer class that would otherwise leave the segments out."""

# For each role, the tokens in use, with BERT's first.
_SPECIAL_TOKENS = {
    "unk": ("[UNK]", "<unk>", "<UNK>", "[unk]"),
    "pad": ("[PAD]", "<pad>", "<PAD>", "[pad]"),
    "cls": ("[CLS]", "<cls>", "<CLS>", "[cls]", "<s>"),
    "sep": ("[SEP]", "<sep>", "<SEP>", "[sep]", "</s>"),
    "mask": ("[MASK]", "<mask>", "<MASK>", "[mask]"),
    "bos": ("<s>",),
    "eos": ("</s>",),
}

# A token holds no white space, so a number that follows some is never a part of it.
_SCORE = re.compile(r"(?m)[\t ]-?[0-9][0-9.eE+-]{0,30}$")

# Numbers in sentencepiece_model.proto.
_MODEL_PIECES = 1
_MODEL_TRAINER_SPEC = 2
_PIECE_TEXT = 1
_TRAINER_MODEL_TYPE = 3
_UNIGRAM = 1


@dataclass(frozen=True, kw_only=True)
class Tokenizer:
    """All that `AutoTokenizer` needs."""

    files: Mapping[str, bytes]
    """The vocabulary, under the names that transformers looks for."""
    settings: Config
    """The content of `tokenizer_config.json`."""
    token_ids: Mapping[str, int | None]
    """Entries for the model's config, such as `pad_token_id`."""


class Vocabulary:
    """The tokens that are shipped, for a model that has `embeddings` rows to look them up in."""

    def __init__(
        self, label: str, ids: Mapping[str, int], files: Mapping[str, bytes], embeddings: int
    ) -> None:
        """`files` hold it in the folder. Raises PlanError if any token has no embedding."""
        self.label = label
        self.ids = ids
        self._files = files
        size = max(ids.values(), default=-1) + 1
        self.spare_ids = embeddings - size
        """How many embeddings come after the last token's."""
        if size > embeddings:
            raise self._wrong(
                f"contradicts the checkpoint: it has {size:,} tokens, and there are embeddings "
                f"for {embeddings:,}"
            )

    def tokenizer(self, settings: Config, **tokens: str | None) -> Tokenizer:
        """Its tokenizer. With `pad="[PAD]"`, the model's config gets that `pad_token_id`."""
        token_ids = {f"{role}_token_id": self.id_of(token) for role, token in tokens.items()}
        return Tokenizer(files=self._files, settings=settings, token_ids=token_ids)

    def id_of(self, token: str | None) -> int | None:
        """The token's id, or None if there is no such token."""
        return None if token is None else self.ids.get(token)

    def require(self, *tokens: str) -> None:
        """Raise PlanError if any of these tokens is absent."""
        if absent := " and no ".join(token for token in tokens if token not in self.ids):
            raise self._wrong(f"has no {absent}, without which the tokenizer does not work")

    def require_unknown_at(self, number: int) -> None:
        """Raise PlanError unless `<unk>` has the id that the family's tokenizer is built with."""
        found = self.id_of("<unk>")
        if found not in (number, None):
            raise _needs_sentencepiece(
                f"{self.label} has <unk> at {found}, and transformers would give unknown "
                f"characters the id {number}"
            )

    def special_tokens(
        self, *, framing: Sequence[str] = (), optional: Sequence[str]
    ) -> dict[str, str | None]:
        """Return the settings for `unk_token` and these roles, as the vocabulary spells them.

        transformers appends any special token that a vocabulary lacks, with an id that the model
        never saw. So an absent `optional` token is set to None. Raises PlanError for any other.
        """
        needed = ("unk", *framing)
        found = {
            role: next((token for token in _SPECIAL_TOKENS[role] if token in self.ids), None)
            for role in (*needed, *optional)
        }
        self.require(*(_SPECIAL_TOKENS[role][0] for role in needed if found[role] is None))
        return {f"{role}_token": token for role, token in found.items()}

    def is_uncased(self, facts: Facts) -> bool:
        """Whether text is to be lower-cased: as the option says, or else as the tokens show."""
        if chosen := facts.option("do_lower_case"):
            return chosen == "true"
        words = [token for token in self.ids if token[:1] + token[-1:] not in ("[]", "<>")]
        capitalised = sum(word != word.lower() for word in words)
        if 0 < capitalised < min(100, len(words) / 100):
            raise PlanError(
                f"{self.label} has capitals in only {capitalised} tokens, so it may be cased "
                f"or not. Pass {option(do_lower_case='true')}, which is usual with so few, or "
                f"{option(do_lower_case='false')}.",
                {"options": ["do_lower_case"]},
            )
        return capitalised == 0

    def _wrong(self, cause: str) -> PlanError:
        remedy = f"Put the right vocabulary beside the checkpoint, or {_no_tokenizer()}."
        return PlanError(f"{self.label} {cause}. {remedy}")


def word_piece(facts: Facts, config: Config, original: OriginalConfig) -> Tokenizer | None:
    """Return a BertTokenizer for the shipped `vocab.txt`, or None if there is none.

    Raises PlanError if the vocabulary does not fit the model or would not give a working one.
    """
    file = facts.vocabulary_file("vocab.txt", "vocab*.txt")
    if file is None:
        return None
    # transformers would take a column of scores or counts as part of each token.
    text = _SCORE.sub("", read_text(file))
    files = {"vocab.txt": text.encode()}
    vocabulary = Vocabulary(file.label, word_piece_ids(text), files, config["vocab_size"])
    _refuse_sentence_pieces(vocabulary)

    special = vocabulary.special_tokens(framing=("cls", "sep"), optional=("pad", "mask"))
    stated = original.carry_if_set({"do_lower_case": bool})
    if not stated or facts.option("do_lower_case"):
        stated = {"do_lower_case": vocabulary.is_uncased(facts)}
    settings = {
        "tokenizer_class": "BertTokenizer",
        "model_max_length": config["max_position_embeddings"],
        **stated,
        **special,
    }
    return vocabulary.tokenizer(settings, pad=special["pad_token"])


def word_piece_ids(text: str) -> dict[str, int]:
    """The id of each token of a `vocab.txt`, which has one on each line."""
    # Not splitlines: the Chinese vocabulary has tokens that Unicode counts as line breaks.
    lines = text.rstrip("\n").split("\n")
    return {line.rstrip(" \t"): number for number, line in enumerate(lines)}


def _refuse_sentence_pieces(vocabulary: Vocabulary) -> None:
    """WordPiece marks the pieces that continue a word, and SentencePiece those that begin one."""
    beginnings = sum(token.startswith("▁") and token != "▁" for token in vocabulary.ids)
    continuations = sum(token.startswith("##") for token in vocabulary.ids)
    if beginnings > continuations:
        raise PlanError(
            f"{vocabulary.label} lists SentencePiece pieces, from which a WordPiece tokenizer "
            "would give wrong ids. Tokenize with the SentencePiece .model file, and "
            f"{_no_tokenizer()}."
        )


def sentence_pieces(facts: Facts, *, embeddings: int) -> Vocabulary | None:
    """Return the pieces of the shipped `.model` file, which is a protobuf message, or None.

    Raises PlanError if it has more pieces than `embeddings`, or is not a unigram model.
    """
    file = facts.vocabulary_file("spiece.model", "*.model")
    if file is None:
        return None
    content = read_bytes(file)
    walker = Walker(Block(file, content))
    pieces = []
    is_unigram = True
    try:
        for field in walker.fields(message_at(0, len(content))):
            if field.number == _MODEL_PIECES:
                pieces.append(decode_name(walker.name(walker.last(field, _PIECE_TEXT))))
            elif field.number == _MODEL_TRAINER_SPEC:
                model_type = walker.last(field, _TRAINER_MODEL_TYPE)
                is_unigram = model_type is None or walker.varint(model_type.start)[0] == _UNIGRAM
    except DamagedError:
        pieces = []
    if not pieces:
        raise SourceError(
            f"{file.label} is not a SentencePiece model, or is truncated. Replace it with the "
            f"model's own, or {_no_tokenizer()}."
        )
    if not is_unigram:
        raise _needs_sentencepiece(
            f"{file.label} is not a unigram model, but transformers would split words as if it were"
        )
    ids = {piece: number for number, piece in enumerate(pieces)}
    return Vocabulary(file.label, ids, {"spiece.model": content}, embeddings)


def _needs_sentencepiece(cause: str) -> PlanError:
    return PlanError(f"{cause}. Tokenize with the sentencepiece package, and {_no_tokenizer()}.")


def _no_tokenizer() -> str:
    """The way out of any trouble with a vocabulary, for the end of a message."""
    return f"pass {option(tokenizer='none')} for a folder without a tokenizer"
