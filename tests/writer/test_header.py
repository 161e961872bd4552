"""Whatever the names, shapes and dtypes, the safetensors library reads what was laid out."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from hypothesis import given
from hypothesis import strategies as st
from support import formats
from support.arrays import DTYPES, assert_same, load, values
from support.properties import examples

import lightconv

names = st.text('aZ0_.-"\\/{}:, \n\0\x7fé\u2028重😀', min_size=1, max_size=8)
shapes = st.lists(st.integers(0, 5), max_size=4)
arrays = st.builds(values, shapes, st.sampled_from(DTYPES), seed=st.integers(0, 99))
models = st.dictionaries(names, arrays, min_size=1, max_size=8)


def convert_raw(tensors, output, **settings):
    source = formats.safetensors(output.with_name("source"), tensors)
    lightconv.convert(source, output, recipe="raw", **settings)


@examples(100)
@given(models)
def test_a_file_loads_and_every_tensor_is_aligned(tensors):
    with TemporaryDirectory() as folder:
        output = Path(folder, "out.safetensors")
        convert_raw(tensors, output)
        assert_same(load(output), tensors)
        content = output.read_bytes()

    data_start = 8 + int.from_bytes(content[:8], "little")
    entries = json.loads(content[8:data_start])
    assert data_start % 8 == 0
    for name, array in tensors.items():
        begin, _ = entries[name]["data_offsets"]
        assert begin % array.itemsize == 0, name


@examples(50)
@given(models, st.integers(1, 400))
def test_shards_keep_to_their_size_and_the_index_finds_every_tensor(tensors, most_bytes):
    with TemporaryDirectory() as folder:
        output = Path(folder, "model")
        convert_raw(tensors, output, max_shard_size=most_bytes)
        assert_same(load(output), tensors)
        shards = {file.name: load(file) for file in output.glob("*.safetensors")}
        indexes = [json.loads(file.read_bytes()) for file in output.glob("*.index.json")]

    for shard in shards.values():
        assert len(shard) == 1 or sum(array.nbytes for array in shard.values()) <= most_bytes
    if len(shards) == 1:
        assert list(shards) == ["model.safetensors"]
        assert not indexes
        return
    (index,) = indexes
    assert index["weight_map"] == {name: file for file, shard in shards.items() for name in shard}
    assert index["metadata"]["total_size"] == sum(array.nbytes for array in tensors.values())
