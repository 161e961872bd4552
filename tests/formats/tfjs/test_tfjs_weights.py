"""Finding a TensorFlow.js model, and reading its weights from their shards."""

import gzip
import json
import shutil

import numpy as np
import pytest
from support import tfjs_files
from support.arrays import assert_same, filled, values
from support.server import serving
from support.tfjs_files import entries, entry

import lightconv

TENSORS = filled({"a/kernel": (5, 7), "a/bias": 7, "scalar": (), "empty": (0, 3)})
TENSORS |= {"mask": values(3, "bool"), "ids": values(4, "i4"), "phases": values(2, "c8")}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "web_model"


@pytest.fixture
def model(folder):
    """Its 207 bytes lie in three shards of 64 and one of 15."""
    return tfjs_files.model(folder, entries(TENSORS), shard_size=64)


def shard(folder, number):
    return folder / f"group1-shard{number}of4.bin"


@pytest.mark.parametrize("shard_size", [1, 7, 64, 1000])
def test_shards_may_be_cut_anywhere(folder, convert, shard_size):
    source = tfjs_files.model(folder, entries(TENSORS), shard_size=shard_size)
    assert_same(convert(source), TENSORS)


def test_a_large_tensor_is_transposed_across_shards(folder, convert):
    kernel = values((700, 900))
    source = tfjs_files.model(folder, entries({"a/kernel": kernel}), shard_size=100_003)
    assert_same(convert(source, recipe="torch", max_memory="1MiB"), {"a.weight": kernel.T})


def test_each_group_starts_in_its_own_shards(folder, convert):
    groups = [[entry(name, array)] for name, array in TENSORS.items()]
    assert_same(convert(tfjs_files.model(folder, *groups, shard_size=50)), TENSORS)


def test_strings_take_up_room_and_are_not_written(folder, convert):
    labels = tfjs_files.strings("labels", ["cat", "", "Eichhörnchen"])
    assert_same(
        convert(tfjs_files.model(folder, [labels, *entries(TENSORS)], shard_size=9)), TENSORS
    )


def test_a_bare_manifest_is_read(folder, convert):
    listed = tfjs_files.manifest(folder, entries(TENSORS))
    (folder / "face-weights_manifest.json").write_text(json.dumps(listed, indent=2), "utf-8-sig")
    assert_same(convert(folder), TENSORS)


def test_quantized_weights_are_written_as_stored_or_dequantized(folder, convert):
    stored = {dtype: values((3, 50), dtype) for dtype in ("uint8", "uint16", "float16")}
    numbers = {"scale": 0.009007044399485869, "min": -1.2069439495311063}
    quantized = [
        entry(dtype, array, dtype="float32", quantization={"dtype": dtype} | numbers)
        for dtype, array in stored.items()
    ]
    source = tfjs_files.model(folder, quantized, shard_size=101)
    beside = {f"uint{bits}.{leaf}": np.array(numbers[leaf]) for bits in (8, 16) for leaf in numbers}
    assert_same(convert(source), stored | beside)

    expected = {name: array * numbers["scale"] + numbers["min"] for name, array in stored.items()}
    expected["float16"] = stored["float16"]
    rounded = {name: array.astype("f4") for name, array in expected.items()}
    assert_same(convert(source, dequantize=True), rounded)


def test_the_optimizers_weights_are_training_state(folder, convert):
    weights = [entry("a/bias", values(2)), entry("a/bias/x", values(2), group="optimizer")]
    assert list(convert(tfjs_files.model(folder, weights), recipe="weights")) == ["a/bias"]


def test_a_folder_a_shard_or_an_archive_leads_to_the_model(model, folder, convert):
    archive = shutil.make_archive(folder.with_name("download"), "gztar", folder)
    for source in (folder, shard(folder, 2), archive):
        assert_same(convert(source), TENSORS)


@pytest.mark.parametrize("typed", ["model.json", "", "group1-shard2of4.bin"])
def test_a_model_is_read_from_a_server_that_lists_no_files(model, folder, convert, typed):
    with serving(folder.parent) as site:
        assert_same(convert(f"{site.url}/{folder.name}/{typed}"), TENSORS)


def test_a_shard_of_any_name_leads_to_its_own_model(folder, convert):
    for name in ("first", "second"):
        described, data = entry(name, values(3, seed=name))
        listed = [{"paths": [f"./{name}.weights.bin"], "weights": [described]}]
        folder.mkdir(exist_ok=True)
        (folder / f"{name}.json").write_text(json.dumps({"weightsManifest": listed}))
        (folder / f"{name}.weights.bin").write_bytes(data)
    assert list(convert(folder / "second.weights.bin")) == ["second"]


def test_shards_without_their_json_are_explained(model, folder, refused):
    model.unlink()
    for source in (folder, shard(folder, 1)):
        assert "no sound model.json" in refused(source)


@pytest.mark.parametrize("path", ["../outside.bin", "/outside.bin", "a\\..\\..\\outside.bin"])
def test_a_shard_cannot_lie_outside_the_folder(folder, refused, path):
    described, data = entry("w", values(3))
    folder.mkdir()
    (folder.parent / "outside.bin").write_bytes(data)
    (folder / "model.json").write_text(json.dumps([{"paths": [path], "weights": [described]}]))
    assert "not in its folder" in refused(folder / "model.json")


def test_missing_shards_are_named_and_the_weights_still_listed(model, folder, refused):
    shard(folder, 2).unlink()
    shard(folder, 4).unlink()
    message = refused(model)
    assert "shard2of4.bin is missing" in message
    assert "shard4of4.bin is missing" in message
    with lightconv.open(model) as checkpoint:
        assert set(checkpoint) == set(TENSORS)


@pytest.mark.parametrize("number", [1, 2, 4])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data[:-4], "is truncated"),
        (lambda data: b"", "is empty"),
        (lambda data: data + bytes(4), "4 bytes more"),
        (gzip.compress, "still compressed with gzip"),
        (lambda data: b"<!DOCTYPE html><title>404</title>", "HTML"),
    ],
    ids=["short", "empty", "long", "gzipped", "error page"],
)
def test_the_faulty_shard_is_named(model, folder, refused, number, change, cause):
    file = shard(folder, number)
    file.write_bytes(change(file.read_bytes()))
    message = refused(model)
    assert cause in message
    assert [at for at in (1, 2, 3, 4) if shard(folder, at).name in message] == [number]


def test_data_may_begin_like_gzip(folder, convert):
    array = np.frombuffer(gzip.compress(b"")[:8], "i4")
    tfjs_files.model(folder, entries({"w": array}))
    assert_same(convert(folder / "group1-shard1of1.bin"), {"w": array})


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"shape": [1 << 40, 1 << 40]}, "past the limit"),
        ({"shape": [1 << 40], "dtype": "string"}, "truncated"),
        ({"shape": [-3]}, "negative"),
        ({"shape": [3.0]}, "no list of integers"),
        ({"dtype": "float128"}, "dtype"),
        ({"name": "\ud800"}, "lacks its name"),
        ({"quantization": {"dtype": "uint8", "scale": 1}}, "quantization"),
        ({"quantization": {"dtype": "uint8", "scale": 10**400, "min": 0}}, "quantization"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_impossible_weight_is_refused(folder, refused, fields, cause):
    described, data = entry("w", values(3))
    assert cause in refused(tfjs_files.model(folder, [(described | fields, data)]))


def test_a_topology_without_weights_is_explained(tmp_path, refused):
    (tmp_path / "model.json").write_text('{"modelTopology": {}}')
    assert "no weightsManifest" in refused(tmp_path / "model.json")


def test_a_shard_that_is_replaced_before_its_turn_is_an_error(tmp_path):
    source = tfjs_files.model(tmp_path / "m", entries(filled({"a": 4, "b": 4})), shard_size=16)
    newer = tmp_path / "newer.bin"
    newer.write_bytes(bytes(16))
    with lightconv.open(source) as checkpoint:
        checkpoint["a"].numpy()
        newer.replace(source.with_name("group1-shard2of2.bin"))
        with pytest.raises(lightconv.SourceError, match="changed while it was being read"):
            checkpoint["b"].numpy()
