"""Cut each file at every length, and flip a bit in every byte.

By default a seeded share of the positions is tried; LIGHTCONV_DAMAGE=all tries every one.
"""

import os
import random
import shutil

import numpy as np
import pytest
from support import formats
from support.arrays import filled, load, values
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


CHECKSUMMED = {
    "bundle": lambda path: formats.bundle(path, TENSORS, shards=2, slices=SLICES, block_size=60),
    "bundle-snappy": lambda path: formats.bundle(path, TENSORS, compress=formats.snappy),
    "bundle-keras": lambda path: formats.bundle(path, KERAS),
    "v1": lambda path: formats.v1(path, TENSORS, slices=SLICES, block_size=150),
    "v1-snappy": lambda path: formats.v1(path, TENSORS, compress=formats.snappy),
    "zip": lambda path: archived(path, "zip"),
    "tar.gz": lambda path: archived(path, "gztar"),
}
UNCHECKED = {
    "graph": lambda path: formats.graph(path, TENSORS),
    "graph-typed": lambda path: formats.graph(path, TENSORS, typed=True),
    "safetensors": lambda path: formats.safetensors(path, TENSORS),
    **{
        f"pickle-{n}": lambda path, n=n: formats.pickled(
            path, TENSORS | {"f": np.ones((2, 3)).T}, n
        )
        for n in (0, 2, 4, 5)
    },
}


def damaged_versions(content):
    generator = random.Random(0)
    positions = range(len(content))
    if os.environ.get("LIGHTCONV_DAMAGE") != "all":
        positions = generator.sample(positions, min(len(content), 60))
    for at in positions:
        yield content[:at]
        yield content[:at] + bytes([content[at] ^ 1 << generator.randrange(8)]) + content[at + 1 :]


@pytest.mark.parametrize("name", [*CHECKSUMMED, *UNCHECKED])
def test_an_error_or_a_sound_file(tmp_path, out, name):
    source = (CHECKSUMMED | UNCHECKED)[name](tmp_path / "m")
    recipe = "torch" if name == "bundle-keras" else "raw"
    lightconv.convert(source, out, recipe=recipe)
    undamaged, errors, tried = out.read_bytes(), 0, 0
    out.unlink()
    for file in sorted(tmp_path.iterdir()):
        original = file.read_bytes()
        for content in damaged_versions(original):
            file.write_bytes(content)
            tried += 1
            try:
                lightconv.convert(source, out, recipe=recipe)
            except lightconv.LightconvError:
                errors += 1
            else:
                assert out.read_bytes() == undamaged if name in CHECKSUMMED else load(out)
                out.unlink()
            assert not list(out.parent.iterdir())
        file.write_bytes(original)
    print(f"{name}: {tried} damaged files, {errors} refused")
    assert errors > tried / 3
