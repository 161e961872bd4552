"""A vocabulary's tokens, and which of them are special."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lightconv.core.spelling import option
from lightconv.errors import PlanError
from lightconv.families.pretrained.facts import Facts
from lightconv.families.pretrained.model import Config

WITH_SEGMENTS: Config = {"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]}
"""The setting for a tokenizer class that would otherwise leave the segments out."""

# For each role, the spellings in use, with BERT's first.
_SPELLINGS = {
    "unk": ("[UNK]", "<unk>", "<UNK>", "[unk]"),
    "pad": ("[PAD]", "<pad>", "<PAD>", "[pad]"),
    "cls": ("[CLS]", "<cls>", "<CLS>", "[cls]", "<s>"),
    "sep": ("[SEP]", "<sep>", "<SEP>", "[sep]", "</s>"),
    "mask": ("[MASK]", "<mask>", "<MASK>", "[mask]"),
}


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """The tokens of one file, for a model that has `embeddings` rows to look them up in."""

    label: str
    ids: Mapping[str, int]
    embeddings: int

    @property
    def spare_ids(self) -> int:
        """How many embeddings come after the last token's. Negative if there are too few."""
        return self.embeddings - max(self.ids.values(), default=-1) - 1

    def id_of(self, token: str | None) -> int | None:
        """The token's id, or None if there is no such token."""
        return None if token is None else self.ids.get(token)

    def require_fit(self) -> None:
        """Raise PlanError if any token has no embedding."""
        if self.spare_ids < 0:
            size = self.embeddings - self.spare_ids
            raise PlanError(
                f"{self.label} contradicts the checkpoint: it has {size:,} tokens, and there are "
                f"embeddings for {self.embeddings:,}. {_remedy()}"
            )

    def require(self, *tokens: str) -> None:
        """Raise PlanError if any of these tokens is absent."""
        absent = [token for token in tokens if token not in self.ids]
        if absent:
            raise PlanError(
                f"{self.label} has no {' and no '.join(absent)}, without which the tokenizer does "
                f"not work. {_remedy()}"
            )


def special_tokens(
    vocabulary: Vocabulary, *, framing: Sequence[str] = (), optional: Sequence[str]
) -> dict[str, str | None]:
    """Return the settings for `unk_token` and these roles, as the vocabulary spells them.

    transformers appends any special token that a vocabulary lacks, with an id that the model never
    saw. An absent `optional` token is therefore set to None. Raises PlanError for any other.
    """
    needed = ("unk", *framing)
    found = {role: _spelling(vocabulary, role) for role in (*needed, *optional)}
    vocabulary.require(*(_SPELLINGS[role][0] for role in needed if found[role] is None))
    return {f"{role}_token": token for role, token in found.items()}


def is_uncased(facts: Facts, vocabulary: Vocabulary) -> bool:
    """Whether text is to be lower-cased: as the option says, or else as the tokens show."""
    if chosen := facts.option("do_lower_case"):
        return chosen == "true"
    words = [token for token in vocabulary.ids if token[:1] + token[-1:] not in ("[]", "<>")]
    capitalised = sum(word != word.lower() for word in words)
    if 0 < capitalised < min(100, len(words) / 100):
        raise PlanError(
            f"{vocabulary.label} has capitals in only {capitalised} tokens, so it may be cased or "
            f"not. Pass {option(do_lower_case='true')}, which is usual with so few, or "
            f"{option(do_lower_case='false')}.",
            {"options": ["do_lower_case"]},
        )
    return capitalised == 0


def no_tokenizer() -> str:
    """The way out of any trouble with a vocabulary, for the end of a message."""
    return f"pass {option(tokenizer='none')} for a folder without a tokenizer"


def _remedy() -> str:
    return f"Put the right vocabulary beside the checkpoint, or {no_tokenizer()}."


def _spelling(vocabulary: Vocabulary, role: str) -> str | None:
    return next((token for token in _SPELLINGS[role] if token in vocabulary.ids), None)
