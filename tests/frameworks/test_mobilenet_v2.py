"""Random MobileNet v2 models, from a TensorFlow checkpoint to equal outputs in transformers."""

import numpy as np
import pytest
import tensorflow as tf
import torch
import transformers as hf
import vision_originals
from originals import save_tensors
from PIL import Image

import lightconv

PIXELS = torch.from_numpy(vision_originals.IMAGES).permute(0, 3, 1, 2)


def converted(variables, prefix):
    save_tensors(variables, prefix)
    folder = prefix.parent / "folder"
    lightconv.convert(prefix, folder, recipe="mobilenet-v2")
    return folder


def loaded(auto_class, folder):
    model, loading = auto_class.from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values()), loading
    return model


@pytest.mark.parametrize(
    ("multiplier", "keeps_last_width"), [(0.35, True), (0.75, False), (1.4, True)]
)
def test_a_classifier_gives_equal_logits(tmp_path, multiplier, keeps_last_width):
    variables, expected = vision_originals.mobilenet_v2(
        multiplier, classes=7, keeps_last_width=keeps_last_width
    )
    model = loaded(hf.AutoModelForImageClassification, converted(variables, tmp_path / "model"))

    with torch.no_grad():
        np.testing.assert_allclose(model(PIXELS).logits, expected, atol=1e-4)


def test_a_backbone_gives_equal_features(tmp_path):
    variables, expected = vision_originals.mobilenet_v2(0.5, classes=None)
    model = loaded(hf.AutoModel, converted(variables, tmp_path / "model"))

    with torch.no_grad():
        np.testing.assert_allclose(model(PIXELS).pooler_output, expected, atol=1e-3)


def test_the_image_processor_crops_and_scales_as_slim_does(tmp_path):
    variables, _ = vision_originals.mobilenet_v2(0.35, classes=None)
    folder = converted(variables, tmp_path / "mobilenet_v2_0.35_96.ckpt")
    # A smooth image, because Pillow antialiases and TensorFlow does not.
    rows, columns = np.mgrid[:160, :240]
    image = np.stack([rows, columns, 255 - columns], axis=-1).astype("uint8")
    middle = tf.image.central_crop(image / 255, 0.875)
    expected = tf.image.resize(middle, (96, 96)) * 2 - 1

    processor = hf.AutoImageProcessor.from_pretrained(folder)
    (found,) = processor(Image.fromarray(image)).pixel_values

    np.testing.assert_allclose(np.transpose(found, (1, 2, 0)), expected, atol=0.02)
