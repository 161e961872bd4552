"""The limits on what is carried over from a model folder, and carrying out of an archive."""

import json
import shutil
from dataclasses import replace

import pytest
from safetensors.numpy import save_file
from support import torch_files
from support.arrays import filled

import lightconv
from lightconv.core import limits

EXTRAS = ("a.txt", "b.txt", "deep/er/c.txt")


@pytest.fixture
def source(tmp_path):
    home = tmp_path / "download" / "model"
    (home / "deep" / "er").mkdir(parents=True)
    save_file(filled({"w": 4}), home / "model.safetensors")
    (home / "config.json").write_text("{}")
    for name in EXTRAS:
        (home / name).write_text(name.ljust(100))
    return home


def carried(folder):
    return [name for name in EXTRAS if (folder / name).exists()]


@pytest.mark.parametrize(
    ("limit", "most", "expected"),
    [
        ("CARRIED_FILES", 4, EXTRAS),
        ("CARRIED_FILES", 3, EXTRAS[:2]),
        ("CARRIED_SIZE", 302, EXTRAS),
        ("CARRIED_SIZE", 301, EXTRAS[:2]),
    ],
)
def test_the_deepest_files_are_left_past_a_limit(source, out, monkeypatch, limit, most, expected):
    monkeypatch.setattr(limits, limit, replace(getattr(limits, limit), most=most))
    report = lightconv.convert(source, out.with_name("model"))
    assert carried(out.with_name("model")) == list(expected)
    assert ("deep/er/c.txt" in "".join(report.notices)) == (expected != EXTRAS)


def test_the_config_is_not_crowded_out(source, out, monkeypatch):
    monkeypatch.setattr(limits, "CARRIED_FILES", replace(limits.CARRIED_FILES, most=1))
    lightconv.convert(source, out.with_name("model"))
    assert (out.with_name("model") / "config.json").exists()


def test_a_tokenizer_past_the_limit_is_an_error(source, out, monkeypatch, refused):
    monkeypatch.setattr(limits, "SIDE_FILE", replace(limits.SIDE_FILE, most=1000))
    (source / "tokenizer.json").write_text("{}".ljust(1001))
    assert "tokenizer.json belongs to the model" in refused(source, output=out.with_name("model"))


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_subfolders_come_out_of_an_archive(source, tmp_path, out, kind):
    (source.parent / "beside.txt").write_text("not the model's")
    archive = shutil.make_archive(str(tmp_path / "packed"), kind, source.parent)
    folder = out.with_name("model")
    lightconv.convert(archive, folder)
    assert [(folder / name).read_text().strip() for name in EXTRAS] == list(EXTRAS)
    assert not (folder / "beside.txt").exists()


@pytest.mark.parametrize("shards", [1, 2])
def test_a_folder_of_pytorch_weights_keeps_its_files(source, out, shards):
    (source / "model.safetensors").unlink()
    (source / "config.json").write_text('{"torch_dtype": "float32"}')
    (source / "tokenizer.json").write_text("{}")
    homes = {f"w{n}": f"pytorch_model-0000{n}-of-00002.bin" for n in (1, 2)}
    if shards == 1:
        homes = {"w": "pytorch_model.bin"}
    else:
        (source / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": homes}))
    for name, home in homes.items():
        torch_files.zipped(source / home, filled({name: 4}))

    folder = out.with_name("model")
    report = lightconv.convert(source, folder, dtype="float16")
    names = {path.relative_to(folder).as_posix() for path in folder.rglob("*.*")}
    assert names == {"model.safetensors", "config.json", "tokenizer.json", *EXTRAS}
    assert json.loads((folder / "config.json").read_text()) == {"torch_dtype": "float16"}
    assert report.notices == lightconv.convert(source, dry_run=True).notices
