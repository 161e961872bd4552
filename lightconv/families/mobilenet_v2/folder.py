"""The config and image processor of Slim's MobileNet v2."""

from __future__ import annotations

import re

from lightconv.core.spelling import option
from lightconv.errors import PlanError
from lightconv.families.mobilenet_v2.widths import FIRST_KERNEL, WIDEST_BLOCK_KERNEL, best_fit
from lightconv.families.pretrained.assembly import json_file
from lightconv.families.pretrained.facts import SINGLE_FILE, Facts, positive
from lightconv.families.pretrained.model import Config, FolderFiles
from lightconv.families.pretrained.shapes import check_shapes, linear

_SIZE_IN_NAME = re.compile(r"mobilenet_v2_\d\.\d+_([1-9]\d{1,3})(?!\d)")
_CENTRAL_FRACTION = 0.875
_BILINEAR = 2


def files(facts: Facts) -> FolderFiles:
    """The folder's files. Raises PlanError if transformers cannot build this network."""
    channels = facts.shape(FIRST_KERNEL, rank=4)[1]
    widest_block = facts.shape(WIDEST_BLOCK_KERNEL, rank=4)[0]
    widths = best_fit(facts.shapes, channels=channels, widest_block=widest_block)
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

    check_shapes(facts, shapes)
    if widths.first_block_keeps_width:
        raise PlanError(
            f"with a depth multiplier of {widths.depth_multiplier}, Slim adds the first block's "
            "input to its output. transformers never does, so the folder would compute other "
            f"outputs. For a model class of your own, {SINGLE_FILE}."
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
