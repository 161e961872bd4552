"""A Normalization layer between a Flatten and a dense layer."""

import numpy as np
import pytest
from support import keras_files
from support.keras_files import layer, model


@pytest.mark.parametrize("part", ["mean", "variance"])
def test_its_statistics_follow_the_order_of_the_features(tmp_path, convert, part):
    entry = model(
        "net",
        layer("InputLayer", "image", batch_input_shape=[None, 2, 2, 3]),
        layer("Flatten", "flat"),
        layer("Normalization", "norm"),
        layer("Dense", "fc"),
    )
    layers = {
        "norm": {"mean:0": (12,), "variance:0": (12,), "count:0": ()},
        "fc": {"fc/kernel:0": (12, 2)},
    }
    path = keras_files.legacy(tmp_path / "a.h5", layers, entry)
    stored = keras_files.datasets(path)[f"model_weights/norm/{part}:0"]
    found = convert(path, recipe="torch", options={"flatten": "channels_first"})
    np.testing.assert_array_equal(found[f"norm.{part}"], stored.reshape(4, 3).T.ravel())
