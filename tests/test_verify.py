"""`verify` and `--like`."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import formats
from support.arrays import assert_same, filled, load

import lightconv

TENSORS = filled({"fc/kernel": (4, 4), "fc/bias": 4, "conv/kernel": (3, 3, 2, 5)})


def test_says_when_there_are_no_checksums(write, cli):
    status, _, stderr = cli("verify", write(TENSORS))
    assert status == 0
    assert ("has no checksums" in stderr) == (write.format not in ("bundle", "v1"))


def test_a_damaged_string_is_found(checkpoint, cli):
    source = checkpoint({"text": np.array([b"abc"], object), **TENSORS})
    file = formats.data_file(source)
    file.write_bytes(file.read_bytes().replace(b"abc", b"abd"))
    assert "'text' fails its checksum" in cli("verify", source).stderr


def test_settings_come_from_the_output(write, recipe, out):
    rules = recipe('[[rule]]\nmatch = "fc/bias"\nto = "b"', "torch")
    lightconv.convert(write(TENSORS), out, recipe=rules, dtype="bfloat16", exclude="conv/*")
    rules.unlink()
    assert lightconv.verify(write(TENSORS), out).compared == 2
    with pytest.raises(lightconv.MismatchError, match=r"is bfloat16 .*, should be float16"):
        lightconv.verify(write(TENSORS), out, dtype="float16")


def test_another_tools_mistakes_are_named(checkpoint, out, cli):
    theirs = {"fc.weight": TENSORS["fc/kernel"], "fc.bias": TENSORS["fc/bias"], "step": np.zeros(1)}
    status, stdout, _ = cli(
        "verify",
        checkpoint(TENSORS),
        formats.safetensors(out, theirs),
        "--recipe",
        "torch",
        "--json",
    )
    found = {one["name"]: one for one in json.loads(stdout)["error"]["differences"]}
    assert (status, sorted(found)) == (1, ["conv.weight", "fc.weight", "step"])
    assert found["fc.weight"]["largest"] == pytest.approx(
        np.abs(TENSORS["fc/kernel"] - TENSORS["fc/kernel"].T).max()
    )


def test_one_bit_of_a_large_integer(checkpoint, out):
    formats.safetensors(out, {"n": np.int64([2**62 + 1])})
    with pytest.raises(lightconv.MismatchError, match="1 differing value"):
        lightconv.verify(checkpoint({"n": np.int64([2**62])}), out)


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


def test_what_users_stored_with_format_1_still_opens(convert):
    """These files are never regenerated: they stand for those on users' disks."""
    stored = Path(__file__).parent / "data" / "format-1"
    assert_same(
        convert(
            stored / "source",
            recipe=stored / "recipe.toml",
            options={"head": "keep"},
            dtype="float16",
            exclude="unused",
        ),
        load(stored / "output.safetensors"),
    )
    assert lightconv.verify(stored / "source", stored / "output.safetensors").compared == len(
        convert.report.tensors
    )
