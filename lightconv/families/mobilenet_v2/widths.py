"""The widths of MobileNet v2's layers, and the depth multiplier that gives them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from lightconv.families.pretrained.model import Shapes

FIRST_KERNEL = "mobilenet_v2.conv_stem.first_conv.convolution.weight"
WIDEST_BLOCK_KERNEL = "mobilenet_v2.layer.15.reduce_1x1.convolution.weight"

# With a multiplier of one.
_STEM = 32
_BLOCKS = (16, 24, 24, 32, 32, 32, 64, 64, 64, 64, 96, 96, 96, 160, 160, 160, 320)
_FEATURES = 1280

_EXPANSION = 6
_NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")


@dataclass(frozen=True, kw_only=True)
class Widths:
    """The backbone that transformers builds from these two entries of a config."""

    depth_multiplier: float
    finegrained_output: bool
    """Whether a multiplier below one spares the last convolution."""

    @property
    def features(self) -> int:
        """The width of the last convolution, which the classifier reads."""
        is_spared = self.finegrained_output and self.depth_multiplier < 1
        return _FEATURES if is_spared else self._scaled(_FEATURES)

    @property
    def first_block_keeps_width(self) -> bool:
        """Whether the first block's output is as wide as its input."""
        return self._scaled(_STEM) == self._scaled(_BLOCKS[0])

    def shapes(self, channels: int) -> Shapes:
        """Every tensor of the backbone, for images with this many channels."""
        stem = self._scaled(_STEM)
        blocks = [self._scaled(width) for width in _BLOCKS]
        shapes = _conv("conv_stem.first_conv", inputs=channels, outputs=stem, size=3)
        shapes |= _conv("conv_stem.conv_3x3", inputs=1, outputs=stem, size=3)
        shapes |= _conv("conv_stem.reduce_1x1", inputs=stem, outputs=blocks[0])
        for number, outputs in enumerate(blocks[1:]):
            inputs = blocks[number]
            inner = _EXPANSION * inputs
            shapes |= _conv(f"layer.{number}.expand_1x1", inputs=inputs, outputs=inner)
            shapes |= _conv(f"layer.{number}.conv_3x3", inputs=1, outputs=inner, size=3)
            shapes |= _conv(f"layer.{number}.reduce_1x1", inputs=inner, outputs=outputs)
        return shapes | _conv("conv_1x1", inputs=blocks[-1], outputs=self.features)

    def _scaled(self, width: int) -> int:
        """Round to a multiple of eight, and never down by more than a tenth."""
        wanted = round(width * self.depth_multiplier)
        nearest = max(8, (wanted + 4) // 8 * 8)
        return nearest + 8 if nearest < 0.9 * wanted else nearest


def best_fit(shapes: Shapes, *, channels: int, widest_block: int) -> Widths:
    """The widths that contradict the fewest of `shapes`. The roundest multiplier wins a tie."""

    def contradictions(widths: Widths) -> int:
        expected = widths.shapes(channels)
        return sum(shapes.get(name, shape) != shape for name, shape in expected.items())

    candidates = [
        Widths(depth_multiplier=multiplier, finegrained_output=is_finegrained)
        for multiplier in _multipliers_near(widest_block / _BLOCKS[-1])
        for is_finegrained in (True, False)
    ]
    return min(candidates, key=contradictions)


def _multipliers_near(estimate: float) -> Iterator[float]:
    """The positive ones that rounding could have turned into `estimate`, the roundest first."""
    thousandths = round(estimate * 1000)
    nearby = range(max(1, thousandths - 25), thousandths + 26)
    for step in (50, 10, 1):
        yield from (number / 1000 for number in nearby if number % step == 0)


def _conv(name: str, *, inputs: int, outputs: int, size: int = 1) -> Shapes:
    """The tensors of a convolution and its batch norm."""
    layer = f"mobilenet_v2.{name}"
    shapes: Shapes = {f"{layer}.convolution.weight": (outputs, inputs, size, size)}
    return shapes | {f"{layer}.normalization.{leaf}": (outputs,) for leaf in _NORM_TENSORS}
