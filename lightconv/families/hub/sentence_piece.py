"""Reading the pieces of a SentencePiece `.model` file, which is a protobuf message."""

from __future__ import annotations

from dataclasses import dataclass

from lightconv.core.blob import Blob, Block
from lightconv.core.text import decode_name
from lightconv.errors import DamagedError, SourceError
from lightconv.families.hub.facts import Facts
from lightconv.families.hub.shipped import read_bytes
from lightconv.families.hub.vocabulary import Vocabulary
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
    is_unigram: bool


def find(facts: Facts, *, embeddings: int, unknown_id: int) -> SentencePieceModel | None:
    """Return the shipped model, or None. Raises PlanError if it has more pieces than `embeddings`.

    The family's tokenizer in transformers takes any model for a unigram one whose unknown piece is
    number `unknown_id`. There is a notice for a model that differs.
    """
    file = facts.file("spiece.model", "*.model")
    if file is None:
        return None
    model = _read(file, embeddings)
    model.vocabulary.require_fit()
    if not model.is_unigram:
        facts.notices.append(
            f"{file.label} is not a unigram model, but transformers splits words as if it were. "
            "Tokenize with the sentencepiece package."
        )
    if model.vocabulary.id_of("<unk>") not in (unknown_id, None):
        facts.notices.append(
            f"transformers gives unknown characters the id {unknown_id}, which is not <unk> in "
            f"{file.label}. Tokenize with the sentencepiece package if your text has any."
        )
    return model


def _read(file: Blob, embeddings: int) -> SentencePieceModel:
    content = read_bytes(file)
    walker = Walker(Block(file, content))
    not_a_model = SourceError(
        f"{file.label} is not a SentencePiece model, or is truncated. Replace it with the model's "
        "own, or move it away."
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
    ids = {piece: number for number, piece in enumerate(pieces)}
    vocabulary = Vocabulary(label=file.label, ids=ids, embeddings=embeddings)
    return SentencePieceModel(content=content, vocabulary=vocabulary, is_unigram=is_unigram)


def _model_type(walker: Walker, trainer_spec: Field) -> int:
    field = walker.last(trainer_spec, _TRAINER_MODEL_TYPE)
    if field is None:
        return _UNIGRAM
    model_type, _ = walker.varint(field.start)
    return model_type
