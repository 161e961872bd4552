"""`diff`, from Python and the command line."""

import json

import numpy as np
import pytest
from support import formats, tfjs_files, tflite_files, torch_files
from support.arrays import filled, load, values

import lightconv

TENSORS = filled({"block_2/w": (3, 4), "block_10/w": (300, 400), "bias": 4})


@pytest.fixture
def pair(tmp_path):
    def write(first, second):
        return formats.bundle(tmp_path / "a", first), formats.pickled(tmp_path / "b", second)

    return write


def test_one_model_in_two_formats_is_the_same(write, tmp_path, cli):
    other = formats.bundle(tmp_path / "other", TENSORS)
    status, stdout, _ = cli("diff", write(TENSORS), other, "--json")
    assert status == 0
    assert json.loads(stdout)["same"] == 3


def test_every_kind_of_difference(pair, cli):
    tuned = TENSORS["block_10/w"] + values((300, 400), seed=1)
    second = {"block_2/w": TENSORS["block_2/w"].T, "block_10/w": tuned, "head": values(2)}
    status, stdout, _ = cli("diff", *pair(TENSORS, second), "--json", "--max-memory", "1MiB")
    result = json.loads(stdout)
    assert status == 1
    assert result["only_in_first"] == ["bias"]
    assert result["only_in_second"] == ["head"]
    assert result["same"] == 0
    reshaped, changed = result["different"]
    assert reshaped["reason"] == "shape [3, 4] against [4, 3]"
    assert reshaped["largest"] is None
    assert changed["largest"] == np.abs(tuned.astype("f8") - TENSORS["block_10/w"]).max()


@pytest.mark.parametrize(
    ("tolerance", "differs"),
    [({}, True), ({"atol": 0.4}, True), ({"atol": 0.5}, False), ({"rtol": 0.25}, False)],
)
def test_tolerances(pair, tolerance, differs):
    sources = pair({"w": np.float32([1.5, np.nan])}, {"w": np.float32([2, np.nan])})
    assert lightconv.diff(*sources, **tolerance).differs is differs


def test_a_nan_against_a_number_is_valid_json(pair, cli):
    sources = pair({"w": np.float32([np.nan])}, {"w": np.float32([1])})
    (change,) = json.loads(cli("diff", *sources, "--atol", "9", "--json").stdout)["different"]
    assert change["largest"] is None


def test_a_dtype_differs_unless_there_is_a_tolerance(pair):
    sources = pair({"w": np.float32([1.5])}, {"w": np.float16([1.5])})
    (change,) = lightconv.diff(*sources).different
    assert change.reason == "dtype float32 against float16"
    assert lightconv.diff(*sources, rtol=1e-3).same == 1


def test_keys_that_training_moved_are_paired_by_layer_name(tmp_path):
    def keras(name, key, array):
        graph = formats.object_graph({key: ["fc/kernel", key]})
        return formats.bundle(tmp_path / name, {key + formats.SUFFIX: array} | graph)

    fresh = keras("fresh", "variables/0", np.float32([1]))
    trained = keras("trained", "optimizer/_trainable_variables/0", np.float32([3]))
    (change,) = lightconv.diff(fresh, trained).different
    assert change.aliases == ("fc/kernel",)
    assert change.largest == 2


def test_lone_names_are_folded(pair, cli):
    blocks = filled({f"block_{n}/w": 1 for n in range(12)})
    assert "- block_{0..11}/w\n" in cli("diff", *pair(blocks, filled({"w": 1}))).stdout


def test_nothing_to_compare_is_no_agreement(pair):
    with pytest.raises(lightconv.SourceError, match="no numeric tensor"):
        lightconv.diff(*pair(TENSORS, TENSORS), include="typo")


def test_a_glob_is_idle_only_if_neither_source_has_a_match(pair):
    sources = pair(TENSORS, TENSORS | filled({"head": 2}))
    (notice,) = lightconv.diff(*sources, exclude=["head", "typo"]).notices
    assert "'typo' matches nothing" in notice


def quantized(path, integers=(1, 2, 3, 4), scale=0.5, minimum=0):
    numbers = {"dtype": "uint8", "scale": scale, "min": minimum}
    weight = tfjs_files.entry("w", np.uint8(integers), dtype="float32", quantization=numbers)
    return tfjs_files.model(path, [weight])


@pytest.mark.parametrize(("other", "largest"), [({"scale": 0.75}, 1), ({"minimum": 2}, 2)])
def test_equal_integers_with_other_scales(tmp_path, other, largest):
    first, second = quantized(tmp_path / "a"), quantized(tmp_path / "b", **other)
    (change,) = lightconv.diff(first, second).different
    assert "other scales" in change.reason
    assert change.largest == largest
    assert lightconv.diff(first, second, atol=largest - 0.1).differs
    assert not lightconv.diff(first, second, atol=largest).differs
    assert not lightconv.diff(first, first).differs


def tflite(path, quantization):
    model = tflite_files.Model()
    model.subgraph().constant("w", np.int8([[1, 2], [3, 4]]), quantization=quantization)
    return model.write(path)


@pytest.mark.parametrize("other", [([1, 4], [0, 0], 0), ([1, 2], [0, 1], 0), ([1, 2], [0, 0], 1)])
def test_the_scale_zero_point_and_axis_of_channels(tmp_path, other):
    first = tflite(tmp_path / "a", tflite_files.quantization([1, 2], [0, 0]))
    second = tflite(tmp_path / "b", tflite_files.quantization(*other))
    (change,) = lightconv.diff(first, second).different
    assert change.reason.startswith("2 of 4 values; equal integers")


def test_scales_that_are_not_read_are_never_the_same(tmp_path):
    source = tflite(tmp_path / "a", {4: tflite_files.scalar("B", 1), 5: {}})
    result = lightconv.diff(source, source)
    assert (result.differs, result.same) == (True, 0)
    assert "custom" in result.not_compared[0].reason


def test_other_integers_for_equal_values(tmp_path):
    first, second = quantized(tmp_path / "a"), quantized(tmp_path / "b", (2, 4, 6, 8), 0.25)
    assert lightconv.diff(first, second).differs
    assert not lightconv.diff(first, second, atol=1e-9).differs


def test_a_quantized_model_against_its_conversions(tmp_path, out):
    source, other = quantized(tmp_path / "a"), quantized(tmp_path / "b", scale=5)
    lightconv.convert(source, out)
    assert not lightconv.diff(source, out).differs
    assert not lightconv.diff(out, source, include="w").differs
    assert "'w.scale'" in lightconv.diff(out, other).different[0].reason
    assert lightconv.diff(source, formats.pickled(tmp_path / "c", {"w": load(out)["w"]})).differs
    lightconv.convert(source, out, dequantize=True, force=True)
    assert not lightconv.diff(source, out, atol=1e-9).differs
    assert lightconv.diff(other, out, atol=1e-9).differs


def test_unread_weights_are_never_the_same(tmp_path, cli):
    hidden = torch_files.Call("my.Averager", (values(2),))
    source = torch_files.zipped(tmp_path / "m.pt", {"w": values(2), "ema": hidden, "epoch": 3})
    status, stdout, _ = cli("diff", source, source, "--json")
    result = json.loads(stdout)
    assert (status, result["same"], result["different"]) == (1, 1, [])
    kinds = {value["name"]: value["is_weight"] for value in result["not_compared"]}
    assert kinds == {"ema": True, "epoch": False}
    assert "? ema" in cli("diff", source, source).stdout
    assert cli("diff", source, source, "--exclude", "ema").status == 0


def test_packed_floats_are_never_the_same(tmp_path):
    header = json.dumps({"w": {"dtype": "F4", "shape": [2], "data_offsets": [0, 1]}}).encode()
    (tmp_path / "m").write_bytes(len(header).to_bytes(8, "little") + header + b"\1")
    result = lightconv.diff(tmp_path / "m", tmp_path / "m")
    assert result.differs
    assert [value.name for value in result.not_compared] == ["w"]


def npz(path, arrays):
    np.savez(path, **arrays)
    return path.with_suffix(".npz")


@pytest.mark.parametrize("writer", [npz, formats.pickled, formats.bundle])
def test_text_is_compared_within_a_format(tmp_path, out, writer):
    def labelled(name, label):
        text = np.array([label], object if writer is formats.bundle else None)
        return writer(tmp_path / name, {"w": values(2), "label": text})

    cat = labelled("a", b"cat")
    assert lightconv.diff(cat, labelled("b", b"cat")).same == 2
    assert lightconv.diff(cat, labelled("c", b"dog")).different[0].name == "label"
    lightconv.convert(cat, out)
    result = lightconv.diff(cat, out)
    assert (result.differs, result.same) == (False, 1)
    assert [value.name for value in result.not_compared] == ["label"]


@pytest.mark.parametrize("writer", [formats.v1, formats.graph])
def test_text_that_is_not_read_is_not_the_same(tmp_path, writer):
    source = writer(tmp_path / "m", {"w": values(2), "label": np.array([b"cat"], object)})
    result = lightconv.diff(source, source)
    assert result.same == 1
    assert [value.name for value in result.not_compared] == ["label"]
