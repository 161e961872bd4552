"""Every way in which HDF5 can store an array, judged by h5py."""

import tracemalloc

import h5py
import numpy as np
import pytest
from support import keras_files
from support.arrays import DTYPES, assert_same, load_bits, values

import lightconv
from lightconv.core.tensor import Span
from lightconv.formats.keras import chunks

STORAGE = {
    "chunked": {"chunks": (4, 3, 5)},
    "columns": {"chunks": (13, 1, 1)},
    "rows": {"chunks": (1, 1, 4)},
    "deflated": {"chunks": (6, 7, 4), "compression": "gzip"},
    "shuffled": {"chunks": (5, 4, 9), "compression": "gzip", "shuffle": True, "fletcher32": True},
    "one chunk": {"chunks": (13, 7, 9), "compression": "gzip", "shuffle": True},
    "lzf": {"chunks": (6, 7, 4), "compression": "lzf"},
    "growing": {"chunks": (20, 2, 16), "maxshape": (None, 7, None), "compression": "gzip"},
}


def test_every_dtype_and_shape_in_both_byte_orders(tmp_path, convert):
    arrays = {f"{dtype}/vector": values((5,), dtype) for dtype in DTYPES}
    arrays |= {"scalar": values(()), "empty": values((0, 3)), "a b/ü": values((2, 3))}
    for name, array in list(arrays.items()):
        arrays[f"big/{name}"] = array.astype(array.dtype.newbyteorder(">"))
    path = keras_files.plain(tmp_path / "arrays.bin", arrays)
    assert_same(convert(path, recipe="raw"), keras_files.datasets(path))


def test_contiguous_data_is_moved_without_h5py(tmp_path):
    path = keras_files.plain(tmp_path / "a.h5", {"w": values((4, 5))})
    (box,) = keras_files.catalog_of(path).tensors["w"].boxes
    assert isinstance(box.payload, Span)


@pytest.mark.parametrize("tile_size", [chunks.TILE_SIZE, 256])
@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("user_block", [0, 2048])
def test_chunked_and_compressed(tmp_path, convert, monkeypatch, tile_size, libver, user_block):
    monkeypatch.setattr(chunks, "TILE_SIZE", tile_size)
    path = tmp_path / "a.h5"
    with h5py.File(path, "w", libver=libver, userblock_size=user_block) as file:
        file["plain"] = values((3, 2))
        for name, options in STORAGE.items():
            file.create_dataset(name, data=values((13, 7, 9), seed=name), **options)
            file.create_dataset(f"big/{name}", data=values((13, 7, 9)), dtype=">f8", **options)
    assert_same(convert(path, recipe="raw"), keras_files.datasets(path))


def test_a_user_block_longer_than_the_sniffed_head(tmp_path, convert):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w", userblock_size=1 << 16) as file:
        file["w"] = values((3, 2))
    assert_same(convert(path, recipe="raw"), keras_files.datasets(path))


def test_a_chunked_dataset_can_be_transposed(tmp_path, convert, recipe, monkeypatch):
    monkeypatch.setattr(chunks, "TILE_SIZE", 256)
    kernel = values((40, 30))
    path = keras_files.plain(tmp_path / "a.h5", {"w": kernel}, chunks=(7, 8), compression="gzip")
    rule = '[[rule]]\nmatch = "w"\nto = "w"\nops = [{ permute = [1, 0] }]'
    assert_same(convert(path, recipe=recipe(rule)), {"w": kernel.T})


def test_one_large_chunk_is_inflated_in_little_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "LARGEST_CHUNK_IN_MEMORY", 0)
    array = np.zeros((8 << 20,), "f4")
    path = keras_files.plain(tmp_path / "a.h5", {"w": array}, chunks=array.shape, compression=1)
    (box,) = keras_files.catalog_of(path).tensors["w"].boxes
    tracemalloc.start()
    size = sum(map(len, box.payload()))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size == array.nbytes
    assert peak < array.nbytes / 4


def test_compact_and_narrow_datasets(tmp_path, convert):
    path = tmp_path / "a.h5"
    compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    compact.set_layout(h5py.h5d.COMPACT)
    twelve_bits = h5py.h5t.STD_I16LE.copy()
    twelve_bits.set_precision(12)
    twelve_bits.set_offset(3)
    with h5py.File(path, "w") as file:
        file.create_dataset("compact", data=values((3, 4)), dcpl=compact)
        scalar = h5py.h5s.create(h5py.h5s.SCALAR)
        h5py.h5d.create(file.id, b"scalar", h5py.h5t.IEEE_F32LE, scalar, compact)
        file["scalar"][()] = 2.5
        h5py.h5d.create(file.id, b"narrow", twelve_bits, h5py.h5s.create_simple((3,)))
        file["narrow"][:] = [-5, 0, 700]
    assert_same(convert(path, recipe="raw"), keras_files.datasets(path))


def test_what_was_never_written_is_not_filled_in(tmp_path, convert, refused):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w", userblock_size=512) as file:
        file["w"] = values((2,))
        file.create_dataset("never", (3, 4), "f4", fillvalue=1.5)
        file.create_dataset("partly", (6, 4), "i2", chunks=(2, 2), fillvalue=-1)[0, 0] = 9
    message = refused(path, "--recipe", "raw")
    assert "never written" in message
    assert "only some of its values" in message
    assert_same(convert(path, recipe="raw", exclude=["never", "partly"]), {"w": values((2,))})


@pytest.mark.parametrize("options", [{}, {"chunks": (2,)}])
def test_opaque_pairs_in_a_keras_file_are_bfloat16(tmp_path, out, options):
    bits = values((6,), "uint16")
    path = keras_files.positional(tmp_path / "a.weights.h5", {})
    with h5py.File(path, "a") as file:
        file.create_dataset("layers/dense/vars/0", data=bits.view("V2"), **options)
    lightconv.convert(path, out, recipe="raw")
    assert load_bits(out, "layers/dense/vars/0") == ("BF16", bits.tobytes())


def test_only_what_holds_no_numbers_is_skipped(tmp_path):
    skipped = {"text": "words", "nothing": h5py.Empty("f4")}
    unread = {"records": np.zeros(2, "i4,f4"), "opaque": np.zeros(2, "V2")}
    path = keras_files.plain(tmp_path / "a.h5", {"w": values((2,)), **skipped, **unread})
    catalog = keras_files.catalog_of(path)
    assert list(catalog.tensors) == ["w"]
    assert catalog.skipped.keys() == skipped.keys()
    assert catalog.unread.keys() == unread.keys()


def test_links_within_the_file_end_and_are_accounted_for(tmp_path, convert):
    path = keras_files.plain(tmp_path / "a.h5", {"a/w": values((2,))})
    with h5py.File(path, "a") as file:
        file["a/cycle"] = file["a"]
        file["a/root"] = file["/"]
        file["a/soft"] = h5py.SoftLink("w")
        file["chain"] = h5py.SoftLink("/a/soft")
        file["tied"] = file["a/w"]
        file["endless"] = h5py.SoftLink("/endless")
        file["group"] = h5py.SoftLink("/a")
    catalog = keras_files.catalog_of(path)
    assert catalog.skipped == {"a/cycle": "a link to '/a'", "a/root": "a link to '/'"}
    assert catalog.unread.keys() == {"endless", "group"}
    expected = dict.fromkeys(["a/w", "tied", "a/soft", "chain"], values((2,)))
    assert_same(convert(path, recipe="raw", unmatched="drop"), expected)


def test_another_programs_layer_names_are_not_taken_for_kerass(tmp_path, convert):
    path = keras_files.plain(tmp_path / "a.h5", {"activations": values((2, 3))})
    with h5py.File(path, "a") as file:
        file.attrs["layer_names"] = ["first", "second"]
    assert list(convert(path, recipe="raw")) == ["activations"]
