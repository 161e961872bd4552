import numpy as np
import pytest
from support import formats
from support.arrays import DTYPES, assert_same, values

import lightconv
from lightconv.formats.tensorflow import v1

TENSORS = {dtype: values((7, 5), dtype) for dtype in DTYPES}
TENSORS |= {"scalar": np.int64(-3), "empty": np.zeros((2, 0), "f4")}


@pytest.mark.parametrize(
    "settings",
    [{}, {"block_size": 1}, {"compress": formats.snappy}],
    ids=["plain", "small-blocks", "snappy"],
)
@pytest.mark.parametrize("max_memory", [None, 256])
def test_every_typed_field(tmp_path, convert, settings, max_memory):
    source = formats.v1(tmp_path / "m", {**TENSORS, "text": np.array(b"x", object)}, **settings)
    assert_same(convert(source, max_memory=max_memory), TENSORS)
    assert convert.report.format == "v1"


@pytest.mark.parametrize("dtype", ["int64", "int32", "int8", "float16"])
def test_varints_across_chunks(tmp_path, convert, dtype):
    tensors = {"w": values(40_000, dtype)}
    assert_same(convert(formats.v1(tmp_path / "m", tensors)), tensors)


@pytest.fixture
def sharded(tmp_path):
    whole = values((6, 4))
    formats.v1(
        tmp_path / "m-00000-of-00002",
        {"w": whole, "a": np.int32(1)},
        slices={"w": [[(0, -1), (0, 1)]]},
    )
    formats.v1(
        tmp_path / "m-00001-of-00002",
        {"w": whole, "b": np.int32(2)},
        slices={"w": [[(0, 6), (1, 3)]]},
    )
    return {"w": whole, "a": np.int32(1), "b": np.int32(2)}


@pytest.mark.parametrize("typed", ["m", "m-00001-of-00002", "m-?????-of-00002", "."])
def test_a_tensor_may_span_shards(tmp_path, sharded, convert, typed):
    assert_same(convert(tmp_path / typed), sharded)


def test_a_missing_shard_is_noticed(tmp_path, sharded, refused):
    (tmp_path / "m-00001-of-00002").rename(tmp_path / "m-00001-of-00002 (1)")
    message = refused(tmp_path / "m")
    assert "m-00001-of-00002 is missing" in message
    assert "(1)" in message


def test_a_large_first_block_is_checked_even_if_none_of_its_tensors_is_used(
    tmp_path, monkeypatch, refused
):
    monkeypatch.setattr(v1, "_SMALL_BLOCK", 0)
    source = formats.v1(tmp_path / "m", {"a": np.zeros(500, "f4"), "b": values(3)}, block_size=1000)
    source.write_bytes(source.read_bytes().replace(bytes(2000), b"\1" * 2000))
    assert "fails its checksum" in refused(source, "--include", "b")
    with lightconv.open(source) as opened, pytest.raises(lightconv.DamagedError):
        opened["b"].numpy()
