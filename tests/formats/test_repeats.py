"""Tensors and names may share what a file stores, but a small file cannot claim without bound."""

import io
import json
import pickle
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from support import formats, tfjs_files, torch_files
from support.arrays import assert_same, values
from support.formats import field, masked, shape_message, table
from support.tflite_files import flatbuffer, scalar
from support.torch_files import Call

import lightconv
from lightconv.core import limits
from lightconv.formats.pickle.nesting import Nesting

SHARED = values(20_000)


def tied(times):
    return {f"w{number}": SHARED for number in range(times)}


def npz(path, times):
    np.savez(path / "m.npz", objects=tied(times))
    return path / "m.npz"


def bundle(path, times):
    data = SHARED.tobytes()
    entry = field(1, 1) + field(2, shape_message(SHARED.shape)) + field(5, len(data))
    entry += b"\x35" + masked(data)
    entries = {b"": field(1, 1)} | {name.encode(): entry for name in tied(times)}
    (path / "m.index").write_bytes(table(entries))
    (path / "m.data-00000-of-00001").write_bytes(data)
    return path / "m"


def tfjs(path, times):
    (path / "shard").write_bytes(SHARED.tobytes())
    groups = [
        {"paths": ["./" * place + "shard"], "weights": [tfjs_files.entry(name, SHARED)[0]]}
        for place, name in enumerate(tied(times))
    ]
    (path / "model.json").write_text(json.dumps({"weightsManifest": groups}), "utf-8")
    return path / "model.json"


def tflite(path, times):
    tensors = [
        {0: np.array(SHARED.shape, "i4"), 2: scalar("I", 1), 3: name} for name in tied(times)
    ]
    buffers = [{}, {0: SHARED.view("u1")}]
    (path / "m").write_bytes(flatbuffer({2: [{0: tensors}], 4: buffers}))
    return path / "m"


SHARERS = {
    "pytorch": lambda path, times: torch_files.zipped(path / "m", tied(times)),
    "older pytorch": lambda path, times: torch_files.older(path / "m", tied(times)),
    "pickle": lambda path, times: formats.pickled(path / "m", tied(times)),
    "npz": npz,
    "bundle": bundle,
    "tfjs": tfjs,
    "tflite": tflite,
}


@pytest.fixture
def no_allowance(monkeypatch):
    """Small files stand for large ones, which alone are held to a ratio."""
    monkeypatch.setattr(limits, "FILL", replace(limits.FILL, most=0))


@pytest.mark.usefixtures("no_allowance")
@pytest.mark.parametrize("format", SHARERS)
def test_tied_tensors_convert_up_to_the_limit(tmp_path, convert, format):
    found = convert(SHARERS[format](tmp_path, 100))
    assert [array.tobytes() for array in found.values()] == [SHARED.tobytes()] * 100


@pytest.mark.usefixtures("no_allowance")
@pytest.mark.parametrize("format", SHARERS)
def test_the_same_bytes_over_and_over_are_refused(tmp_path, format):
    source = SHARERS[format](tmp_path, 300)
    with pytest.raises(lightconv.LimitError, match="multiple of their stored bytes"):
        lightconv.open(source)


def expanded(gibibytes):
    return np.broadcast_to(values(1), (gibibytes << 28,))


@pytest.mark.parametrize("command", ["inspect", "verify", "draft"])
def test_expanded_tensors_count_together(tmp_path, cli, command):
    source = torch_files.zipped(tmp_path / "m", {"a": expanded(5), "b": expanded(5)})
    status, _, message = cli(command, source)
    assert status == 1
    assert "past the limit" in message
    assert "damaged" not in message


def test_expanded_tensors_count_across_shards(tmp_path, refused):
    homes = {"a": "m-1-of-2.bin", "b": "m-2-of-2.bin"}
    for name, shard in homes.items():
        torch_files.zipped(tmp_path / shard, {name: expanded(5)})
    (tmp_path / "m.bin.index.json").write_text(json.dumps({"weight_map": homes}), "utf-8")
    assert "past the limit" in refused(tmp_path)


def test_a_small_file_may_expand_to_gibibytes(tmp_path):
    with lightconv.open(torch_files.zipped(tmp_path / "m", {"a": expanded(7)})) as opened:
        assert opened["a"].nbytes == 7 << 30


@pytest.mark.usefixtures("no_allowance")
def test_a_zip_may_expand_as_far_as_deflate_can(tmp_path, convert, refused):
    zeros, member = np.zeros(1 << 20, "f4"), io.BytesIO()
    np.save(member, zeros)

    def packed(method):
        with zipfile.ZipFile(tmp_path / "m", "w", method) as archive:
            archive.writestr("w.npy", member.getvalue())
        return tmp_path / "m"

    assert "as a multiple of its own" in refused(packed(zipfile.ZIP_BZIP2))
    assert_same(convert(packed(zipfile.ZIP_DEFLATED)), {"w": zeros})


def doubled(levels):
    value = values(1)
    for _ in range(levels):
        value = (value, value)
    return value


def all_holding_all(count):
    lists = [[values(1)] for _ in range(count)]
    for one in lists:
        one.extend(lists)
    return lists


@pytest.mark.parametrize("value", [doubled(60), all_holding_all(11)], ids=["doubled", "cyclic"])
def test_shared_containers_are_refused_before_a_tensor_is_built(
    tmp_path, refused, monkeypatch, value
):
    monkeypatch.delattr(Nesting, "_tensor")
    assert "shared containers" in refused(formats.pickled(tmp_path / "m", {"w": value}))


@pytest.fixture
def few_repeats(monkeypatch):
    monkeypatch.setattr(limits, "PICKLE_REPEATS", replace(limits.PICKLE_REPEATS, most=1000))


@pytest.mark.usefixtures("few_repeats")
def test_shared_containers_count_across_the_members_of_an_npz(tmp_path, refused, convert):
    np.savez(tmp_path / "m.npz", **{name: {"w": doubled(8)} for name in "abcd"})
    assert "shared containers" in refused(tmp_path / "m.npz")
    np.savez(tmp_path / "m.npz", a={"w": doubled(8)})
    assert len(convert(tmp_path / "m.npz")) == 256


@pytest.mark.usefixtures("few_repeats")
def test_a_state_dict_may_be_saved_under_several_names(tmp_path, convert):
    state = {f"w{number}": values(1) for number in range(600)}
    assert len(convert(formats.pickled(tmp_path / "m", dict.fromkeys("abcd", state)))) == 2400


def remembered(opcodes):
    return opcodes + pickle.BINPUT + b"\7"


RECALLED = pickle.BINGET + b"\7"


@pytest.mark.usefixtures("few_repeats")
def test_modules_that_share_a_long_register(tmp_path, refused):
    register = remembered(pickle.EMPTY_DICT) + pickle.MARK + b"K\1N" * 500 + pickle.SETITEMS
    modules = [
        Call("my.Module", (), {"_parameters": parameters, "_buffers": {"b": values(1)}})
        for parameters in [register, *[RECALLED] * 50]
    ]
    assert "shared containers" in refused(torch_files.zipped(tmp_path / "m", modules))


def test_globals_that_share_a_long_name(tmp_path, refused):
    name = remembered(pickle.BINUNICODE + (4000).to_bytes(4, "little") + b"x" * 4000)
    classes = (RECALLED * 2 + pickle.STACK_GLOBAL) * 10_000
    (tmp_path / "m").write_bytes(b"\x80\4" + name + classes + pickle.STOP)
    assert "total length of the names" in refused(tmp_path / "m")


def test_tensors_that_are_each_other_s_state(tmp_path, refused):
    tensor = torch_files.opcodes(values(1))
    start = b"ctorch._utils\n_rebuild_parameter_with_state\n(" + tensor + b"NN"
    chain = start * 2000 + tensor + b"tR" * 2000
    assert "depth" in refused(torch_files.zipped(tmp_path / "m", {"w": values(1), "x": chain}))


@pytest.mark.parametrize("holder", ["pytorch", "npz", "zip"])
def test_opcodes_that_compression_hides(tmp_path, convert, refused, monkeypatch, holder):
    def write(method):
        content, path = {"w": values(1), "nothing": [None] * 100_000}, tmp_path / "m"
        if holder == "pytorch":
            content["nothing"] = pickle.MARK + pickle.NONE * 100_000 + pickle.LIST
            return torch_files.zipped(path, content, compression=method)
        with zipfile.ZipFile(path, "w", method) as archive:
            if holder == "zip":
                archive.writestr("m.pkl", pickle.dumps(content))
            else:
                with archive.open("m.npy", "w") as member:
                    np.save(member, content)
        return path

    monkeypatch.setattr(limits, "PICKLE_OPCODES", replace(limits.PICKLE_OPCODES, most=0))
    assert "limit" in refused(write(zipfile.ZIP_DEFLATED))
    assert len(convert(write(zipfile.ZIP_STORED))) == 1
