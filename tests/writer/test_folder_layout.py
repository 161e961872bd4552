import json
import os

import pytest
from support import models
from support.arrays import assert_same, filled, load

import lightconv

CONFIG = {"num_attention_heads": 2, "hidden_act": "gelu", "hidden_size": 8, "num_hidden_layers": 2}
TENSORS = filled({f"w{n}": 100 for n in range(5)} | {"large": 1000})


@pytest.fixture
def folder(out):
    return out.with_name("model")


@pytest.fixture
def bert(tmp_path, checkpoint):
    (tmp_path / "bert_config.json").write_text(json.dumps(CONFIG))
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\nhello\n")
    return lambda heads={}: checkpoint(filled(models.bert() | heads))


def read(folder, name="config.json"):
    return json.loads((folder / name).read_text())


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_shards_and_back(checkpoint, tmp_path, convert):
    folder = tmp_path / "model"
    lightconv.convert(checkpoint(TENSORS), folder, max_shard_size="1kB")
    index = read(folder, "model.safetensors.index.json")
    assert index["metadata"] == {"total_size": 6000}
    assert [list(load(folder / f"model-0000{n}-of-00004.safetensors")) for n in (1, 4)] == [
        ["large"],
        ["w4"],
    ]
    assert all(name in load(folder / file) for name, file in index["weight_map"].items())
    for typed in (".", "model.safetensors.index.json", "model-00002-of-00004.safetensors"):
        assert_same(convert(folder / typed), TENSORS)


def test_a_missing_shard_or_index(checkpoint, folder, cli):
    lightconv.convert(checkpoint(TENSORS), folder, max_shard_size=4000)
    (folder / "model-00002-of-00002.safetensors").unlink()
    assert "model-00002-of-00002.safetensors is missing" in cli("verify", folder).stderr
    (folder / "model.safetensors.index.json").unlink()
    assert "index.json, is missing" in cli("verify", folder).stderr


def test_an_empty_folder_needs_no_force(checkpoint, folder, refused):
    folder.mkdir()
    lightconv.convert(checkpoint(TENSORS), folder)
    assert names(folder) == ["model.safetensors"]
    assert "--force" in refused(checkpoint(TENSORS), output=folder)


def test_force_replaces_only_what_lightconv_wrote(bert, checkpoint, folder):
    lightconv.convert(bert(), folder, max_shard_size=2000)
    (folder / "notes.md").write_text("mine")
    (folder / "tokenizer.json").write_text("{}")
    report = lightconv.convert(checkpoint(TENSORS), folder, force=True)
    assert names(folder) == ["model.safetensors", "notes.md", "tokenizer.json"]
    assert "tokenizer.json' alone" in report.notices[-1]


@pytest.mark.parametrize(("old_size", "new_size"), [(2000, 2000), (2000, "1GB"), ("1GB", 2000)])
def test_no_moment_leaves_a_loadable_mix(checkpoint, folder, monkeypatch, old_size, new_size):
    new = {name: -array for name, array in TENSORS.items()}
    lightconv.convert(checkpoint(TENSORS), folder, max_shard_size=old_size)
    states = []

    def watched(change):
        def run(*arguments, **settings):
            change(*arguments, **settings)
            if {"model.safetensors", "model.safetensors.index.json"} & set(names(folder)):
                assert_same(load(folder), new if None in states else TENSORS)
                states.append(True)
            else:
                states.append(None)

        return run

    source = checkpoint(new)
    monkeypatch.setattr(os, "replace", watched(os.replace))
    monkeypatch.setattr("pathlib.Path.unlink", watched(type(folder).unlink))
    lightconv.convert(source, folder, max_shard_size=new_size, force=True)
    assert None in states
    assert states[-1]


def test_the_source_folder_is_not_overwritten(bert, tmp_path, cli):
    assert "vocab.txt' is a file of the source" in cli(bert(), tmp_path, "--force").stderr


def test_resharding_keeps_the_config(bert, folder):
    lightconv.convert(bert(), folder)
    lightconv.convert(folder, again := folder.with_name("again"), max_shard_size=3000)
    assert read(again) == read(folder)
    assert_same(load(again), load(folder))
