"""`verify`: checksums of a source, and an output against it."""

import json

import numpy as np
import pytest
from support import formats
from support.arrays import filled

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
    assert status == 1
    assert sorted(found) == ["conv.weight", "fc.weight", "step"]
    assert found["fc.weight"]["largest"] == pytest.approx(
        np.abs(TENSORS["fc/kernel"] - TENSORS["fc/kernel"].T).max()
    )


def test_one_bit_of_a_large_integer(checkpoint, out):
    formats.safetensors(out, {"n": np.int64([2**62 + 1])})
    with pytest.raises(lightconv.MismatchError, match="1 differing value"):
        lightconv.verify(checkpoint({"n": np.int64([2**62])}), out)
