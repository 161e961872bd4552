"""Names from a file stay text in JSON, on a terminal and in outputs."""

import json

import pytest
from support import formats
from support.arrays import assert_same, filled, values

HOSTILE = ["\x1b[2J", "a\nb", "\x9b\x07", 'quote"\\', "../../up", "\u202e", "模型"]


def test_names_stay_text(write, convert, cli, out):
    tensors = filled(dict.fromkeys(HOSTILE, (2, 2)))
    source = write(tensors)
    assert_same(convert(source), tensors)
    assert {
        one["name"] for one in json.loads(cli("inspect", source, "--json").stdout)["tensors"]
    } == set(HOSTILE)
    for words in (
        ["inspect", source],
        [source, out, "--force", "--dry-run"],
        [source, out, "--recipe", "torch"],
    ):
        shown = "".join(cli(*words)[1:])
        assert r"a\nb" in shown
        assert shown.replace("\n", "").isprintable()


@pytest.mark.parametrize("writer", [formats.bundle, formats.v1, formats.graph])
def test_names_that_are_not_utf8(tmp_path, convert, writer):
    assert sorted(convert(writer(tmp_path / "m", {b"\xff": values(1), b"\xfe": values(1)}))) == [
        r"\xfe",
        r"\xff",
    ]
