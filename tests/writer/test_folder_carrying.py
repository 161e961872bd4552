import json

import pytest
from safetensors import safe_open
from safetensors.numpy import save_file
from support.arrays import filled

import lightconv

SMALL = ("spm.model", "README.md", "1_Pooling/config.json", "a,b.txt")


@pytest.fixture
def source(tmp_path):
    save_file(filled({"w": 4}), tmp_path / "model.safetensors", {"licence": "mit"})
    config = {"dtype": "float32", "text_config": {"torch_dtype": "float32"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "1_Pooling").mkdir()
    for name in (*SMALL, "training_args.bin"):
        (tmp_path / name).write_text(name)
    return tmp_path


@pytest.fixture
def folder(out):
    return out.with_name("model")


def test_the_config_follows_the_dtype(source, folder):
    lightconv.convert(source, folder, dtype="bfloat16")
    config = json.loads((folder / "config.json").read_text())
    assert config == {"dtype": "bfloat16", "text_config": {"torch_dtype": "bfloat16"}}


def test_small_files_and_metadata_come_along(source, folder):
    report = lightconv.convert(source, folder)
    assert [(folder / name).read_text() for name in SMALL] == list(SMALL)
    assert "'training_args.bin'" in report.notices[-1]
    with safe_open(folder / "model.safetensors", "numpy") as file:
        assert file.metadata()["licence"] == "mit"


def test_force_removes_carried_files_that_were_not_edited(source, folder):
    lightconv.convert(source, folder)
    assert (folder / "1_Pooling").exists()
    (folder / "README.md").write_text("mine")
    (source / "1_Pooling/config.json").unlink()
    lightconv.convert(source, folder, force=True)
    assert not (folder / "1_Pooling").exists()
    assert (folder / "README.md").read_text() == "mine"


def test_force_does_not_trust_the_names_in_old_metadata(source, folder):
    folder.mkdir()
    claimed = ["notes.txt", "../outside.txt"]
    for name in claimed:
        (folder / name).write_text("mine")
    claims = {
        "lightconv.files": ",".join(claimed),
        "lightconv.file_digests": json.dumps(dict.fromkeys(claimed, "0")),
    }
    save_file(filled({"w": 4}), folder / "model.safetensors", claims)
    lightconv.convert(source, folder, force=True)
    assert [(folder / name).read_text() for name in claimed] == ["mine", "mine"]
