import argparse
import array
import collections
import fractions
import pickle
import pickletools
from pathlib import Path, PurePosixPath

import numpy as np
import pytest
from support import formats
from support.arrays import DTYPES, assert_same, values

import lightconv
from lightconv.formats.pickle import objects

ARRAYS = {dtype: values((3, 40), dtype) for dtype in DTYPES}
ARRAYS |= {
    "fortran": np.asfortranarray(values((4, 5, 6))),
    "any order": values((4, 5, 6)).transpose(1, 2, 0),
    "strided": values((6, 6))[::2, 1:],
    "column": np.asfortranarray(values((7, 1))),
    "scalar": np.float64(1.5),
    "rank 0": np.array(3, "i2"),
    "empty": np.zeros((0, 2), "f4"),
    "tied": ARRAYS["float32"],
    "模型": values(2),
}


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("max_memory", [None, 256])
def test_every_protocol(tmp_path, convert, protocol, max_memory):
    content = collections.OrderedDict(ARRAYS, big=values((3, 9)).astype(">f4"))
    source = formats.pickled(tmp_path / "m", content, protocol)
    assert_same(convert(source, max_memory=max_memory), {**ARRAYS, "big": values((3, 9))})


@pytest.mark.parametrize("module", [b"numpy.core", b"numpy._core"])
def test_both_numpy_generations(tmp_path, convert, module):
    content = pickle.dumps({"w": values(3)}, 2).replace(b"numpy._core", b"numpy.core")
    (tmp_path / "m").write_bytes(content.replace(b"numpy.core", module))
    assert_same(convert(tmp_path / "m"), {"w": values(3)})


@pytest.mark.parametrize("protocol", range(3))
def test_written_by_python_2(convert, protocol):
    weights = np.arange(-128, 128, dtype="f4").reshape(16, 16) / 7
    found = convert(Path(__file__).parents[1] / "data" / f"python2-{protocol}.pickle")
    assert_same(found, {"w": weights, "fortran": weights[:3], "café": np.arange(256, dtype="u1")})
    assert {dropped.source for dropped in convert.report.dropped} == {"absent", "cfg"}


@pytest.mark.parametrize("size", range(1, 14))
def test_escapes_may_straddle_chunks(size):
    data = b"\\\\\\x00\\\n'\x80\\u\\" * 3
    quoted = repr(data)[2:-1].encode()
    pieces = (quoted[at : at + size] for at in range(0, len(quoted), size))
    assert b"".join(objects._unescaped(pieces, objects._unquote)) == data


@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_other_values_are_reported(tmp_path, convert, protocol):
    others = {
        "n": 10**40,
        "x": 1.5,
        "z": 1j,
        "set": {1},
        "raw": b"\xff",
        "settings": argparse.Namespace(rate=0.1, sizes=range(3), folder=PurePosixPath("a")),
        "classes": np.array(["cat", None], object),
        "dates": np.array(["2020-01-01"], "M8[D]"),
        "history": {"loss": [0.5, 0.25]},
    }
    texts = {"labels": np.array(["a", "模型"]), "word": np.str_(""), "code": np.bytes_(b"x")}
    content = {"model": {"w": values(2), **texts}, **others}
    assert list(convert(formats.pickled(tmp_path / "m", content, protocol))) == ["w"]
    assert {dropped.source for dropped in convert.report.dropped} == {*others, *texts}
    assert lightconv.verify(tmp_path / "m").checked == 4


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_nested_arrays_are_named_by_their_paths(tmp_path, convert, protocol):
    a, b = values(2), values((2, 3))
    late = [None] * 100 + [{"deep": [[[[(a,)]]]]}]
    content = {
        "params": {"fc": {"w": b, "gain": np.float32(2), np.str_("b"): a}},
        "late": late,
        "ragged": np.array([a, b[0]], object),
    }
    expected = {"params/fc/w": b, "params/fc/gain": np.float32(2), "params/fc/b": a}
    expected |= {"late/100/deep/0/0/0/0/0": a, "ragged/0": a, "ragged/1": b[0]}
    assert_same(convert(formats.pickled(tmp_path / "m", content, protocol)), expected)


@pytest.mark.parametrize("protocol", [0, 2, 5])
@pytest.mark.parametrize(
    "value",
    [
        np.zeros(2, "i4,f4"),
        np.array([0.5, 1.5], object),
        np.ma.masked_array([1.0]),
        array.array("f", [1.0]),
        argparse.Namespace(w=values(2)),
        collections.deque([values(2)]),
        fractions.Fraction(1, 3),
        pickle.dumps(values(50)),
    ],
    ids=["records", "floats", "masked", "array", "namespace", "deque", "foreign", "serialized"],
)
def test_what_may_hold_weights_must_be_given_up(tmp_path, convert, refused, protocol, value):
    source = formats.pickled(tmp_path / "m", {"w": values(2), "odd": {"one": value}}, protocol)
    assert "odd/one  (" in refused(source)
    assert_same(convert(source, exclude="odd/*"), {"w": values(2)})


@pytest.mark.parametrize(
    "rest",
    [pickle.dumps(3) + pickle.dumps({"b": values(2)}), values(9).tobytes()],
    ids=["pickles", "raw"],
)
def test_weights_after_the_first_pickle(tmp_path, convert, refused, rest):
    (tmp_path / "m").write_bytes(pickle.dumps({"w": values(2)}) + rest)
    assert "what follows the first pickle" in refused(tmp_path / "m")
    assert list(convert(tmp_path / "m", exclude="rest-of-file")) == ["w"]


@pytest.mark.parametrize("rest", [b"\n", bytes(9), pickle.dumps({"epoch": 3}) + pickle.dumps("a")])
def test_anything_else_after_it(tmp_path, convert, rest):
    (tmp_path / "m").write_bytes(pickle.dumps({"w": values(2)}) + rest)
    assert list(convert(tmp_path / "m")) == ["w"]


def test_a_class_with_raw_bytes_after_it_is_no_damage(tmp_path, refused):
    (tmp_path / "m").write_bytes(b"\x80\x02cjoblib.numpy_pickle\nNumpyArrayWrapper\n)\x81\xff\xff")
    assert "refers to 'joblib.numpy_pickle.NumpyArrayWrapper'" in refused(tmp_path / "m")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([values(2)], "a list, not of a dict"),
        ({("a", 1): values(2)}, "key that is a tuple"),
    ],
)
def test_refusals(tmp_path, refused, content, cause):
    assert cause in refused(formats.pickled(tmp_path / "m", content))


@pytest.mark.parametrize("protocol", range(6))
def test_numpy_scalars_as_keys(tmp_path, convert, protocol):
    keys = [np.str_("模型/w"), np.bytes_(b"raw"), np.int64(-3)]
    source = formats.pickled(tmp_path / "m", dict.fromkeys(keys, values(2)), protocol)
    assert_same(convert(source), dict.fromkeys(["模型/w", "raw", "-3"], values(2)))


@pytest.mark.parametrize("protocol", [0, 1, 2, 4])
@pytest.mark.parametrize("factory", [None, list, int])
def test_a_defaultdict(tmp_path, convert, protocol, factory):
    content = collections.defaultdict(factory, w=values(2))
    assert_same(convert(formats.pickled(tmp_path / "m", content, protocol)), {"w": values(2)})


@pytest.mark.parametrize("protocol", [0, 1])
@pytest.mark.parametrize("key", ["w", 1])
def test_an_optimized_pickle_has_no_memo_at_its_start(tmp_path, convert, protocol, key):
    (tmp_path / "m").write_bytes(pickletools.optimize(pickle.dumps({key: values(2)}, protocol)))
    assert_same(convert(tmp_path / "m"), {str(key): values(2)})


def test_a_matrix_as_lists_is_not_passed_over_like_a_history(tmp_path, convert, refused):
    content = {"b": values(2), "w": values((2, 3)).tolist(), "losses": [0.5, 0.25], "sizes": [[1]]}
    source = formats.pickled(tmp_path / "m", content)
    assert "pass --exclude 'w' or" in refused(source)
    assert list(convert(source, exclude="w")) == ["b"]


@pytest.mark.parametrize("protocol", range(3))
def test_a_tuple_that_holds_itself(tmp_path, convert, protocol):
    looped = ([],)
    looped[0].append(looped)
    source = formats.pickled(tmp_path / "m", {"loop": looped, "w": values(2)}, protocol)
    assert_same(convert(source), {"w": values(2)})


def test_a_numpy_key_that_is_half_a_character(tmp_path, convert):
    source = formats.pickled(tmp_path / "m", {np.str_("a\udc80"): values(2)})
    assert_same(convert(source), {"a\\xed\\xb2\\x80": values(2)})
