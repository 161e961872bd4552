"""Cut each file at every length, and flip a bit in every byte.

By default a seeded share of the positions is tried; LIGHTCONV_DAMAGE=all tries every one.
"""

import os
import random
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import formats, jax_files, judges, torch_files
from support.arrays import assert_same, filled, load, values
from support.formats import SUFFIX

import lightconv

TENSORS = filled({"a/kernel": (3, 4), "a/bias": 4}) | {"ids": values(5, "i8"), "h": values(3, "f2")}
SLICES = {"a/kernel": [[(0, 1), (0, -1)], [(1, 2), (0, 4)]]}
KERAS = {"l/0" + SUFFIX: values((2, 2))} | formats.object_graph({"l/0": ["dense/kernel", "l/0"]})


def archived(path, kind):
    formats.bundle(path / "m", TENSORS)
    archive = shutil.make_archive(str(path), kind, path)
    shutil.rmtree(path)
    return path.with_name(archive.rpartition(os.sep)[2])


def stored_zip(path):
    """Of a format that has no checksum of its own."""
    content = formats.safetensors(path, TENSORS).read_bytes()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("m", content)
    return path


def npz(path, save):
    with path.open("wb") as file:
        save(file, **TENSORS)
    return path


CHECKSUMMED = {
    "bundle": lambda path: formats.bundle(path, TENSORS, shards=2, slices=SLICES, block_size=60),
    "bundle-snappy": lambda path: formats.bundle(path, TENSORS, compress=formats.snappy),
    "bundle-keras": lambda path: formats.bundle(path, KERAS),
    "v1": lambda path: formats.v1(path, TENSORS, slices=SLICES, block_size=150),
    "v1-snappy": lambda path: formats.v1(path, TENSORS, compress=formats.snappy),
    "zip": lambda path: archived(path, "zip"),
    "zip-stored": stored_zip,
    "npz": lambda path: npz(path, np.savez),
    "npz-deflated": lambda path: npz(path, np.savez_compressed),
    "pytorch": lambda path: torch_files.zipped(path, TENSORS),
    "tar.gz": lambda path: archived(path, "gztar"),
}
WITH_FORTRAN = TENSORS | {"f": values((2, 3)).T}
UNCHECKED = {
    "graph": lambda path: formats.graph(path, TENSORS),
    "graph-typed": lambda path: formats.graph(path, TENSORS, typed=True),
    "safetensors": lambda path: formats.safetensors(path, TENSORS),
    "flax": lambda path: jax_files.flax(path, TENSORS),
    "pickle-0": lambda path: formats.pickled(path, WITH_FORTRAN, protocol=0),
    "pickle-2": lambda path: formats.pickled(path, WITH_FORTRAN, protocol=2),
    "pickle-4": lambda path: formats.pickled(path, WITH_FORTRAN, protocol=4),
    "pickle-5": lambda path: formats.pickled(path, WITH_FORTRAN, protocol=5),
}
JUDGES = {
    "graph": judges.read_graph,
    "safetensors": judges.read_safetensors,
    "pickle": judges.read_pickle,
    "flax": jax_files.read_flax,
}


def positions(content):
    if os.environ.get("LIGHTCONV_DAMAGE") == "all":
        return range(len(content))
    return random.Random(0).sample(range(len(content)), min(len(content), 60))


def cuts(content):
    for length in positions(content):
        yield f"cut to {length} bytes", content[:length]


def flips(content):
    for at in positions(content):
        bit = random.Random(at).randrange(8)
        flipped = bytearray(content)
        flipped[at] ^= 1 << bit
        yield f"bit {bit} of byte {at} flipped", bytes(flipped)


def is_converted(source, out, recipe="raw"):
    """False if `source` is refused, which must leave nothing behind."""
    out.unlink(missing_ok=True)
    try:
        lightconv.convert(source, out, recipe=recipe)
    except lightconv.LightconvError:
        assert not list(out.parent.iterdir())
        return False
    return True


@pytest.mark.parametrize("name", CHECKSUMMED)
def test_with_checksums_damage_is_refused_or_changes_nothing(tmp_path, out, name):
    source = CHECKSUMMED[name](tmp_path / "m")
    recipe = "torch" if name == "bundle-keras" else "raw"
    assert is_converted(source, out, recipe)
    undamaged = out.read_bytes()
    for file in sorted(tmp_path.iterdir()):
        original = file.read_bytes()
        for damage, content in [*cuts(original), *flips(original)]:
            file.write_bytes(content)
            if is_converted(source, out, recipe):
                assert out.read_bytes() == undamaged, f"{file.name}: {damage}"
        file.write_bytes(original)


@pytest.mark.parametrize("name", UNCHECKED)
def test_without_checksums_a_cut_is_refused(tmp_path, out, name):
    source = UNCHECKED[name](tmp_path / "m")
    assert is_converted(source, out)
    original = source.read_bytes()
    for damage, content in cuts(original):
        source.write_bytes(content)
        if is_converted(source, out):
            # A graph marks no end, so one that is cut between two nodes is a sound, smaller graph.
            assert name.startswith("graph"), damage
            whole_nodes = judges.read_graph(content)
            assert_same(load(out), {key: TENSORS[key] for key in whole_nodes})


@pytest.mark.parametrize("name", UNCHECKED)
def test_without_checksums_a_flipped_bit_is_refused_or_read_for_what_it_means(tmp_path, out, name):
    source = UNCHECKED[name](tmp_path / "m")
    judge = JUDGES[name.partition("-")[0]]
    original = source.read_bytes()
    assert is_converted(source, out)
    undamaged = out.read_bytes()
    assert_same(load(out), judge(original))

    for damage, content in flips(original):
        source.write_bytes(content)
        if is_converted(source, out) and out.read_bytes() != undamaged:
            print(damage)  # The last one shows in the report of a failure.
            assert_same(load(out), judge(content))


def test_an_older_pytorch_file_is_refused_if_cut_and_survives_any_flip(tmp_path, out):
    """It has no checksum, so a flipped bit may give another model, but never another exception."""
    source = torch_files.older(tmp_path / "m", TENSORS)
    assert is_converted(source, out)
    original = source.read_bytes()
    for damage, content in cuts(original):
        source.write_bytes(content)
        assert not is_converted(source, out), damage
    for _, content in flips(original):
        source.write_bytes(content)
        is_converted(source, out)


FOLDERS = {
    "ocdbt": lambda path: jax_files.orbax(path, TENSORS),
    "zarr-2": lambda path: jax_files.orbax(path, TENSORS, ocdbt=False, chunks=3),
    "zarr-3": lambda path: jax_files.orbax(path, TENSORS, ocdbt=False, version=3),
    "t5x": lambda path: jax_files.t5x(path, TENSORS),
}


def damaged_files(folder, damages):
    """Damages one file at a time, and restores each before it goes on to the next."""
    for file in sorted(filter(Path.is_file, folder.rglob("*"))):
        original = file.read_bytes()
        for damage, content in damages(original):
            file.write_bytes(content)
            yield file, f"{file.relative_to(folder)}: {damage}"
        file.write_bytes(original)


@pytest.mark.parametrize("name", FOLDERS)
def test_a_cut_in_an_orbax_folder_is_refused_or_changes_nothing(tmp_path, out, name):
    source = FOLDERS[name](tmp_path / "m")
    for _, damage in damaged_files(source, cuts):
        if is_converted(source, out):  # OCDBT keeps its earlier versions, which are not read.
            assert name == "ocdbt", damage
            assert_same(load(out), TENSORS)


@pytest.mark.parametrize("name", FOLDERS)
def test_a_flipped_bit_in_an_orbax_folder_is_refused_or_read_for_what_it_means(tmp_path, out, name):
    """Chunks have no checksums, so each tensor must be what tensorstore reads from the folder."""
    source = FOLDERS[name](tmp_path / "m")
    assert is_converted(source, out)
    undamaged = out.read_bytes()
    for _, damage in damaged_files(source, flips):
        if is_converted(source, out) and out.read_bytes() != undamaged:
            print(damage)  # The last one shows in the report of a failure.
            assert_same(load(out), jax_files.read_folder(source))
