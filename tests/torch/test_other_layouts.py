"""Sources that are not laid out as TensorFlow's are, and layers with one value for a channel."""

import numpy as np
import pytest
from support import formats, keras_files
from support.arrays import assert_same, filled, values
from support.keras_files import layer

from lightconv.core.role import Role, Use


@pytest.mark.parametrize(
    ("use", "shape", "axes"),
    [
        (Use.DENSE, (3, 3), (0, 1)),
        (Use.CONVOLUTION, (5, 2, 3, 4), (0, 3, 1, 2)),
        (Use.TRANSPOSED_CONVOLUTION, (5, 2, 3, 4), (3, 0, 1, 2)),
        (Use.DEPTHWISE, (1, 2, 3, 4), (3, 0, 1, 2)),
    ],
)
def test_kernels_with_their_outputs_first(checkpoint, monkeypatch, convert, use, shape, axes):
    def give_role(catalog, source):
        role = Role(use=use, outputs_first=True)
        catalog.tensors["k"] = catalog.tensors["k"]._replace(role=role)

    monkeypatch.setattr("lightconv.formats.tensorflow.annotation.trace_checkpoint", give_role)
    stored = values(shape)
    assert_same(convert(checkpoint({"k": stored}), recipe="torch"), {"k": stored.transpose(axes)})


def test_pytorchs_tensors_are_not_transposed_again(tmp_path, convert):
    stored = filled({"fc.weight": (3, 3), "fc.bias": 3, "blur.kernel": (3, 3), "weights": (2, 2)})
    source = formats.safetensors(tmp_path / "model.safetensors", stored)
    assert_same(convert(source, recipe="torch"), stored)


def test_tensorflows_names_in_a_safetensors_file_are_converted(tmp_path, convert):
    stored = filled({"fc/kernel": (3, 3), "head.weight": (3, 3)})
    source = formats.safetensors(tmp_path / "model.safetensors", stored)
    expected = {"fc.weight": stored["fc/kernel"].T, "head.weight": stored["head.weight"]}
    assert_same(convert(source, recipe="torch"), expected)


def test_flax_leaves(tmp_path, convert):
    stored = filled({"norm/scale": 4, "norm/bias": 4, "words/embedding": (4, 4)})
    expected = dict(zip(["norm.weight", "norm.bias", "words.weight"], stored.values(), strict=True))
    assert_same(convert(keras_files.plain(tmp_path / "w.h5", stored), recipe="torch"), expected)


def test_theanos_kernels_are_flipped(tmp_path, convert):
    config = keras_files.model("net", layer("Conv2D", "c"))
    variables = {"c": {"c/kernel:0": (3, 2, 4, 5)}}
    source = keras_files.legacy(tmp_path / "m.h5", variables, config, backend="theano")
    stored = values((3, 2, 4, 5), seed="c/kernel:0")
    expected = {"c.weight": stored[::-1, ::-1].transpose(3, 2, 0, 1)}
    assert_same(convert(source, recipe="torch"), expected)


@pytest.mark.parametrize("shape", [(1, 1, 4), (4, 1, 1), (1, 1, 1)])
def test_a_prelu_with_a_slope_for_each_channel(checkpoint, convert, shape):
    slopes = values(shape)
    found = convert(checkpoint({"act/alpha": slopes}), recipe="torch")
    assert_same(found, {"act.weight": slopes.ravel()})


def test_a_prelu_with_a_slope_for_each_position_is_unmatched(checkpoint, refused):
    source = checkpoint(filled({"act/alpha": (2, 2, 4)}))
    assert "each position" in refused(source, "--recipe", "torch")


def test_a_group_norm_gets_the_scale_that_it_lacks(tmp_path, convert):
    config = keras_files.model("net", layer("GroupNormalization", "gn", groups=2, epsilon=0.001))
    source = keras_files.legacy(tmp_path / "m.h5", {"gn": {"gn/beta:0": (4,)}}, config)
    np.testing.assert_array_equal(convert(source, recipe="torch")["gn.weight"], np.ones(4))
    assert "eps=0.001 and num_groups=2" in convert.notices


def test_a_norm_between_a_flatten_and_a_dense_layer_is_reordered_too(tmp_path, convert):
    config = keras_files.model(
        "net",
        layer("InputLayer", "image", batch_input_shape=[None, 2, 2, 3]),
        layer("Flatten", "flatten"),
        layer("LayerNormalization", "ln", axis=[1]),
        layer("Dense", "fc", units=2),
    )
    variables = {"ln": {"ln/gamma:0": (12,)}, "fc": {"fc/kernel:0": (12, 2)}}
    source = keras_files.legacy(tmp_path / "m.h5", variables, config)
    order = np.arange(12).reshape(2, 2, 3).transpose(2, 0, 1).ravel()
    expected = {
        "ln.weight": values(12, seed="ln/gamma:0")[order],
        "fc.weight": values((12, 2), seed="fc/kernel:0")[order].T,
    }
    assert_same(convert(source, recipe="torch", options={"flatten": "channels_first"}), expected)


def test_parts_that_cannot_be_told_apart_are_unmatched(tmp_path, refused):
    objects = {"layers/batch_normalization": [(4,), (4,), (4,)]}
    source = keras_files.positional(tmp_path / "m.weights.h5", objects)
    assert "which of its layer's weights" in refused(source, "--recipe", "torch")
