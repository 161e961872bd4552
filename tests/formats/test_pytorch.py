"""PyTorch files as sources, in both layouts."""

import json
import pickle
import zipfile
import zlib
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import torch_files
from support.arrays import assert_same, filled, load_bits, values
from support.properties import examples
from support.torch_files import Call

import lightconv

TENSORS = filled({"fc.weight": (3, 4), "fc.bias": 3})
LAYOUTS = {
    "zip": torch_files.zipped,
    "deflated": partial(torch_files.zipped, compression=zipfile.ZIP_DEFLATED),
    "big-endian": partial(torch_files.zipped, big_endian=True),
    "older": torch_files.older,
}


@pytest.fixture(params=LAYOUTS)
def save(request, tmp_path):
    return partial(LAYOUTS[request.param], tmp_path / "model.anything")


def test_every_dtype_and_rank(save, convert):
    tensors = {name: values((2, 3), name) for name in ("f2", "f4", "f8", "i1", "i8", "u1", "?")}
    tensors |= {"scalar": values(()), "empty": values((0, 3))}
    assert_same(convert(save(tensors)), tensors)
    assert convert.report.format == "pytorch"


def test_bfloat16_keeps_its_bits(save, out):
    bits = values(5, "uint16")
    lightconv.convert(save({"w": torch_files.BFloat16(bits)}), out)
    assert load_bits(out, "w") == ("BF16", bits.tobytes())


@st.composite
def views(draw):
    shape = draw(st.lists(st.integers(1, 9), min_size=1, max_size=4))
    view = values(shape)[tuple(draw(st.slices(size).filter(is_forward)) for size in shape)]
    view = view.transpose(draw(st.permutations(range(view.ndim))))
    return np.broadcast_to(view, (3, *view.shape)) if draw(st.booleans()) else view


def is_forward(part):
    return (part.step or 1) > 0


@examples(80)
@given(view=views(), layout=st.sampled_from(list(LAYOUTS)))
def test_any_offset_and_strides(tmp_path_factory, view, layout):
    source = LAYOUTS[layout](tmp_path_factory.mktemp("view") / "m.pt", {"w": view})
    with lightconv.open(source) as opened:
        assert_same({"w": opened["w"].numpy()}, {"w": view})


def test_large_views_of_one_storage(save, convert):
    fused = values((300, 900))
    tensors = {"all": fused, "turned": fused.T, "rows": fused[100:], "columns": fused[:, 300::2].T}
    assert_same(convert(save(tensors), max_memory="1MiB"), tensors)


def test_nested_keys_and_indexes_are_joined(save, convert):
    weight, bias = TENSORS.values()
    saved = {"state_dict": TENSORS, "extra": [1, (bias, {7: weight})], "losses": [0.5] * 9}
    expected = {f"state_dict/{name}": array for name, array in TENSORS.items()}
    assert_same(
        convert(save(saved), recipe="raw"), expected | {"extra/1/0": bias, "extra/1/1/7": weight}
    )
    assert [dropped.source for dropped in convert.report.dropped] == ["extra/0", "losses"]


def test_objects_without_weights_are_dropped_and_never_built(save, tmp_path, convert):
    marker = tmp_path / "made"
    optimizer = Call("my.Adam", (), {"state": {0: values(2)}, "param_groups": []})
    others = {
        "made": Call("os.mkdir", (str(marker),)),
        "arguments": Call("argparse.Namespace", (), {"rate": 0.1}),
        "scheduler": Call("my.Scheduler", (), {"optimizer": optimizer}),
    }
    assert_same(convert(save(TENSORS | others)), TENSORS)
    assert not marker.exists()
    assert [dropped.source for dropped in convert.report.dropped] == list(others)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (Call("my.Averager", (), {"shadow": [values(2)]}), "an object of 'my.Averager'"),
        (Call("my.Pair", (1, values(2))), "an object of 'my.Pair'"),
        (Call("torch._utils._rebuild_meta_tensor_no_storage"), "a tensor without values"),
        (Call("_codecs.encode", ("x" * 999, "latin1")), "bytes"),
    ],
)
def test_what_may_hold_weights_must_be_given_up(save, convert, refused, value, reason):
    source = save(TENSORS | {"odd": value})
    assert f"odd  ({reason}" in refused(source)
    assert_same(convert(source, exclude="odd"), TENSORS)
    assert_same(convert(source, unmatched="drop"), TENSORS)


def module(parameters=None, buffers=None, modules=None, **attributes):
    registers = {"_parameters": parameters, "_buffers": buffers, "_modules": modules}
    state = {name: register or {} for name, register in registers.items()}
    return Call("my.Module", (), {"training": True, **state, **attributes})


def test_a_module_is_read_as_its_state_dict(save, convert):
    weight, mean = values((2, 3)), values(2)
    buffers = {"mean": mean, "cache": values(1)}
    norm = module(buffers=buffers, _non_persistent_buffers_set=["cache"])
    block = module({"weight": weight, "bias": None}, modules={"norm": norm, "relu": module()})
    network = module(modules={"block": block})
    expected = {"block.weight": weight, "block.norm.mean": mean}
    assert_same(convert(save(network)), expected)
    assert [dropped.source for dropped in convert.report.dropped] == ["block.norm.cache"]
    nested = {f"model/{name}": array for name, array in expected.items()}
    assert_same(
        convert(save({"model": network, "loss": mean}), recipe="raw"), nested | {"loss": mean}
    )


def test_layers_that_a_module_has_not_registered(save, refused):
    network = module(TENSORS, layers=[module({"weight": values(2)})])
    assert "layers  (a module's attribute" in refused(save(network))


def test_any_other_whole_object_is_refused_with_the_way_out(save, refused):
    message = refused(save(Call("my.Learner", (), {"weights": TENSORS})))
    assert "'my.Learner'" in message
    assert "state_dict()" in message


def test_a_second_save_in_a_file_of_the_older_layout(tmp_path, refused):
    source = torch_files.older(tmp_path / "m.pth", TENSORS)
    source.write_bytes(source.read_bytes() * 2)
    assert "rest-of-file" in refused(source)


def test_a_tensor_past_its_storage(tmp_path, refused):
    sound = torch_files.zipped(tmp_path / "sound.pt", {"w": values(4)})
    with zipfile.ZipFile(sound) as old, zipfile.ZipFile(tmp_path / "short.pt", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name)[:-4] if name.endswith("/0") else old.read(name))
    assert "'w' reaches past the end of its storage" in refused(tmp_path / "short.pt")


@pytest.mark.parametrize("part", [slice(None), slice(0, 2)], ids=["whole", "part"])
def test_a_damaged_storage_fails_its_crc(tmp_path, refused, part):
    stored = values(100)
    source = torch_files.zipped(tmp_path / "m.pt", {"w": stored[part]})
    source.write_bytes(source.read_bytes().replace(stored[-1:].tobytes(), bytes(4)))
    assert "checksum" in refused(source)


def test_a_cut_file_of_the_older_layout_is_still_listed(tmp_path, refused):
    source = torch_files.older(tmp_path / "m.pth", TENSORS)
    source.write_bytes(source.read_bytes()[:-1])
    assert "truncated" in refused(source)
    assert sorted(lightconv.open(source)) == sorted(TENSORS)


def test_deep_nesting_below_deep_nesting_meets_the_limit(save, refused):
    depth = 250
    inner = pickle.NONE + pickle.TUPLE1 * 300
    array = Call("array.array")
    # At each level an array comes first, so what follows it is not searched until it is named.
    parts = [part for _ in range(depth) for part in (pickle.MARK, array)]
    assert "depth" in refused(save((*parts, inner, pickle.TUPLE * depth)))


def test_a_list_that_holds_itself(save, convert):
    looped = pickle.EMPTY_LIST + pickle.BINPUT + b"\1" + pickle.BINGET + b"\1" + pickle.APPEND
    assert_same(convert(save(TENSORS | {"loop": looped})), TENSORS)


@pytest.mark.parametrize("typed", [".", "pytorch_model.bin.index.json", "pytorch_model-1-of-2.bin"])
@pytest.mark.parametrize("layout", ["zip", "older"])
def test_shards(tmp_path, convert, layout, typed):
    homes = dict(
        zip(TENSORS, ["pytorch_model-1-of-2.bin", "pytorch_model-2-of-2.bin"], strict=True)
    )
    for name, shard in homes.items():
        LAYOUTS[layout](tmp_path / shard, {name: TENSORS[name]})
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": homes}))
    torch_files.zipped(tmp_path / "training_args.bin", Call("transformers.TrainingArguments"))
    assert_same(convert(tmp_path / typed), TENSORS)


def test_a_zip_that_was_saved_without_checksums(tmp_path, convert):
    source = torch_files.zipped(tmp_path / "m.pt", TENSORS)
    assert lightconv.verify(source).has_checksums
    assert_same(convert(torch_files.without_checksums(source)), TENSORS)
    assert not lightconv.verify(source).has_checksums


def test_one_checksum_of_zero_among_others_is_damage(tmp_path, refused):
    source = torch_files.zipped(tmp_path / "m.pt", {"w": values(9)})
    crc = zlib.crc32(values(9).tobytes()).to_bytes(4, "little")
    source.write_bytes(source.read_bytes().replace(crc, bytes(4)))
    assert "'w' fails its checksum" in refused(source)


@pytest.mark.parametrize(
    ("saved", "name"),
    [
        ({"a/b": values(1), "a": {"b": values(2)}}, "a/b"),
        ({1: values(1), "1": values(2)}, "1"),
        ({"a/b/0": values(1), "a": {"b/0": values(2), "b": [values(3)]}}, "a/b/0"),
    ],
    ids=["nested", "number", "three"],
)
def test_keys_that_collide_are_no_damage(save, convert, refused, saved, name):
    source = save(TENSORS | saved)
    message = refused(source)
    assert f"{name}  (a collision" in message
    assert "is damaged" not in message
    assert_same(convert(source, exclude=name), TENSORS)


@pytest.mark.parametrize(
    "call",
    [
        lambda content: Call("collections.OrderedDict", (content,)),
        lambda content: Call("collections.defaultdict", (None, content)),
    ],
    ids=["ordered", "default"],
)
def test_a_dict_that_is_made_from_another(save, convert, refused, call):
    assert_same(convert(save(TENSORS | {"odd": call({"rate": 1})})), TENSORS)
    assert "odd  (an object of 'collections." in refused(
        save(TENSORS | {"odd": call({"w": values(2)})}), "--force"
    )


def test_an_array_whose_class_has_a_state_of_its_own(save, convert, refused):
    quantity = Call("numpy.core.multiarray._reconstruct", (b"cmy\nQuantity\n",), ((1,), {}))
    source = save(TENSORS | {"odd": quantity})
    assert "odd  (a NumPy value of type 'a subclass" in refused(source)
    assert_same(convert(source, exclude="odd"), TENSORS)
