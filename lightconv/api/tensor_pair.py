"""How two numeric tensors differ, as stored and in what their integers stand for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod

from lightconv.api.listing import is_readable
from lightconv.api.reports import Changed
from lightconv.core.catalog import Catalog
from lightconv.core.expression import Unfit, dequantize, stored
from lightconv.core.nodes import Expr
from lightconv.core.scalars import is_integer
from lightconv.core.tensor import Tensor
from lightconv.core.text import quote
from lightconv.engine.comparison import Comparison, Tolerance
from lightconv.plan.quantized import Quantized
from lightconv.recipes.mapper import Output


class TensorPair:
    """Two tensors. Run the jobs of its `comparisons`, and it tells how they differ."""

    def __init__(
        self, first: Tensor, second: Tensor, catalogs: Sequence[Catalog], tolerance: Tolerance
    ) -> None:
        self.first, self.second = first, second
        self._is_exact = tolerance == Tolerance()
        self.doubt = ""
        """Why the two may differ even if no comparison says so."""
        self.scales: dict[str, Comparison | None] = {}
        """Where one side keeps scales as tensors, each by its name. None if it does not fit."""
        self._values: Comparison | None = None
        self._integers: Comparison | None = None
        if first.shape != second.shape:
            return

        as_stored = Comparison(stored(first), stored(second), tolerance)
        self._values = as_stored
        if not (_is_scaled(first) or _is_scaled(second)):
            return
        try:
            real_values = Comparison(_real_values(first), _real_values(second), tolerance)
        except Unfit as problem:
            schemes = filter(None, [first.quantization, second.quantization])
            if not all(scheme.inputs for scheme in schemes):  # Those are compared as tensors.
                self.doubt = f"its integers agree, but {problem}"
            return
        if _is_bare(first) or _is_bare(second):
            scaled, beside = (second, catalogs[0]) if _is_bare(first) else (first, catalogs[1])
            self.scales = _compare_scales(scaled, beside)
            return
        self._values = real_values
        if self._is_exact and _is_scaled(first) and _is_scaled(second):
            self._integers = as_stored

    @property
    def comparisons(self) -> list[Comparison]:
        return list(filter(None, [self._values, self._integers, *self.scales.values()]))

    def change(self) -> Changed | None:
        reasons = list(self._reasons())
        if not reasons:
            return None
        return Changed(
            name=self.first.name,
            reason="; ".join(reasons),
            largest=self._values.largest if self._values else None,
            aliases=self.first.aliases,
        )

    def _reasons(self) -> Iterator[str]:
        first, second, size = self.first, self.second, prod(self.first.shape)
        if first.dtype != second.dtype and self._is_exact:
            yield f"dtype {first.dtype.name} against {second.dtype.name}"
        if self._values is None:
            yield f"shape {list(first.shape)} against {list(second.shape)}"
        elif self._values.differing:
            yield f"{self._values.differing:,} of {size:,} values"
            if self._integers and not self._integers.differing:
                yield "equal integers, with other scales or zero points"
        elif self._integers and self._integers.differing:
            yield f"{self._integers.differing:,} of {size:,} integers, which stand for equal values"
        for name, comparison in self.scales.items():
            if comparison is None or comparison.differing:
                yield f"only one is quantized, and {quote(name)} does not make up for that"


def _is_scaled(tensor: Tensor) -> bool:
    """Whether it holds integers that stand for other values."""
    return tensor.quantization is not None and not tensor.dtype.is_float


def _is_bare(tensor: Tensor) -> bool:
    """Whether it holds integers of which its file says nothing more."""
    return tensor.quantization is None and is_integer(tensor.dtype)


def _real_values(tensor: Tensor) -> Expr:
    """Raises Unfit if it is quantized in a way that cannot be worked out."""
    if tensor.quantization and _is_scaled(tensor):
        return dequantize(stored(tensor), tensor.quantization)
    return stored(tensor)


def _compare_scales(scaled: Tensor, beside: Catalog) -> dict[str, Comparison | None]:
    """The scales that a conversion writes for `scaled`, against their namesakes in `beside`."""
    written = Output(scaled.name, stored(scaled), "")
    comparisons: dict[str, Comparison | None] = {}
    for scale in Quantized({scaled.name: scaled}, wanted=False).scales([written]):
        namesake = beside.tensors.get(scale.name)
        comparisons[scale.name] = None
        if namesake and is_readable(namesake) and namesake.shape == scale.shape:
            comparisons[scale.name] = Comparison(scale.expression, stored(namesake), Tolerance())
    return comparisons
