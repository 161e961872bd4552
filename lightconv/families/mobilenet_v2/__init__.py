"""The config and image processor of Slim's MobileNet v2, whose widths tell its multiplier."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from lightconv.core.spelling import option
from lightconv.families.pretrained.facts import Config, Facts, FolderFiles, no_class_error, positive
from lightconv.families.pretrained.shapes import Shapes, linear
from lightconv.families.pretrained.shipped import json_file
from lightconv.torch.layouts import NORM_LEAVES

_FIRST_KERNEL = "mobilenet_v2.conv_stem.first_conv.convolution.weight"
_WIDEST_BLOCK_KERNEL = "mobilenet_v2.layer.15.reduce_1x1.convolution.weight"

# With a multiplier of one.
_STEM = 32
_BLOCKS = (16, 24, 24, 32, 32, 32, 64, 64, 64, 64, 96, 96, 96, 160, 160, 160, 320)
_FEATURES = 1280

_EXPANSION = 6

_SIZE_IN_NAME = re.compile(r"mobilenet_v2_\d\.\d+_([1-9]\d{1,3})(?!\d)")
_CENTRAL_FRACTION = 0.875
_BILINEAR = 2


def files(facts: Facts) -> FolderFiles:
    """The folder's files. Raises PlanError if transformers cannot build this network."""
    channels = facts.shape(_FIRST_KERNEL, rank=4)[1]
    widest_block = facts.shape(_WIDEST_BLOCK_KERNEL, rank=4)[0]
    widths = _best_fit(facts.shapes, channels=channels, widest_block=widest_block)
    shapes = widths.shapes(channels)
    config: Config = {
        "model_type": "mobilenet_v2",
        "architectures": ["MobileNetV2Model"],
        "num_channels": channels,
        "depth_multiplier": widths.depth_multiplier,
        "finegrained_output": widths.finegrained_output,
        "hidden_act": "relu6",
        "layer_norm_eps": 0.001,
        "tf_padding": True,
        # The default of transformers, 0.8, is the share that Slim keeps.
        "classifier_dropout_prob": 0.2,
    }
    if facts.has("classifier.weight"):
        labels = facts.rows("classifier.weight")
        config |= {"architectures": ["MobileNetV2ForImageClassification"], "num_labels": labels}
        shapes |= linear("classifier", inputs=widths.features, outputs=labels)

    facts.require_shapes(shapes)
    if widths.first_block_keeps_width:
        raise no_class_error(
            f"with a depth multiplier of {widths.depth_multiplier}, Slim adds the first block's "
            "input to its output. transformers never does, so the folder would compute other "
            "outputs"
        )
    contents = {}
    if image_size := _image_size(facts):
        config["image_size"] = image_size
        contents["preprocessor_config.json"] = json_file(_image_processor(image_size, channels))
    else:
        facts.notices.append(
            "Nothing tells the size of the images, so the folder has no image processor. For one, "
            f"pass {option(image_size=224)}, which is the usual size, or the model's own."
        )
    return FolderFiles(files={"config.json": json_file(config), **contents}, notices=facts.notices)


def _image_size(facts: Facts) -> int | None:
    """No tensor depends on it, but the released files are named as mobilenet_v2_1.0_224."""
    if given := facts.option("image_size"):
        return positive("image_size", given)
    sizes = _SIZE_IN_NAME.findall(facts.source.label)
    return int(sizes[-1]) if sizes else None


def _image_processor(image_size: int, channels: int) -> Config:
    """Slim evaluates the middle of each side, squeezed into a square and scaled to [-1, 1]."""
    uncropped = round(image_size / _CENTRAL_FRACTION)
    return {
        "image_processor_type": "MobileNetV2ImageProcessor",
        "do_resize": True,
        "size": {"height": uncropped, "width": uncropped},
        "resample": _BILINEAR,
        "do_center_crop": True,
        "crop_size": {"height": image_size, "width": image_size},
        "do_rescale": True,
        "rescale_factor": 1 / 255,
        "do_normalize": True,
        "image_mean": [0.5] * channels,
        "image_std": [0.5] * channels,
    }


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


def _best_fit(shapes: Shapes, *, channels: int, widest_block: int) -> Widths:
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
    return shapes | {f"{layer}.normalization.{leaf}": (outputs,) for leaf in NORM_LEAVES.values()}
