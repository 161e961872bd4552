"""`lightconv.convert`, as programs use it."""

import json
import threading

from safetensors import safe_open
from support import formats
from support.arrays import filled, load, values

import lightconv

TENSORS = filled({"a/kernel": (2, 3), "a/kernel/Adam": (2, 3)})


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
