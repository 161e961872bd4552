"""Hundreds of faults of one kind take a few lines, in every command."""

import json

import numpy as np
import pytest
from support import formats, tfjs_files
from support.arrays import values

TENSORS = {f"w{number}": values(1) for number in range(300)}


def web_model(folder):
    groups = [[entry] for entry in tfjs_files.entries(TENSORS)]
    return tfjs_files.model(folder, *groups), "*.bin", "group{1..300}-shard1of1.bin is missing"


def bundle(folder):
    prefix = formats.bundle(folder / "m", TENSORS, shards=300)
    return prefix, "*.data-*", "m.data-{00000..00299}-of-00300 is missing"


@pytest.mark.parametrize("model", [web_model, bundle])
@pytest.mark.parametrize("command", ["convert", "dry run", "inspect", "verify", "diff"])
def test_missing_shards(tmp_path, cli, out, model, command):
    source, shards, folded = model(tmp_path)
    for shard in list(tmp_path.glob(shards)):
        shard.unlink()
    words = {
        "convert": [source, out],
        "dry run": [source, "--dry-run"],
        "diff": ["diff", source, source],
    }
    message = cli(*words.get(command, [command, source])).stderr
    assert folded in message
    assert message.count("\n") < 5


def test_tensors_that_an_output_lacks(tmp_path, cli, out):
    formats.safetensors(out, {"w0": values(1)})
    message = cli("verify", formats.pickled(tmp_path / "m", TENSORS), out).stderr
    assert "w{1..299}: missing from the output" in message


def test_unreadable_tensors(tmp_path, cli):
    np.savez(tmp_path / "m.npz", **dict.fromkeys(TENSORS, np.zeros(1, "V1")))
    assert "w{0..299}  (an array" in cli("verify", tmp_path / "m.npz").stderr


def test_an_index_whose_shards_are_missing(tmp_path, refused):
    homes = {name: f"m-{number:03}-of-300.safetensors" for number, name in enumerate(TENSORS, 1)}
    (tmp_path / "m.safetensors.index.json").write_text(json.dumps({"weight_map": homes}), "utf-8")
    formats.safetensors(tmp_path / homes["w0"], {"w0": values(1)})
    message = refused(tmp_path)
    assert "w{1..299}  (" in message
    assert "m-{002..300}-of-300.safetensors is missing" in message


def test_shards_without_which_nothing_can_be_listed(tmp_path, refused):
    source = formats.v1(tmp_path / "m-00000-of-01500", {"w": values(1)})
    message = refused(source)
    assert "m-{00001..01000}-of-01500 is missing" in message
    assert "The shards after these were not checked" in message
