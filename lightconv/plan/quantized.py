"""What becomes of quantized tensors, with `--dequantize` and without it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from lightconv.core.catalog import Catalog
from lightconv.core.expression import Unfit, dequantize, stored
from lightconv.core.tensor import Tensor
from lightconv.core.text import count, examples, quote
from lightconv.errors import PlanError
from lightconv.plan.filters import Filter
from lightconv.recipes.model import Recipe

RANGE = "the range of a quantized tensor"


class Quantized:
    """The quantized ones among `tensors`, which are dequantized if that is `wanted`."""

    def __init__(self, tensors: Mapping[str, Tensor], *, wanted: bool) -> None:
        self._wanted = wanted
        self._tensors = [tensor for tensor in tensors.values() if tensor.quantization]
        self.ranges: set[str] = set()
        """The stored tensors that dequantizing uses up."""
        self.tensors = tensors
        """By key. A graph's dequantized tensor has the name of its `Dequantize` node."""
        if wanted and self._tensors:
            self._rename()

    def _rename(self) -> None:
        renamed = {}
        for key, tensor in self.tensors.items():
            scheme = tensor.quantization
            if scheme:
                self.ranges.update(scheme.inputs)
            renamed[scheme.name if scheme and scheme.name else key] = tensor
        self.tensors = renamed

    def require_sound(self, weights: Mapping[str, Tensor], filter: Filter, label: str) -> None:
        """Raise PlanError if any of `weights` is to be dequantized, and cannot be."""
        if not self._wanted:
            return
        for key in filter.admitted(weights):
            tensor = weights[key]
            try:
                if tensor.quantization:
                    dequantize(stored(tensor), tensor.quantization)
            except Unfit as problem:
                raise PlanError(
                    f"{label}: {quote(tensor.name)} cannot be dequantized: {problem}. "
                    "--exclude it, or leave out --dequantize."
                ) from None

    def refused(self, recipe: Recipe, catalog: Catalog) -> list[str]:
        """The stored names of the integers that this recipe would pass off as weights."""
        is_general = set(recipe.ancestors) <= {"raw", "weights"} and not recipe.knows_layers
        # In a frozen graph, the scales are tensors too, and are written beside the integers.
        if self._wanted or is_general or catalog.format == "graphdef":
            return []
        return [tensor.name for tensor in self._tensors if not tensor.dtype.is_float]

    def notices(self, written: Collection[str]) -> Iterator[str]:
        """`written` holds stored names."""
        names = [tensor.name for tensor in self._tensors if tensor.name in written]
        if self._wanted and not self._tensors:
            yield "No tensor is quantized, so --dequantize changes nothing."
        elif names and not self._wanted:
            yield (
                f"Wrote {count(len(names), 'quantized tensor')} as stored: {examples(names)}. "
                "Pass --dequantize to get their values as float32."
            )
