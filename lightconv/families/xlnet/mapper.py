"""The tensors that XLNet stores once for all its layers, and transformers in each layer."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from lightconv.core.expression import Expr, Unfit, cut, fill, reshape
from lightconv.recipes.mapper import Decision, Misfit, Missing, Output, Weights

# Each with the rank that it has in one layer.
_SHARED = {"r_w_bias": 2, "r_r_bias": 2, "r_s_bias": 2, "seg_embed": 3}
_ORIGIN = "xlnet: one for each layer"


class SharedTensors:
    """Deals the shared tensors out, and supplies the mask's embedding if training left it out."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._scope = f"{weights.scope}model/transformer/"
        layer = re.compile(rf"{re.escape(self._scope)}layer_(\d+)/")
        self._layers = len({found[1] for found in map(layer.match, weights.tensors) if found})

    def map(self, left: Sequence[str]) -> Iterator[Decision]:
        if not self._layers:
            return
        for name, rank in _SHARED.items():
            key = self._scope + name
            if key not in self._weights.tensors:
                yield Missing(key)
            elif key in left:
                try:
                    values = self._by_layer(self._weights.value(key), rank)
                except Unfit as problem:
                    yield Misfit((key,), str(problem))
                    continue
                for number, value in enumerate(values):
                    yield Output(f"transformer.layer.{number}.rel_attn.{name}", value, _ORIGIN)
        yield from self._mask_embedding()

    def _by_layer(self, shared: Expr, rank: int) -> list[Expr]:
        if len(shared.shape) == rank:  # With untie_r=False, every layer uses the same one.
            return [shared] * self._layers
        if len(shared.shape) != rank + 1 or shared.shape[0] != self._layers:
            raise Unfit(f"it needs one part of rank {rank} for each of {self._layers} layers")
        parts = (cut(shared, 0, number, number + 1) for number in range(self._layers))
        return [reshape(part, shared.shape[1:]) for part in parts]

    def _mask_embedding(self) -> Iterator[Output]:
        """Only pretraining uses it, but every class of transformers has it."""
        words = f"{self._scope}word_embedding/lookup_table"
        tensors = self._weights.tensors
        if words in tensors and f"{self._scope}mask_emb/mask_emb" not in tensors:
            table = self._weights.value(words)
            zeros = fill(0, table.dtype, (1, 1, *table.shape[1:]))
            yield Output("transformer.mask_emb", zeros, "xlnet: unused after fine-tuning")


mapper = SharedTensors
