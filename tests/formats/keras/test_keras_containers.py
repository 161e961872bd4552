"""`.keras` files and folders, and the shards of Keras and of transformers."""

import json
import zipfile

import h5py
import numpy as np
import pytest
from support import keras_files
from support.arrays import assert_same, values
from support.keras_files import layer, model

OBJECTS = {"layers/dense": [(30, 20), (20,)], "layers/dense_1": [(20, 2)]}
CONFIG = model("net", layer("Dense", "fc"), layer("Dense", "out", use_bias=False))
ROLES = ["fc:kernel", "fc:bias", "out:kernel"]


@pytest.fixture
def folder(tmp_path):
    return keras_files.keras_folder(tmp_path / "model", OBJECTS, CONFIG)


@pytest.fixture
def sharded(folder):
    (folder / "model.weights.h5").unlink()
    homes = {}
    for number, (key, shapes) in enumerate(OBJECTS.items()):
        shard = keras_files.positional(folder / f"model_{number:05}.weights.h5", {key: shapes})
        homes[f"/{key}/vars"] = [shard.name] if number else shard.name
    (folder / "model.weights.json").write_text(json.dumps({"metadata": {}, "weight_map": homes}))
    return folder


@pytest.fixture
def transformers_shards(tmp_path):
    homes = {}
    for number, name in enumerate(["bert/pooler/dense/kernel:0", "classifier/kernel:0"], 1):
        shard = keras_files.plain(
            tmp_path / f"tf_model-{number:05}-of-00002.h5", {name: values((2, 3))}
        )
        with h5py.File(shard, "a") as file:
            file.attrs["layer_names"] = np.array([name], "S")
        homes[f"tf_bert/{name}"] = shard.name
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    (tmp_path / "tf_model.h5.index.json").write_text(json.dumps({"weight_map": homes}))
    return tmp_path


WAYS_TO_NAME_IT = {
    "folder": lambda folder: folder,
    "config": lambda folder: folder / "config.json",
    "weights": lambda folder: min(folder.glob("*.h5")),
    "stored": keras_files.zipped,
    "deflated": lambda folder: keras_files.zipped(folder, zipfile.ZIP_DEFLATED),
}


@pytest.mark.parametrize("way", WAYS_TO_NAME_IT)
@pytest.mark.parametrize("pieces", ["folder", "sharded"])
def test_a_keras_model_in_any_container(request, convert, way, pieces):
    folder = request.getfixturevalue(pieces)
    source = WAYS_TO_NAME_IT[way](folder)
    assert_same(convert(source, recipe="raw"), keras_files.datasets(*folder.glob("*.h5")))
    assert list(keras_files.roles_of(source).values()) == ROLES


def test_the_formats_have_their_names(folder, tmp_path):
    assert keras_files.catalog_of(keras_files.zipped(folder)).format == "keras"
    alone = keras_files.positional(tmp_path / "model.weights.h5", OBJECTS)
    assert keras_files.catalog_of(alone).format == "hdf5"


def test_a_stored_member_is_not_unpacked(folder, tmp_path):
    path = keras_files.zipped(folder)
    before = set(tmp_path.rglob("*"))
    assert keras_files.catalog_of(path).tensors
    assert set(tmp_path.rglob("*")) == before


def test_a_flipped_weight_fails_the_zips_checksum(folder, refused):
    kernel = keras_files.datasets(folder / "model.weights.h5")["layers/dense/vars/0"].tobytes()
    path = keras_files.zipped(folder)
    path.write_bytes(path.read_bytes().replace(kernel, bytes([kernel[0] ^ 1]) + kernel[1:]))
    assert "checksum" in refused(path, "--recipe", "raw")


def test_a_cut_archive_is_refused(folder, refused):
    path = keras_files.zipped(folder)
    path.write_bytes(path.read_bytes()[:-200])
    assert "truncated" in refused(path, "--recipe", "raw")


def test_a_config_that_does_not_parse_stops_only_what_needs_it(folder, convert, refused):
    (folder / "config.json").write_text('{"class_name": "Sequential", "con')
    assert "JSON is damaged" in refused(folder, "--recipe", "torch")
    assert len(convert(folder, recipe="raw")) == 3
    assert "dense_at_1.weight" in convert(folder, recipe="torch", exclude=["config.json"])


@pytest.mark.parametrize("name", ["", "model.weights.json", "model_00001.weights.h5"])
def test_sharded_weights_without_a_config(sharded, convert, name):
    (sharded / "config.json").unlink()
    (sharded / "metadata.json").unlink()
    assert_same(convert(sharded / name, recipe="raw"), keras_files.datasets(*sharded.glob("*.h5")))


@pytest.mark.parametrize("name", ["", "tf_model.h5.index.json", "tf_model-00002-of-00002.h5"])
def test_shards_of_transformers(transformers_shards, convert, name):
    expected = keras_files.datasets(*transformers_shards.glob("*.h5"))
    assert_same(convert(transformers_shards / name, recipe="raw"), expected)


def test_a_missing_shard_is_named(transformers_shards, refused):
    (transformers_shards / "tf_model-00002-of-00002.h5").unlink()
    assert "tf_model-00002-of-00002.h5 is missing" in refused(
        transformers_shards, "--recipe", "raw"
    )


def test_a_shard_of_another_model_is_noticed(transformers_shards, refused):
    keras_files.plain(transformers_shards / "tf_model-00002-of-00002.h5", {"w": values((2,))})
    assert "in none of the shards" in refused(transformers_shards, "--recipe", "raw")


@pytest.mark.parametrize("pieces", ["sharded", "transformers_shards"])
def test_a_shard_without_its_index_is_not_taken_for_a_model(request, convert, refused, pieces):
    folder = request.getfixturevalue(pieces)
    for file in folder.glob("*.json"):
        file.unlink()
    shard = min(folder.glob("*.h5"))
    assert "index" in refused(shard, "--recipe", "raw")
    assert_same(convert(shard, recipe="raw", unmatched="drop"), keras_files.datasets(shard))


def test_a_later_shard_is_told_from_an_epochs_file(tmp_path, convert, refused):
    path = keras_files.positional(tmp_path / "model_00002.weights.h5", OBJECTS)
    assert len(convert(path, recipe="raw")) == 3
    with h5py.File(path, "a") as file:
        del file["vars"]
    assert "is one shard" in refused(path, "--recipe", "raw")


def test_the_older_layout_has_no_shards(tmp_path, convert):
    path = keras_files.legacy(tmp_path / "model_00002.weights.h5", {"d": {"d/kernel:0": (2, 2)}})
    assert list(convert(path, recipe="raw")) == ["d/d/kernel:0"]


def test_a_shard_of_transformers_is_known_under_any_name(transformers_shards, refused):
    shard = min(transformers_shards.glob("*.h5"))
    assert "is one shard" in refused(shard.rename(shard.with_name("a.h5")), "--recipe", "raw")
