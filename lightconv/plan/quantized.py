"""What becomes of quantized tensors: floats, or their integers with the scales beside them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from lightconv.core.dtypes import BY_NAME, encode
from lightconv.core.expression import Unfit, dequantize, literal, sources, stored
from lightconv.core.quantization import ScaleAndMinimum, ZeroPoint
from lightconv.core.spelling import flag
from lightconv.core.tensor import Tensor
from lightconv.core.text import count, examples, quote
from lightconv.errors import PlanError
from lightconv.plan.filters import Filter
from lightconv.recipes.mapper import Output

RANGE = "the range of a quantized tensor"
SCALES = "what a quantized tensor's integers stand for"
"""The origin of the outputs that are written beside one."""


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

    def usable(
        self, weights: Mapping[str, Tensor], filter: Filter, label: str
    ) -> Mapping[str, Tensor]:
        """`weights`, without those that are to be dequantized and cannot be.

        Raises PlanError if the filter admits such a one.
        """
        if not (self._wanted and self._tensors):
            return weights
        usable = dict(weights)
        for key, tensor in weights.items():
            try:
                if tensor.quantization:
                    dequantize(stored(tensor), tensor.quantization)
            except Unfit as problem:
                if filter.admits(key):
                    raise PlanError(
                        f"{label}: {quote(tensor.name)} cannot be dequantized: {problem}. "
                        f"{flag('exclude')} it to convert the rest."
                    ) from None
                del usable[key]
        return usable

    def scales(self, outputs: Sequence[Output]) -> list[Output]:
        """The outputs that give their meaning to the integers among `outputs`."""
        return [
            scale
            for output, tensor in self._integers(outputs)
            if not _why_bare(output, tensor)
            for scale in _scales(output.name, tensor)
        ]

    def bare(self, outputs: Sequence[Output]) -> dict[str, str]:
        """By stored name, why no scales can be written beside some integers among `outputs`."""
        reasons = {t.name: _why_bare(output, t) for output, t in self._integers(outputs)}
        return {name: reason for name, reason in reasons.items() if reason}

    def _integers(self, outputs: Sequence[Output]) -> Iterator[tuple[Output, Tensor]]:
        """Each output that reads quantized integers whose scales are no tensors of the source."""
        if self._wanted or not self._tensors:
            return
        for output in outputs:
            for tensor in sources(output.expression):
                scheme = tensor.quantization
                if scheme and not scheme.inputs and not tensor.dtype.is_float:
                    yield output, tensor

    def notices(self, written: Collection[str]) -> Iterator[str]:
        """`written` holds stored names."""
        names = [t.name for t in self._tensors if t.name in written and not t.dtype.is_float]
        if names and not self._wanted:
            yield (
                f"Wrote {count(len(names), 'quantized tensor')} as stored, with their scales: "
                f"{examples(names)}. Pass {flag('dequantize', True)} to get their values as "
                "float32."
            )


def _why_bare(output: Output, tensor: Tensor) -> str | None:
    scheme = tensor.quantization
    if not isinstance(scheme, ZeroPoint | ScaleAndMinimum):
        return "its scales cannot be read"
    if output.expression != stored(tensor):
        return (
            f"a rule changes it, so its scales would no longer fit; pass {flag('dequantize', True)}"
        )
    try:
        dequantize(output.expression, scheme)
    except Unfit as problem:
        return str(problem)
    return None


def _scales(name: str, tensor: Tensor) -> Iterator[Output]:
    """Each in the type that its format stores, and in a shape that broadcasts over the tensor."""
    scheme = tensor.quantization
    parts: list[tuple[str, str, Sequence[float]]] = []
    match scheme:
        case ZeroPoint(scales=scales, zero_points=zero_points):
            parts = [("scale", "float32", scales), ("zero_point", "int64", zero_points)]
        case ScaleAndMinimum(scale=scale, minimum=minimum):
            parts = [("scale", "float64", [scale]), ("min", "float64", [minimum])]
    for leaf, dtype_name, numbers in parts:
        shape = []
        if scheme and scheme.axis is not None and len(numbers) > 1:
            shape = [1] * len(tensor.shape)
            shape[scheme.axis] = len(numbers)
        dtype = BY_NAME[dtype_name]
        data = b"".join(encode(number, dtype) for number in numbers)
        yield Output(f"{name}.{leaf}", literal(data, dtype, shape), SCALES)
