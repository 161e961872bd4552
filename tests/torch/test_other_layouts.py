"""Sources that are not laid out as TensorFlow's are, and layers with one value for a channel."""

import numpy as np
import pytest
from support import formats, keras_files
from support.arrays import assert_same, filled, values
from support.keras_files import layer
from support.roles import nodes_of

import lightconv
from lightconv.core.role import Role
from lightconv.graph.model import Use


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
    def give_role(companions):
        tensors = companions._catalog.tensors
        tensors["k"] = tensors["k"]._replace(role=Role(use=use, outputs_first=True))

    monkeypatch.setattr("lightconv.formats.tensorflow.annotation.Companions.describe", give_role)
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


def test_theanos_depthwise_kernels_are_not_flipped(tmp_path, convert):
    variables = {"d": {"d/depthwise_kernel:0": (3, 2, 4, 1)}}
    source = keras_files.legacy(tmp_path / "m.h5", variables, backend="theano")
    stored = values((3, 2, 4, 1), seed="d/depthwise_kernel:0")
    assert_same(convert(source, recipe="torch"), {"d.weight": stored.transpose(2, 3, 0, 1)})


@pytest.mark.parametrize(
    ("layer", "kernel", "bias"),
    [
        ("decoder/deconv1", (2, 2, 3, 4), 4),
        ("upsample", (2, 2, 3, 4), None),
        ("block/Dense_0", (3, 8, 6), None),
        ("block/mlp", (3, 8, 6), None),
        ("block/Dense_0", (3, 8, 6), (3, 6)),
        ("block/Conv_0", (2, 3, 3, 4, 4), None),
        ("ScanBlock_0/Conv_0", (2, 3, 4, 4), None),
        ("DenseGeneral_0", (2, 4, 8), None),
        ("attend/out", (2, 4, 8), 8),
        ("attend/qkv", (8, 3, 2, 4), None),
        ("ConvLocal_0", (4, 4, 27, 2), None),
    ],
)
def test_flaxs_other_kernels_are_unmatched(tmp_path, layer, kernel, bias):
    shapes = {f"{layer}/kernel": kernel} | ({f"{layer}/bias": bias} if bias else {})
    np.savez(tmp_path / "m.npz", **filled(shapes))
    with pytest.raises(lightconv.PlanError) as raised:
        lightconv.load(tmp_path / "m.npz", recipe="torch")
    assert f"{layer}/kernel" in raised.value.problems["unmatched"]


@pytest.mark.parametrize(
    ("layer", "kernel", "bias"),
    [
        ("Conv_0", (3, 4, 5), None),
        ("Conv_0", (3, 3, 3, 4, 5), 5),
        ("conv_proj", (1, 1, 4, 5), None),
        ("stem", (3, 2, 4, 5), None),
        ("conv2d_transpose", (3, 2, 4, 4), 4),
        ("deconv", (3, 2, 4, 5), 4),
    ],
)
def test_arrays_with_the_axes_of_keras_are_converted(tmp_path, convert, layer, kernel, bias):
    stored = filled({f"{layer}/kernel": kernel} | ({f"{layer}/bias": bias} if bias else {}))
    np.savez(tmp_path / "m.npz", **stored)
    expected = np.moveaxis(stored[f"{layer}/kernel"], (-1, -2), (0, 1))
    found = convert(tmp_path / "m.npz", recipe="torch")
    np.testing.assert_array_equal(found[f"{layer}.weight"], expected)


@pytest.mark.parametrize("leaf", ["kernel", "embeddings"])
def test_integers_with_scales_of_their_own_are_not_passed_off(checkpoint, refused, leaf):
    source = checkpoint({f"x/{leaf}": values((4, 4), "i1"), f"x/{leaf}_scale": values(4)})
    assert "quantization" in refused(source, "--recipe", "torch")


@pytest.mark.parametrize("shape", [(1, 1, 4), (4, 1, 1), (1, 1, 1)])
def test_a_prelu_with_a_slope_for_each_channel(checkpoint, convert, shape):
    slopes = values(shape)
    found = convert(checkpoint({"act/alpha": slopes}), recipe="torch")
    assert_same(found, {"act.weight": slopes.ravel()})


def test_a_prelu_with_a_slope_for_each_position_is_unmatched(checkpoint, refused):
    source = checkpoint(filled({"act/alpha": (2, 2, 4)}))
    assert "each position" in refused(source, "--recipe", "torch")


def test_a_group_norm_gets_the_scale_that_it_lacks(tmp_path, convert):
    norm = layer("GroupNormalization", "gn", axis=-1, groups=2, epsilon=0.001)
    config, variables = keras_files.model("net", norm), {"gn": {"gn/beta:0": (4,)}}
    source = keras_files.legacy(tmp_path / "m.h5", variables, config, version="2.15.0")
    np.testing.assert_array_equal(convert(source, recipe="torch")["gn.weight"], np.ones(4))
    assert nodes_of(source)["gn"].settings == {"eps": 0.001, "dims": (-1,), "num_groups": 2}


def test_parts_that_cannot_be_told_apart_are_unmatched(tmp_path, refused):
    objects = {"layers/batch_normalization": [(4,), (4,), (4,)]}
    source = keras_files.positional(tmp_path / "m.weights.h5", objects)
    assert "which of its layer's weights" in refused(source, "--recipe", "torch")


def test_a_guess_is_only_offered_as_rules_and_in_a_doubted_draft(
    tmp_path, refused, recipe, convert
):
    objects = {"fc": [(3, 3), (3,)], "embedding": [(3, 3)], "layernorm": [(3,), (3,)]}
    source = keras_files.positional(tmp_path / "m.weights.h5", objects)
    stored = keras_files.datasets(source)
    expected = {
        "fc.weight": stored["fc/vars/0"].T,
        "fc.bias": stored["fc/vars/1"],
        "embedding.weight": stored["embedding/vars/0"],
        "layernorm.weight": stored["layernorm/vars/0"],
        "layernorm.bias": stored["layernorm/vars/1"],
    }
    rules = refused(source, "--recipe", "torch").partition("to start from:")[2]
    assert_same(convert(source, recipe=recipe(rules, "torch")), expected)

    draft = lightconv.draft(source, tmp_path / "draft.toml")
    assert draft.doubtful_rules == draft.rules
    assert_same(convert(source, recipe=tmp_path / "draft.toml", allow_doubts=True), expected)
