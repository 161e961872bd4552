"""The tensors that transformers' RoFormer has, and a checkpoint does not store."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lightconv.core import limits
from lightconv.core.expression import fill
from lightconv.core.spelling import option
from lightconv.core.text import quote
from lightconv.families.pretrained.facts import positive
from lightconv.families.roformer import positions
from lightconv.recipes.mapper import Decision, Output, Question, Weights

_WORDS = "bert/embeddings/word_embeddings"
_SEGMENTS = "bert/embeddings/token_type_embeddings"
_QUERY_BIAS = "bert/encoder/layer_0/attention/self/query/bias"
_FLOAT32_SIZE = 4


class Constants:
    """Supplies the table of rotations, and empty segments for a causal model."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._scope = weights.scope

    def map(self, left: Sequence[str]) -> Iterator[Decision]:
        tensors = self._weights.tensors
        if self._scope + _WORDS in tensors and self._scope + _QUERY_BIAS in tensors:
            yield from self._segments()
            yield from self._rotations()

    def _segments(self) -> Iterator[Decision]:
        if self._scope + _SEGMENTS in self._weights.tensors:
            return
        if "RoFormerForCausalLM" not in self._weights.options.get("architecture", ()):
            yield Question(
                "architecture",
                f"There is no {quote(self._scope + _SEGMENTS)}. That is usual for a causal model "
                f"(roformer-gpt): for one, pass {option(architecture='RoFormerForCausalLM')}.",
            )
            return
        words = self._weights.value(self._scope + _WORDS)
        zeros = fill(0, words.dtype, (2, *words.shape[1:]))
        yield Output("roformer.embeddings.token_type_embeddings.weight", zeros, "roformer")

    def _rotations(self) -> Iterator[Output]:
        """Without the number of heads there is no table, and transformers computes its own."""
        settings = positions.shipped_settings(self._weights.catalog)
        settings |= {key: values[0] for key, values in self._weights.options.items() if values}
        if settings.get("num_attention_heads") is None:
            return
        query_bias = self._weights.value(self._scope + _QUERY_BIAS)
        width = query_bias.size
        heads = positive("num_attention_heads", str(settings["num_attention_heads"]), width)
        key = "max_position_embeddings"
        length = positive(key, str(settings.get(key) or positions.USUAL_LENGTH))
        limits.SIDE_FILE.check(length * width // heads * _FLOAT32_SIZE, f"{key}={length}")
        table = positions.table(length=length, head_width=width // heads)
        yield Output(positions.TABLE, table, "roformer: sines and cosines")


mapper = Constants
