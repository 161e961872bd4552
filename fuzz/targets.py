"""One harness per parser. Each takes bytes, and may raise nothing but a LightconvError."""

import shutil
import struct
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from support import formats, jax_files, torch_files
from support.arrays import DTYPES, filled, values

import lightconv
from lightconv.api.reading import read_source
from lightconv.core import limits
from lightconv.engine.job import Budget
from lightconv.engine.schedule import Engine
from lightconv.families import library
from lightconv.formats import jax, pickle, pytorch, read, safetensors, tensorflow
from lightconv.formats.decoding import snappy
from lightconv.formats.tensorflow import table
from lightconv.locate.format import Found, Source
from lightconv.plan.build import build
from lightconv.plan.settings import Settings
from lightconv.recipes.pattern import Invalid, Pattern
from lightconv.recipes.template import Template
from lightconv.storage.local import LocalFile, LocalStore
from lightconv.writer.workspace import Workspace

ROOT = Path(__file__).parents[1]
TENSORS = {dtype: values((2, 3), dtype) for dtype in DTYPES}
SLICES = {"float32": [[(0, -1), (0, 1)], [(0, 2), (1, 2)]]}
KERAS = {"l/0" + formats.SUFFIX: values((2, 2))} | formats.object_graph(
    {"l/0": ["d/kernel", "l/0"]}
)


def accept_any_checksum():
    """Random changes never pass a checksum, and would stop short of the parsers behind it."""

    class Anything(int):
        __hash__ = int.__hash__

        def __eq__(self, other):
            return True

        def __ne__(self, other):
            return False

    from lightconv.core import checksum
    from lightconv.formats.tensorflow import strings

    checksum.mask = strings.mask = Anything
    # A constant may honestly fill gigabytes, which would only slow the search.
    limits.FILL = replace(limits.FILL, most=1 << 16)


def _read_small_tensors(checkpoint):
    for tensor in checkpoint.values():
        if 0 < tensor.nbytes < 1 << 16:
            assert tensor.numpy().shape == tensor.shape


def _read_everything(format, work, main, data=None):
    files = {"m.index": main} if data is not None else {"m": main}
    files |= {"m.data-00000-of-00001": data} if data is not None else {}
    for name, content in files.items():
        (work / name).write_bytes(content)
    found = Found(format, work / next(iter(files)), suffix=".index")
    catalog = read(Source(found, LocalStore(), lambda: work))
    catalog.require_data()
    engine = Engine([catalog], Budget.of(threads=1), lambda: work)
    engine.check(catalog.tensors.values())
    engine.finish()
    _read_small_tensors(lightconv.Checkpoint(catalog, Workspace(work)))
    build(catalog, library.builtin("torch"), Settings(unmatched="keep"))


def fuzz_table(data, work):
    (work / "m").write_bytes(data)
    with LocalFile(work / "m").open() as handle:
        for block in table.data_blocks(handle):
            list(table.entries(handle, block))


def fuzz_snappy(data, work):
    assert len(
        snappy.decompress(data, LocalFile(work), limits.METADATA)
    ) <= snappy.MAX_EXPANSION * len(data)


def fuzz_bundle(data, work):
    """The shard's length, the shard, then the index."""
    end = 2 + int.from_bytes(data[:2], "little")
    _read_everything(tensorflow.CHECKPOINT, work, data[end:], data[2:end])


def fuzz_v1(data, work):
    _read_everything(tensorflow.CHECKPOINT, work, data)


def fuzz_graph(data, work):
    _read_everything(tensorflow.GRAPH, work, data)


def fuzz_pickle(data, work):
    _read_everything(pickle.FORMAT, work, data)


def fuzz_safetensors(data, work):
    _read_everything(safetensors.FORMAT, work, data)


def fuzz_pytorch(data, work):
    _read_everything(pytorch.FORMAT, work, data)


def fuzz_flax(data, work):
    _read_everything(jax.FLAX, work, data)


def fuzz_archive(data, work):
    """Through the search, which tells a download from an .npz or a zipped PyTorch file."""
    (work / "archive").write_bytes(data)
    with lightconv.open(work / "archive") as checkpoint:
        _read_small_tensors(checkpoint)


def fuzz_state(data, work):
    if not (work / "m-1.index").exists():
        formats.bundle(work / "m-1", TENSORS)
    (work / "checkpoint").write_bytes(data)
    assert lightconv.open(work).source == str(work / "m-1")


def fuzz_pattern(data, work):
    """Three lines are a pattern, a template and a name. Anything longer is a whole recipe."""
    text, tables = data.decode("utf-8", "replace"), {"t": {"a": "b", "": "c"}}
    if text.count("\n") != 2:
        if not (work / "m.index").exists():
            formats.bundle(
                work / "m", filled({"l0/kernel": (2, 6), "l0/bias": 6, "l1/kernel": (1, 2, 3)})
            )
        _, catalog = read_source(work / "m", lambda: work)
        build(catalog, library.from_text(text, "recipe"), Settings(unmatched="drop"))
        return
    match, to, name = text.split("\n")
    with suppress(Invalid):
        pattern = Pattern(match, tables)
        if (captures := pattern.match(name, tables)) is not None:
            assert pattern.name_for(captures) == name
            Template(to, pattern).render(captures, tables)


def seeds(work):
    """For each harness, files from the writers that the tests use."""

    def bundle(tensors, **settings):
        prefix = formats.bundle(work / "seed", tensors, **settings)
        shard = formats.data_file(prefix).read_bytes()
        return struct.pack("<H", len(shard)) + shard + formats.main_file(prefix).read_bytes()

    def written(writer, *arguments, **settings):
        return writer(work / "file", *arguments, **settings).read_bytes()

    def npz(save):
        save(work / "file.npz", **small)
        return (work / "file.npz").read_bytes()

    def archive(kind):
        formats.bundle(work / "tree" / "m", small)
        return Path(shutil.make_archive(work / "archive", kind, work / "tree")).read_bytes()

    small = {"w": values((2, 3)), "f": values((2, 3)).T}
    variants = [{}, {"block_size": 60}, {"compress": formats.snappy}]
    v1 = [written(formats.v1, TENSORS, slices=SLICES, **variant) for variant in variants]
    nodes = [
        formats.constant("k", values(1), typed=True, shape=(9,)),
        formats.node("d", "Dequantize", "i"),
        formats.node("i", "Identity", "k"),
    ]
    arrays = {
        "blobs": {"w": values((2, 3)), "f": values((2, 3)).T, "s": values(()).sum()},
        "cfg": "x",
    }
    return {
        "table": v1 + [formats.table({b"": b"a", b"ab": b"c", b"abc": b""}, **v) for v in variants],
        "snappy": [formats.snappy(content) for content in (b"", b"ab" * 99, v1[0])],
        "bundle": [bundle(TENSORS, slices=SLICES, **v) for v in variants]
        + [bundle(KERAS), bundle(TENSORS, big_endian=True)],
        "v1": v1,
        "graph": [written(formats.graph, TENSORS, typed) for typed in (False, True)]
        + [written(formats.graph_of, nodes, {"f": nodes})],
        "pickle": [written(formats.pickled, arrays, protocol) for protocol in range(6)]
        + [(ROOT / "tests" / "data" / "python2-0.pickle").read_bytes()],
        "safetensors": [written(formats.safetensors, TENSORS)],
        "pytorch": [written(torch_files.older, {"model": small, "epoch": 3})],
        "flax": [
            written(jax_files.flax, TENSORS),
            written(
                jax_files.flax,
                filled({"params/s/fc/kernel": (2, 2, 3), "params/s/fc/bias": (2, 3)}),
            ),
            jax_files.packed({"w": jax_files.chunked(values((2, 3)), 4), "l": [1, 2.5, "x", None]}),
            jax_files.packed(
                {"a": "PLACEHOLDER://a", "b": {"driver": 1, "kvstore": {"path": "b"}}}
            ),
        ],
        "archive": [
            npz(np.savez),
            npz(np.savez_compressed),
            written(torch_files.zipped, small),
            archive("zip"),
            archive("gztar"),
        ],
        "state": [
            b'model_checkpoint_path: "C:\\\\a\\\\m-1"\r\nall_model_checkpoint_timestamps: 1.5',
            b"# c\nmodel_checkpoint_path: 'a/\\155' \"-1\"",
        ],
        "pattern": [
            b"a/{x}_{n:int}/**\n{x:dots}.{n*2-1}\na/b_3/c/d",
            b"{x:t}{:a|b}{n:00..}{r:**}\n{x}{{{r}}}\nab07z/",
            (ROOT / "tests" / "data" / "format-1" / "recipe.toml").read_bytes(),
        ],
    }


TARGETS = {
    name.removeprefix("fuzz_"): value
    for name, value in dict(globals()).items()
    if name.startswith("fuzz_")
}
