"""Commands and flags, typed rightly and wrongly."""

import json

import pytest
from support import formats
from support.arrays import assert_same, filled, load


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "required"),
        (["a", "b", "--froce"], "Did you mean '--force'"),
        (["inspcet", "a"], "Did you mean 'inspect'"),
        (["a", "b", "--dtype", "fp16"], "one of float32"),
        (["a", "b", "--threads", "0"], "above zero"),
        (["a", "b", "--max-memory", "lots"], "such as 64MiB"),
        (["a", "b", "--option", "x"], "KEY=VALUE"),
        (["gs://bucket/ckpt", "b"], "Download it first"),
    ],
)
def test_wrong_usage(cli, words, cause):
    status, stdout, stderr = cli(*words, "--json")
    assert status == 2
    assert json.loads(stdout)["error"]["kind"] == "usage"
    assert cause in stderr


@pytest.mark.parametrize("name", ["convnet-00000-of-00001", "convnet"])
def test_a_source_that_resembles_a_command(tmp_path, monkeypatch, cli, out, name):
    tensors = filled({"w": (2, 3)})
    formats.v1(tmp_path / name, tensors)
    monkeypatch.chdir(tmp_path)
    assert cli("convnet", out).status == 0
    assert_same(load(out), tensors)


def test_only_a_dry_run_needs_no_output(checkpoint, cli):
    source = checkpoint(filled({"w": (2, 3)}))
    assert "would write  1 tensor, 24 B" in cli(source, "--dry-run").stdout
    assert cli(source).status == 2
