"""The folders of Orbax and T5X, in each of their layouts."""

import json
import re
import shutil
import sys
import zlib

import crc32c
import ml_dtypes
import numpy as np
import pytest
from support import formats, jax_files
from support.arrays import DTYPES, assert_same, filled, load_bits, values
from support.jax_files import key_value_store, orbax, packed, step_metadata, t5x
from support.process import measured
from support.server import serving

import lightconv
from lightconv.formats import jax
from lightconv.formats.jax import zarr

TENSORS = filled({"params/fc/kernel": (5, 6), "params/fc/bias": 6, "step": ()})
OLDER = {"old": values(2)}
OF_T5X = filled({"optimizer/target/fc/kernel": (5, 6), "optimizer/target/norm/scale": 6})
GZIP = {"id": "gzip"}
LAYOUTS = {
    "ocdbt": {},
    "ocdbt of several levels": {"chunks": 1, "config": {"max_decoded_node_bytes": 200}},
    "files": {"ocdbt": False},
    "chunks that overhang": {"chunks": 4},
    "one that overhangs, uncompressed": {"chunks": 8, "compressor": None},
    "uncompressed": {"compressor": None, "chunks": 3},
    "blosc": {"compressor": {"id": "blosc"}},
    "gzip": {"compressor": GZIP, "ocdbt": False},
    "columns first": {"order": "F", "compressor": None},
    "slashes in keys": {"dimension_separator": "/", "chunks": 2, "ocdbt": False},
    "zarr 3": {"version": 3},
    "zarr 3 in files": {"version": 3, "ocdbt": False, "chunks": 2, "compressor": None},
    "zarr 3 in shards": {"version": 3, "chunks": 2, "shards": 4},
    "zarr 3, index first": {"version": 3, "sharding": {"index_location": "start"}},
    "zarr 3 without shards": {"version": 3, "codecs": [jax_files.LITTLE_ENDIAN, {"name": "gzip"}]},
}
PYTREE = "orbax.checkpoint.StandardCheckpointHandler"


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout(run, convert, monkeypatch, layout, is_streamed):
    if is_streamed:
        monkeypatch.setattr(zarr, "_LARGEST_HELD", 0)
    source = orbax(run, TENSORS, **LAYOUTS[layout])
    assert_same(convert(source), TENSORS)
    assert convert.report.format == "orbax"
    kernel, bias, _ = TENSORS.values()
    assert_same(convert(source, recipe="torch"), {"fc.weight": kernel.T, "fc.bias": bias})


@pytest.mark.parametrize("version", [2, 3])
def test_every_dtype(run, convert, version):
    tensors = {dtype: values((2, 3), dtype) for dtype in DTYPES} | {"empty": values((0, 3))}
    assert_same(convert(orbax(run, tensors, version=version)), tensors)


def test_bfloat16_keeps_its_bits_and_big_endian_its_values(run, out, convert):
    array = values(5).astype(ml_dtypes.bfloat16)
    lightconv.convert(orbax(run / "a", {"w": array}), out)
    assert load_bits(out, "w") == ("BF16", array.tobytes())
    assert_same(convert(orbax(run / "b", TENSORS, dtype=">f4", compressor=None)), TENSORS)


@pytest.mark.parametrize("layout", [{}, {"version": 3}, {"compressor": GZIP, "ocdbt": False}])
def test_memory_does_not_follow_a_chunk(run, out, layout):
    source = orbax(run, {"fc/kernel": np.ones((8192, 6144), "f")}, **layout)
    done, peak, _ = measured(source, out, "--recipe", "torch")
    assert (done.returncode, peak < 150) == (0, True)


def test_a_stack_is_decoded_once_for_all_its_layers(run, convert, monkeypatch):
    stack, decoded = values((6, 600, 500)), []
    unzstd = zarr._unzstd
    monkeypatch.setattr(zarr, "_unzstd", lambda file: decoded.append(file) or unzstd(file))
    source = orbax(run, {"params/layers/kernel": stack})
    found = convert(source, recipe="torch", options={"scan": "layers"})
    assert_same(found, {f"layers.{at}.weight": kernel.T for at, kernel in enumerate(stack)})
    assert len(decoded) == 1


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize("ocdbt", [False, True])
def test_in_an_archive(run, convert, kind, ocdbt):
    orbax(run / "wrapper" / "7" / "default", TENSORS, ocdbt=ocdbt, chunks=3)
    assert_same(convert(shutil.make_archive(str(run), kind, run)), TENSORS)


@pytest.mark.parametrize("ocdbt", [False, True])
def test_on_a_server(run, convert, ocdbt):
    orbax(run / "ckpt", TENSORS, ocdbt=ocdbt)
    with serving(run) as site:
        assert_same(convert(f"{site.url}/ckpt/"), TENSORS)


@pytest.mark.parametrize("layout", [{}, {"version": 3}], ids=["2", "3"])
@pytest.mark.parametrize("ocdbt", [False, True])
def test_a_missing_chunk_is_no_zeros(run, convert, refused, layout, ocdbt):
    orbax(run, TENSORS, ocdbt=ocdbt, chunks=3, **layout)
    key = "params.fc.kernel/c/1/0" if layout else "params.fc.kernel/1.0"
    del key_value_store(run, ocdbt=ocdbt)[key]
    assert f"its chunk '{key}' is missing" in refused(run)
    assert "params/fc/kernel" not in convert(run, exclude="params/fc/kernel")


def test_zeros_that_were_not_written_count_only_where_nothing_can_be_lost(run, convert, refused):
    """Earlier Orbax left out such chunks in Zarr 3, and OCDBT's checksums show that it did."""
    tensors = {"w": np.array([1, 1, 0, 0, 0, 0], "f")}
    layout = {"version": 3, "chunks": 2, "shards": 4}
    assert_same(convert(orbax(run / "a", tensors, stores_fill=False, **layout)), tensors)
    assert "is missing" in refused(orbax(run / "b", tensors, stores_fill=True, **layout))
    lossy = orbax(run / "c", tensors, stores_fill=False, ocdbt=False, **layout)
    assert "is missing" in refused(lossy)


def test_a_missing_file_is_named(run, refused):
    orbax(run / "a", TENSORS, ocdbt=False)
    (run / "a" / "step" / ".zarray").unlink()
    assert "hidden file .zarray" in refused(run / "a")
    orbax(run / "b", TENSORS)
    shutil.rmtree(run / "b" / "d")
    assert "is missing" in refused(run / "b")
    (run / "b" / "manifest.ocdbt").unlink()
    assert "manifest.ocdbt is missing" in refused(run / "b")


@pytest.mark.parametrize("compressor", [jax_files.ZSTD, GZIP, None])
@pytest.mark.parametrize("change", [lambda data: data[:-9], lambda data: data * 2])
def test_a_large_chunk_of_the_wrong_length(run, refused, monkeypatch, compressor, change):
    monkeypatch.setattr(zarr, "_LARGEST_HELD", 0)
    chunk = orbax(run, TENSORS, ocdbt=False, compressor=compressor) / "params.fc.kernel" / "0.0"
    chunk.write_bytes(change(chunk.read_bytes()))
    assert "a chunk of 'params.fc.kernel' does not decode" in refused(run)


def test_an_array_of_too_many_chunks_is_refused(run, refused):
    metadata = orbax(run, TENSORS, ocdbt=False, chunks=1) / "params.fc.bias" / ".zarray"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"shape": [10**12]}))
    assert "past the limit" in refused(run)


@pytest.mark.parametrize("name", ["8.orbax-checkpoint-tmp-17", "8.orbax-checkpoint-tmp/default"])
def test_an_unfinished_save_is_refused(run, refused, monkeypatch, name):
    source = orbax(run / name, TENSORS)
    assert "unfinished save" in refused(source)
    assert "unfinished save" in refused(run)
    monkeypatch.chdir(source)
    assert "unfinished save" in refused(".")


def test_a_save_that_was_never_committed_is_refused(run, refused):
    orbax(run / "8" / "default", TENSORS)
    step_metadata(run / "8", {"default": PYTREE}, is_committed=False)
    assert "unfinished save" in refused(run)
    assert "unfinished save" in refused(run / "8" / "default")


def test_a_run_means_its_latest_finished_step(run, convert):
    for step in range(300):
        (run / str(step)).mkdir(parents=True)
    orbax(run / "900" / "default", OLDER)
    orbax(run / "1000" / "default", TENSORS)
    orbax(run / "1100.orbax-checkpoint-tmp-3" / "default", OLDER)
    assert_same(convert(run), TENSORS)
    assert "Took '1000'" in convert.notices
    assert_same(convert(run.parent), TENSORS)
    assert_same(convert(run / "900"), OLDER)


def test_a_broken_latest_step_is_not_passed_over(run, refused):
    orbax(run / "1" / "default", OLDER)
    (orbax(run / "2" / "default", TENSORS) / "_METADATA").unlink()
    assert "is the latest step" in refused(run)
    step_metadata(run / "2", {"default": PYTREE})
    assert "_METADATA is missing" in refused(run)


def test_a_model_beside_the_steps_is_nearer(run, convert):
    orbax(run / "1", OLDER)
    jax_files.flax(run / "final.msgpack", TENSORS)
    assert_same(convert(run), TENSORS)


def test_several_items_are_one_tree(run, convert, refused):
    kernel = values((2, 2))
    for item in ("params", "opt_state"):
        orbax(run / item, {"fc/kernel": kernel})
    handlers = {"params": PYTREE, "opt_state": PYTREE, "notes": "a.JsonCheckpointHandler"}
    step_metadata(run, handlers)
    assert sorted(convert(run)) == ["opt_state/fc/kernel", "params/fc/kernel"]
    assert_same(convert(run, recipe="torch"), {"fc.weight": kernel.T})
    step_metadata(run, handlers | {"mine": "my.Handler"})
    assert "mine  (an item of 'Handler'" in refused(run)


def test_early_orbax_keeps_some_arrays_in_its_msgpack(run, convert):
    orbax(run, {"a": TENSORS["step"]})
    tree = {"a": "PLACEHOLDER://a", "b": {"c": OLDER["old"]}}
    (run / "checkpoint").write_bytes(packed(tree))
    expected = {"a": TENSORS["step"], "b/c": OLDER["old"]}
    assert_same(convert(run), expected)
    (run / "_METADATA").unlink()
    assert_same(convert(run), expected)
    assert "state file" not in convert.notices


def test_t5x(run, convert):
    t5x(run / "checkpoint_9", OLDER)
    source = t5x(run / "checkpoint_10", OF_T5X)
    formats.bundle(source / "train_ds-000-of-001", OLDER)
    for path in (run, source, source / "checkpoint"):
        assert_same(convert(path), OF_T5X)
        assert convert.report.format == "orbax"
    kernel, scale = OF_T5X.values()
    assert_same(convert(run, recipe="torch"), {"fc.weight": kernel.T, "norm.weight": scale})


def test_t5x_is_read_where_it_lies_whatever_its_specs_say(run, convert):
    with serving(run) as site:
        assert_same(convert(t5x(run, OF_T5X, {"driver": "http", "base_url": site.url})), OF_T5X)
    assert site.requests == []


@pytest.mark.parametrize("path", ["../other/target.fc.kernel", "{}/target.fc.kernel"])
def test_no_spec_leads_out_of_the_folder(run, refused, path):
    other = t5x(run / "other", OF_T5X)
    source = t5x(run / "model", OF_T5X, {"path": path.format(other)})
    assert "is not in its folder" in refused(source)


def test_no_key_leads_out_of_the_folder(run, refused):
    orbax(run / "other", OLDER, ocdbt=False)
    metadata = orbax(run / "model", OLDER, ocdbt=False) / "_METADATA"
    metadata.write_text(metadata.read_text().replace('"old"', '"../other/old"'))
    assert "is not in its folder" in refused(run / "model")


def test_no_manifest_leads_out_of_the_folder(run, refused):
    orbax(run / "model", TENSORS, config={"compression": None})
    manifest = run / "model" / "manifest.ocdbt"
    content = re.sub(rb"d/(?=[0-9a-f]{32})", b"/d", manifest.read_bytes()[:-4])
    manifest.write_bytes(content + crc32c.crc32c(content).to_bytes(4, "little"))
    assert "is not in its folder" in refused(run / "model")


def test_no_part_of_the_source_is_overwritten(run, refused):
    chunk = orbax(run, TENSORS, ocdbt=False) / "step" / "0"
    before = zlib.crc32(chunk.read_bytes())
    with pytest.raises(lightconv.LightconvError):
        lightconv.convert(run, chunk, force=True)
    assert zlib.crc32(chunk.read_bytes()) == before


def test_without_the_extra_the_error_says_how_to_install_it(run, refused, monkeypatch):
    source = orbax(run, TENSORS)
    monkeypatch.setitem(sys.modules, "tensorstore", None)
    for module in ("keyvalue", "zarr"):
        monkeypatch.delitem(sys.modules, f"{jax.__name__}.{module}")
        monkeypatch.delattr(jax, module)
    assert "pip install '.[jax]'" in refused(source)
