"""What a MobileNet v2 folder's config is given, and the networks that it cannot describe."""

import json

import numpy as np
import pytest
from support import formats

import lightconv

NORM = ("gamma", "beta", "moving_mean", "moving_variance")
STAGE_SIZES = (1, 2, 3, 4, 3, 3, 1)

# The widths that Slim gives to the stem and to each stage.
WIDTHS = {
    0.25: (8, 8, 8, 8, 16, 24, 40, 80),
    0.35: (16, 8, 8, 16, 24, 32, 56, 112),
    0.5: (16, 8, 16, 16, 32, 48, 80, 160),
    0.75: (24, 16, 24, 24, 48, 72, 120, 240),
    1.0: (32, 16, 24, 32, 64, 96, 160, 320),
    1.3: (40, 24, 32, 40, 80, 128, 208, 416),
    1.4: (48, 24, 32, 48, 88, 136, 224, 448),
}


def layer(scope, shape, kernel="weights"):
    width = shape[3] if kernel == "weights" else shape[2]
    return {f"{scope}/{kernel}": shape} | {f"{scope}/BatchNorm/{leaf}": width for leaf in NORM}


def model(widths=WIDTHS[0.35], *, features=1280, classes=3, channels=3):
    inputs, *stages = widths
    shapes = layer("Conv", (3, 3, channels, inputs))
    for number, outputs in enumerate(np.repeat(stages, STAGE_SIZES)):
        scope = f"expanded_conv_{number}".removesuffix("_0")
        inner = 6 * inputs if number else inputs
        if number:
            shapes |= layer(f"{scope}/expand", (1, 1, inputs, inner))
        shapes |= layer(f"{scope}/depthwise", (3, 3, inner, 1), "depthwise_weights")
        shapes |= layer(f"{scope}/project", (1, 1, inner, outputs))
        inputs = outputs
    shapes |= layer("Conv_1", (1, 1, inputs, features))
    if classes:
        shapes["Logits/Conv2d_1c_1x1/weights"] = (1, 1, features, classes)
        shapes["Logits/Conv2d_1c_1x1/biases"] = classes
    return {f"MobilenetV2/{name}": np.zeros(shape, "float32") for name, shape in shapes.items()}


@pytest.fixture
def config_of(tmp_path):
    """Convert to a folder, and return a file of it. The notices are kept as `config_of.notices`."""

    def run(tensors, *, name="model", file="config.json", **settings):
        source = formats.bundle(tmp_path / name, tensors)
        report = lightconv.convert(source, tmp_path / "folder", recipe="mobilenet-v2", **settings)
        run.notices = "\n".join(report.notices)
        return json.loads((tmp_path / "folder" / file).read_text("utf-8"))

    return run


@pytest.fixture
def folder_refused(checkpoint, refused, out):
    return lambda tensors: refused(
        checkpoint(tensors), "--recipe", "mobilenet-v2", output=out.parent / "folder"
    )


@pytest.mark.parametrize(
    ("multiplier", "features"),
    [(0.35, 1280), (0.5, 1280), (0.75, 1280), (1.0, 1280), (1.3, 1664), (1.4, 1792)],
)
def test_the_depth_multiplier_follows_from_the_widths(config_of, multiplier, features):
    config = config_of(model(WIDTHS[multiplier], features=features))
    assert config["depth_multiplier"] == multiplier


@pytest.mark.parametrize(("features", "is_finegrained"), [(1280, True), (448, False)])
def test_the_last_layer_may_shrink_with_the_rest(config_of, features, is_finegrained):
    assert config_of(model(features=features))["finegrained_output"] is is_finegrained


def test_the_classifier_gives_the_number_of_labels(config_of):
    assert config_of(model(classes=5))["num_labels"] == 5


def test_a_backbone_is_the_bare_model(config_of):
    assert config_of(model(classes=None))["architectures"] == ["MobileNetV2Model"]


def test_an_excluded_classifier_leaves_the_bare_model(config_of):
    assert config_of(model(), exclude="*/Logits/*")["architectures"] == ["MobileNetV2Model"]


def test_grey_images_have_one_mean(config_of):
    settings = {"file": "preprocessor_config.json", "options": {"image_size": 96}}
    assert config_of(model(channels=1), **settings)["image_mean"] == [0.5]


def test_the_image_size_is_read_from_a_released_name(config_of):
    assert config_of(model(), name="mobilenet_v2_0.35_128.ckpt")["image_size"] == 128
    assert "image_size" not in config_of.notices


def test_the_option_overrules_the_name(config_of):
    config = config_of(model(), name="mobilenet_v2_0.35_128.ckpt", options={"image_size": 160})
    assert config["image_size"] == 160


def test_an_unknown_image_size_is_not_guessed(tmp_path, config_of):
    assert "image_size" not in config_of(model(), name="model.ckpt-128")
    assert not (tmp_path / "folder" / "preprocessor_config.json").exists()
    assert "image_size" in config_of.notices


def test_a_shortcut_around_the_first_block_is_refused(folder_refused):
    assert "first block's input" in folder_refused(model(WIDTHS[0.25]))


def test_widths_of_no_multiplier_are_refused(folder_refused):
    pruned = (16, 8, 8, 16, 20, 32, 56, 112)
    assert "layer.5.reduce_1x1.convolution.weight is [20," in folder_refused(model(pruned))


def test_half_a_classifier_is_refused(folder_refused):
    tensors = model()
    del tensors["MobilenetV2/Logits/Conv2d_1c_1x1/biases"]
    assert "1 tensor missing" in folder_refused(tensors)


def test_the_flag_takes_each_shadow_in_place_of_its_variable(checkpoint, convert):
    plain = model()
    shadows = {f"{name}/ExponentialMovingAverage": array + 1 for name, array in plain.items()}

    found = convert(checkpoint(plain | shadows), recipe="mobilenet-v2", ema=True)

    weights = [array for name, array in found.items() if "num_batches_tracked" not in name]
    assert len(weights) == len(plain)
    assert all((array == 1).all() for array in weights)
