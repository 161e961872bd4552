"""`--like`: a plan against the model that is to load it."""

from safetensors.numpy import save_file
from support import formats
from support.arrays import filled

TENSORS = filled({"fc/kernel": (4, 4), "fc/bias": 4, "conv/kernel": (3, 3, 2, 5)})


def test_like_lists_everything_with_hints(checkpoint, tmp_path, refused):
    shapes = {
        "fc.weight": (4, 4),
        "fc1.bias": 4,
        "conv.weight": (2, 5, 3, 3),
        "bn.num_batches_tracked": (),
    }
    message = refused(
        checkpoint(TENSORS),
        "--recipe",
        "torch",
        "--like",
        formats.safetensors(tmp_path / "t", filled(shapes)),
    )
    assert "1 tensor missing, which the model has:\n  fc1.bias [4]  (nearest: fc.bias)" in message
    assert "1 tensor extra, which the model lacks:\n  fc.bias [4]" in message
    assert "permute = [1, 0, 2, 3] would fit" in message


def test_like_knows_tied_weights(checkpoint, tmp_path, convert):
    save_file(
        filled({"decoder": 2}), tmp_path / "t", metadata={"shared": "decoder", "head": "decoder"}
    )
    assert list(convert(checkpoint(filled({"shared": 2})), like=tmp_path / "t")) == ["shared"]


def test_no_hint_swaps_the_spatial_axes(checkpoint, tmp_path, refused):
    model = formats.safetensors(tmp_path / "t", filled({"w": (8, 4, 3, 5)}))
    assert "would fit" not in refused(checkpoint(filled({"w": (8, 4, 5, 3)})), "--like", model)


def test_a_name_of_another_shape_is_not_nearest(checkpoint, tmp_path, refused):
    model = formats.safetensors(tmp_path / "t", filled({"fc1.bias": 7}))
    assert "nearest" not in refused(checkpoint(filled({"fc.bias": 4})), "--like", model)
