"""Choosing the tensors that a recipe gets to see, and the keys that it sees them under."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from lightconv.core.catalog import Catalog
from lightconv.core.tensor import Tensor
from lightconv.errors import SourceError
from lightconv.plan import quantized, training_state
from lightconv.plan.ema import Shadows
from lightconv.plan.filters import Filter
from lightconv.plan.settings import Settings
from lightconv.recipes.model import Recipe


class Selection:
    """Applies --ema, --dequantize and the filters, and sets aside what is no weight."""

    def __init__(self, catalog: Catalog, recipe: Recipe, settings: Settings) -> None:
        self._drops_state = recipe.drops_training_state
        self.filter = Filter(settings.include, settings.exclude)
        if recipe.knows_layers or recipe.mapper:
            catalog.describe()
        elif self.filter.needs_layer_names(catalog.tensors):
            with suppress(SourceError):  # The glob is then reported as matching nothing.
                catalog.name_layers()

        self.shadows = Shadows(catalog.tensors, catalog.label, settings.ema, catalog.object_graph)
        self.dequantizes = (
            recipe.dequantizes if settings.dequantize is None else settings.dequantize
        )
        self.quantized = quantized.Quantized(self.shadows.tensors, wanted=self.dequantizes)
        self.tensors = self.quantized.tensors
        """By key, every tensor that filters see."""
        if self.filter.needs_layer_names(self.tensors):
            self.filter.see_layer_names(self.tensors)

        self.state: dict[str, str] = {}
        """The keys that are training state, each with what kind."""
        if self._drops_state or settings.ema:
            self.state = training_state.find(catalog.tensors, catalog.object_graph)
        if settings.ema:
            # A slot's variable may be there only now, and an optimizer's only slots may be gone.
            self.state |= training_state.find(self.shadows.tensors, catalog.object_graph)

        self.dropped = dict(catalog.skipped)
        """By stored name, with the reason."""
        self.dropped |= dict.fromkeys(self.shadows.replaced, "replaced by its EMA shadow")
        self.unread: dict[str, str] = {}
        """Weights that cannot be written and that the user has not given up, with the reason."""
        for name, unread in catalog.unread.items():
            is_wanted = settings.unmatched != "drop" and self.filter.wants(name, unread)
            (self.unread if is_wanted else self.dropped)[name] = unread.reason
        self.weights = self.quantized.usable(self._set_aside(), self.filter, catalog.label)
        """By key, what the recipe may look at. That includes what a filter leaves unwritten."""

    def _set_aside(self) -> Mapping[str, Tensor]:
        others = set()
        has_globs = self.filter.has_globs
        for key, tensor in self.tensors.items():
            if reason := self._why_no_weight(key, tensor):
                others.add(key)
            elif has_globs:
                reason = self.filter.rejection(key)
            if reason:
                self.dropped[tensor.name] = reason
        if not others:
            return self.tensors  # A copy would cost memory for each tensor.
        return {key: tensor for key, tensor in self.tensors.items() if key not in others}

    def _why_no_weight(self, key: str, tensor: Tensor) -> str | None:
        if not tensor.dtype.is_numeric:
            return f"{tensor.dtype.name}, not a number"
        if key in self.quantized.ranges:
            return quantized.RANGE
        if not self._drops_state:
            return None
        if tensor.is_operand:
            return "operation constant"
        return self.state.get(key)
