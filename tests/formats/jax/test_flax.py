"""Flax's msgpack files, and the pickles of JAX's libraries."""

import json
import pickle

import ml_dtypes
import msgpack
import numpy as np
import pytest
from support import jax_files, torch_files
from support.arrays import DTYPES, assert_same, filled, load_bits, values
from support.jax_files import chunked, packed
from support.process import measured

import lightconv

TENSORS = filled({"params/fc/kernel": (3, 4), "params/fc/bias": 4})


@pytest.fixture
def save(tmp_path):
    def write(tree):
        (tmp_path / "any.name").write_bytes(packed(tree))
        return tmp_path / "any.name"

    return write


def test_every_dtype_and_rank(save, convert):
    tensors = {dtype: values((2, 3), dtype) for dtype in DTYPES}
    tensors |= {"scalar": values(()), "empty": values((0, 3)), "long": values(70_000)}
    assert_same(convert(save(tensors)), tensors)
    assert convert.report.format == "flax"


@pytest.mark.parametrize(("dtype", "code"), [("bfloat16", "BF16"), ("float8_e5m2", "F8_E5M2")])
def test_the_types_that_numpy_lacks_keep_their_bits(save, out, dtype, code):
    array = values(5).astype(getattr(ml_dtypes, dtype))
    lightconv.convert(save({"w": array}), out)
    assert load_bits(out, "w") == (code, array.tobytes())


def test_a_name_is_the_path_and_plain_values_are_dropped(save, convert):
    kernel = values((2, 2))
    tree = {"step": 3, "note": "x" * 9999, "a": [kernel, {7: np.float32(2)}], "none": None}
    tree |= {"losses": [0.5] * 99, "empty": {}}
    assert_same(convert(save(tree)), {"a/0": kernel, "a/1/7": np.float32(2)})
    dropped = [entry.source for entry in convert.report.dropped]
    assert dropped == ["step", "note", "none", "losses"]


@pytest.mark.parametrize("size", [1, 7, 999_983, 2_000_000])
def test_an_array_in_chunks_is_one_tensor(save, convert, size):
    kernel = values((1100, 1000) if size > 99 else (5, 6))
    source = save({"fc": {"kernel": chunked(kernel, size)}})
    assert_same(convert(source), {"fc/kernel": kernel})
    assert_same(convert(source, recipe="torch"), {"fc.weight": kernel.T})


@pytest.mark.parametrize("lost", ["0", "2"])
def test_a_lost_chunk_is_damage(save, refused, lost):
    kernel = chunked(values((5, 6)), 10)
    del kernel["chunks"][lost]
    assert "is damaged" in refused(save({"kernel": kernel}))


@pytest.mark.parametrize(
    "value",
    [
        bytes(999),
        [[0.5, 1.5], [2.5, 3.5]],
        msgpack.ExtType(9, b"data"),
        "//GDAPlaceholder:params/w",
        np.zeros(2, np.dtype("V3")),
    ],
    ids=["bytes", "lists", "extension", "placeholder", "void"],
)
def test_what_may_hold_weights_must_be_given_up(save, convert, refused, value):
    source = save({"kept": values(2), "odd": value})
    assert "odd  (" in refused(source)
    assert list(convert(source, exclude="odd")) == ["kept"]


def test_paths_that_are_equal_collide(save, refused):
    assert "a collision" in refused(save({"a/b": values(1), "a": {"b": values(2)}}))


def test_a_repeated_key_or_a_second_tree_is_damage(tmp_path, refused):
    entry = packed({"key": values(1)})
    for content in (b"\x82" + entry[1:] * 2, entry * 2):
        (tmp_path / "m").write_bytes(content)
        assert "is damaged" in refused(tmp_path / "m")


@pytest.mark.parametrize(
    "rest", [b"\x91" * 9999, b"\xdd\0\x50\0\0" + bytes(0x500000)], ids=["deep", "long"]
)
def test_a_tree_past_a_limit_is_refused(tmp_path, refused, rest):
    (tmp_path / "m").write_bytes(b"\x81\xa4tree" + rest)
    assert "past the limit" in refused(tmp_path / "m")


def test_memory_does_not_follow_an_array(save, out):
    source = save({"fc": {"kernel": np.zeros((8192, 4096), "f")}})
    done, peak, _ = measured(source, out, "--recipe", "torch")
    assert (done.returncode, peak < 100) == (0, True)


def test_shards_are_one_model(tmp_path, convert, refused):
    homes = {name: f"flax_model-0000{at}-of-00002.msgpack" for at, name in enumerate(TENSORS, 1)}
    for name, shard in homes.items():
        jax_files.flax(tmp_path / shard, {name: TENSORS[name]})
    (tmp_path / "flax_model.msgpack.index.json").write_text(json.dumps({"weight_map": homes}))
    assert_same(convert(tmp_path), TENSORS)
    assert_same(convert(tmp_path / shard), TENSORS)
    (tmp_path / shard).unlink()
    assert f"{shard} is missing" in refused(tmp_path)


def test_a_folder_means_its_latest_step(tmp_path, convert):
    jax_files.flax(tmp_path / "checkpoint_10", TENSORS)
    for name in ("checkpoint_9", "checkpoint_2"):
        jax_files.flax(tmp_path / name, {"old": values(2)})
    assert_same(convert(tmp_path), TENSORS)
    assert "Took 'checkpoint_10'" in convert.notices


def test_numbers_that_may_be_no_steps_are_not_chosen_among(tmp_path, refused):
    for name in ("seed_1", "seed_2"):
        jax_files.flax(tmp_path / name, TENSORS)
    assert "holds several checkpoints" in refused(tmp_path)


def test_the_same_model_for_pytorch_is_preferred(tmp_path, convert):
    jax_files.flax(tmp_path / "flax_model.msgpack", TENSORS)
    torch_files.zipped(tmp_path / "pytorch_model.bin", {"w": values(2)})
    assert list(convert(tmp_path)) == ["w"]


def test_a_file_that_is_called_as_a_part_of_orbax_is_flaxs(tmp_path, convert):
    assert_same(convert(jax_files.flax(tmp_path / "checkpoint", TENSORS)), TENSORS)
    assert convert.report.format == "flax"


def pickle_of(path, name, *arguments):
    """The pickle of one call, whose arguments may be arrays."""
    module, _, function = name.rpartition(".")
    pushed = pickle.dumps(arguments, 3)[2:-1]
    path.write_bytes(b"\x80\3c" + f"{module}\n{function}\n".encode() + pushed + b"R.")
    return path


@pytest.mark.parametrize(
    "name", ["flax.core.frozen_dict.FrozenDict", "haiku._src.data_structures.FlatMapping"]
)
def test_a_pickled_frozen_dict(tmp_path, convert, name):
    assert_same(convert(pickle_of(tmp_path / "m", name, jax_files.nested(TENSORS))), TENSORS)


def test_a_pickled_pair_of_trees(tmp_path, convert):
    weight = values(2)
    (tmp_path / "m").write_bytes(pickle.dumps(({"a": {"w": weight}}, {})))
    assert_same(convert(tmp_path / "m"), {"0/a/w": weight})
