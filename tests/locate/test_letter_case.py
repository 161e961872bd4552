"""A file system that ignores letter case, as that of macOS does, shows each file once."""

import json
from pathlib import Path

from support import formats
from support.arrays import assert_same, filled

from lightconv.storage import system


def test_an_index_in_capitals_is_no_rival_to_itself(tmp_path, convert, monkeypatch):
    tensors = filled({"a": 3, "b": 4})
    homes = {"a": "m-00001-of-00002.safetensors", "b": "m-00002-of-00002.safetensors"}
    for name, shard in homes.items():
        formats.safetensors(tmp_path / shard, {name: tensors[name]})
    index = tmp_path / "Model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": homes}))
    at_any_length = system.at_any_length

    def ignoring_case(path):
        return at_any_length(index if Path(path).name.lower() == index.name.lower() else path)

    monkeypatch.setattr(system, "at_any_length", ignoring_case)
    assert_same(convert(tmp_path / homes["a"]), tensors)
