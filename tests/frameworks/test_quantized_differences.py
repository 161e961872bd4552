"""`diff` of models that Keras has quantized."""

import keras
import pytest

import lightconv


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_equal_integers_with_other_scales(tmp_path, mode):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4, name="fc")])
    model.quantize(mode)
    model.save(tmp_path / "first.keras")
    scale = model.get_layer("fc").kernel_scale
    scale.assign(scale * 2)
    model.save(tmp_path / "second.keras")
    assert not lightconv.diff(tmp_path / "first.keras", tmp_path / "first.keras").differs
    result = lightconv.diff(tmp_path / "first.keras", tmp_path / "second.keras")
    assert any("fc/kernel_scale" in change.aliases for change in result.different)
    if mode == "int8":
        assert "other scales" in result.different[0].reason
