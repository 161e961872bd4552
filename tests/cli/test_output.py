"""What the commands print, and where."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from support import formats, process
from support.arrays import filled

TENSORS = filled({"a/kernel": (2, 3), "a/kernel/Adam": (2, 3)})


def test_convert_json(checkpoint, cli, out):
    status, stdout, _ = cli("convert", checkpoint(TENSORS), "--json", out, "--recipe", "torch")
    report = json.loads(stdout)
    assert status == 0
    assert report["recipe"] == "torch"
    assert report["notices"] == []
    assert report["tensors"] == [
        {"target": "a.weight", "sources": ["a/kernel"], "dtype": "float32", "shape": [3, 2]}
    ]
    assert report["dropped"] == [{"source": "a/kernel/Adam", "reason": "optimizer slot"}]


def test_inspect_json(write, cli):
    listing = json.loads(cli("inspect", write(filled({"w": (2, 3)})), "--json").stdout)
    assert listing["format"] == write.format
    assert listing["recipe"] is None
    assert listing["tensors"] == [{"name": "w", "dtype": "float32", "shape": [2, 3], "aliases": []}]


def test_summary_notices_and_quiet(checkpoint, cli, out):
    _, stdout, stderr = cli(checkpoint(TENSORS), out)
    assert all(part in stdout for part in ("ckpt (bundle)", "raw", "2 tensors, 48 B"))
    assert "--recipe weights" in stderr
    assert cli(checkpoint(TENSORS), out, "--force", "--quiet") == (0, "", "")


def test_dry_run(checkpoint, cli, out):
    source = checkpoint(TENSORS)
    formats.data_file(source).write_bytes(bytes(48))
    status, stdout, _ = cli(source, out, "--dry-run", "--recipe", "torch")
    assert status == 0
    assert not list(out.parent.iterdir())
    assert "a.weight  float32  [3, 2]  <- a/kernel" in stdout


def modules_loaded_by(*words):
    script = (
        "import atexit, sys, lightconv.cli;"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        "sys.exit(lightconv.cli.run(sys.argv[1:]))"
    )
    command = [sys.executable, "-c", script, *words]
    return set(subprocess.run(command, check=True, capture_output=True, text=True).stderr.split())


def test_listing_loads_no_numpy_and_no_graph_reader(checkpoint):
    loaded = modules_loaded_by("inspect", checkpoint(TENSORS))
    assert "lightconv.formats.tensorflow.variables" in loaded
    assert not {"numpy", "lightconv.formats.tensorflow.graph_nodes"} & loaded


def test_a_plain_copy_loads_only_what_it_uses(tmp_path, out):
    np.savez(tmp_path / "model.npz", weight=np.ones(3))
    loaded = modules_loaded_by(tmp_path / "model.npz", out, "--recipe", "raw")
    assert "lightconv.engine.schedule" in loaded
    unused = ["api.side_files", "recipes.rules", "torch.mapper", "torch.layers"]
    assert not {"crc32c", *(f"lightconv.{module}" for module in unused)} & loaded


def test_help_loads_none_of_the_api():
    loaded = modules_loaded_by("--help")
    assert "lightconv.cli.parsing" in loaded
    assert not {"lightconv.api", "lightconv.cli.tree", "lightconv.storage.system"} & loaded


def test_a_terminal_that_cannot_show_chinese(checkpoint):
    done = process.run(
        "inspect", checkpoint(filled({"模型": 1})), env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert done.returncode == 0
    assert done.stdout.split()[0] == rb"\u6a21\u578b"


def test_a_redirected_recipe_is_the_one_that_is_saved(checkpoint, tmp_path):
    source = checkpoint(filled({"模型/größe": 1}))
    process.run("draft", source, "-o", tmp_path / "saved.toml", check=True)
    assert process.run("draft", source).stdout == (tmp_path / "saved.toml").read_bytes()


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_piped_to_head(checkpoint, flags):
    source = checkpoint({f"name/{n}": np.int8(0) for n in range(9000)})
    with subprocess.Popen(
        [*process.COMMAND, "inspect", source, *flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as child:
        child.stdout.read(10)
        child.stdout.close()
        assert child.stderr.read() == b""
        assert child.wait() == 0


def test_a_dry_run_shows_whether_a_square_matrix_is_transposed(checkpoint, recipe, cli):
    source = checkpoint(filled({"q": (4, 4), "k": (4, 4)}))
    rules = '[[rule]]\nmatch = "q"\nto = "Q"\npermute = [1, 0]\n[[rule]]\nmatch = "k"\nto = "K"'
    kept, turned = cli(source, "--dry-run", "--recipe", recipe(rules)).stdout.splitlines()[:2]
    assert "<- k [4, 4]  as stored" in kept
    assert "<- q [4, 4]  permute [1, 0]" in turned
    assert "recipe.toml, rule 1" in turned


def test_json_has_the_whole_of_a_folded_list(checkpoint, cli, out):
    names = [f"block_{n}/table" for n in range(200)]
    source = checkpoint(filled(dict.fromkeys(names, (2, 2))))
    _, stdout, stderr = cli(source, out, "--recipe", "torch", "--json")
    assert "block_{0..199}/table" in stderr
    assert json.loads(stdout)["error"]["problems"]["unmatched"] == names
