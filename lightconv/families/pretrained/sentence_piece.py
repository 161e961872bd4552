"""Reading the pieces of a SentencePiece `.model` file, which is a protobuf message."""

from __future__ import annotations

from dataclasses import dataclass

from lightconv.core.blob import Blob, Block
from lightconv.core.text import decode_name
from lightconv.errors import DamagedError, PlanError, SourceError
from lightconv.families.pretrained.facts import Facts
from lightconv.families.pretrained.shipped import read_bytes
from lightconv.families.pretrained.vocabulary import Vocabulary, no_tokenizer
from lightconv.formats.tensorflow.wire import Field, Walker, message_at

# Numbers in sentencepiece_model.proto.
_MODEL_PIECES = 1
_MODEL_TRAINER_SPEC = 2
_PIECE_TEXT = 1
_TRAINER_MODEL_TYPE = 3
_UNIGRAM = 1


@dataclass(frozen=True, kw_only=True)
class SentencePieceModel:
    """A `.model` file, with what a tokenizer's settings depend on."""

    content: bytes
    vocabulary: Vocabulary

    def require_unknown_at(self, number: int) -> None:
        """Raise PlanError unless `<unk>` has the id that the family's tokenizer is built with."""
        found = self.vocabulary.id_of("<unk>")
        if found not in (number, None):
            raise PlanError(
                f"{self.vocabulary.label} has <unk> at {found}, and transformers would give "
                f"unknown characters the id {number}. {_remedy()}"
            )


def find(facts: Facts, *, embeddings: int) -> SentencePieceModel | None:
    """Return the shipped model, or None.

    Raises PlanError if it has more pieces than `embeddings`, or is not a unigram model.
    """
    file = facts.vocabulary_file("spiece.model", "*.model")
    if file is None:
        return None
    model = _read(file, embeddings)
    model.vocabulary.require_fit()
    return model


def _read(file: Blob, embeddings: int) -> SentencePieceModel:
    content = read_bytes(file)
    walker = Walker(Block(file, content))
    not_a_model = SourceError(
        f"{file.label} is not a SentencePiece model, or is truncated. Replace it with the model's "
        f"own, or {no_tokenizer()}."
    )
    pieces = []
    is_unigram = True
    try:
        for field in walker.fields(message_at(0, len(content))):
            if field.number == _MODEL_PIECES:
                pieces.append(decode_name(walker.name(walker.last(field, _PIECE_TEXT))))
            elif field.number == _MODEL_TRAINER_SPEC:
                is_unigram = _model_type(walker, field) == _UNIGRAM
    except DamagedError:
        raise not_a_model from None
    if not pieces:
        raise not_a_model
    if not is_unigram:
        raise PlanError(
            f"{file.label} is not a unigram model, but transformers would split words as if it "
            f"were. {_remedy()}"
        )
    ids = {piece: number for number, piece in enumerate(pieces)}
    vocabulary = Vocabulary(label=file.label, ids=ids, embeddings=embeddings)
    return SentencePieceModel(content=content, vocabulary=vocabulary)


def _remedy() -> str:
    return f"Tokenize with the sentencepiece package, and {no_tokenizer()}."


def _model_type(walker: Walker, trainer_spec: Field) -> int:
    field = walker.last(trainer_spec, _TRAINER_MODEL_TYPE)
    if field is None:
        return _UNIGRAM
    model_type, _ = walker.varint(field.start)
    return model_type
