"""HDF5 files that are damaged, claim too much or lead elsewhere, and a missing h5py."""

import random
import sys
from contextlib import closing, nullcontext

import h5py
import pytest
from support import keras_files
from support.arrays import values

from lightconv.core.catalog import Catalog
from lightconv.errors import SourceError
from lightconv.formats.keras import chunks, hdf5_library, reader
from lightconv.storage.local import LocalFile


@pytest.fixture
def model(tmp_path):
    config = keras_files.model("net", keras_files.layer("Dense", "d"))
    layers = {"d": {"d/kernel:0": (3, 2), "d/bias:0": (2,)}}
    return keras_files.legacy(tmp_path / "model.h5", layers, config)


def link_outside(file, other):
    file["x"] = h5py.ExternalLink(str(other), "/w")


def store_outside(file, other):
    file.create_dataset("x", (4,), "u1", external=[(str(other), 0, 4)])


def map_outside(file, other):
    layout = h5py.VirtualLayout((4,), "f4")
    layout[:] = h5py.VirtualSource(str(other), "w", (4,))
    file.create_virtual_dataset("x", layout)


@pytest.mark.parametrize("lead_outside", [link_outside, store_outside, map_outside])
def test_other_files_are_not_followed(tmp_path, refused, lead_outside):
    other = keras_files.plain(tmp_path / "other.h5", {"w": values((4,))})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        lead_outside(file, other)
    message = refused(tmp_path / "a.h5", "--recipe", "raw")
    assert "other files are not followed" in message
    assert list(keras_files.catalog_of(tmp_path / "a.h5").unread) == ["x"]


@pytest.mark.parametrize("options", [{}, {"chunks": (1, 1024), "compression": "gzip"}])
def test_a_small_file_cannot_claim_terabytes(tmp_path, refused, options):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("w", (1 << 20, 1 << 20), "f4", **options)
    assert "never written" in refused(tmp_path / "a.h5", "--recipe", "raw")


def test_groups_cannot_nest_without_end(tmp_path, refused):
    path = keras_files.plain(tmp_path / "a.h5", {"g/" * 300 + "w": values((1,))})
    assert "past the limit" in refused(path, "--recipe", "raw")


def test_an_unknown_filter_is_named(tmp_path, refused):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("w", (4,), "u1", compression=32015, allow_unknown_filter=True)
        dataset.id.write_direct_chunk((0,), b"data")
    assert "filter 32015" in refused(tmp_path / "a.h5", "--recipe", "raw")


@pytest.mark.parametrize("kept", [8, 40, 1000, -1])
def test_a_cut_file_is_called_truncated(model, refused, kept):
    model.write_bytes(model.read_bytes()[:kept])
    assert "model.h5 is truncated" in refused(model, "--recipe", "raw")


def test_a_flipped_bit_in_a_float_type_does_not_rescale_the_weights(model, refused):
    fields_and_bias = bytes([23, 8, 0, 23, 127])
    model.write_bytes(model.read_bytes().replace(fields_and_bias, bytes([23, 8, 0, 23, 126])))
    assert "a type that Keras does not write" in refused(model, "--recipe", "raw")


def test_a_listed_weight_must_be_there(model, refused):
    with h5py.File(model, "a") as file:
        del file["model_weights/d/d/bias:0"]
    assert "'model_weights/d/d/bias:0', which is not there" in refused(model, "--recipe", "raw")


@pytest.mark.parametrize("tile_size", [chunks.TILE_SIZE, 256])
def test_a_flipped_byte_in_a_deflated_chunk(tmp_path, refused, monkeypatch, tile_size):
    monkeypatch.setattr(chunks, "TILE_SIZE", tile_size)
    path = keras_files.plain(tmp_path / "a.h5", {"w": values((500,))}, compression="gzip")
    with h5py.File(path) as file:
        chunk = file["w"].id.get_chunk_info(0)
    content = bytearray(path.read_bytes())
    content[chunk.byte_offset + chunk.size - 1] ^= 1
    path.write_bytes(content)
    assert "a.h5 is damaged" in refused(path, "--recipe", "raw")


def test_flipped_bytes_give_our_errors_or_a_listing(model, monkeypatch):
    content = model.read_bytes()
    places = [place for place, byte in enumerate(content) if byte]
    failures = 0
    with closing(hdf5_library.Library()) as library:
        # One child for as long as it lasts, since starting one is the slow part.
        monkeypatch.setattr(reader, "Library", lambda: library)
        monkeypatch.setattr(reader, "closing", nullcontext)
        for place in random.Random(0).sample(places, 24):
            damaged = model.with_name(f"{place}.h5")
            damaged.write_bytes(
                content[:place] + bytes([content[place] ^ 255]) + content[place + 1 :]
            )
            try:
                reader._read_files(Catalog("hdf5", "model"), None, [LocalFile(damaged)])
            except SourceError as error:
                assert damaged.name in str(error)
                failures += 1
    assert failures


def test_without_h5py_the_error_gives_the_command(model, refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert "pip install '.[keras]'" in refused(model, "--recipe", "raw")
