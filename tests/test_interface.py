"""The commands and the Python API, as programs use them."""

import json
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from safetensors import safe_open
from support import formats, process
from support.arrays import assert_same, filled, load, values

import lightconv

TENSORS = filled({"a/kernel": (2, 3), "a/kernel/Adam": (2, 3)})


def test_convert_json(checkpoint, cli, out):
    status, stdout, _ = cli("convert", checkpoint(TENSORS), "--json", out, "--recipe", "torch")
    report = json.loads(stdout)
    assert (status, report["recipe"], report["notices"]) == (0, "torch", [])
    assert report["tensors"] == [
        {"target": "a.weight", "sources": ["a/kernel"], "dtype": "float32", "shape": [3, 2]}
    ]
    assert report["dropped"] == [{"source": "a/kernel/Adam", "reason": "optimizer slot"}]


def test_inspect_json(write, cli):
    listing = json.loads(cli("inspect", write(filled({"w": (2, 3)})), "--json").stdout)
    assert (listing["format"], listing["recipe"]) == (write.format, None)
    assert listing["tensors"] == [{"name": "w", "dtype": "float32", "shape": [2, 3]}]


def test_summary_notices_and_quiet(checkpoint, cli, out):
    _, stdout, stderr = cli(checkpoint(TENSORS), out)
    assert all(part in stdout for part in ("ckpt (bundle)", "raw", "2 tensors, 48 B"))
    assert "--recipe weights" in stderr
    assert cli(checkpoint(TENSORS), out, "--force", "--quiet") == (0, "", "")


def test_dry_run(checkpoint, cli, out):
    source = checkpoint(TENSORS)
    formats.data_file(source).write_bytes(bytes(48))
    status, stdout, _ = cli(source, out, "--dry-run", "--recipe", "torch")
    assert (status, list(out.parent.iterdir())) == (0, [])
    assert "a.weight  float32  [3, 2]  <- a/kernel" in stdout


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
    assert (status, json.loads(stdout)["error"]["kind"]) == (2, "usage")
    assert cause in stderr


def test_bytes_repeat_and_hold_no_path(tmp_path, recipe, out):
    rules = recipe('[[rule]]\nmatch = "a/kernel"\nto = "w"')
    lightconv.convert(formats.bundle(tmp_path / "one", TENSORS), out, recipe=rules)
    first = out.read_bytes()
    lightconv.convert(
        formats.v1(tmp_path / "two", TENSORS),
        out,
        recipe=rules.rename(tmp_path / "x.toml"),
        force=True,
    )
    assert out.read_bytes() == first
    with safe_open(out, "numpy") as file:
        assert (
            file.metadata().items()
            >= {"format": "pt", "lightconv.version": lightconv.__version__}.items()
        )


def test_every_tensor_is_aligned(checkpoint, out):
    lightconv.convert(
        checkpoint({dtype: values(3, dtype) for dtype in ("u1", "f8", "i2", "f4")}), out
    )
    start = 8 + int.from_bytes(out.read_bytes()[:8], "little")
    header = json.loads(out.read_bytes()[8:start])
    assert all((start + header[name]["data_offsets"][0]) % int(name[1]) == 0 for name in load(out))


def test_open(checkpoint):
    tensors = {"w": values((2, 3)), "half": np.uint16([0x3FC0]), "text": np.array(b"x", object)}
    with lightconv.open(checkpoint(tensors, numbers={"half": 14})) as opened:
        w = opened["w"]
        assert (w.name, w.dtype, w.shape, w.nbytes, len(opened)) == ("w", "float32", (2, 3), 24, 3)
        assert_same(
            {n: opened[n].numpy() for n in ("w", "half")},
            {"w": tensors["w"], "half": np.float32([1.5])},
        )
        assert opened.get("nothing") is None
        with pytest.raises(lightconv.LightconvError, match="Did you mean 'half'"):
            opened["hlaf"]
        with pytest.raises(lightconv.LightconvError, match="string"):
            opened["text"].numpy()
    with pytest.raises(lightconv.LightconvError, match="closed"):
        w.numpy()


def test_the_library_prints_nothing_and_reports_progress(checkpoint, out, capfd):
    calls = []
    source = checkpoint(filled({"w": 1 << 20}))
    lightconv.convert(
        source,
        out,
        max_memory="1MiB",
        threads=2,
        progress=lambda *now: calls.append((*now, threading.get_ident())),
    )
    assert calls == sorted(calls)
    assert calls[-1] == (4 << 20, 4 << 20, threading.get_ident())
    assert capfd.readouterr() == ("", "")


def test_listing_loads_no_numpy(checkpoint):
    script = "import sys, lightconv.cli as c; c.run(sys.argv[1:]); sys.exit('numpy' in sys.modules)"
    subprocess.run(
        [sys.executable, "-c", script, "inspect", checkpoint(TENSORS)],
        check=True,
        capture_output=True,
    )


HOSTILE = ["\x1b[2J", "a\nb", "\x9b\x07", 'quote"\\', "../../up", "\u202e", "模型"]


def test_names_stay_text(write, convert, cli, out):
    tensors = filled(dict.fromkeys(HOSTILE, (2, 2)))
    source = write(tensors)
    assert_same(convert(source), tensors)
    assert {
        one["name"] for one in json.loads(cli("inspect", source, "--json").stdout)["tensors"]
    } == set(HOSTILE)
    for words in (
        ["inspect", source],
        [source, out, "--force", "--dry-run"],
        [source, out, "--recipe", "torch"],
    ):
        shown = "".join(cli(*words)[1:])
        assert r"a\nb" in shown
        assert shown.replace("\n", "").isprintable()


@pytest.mark.parametrize("writer", [formats.bundle, formats.v1, formats.graph])
def test_names_that_are_not_utf8(tmp_path, convert, writer):
    assert sorted(convert(writer(tmp_path / "m", {b"\xff": values(1), b"\xfe": values(1)}))) == [
        r"\xfe",
        r"\xff",
    ]


def test_a_terminal_that_cannot_show_chinese(checkpoint):
    done = process.run(
        "inspect", checkpoint(filled({"模型": 1})), env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert (done.returncode, done.stdout.split()[0]) == (0, rb"\u6a21\u578b")


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX pipes")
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
        assert (child.stderr.read(), child.wait()) == (b"", 0)
