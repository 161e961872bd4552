"""The limits on what is carried over from a model folder, and carrying out of an archive."""

import shutil
from dataclasses import replace

import pytest
from safetensors.numpy import save_file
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


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_subfolders_come_out_of_an_archive(source, tmp_path, out, kind):
    (source.parent / "beside.txt").write_text("not the model's")
    archive = shutil.make_archive(str(tmp_path / "packed"), kind, source.parent)
    folder = out.with_name("model")
    lightconv.convert(archive, folder)
    assert [(folder / name).read_text().strip() for name in EXTRAS] == list(EXTRAS)
    assert not (folder / "beside.txt").exists()
