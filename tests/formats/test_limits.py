"""A few bytes that claim a huge size are refused before they cost anything."""

import gzip
import re
import struct
import sys
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from support import formats, process
from support.arrays import filled, values
from support.formats import field, shape_message, table, varint

from lightconv.core import limits

HEADER = {b"": field(1, 1)}


def tar_header(size, kind=tarfile.REGTYPE, name="m"):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


def graph(shape):
    return field(1, formats.constant("w", values(1), typed=True, shape=shape))


CLAIMS = {
    "rank": (
        lambda: table(HEADER | {b"w": field(1, 1) + field(2, shape_message([1] * 33))}),
        "rank",
    ),
    "elements": (lambda: graph((0, 2**62, 2**62)), "number of elements"),
    "name": (lambda: table(HEADER | {b"w" * 5000: field(1, 7)}), "name's length"),
    "snappy size": (
        lambda: table(HEADER, compress=lambda data: varint(2**34) + formats.snappy(data)[1:]),
        "block of metadata",
    ),
    "snappy expansion": (
        lambda: table(HEADER, compress=lambda data: varint(2**25) + formats.snappy(data)[1:]),
        "snappy",
    ),
    "fill": (lambda: graph((2**20, 2**20)), "filled from one value"),
    "graph field": (lambda: graph((1,)) + b"\x0a" + varint(2**60), "truncated"),
    "pickle bytes": (lambda: b"\x80\x04\x8e" + struct.pack("<Q", 2**60), "truncated"),
    "pickle stack": (lambda: b"\x80\x02" + b"]" * 300_000, "stack"),
    "pickle marks": (lambda: b"\x80\x02" + b"(" * 300_000, "stack"),
    "pickle nesting": (lambda: b"\x80\x02)" + b"\x85" * 200_000 + b".", "a tuple, not of a dict"),
    "pickle memo slot": (lambda: b"\x80\x02}r\xff\xff\xff\xff.", "no numeric tensor"),
    "header": (lambda: struct.pack("<Q", 2**39) + b"{}", "header"),
    "header nesting": (
        lambda: struct.pack("<Q", 100_005) + b'{"a":' + b"[" * 100_000,
        "does not parse",
    ),
    "tar size": (lambda: gzip.compress(tar_header(2**50) + bytes(9999)), "unpacked size"),
    "tar header": (
        lambda: gzip.compress(tar_header(2**32, tarfile.GNUTYPE_LONGNAME) + bytes(9999)),
        "member's header",
    ),
    "tar header chain": (
        lambda: gzip.compress(tar_header(0, tarfile.GNUTYPE_LONGNAME) * 5000),
        "damaged",
    ),
    "tar nesting": (lambda: tar_header(0, name="a/" * 99 + "m") + bytes(1024), "nesting"),
}


@pytest.mark.parametrize("claim", CLAIMS)
def test_is_refused(tmp_path, refused, out, claim):
    content, cause = CLAIMS[claim]
    (tmp_path / "m").write_bytes(content())
    assert cause in refused(tmp_path / "m")
    if sys.platform == "linux":
        assert process.measured(tmp_path / "m", out)[1] < 100


@pytest.mark.parametrize("name", ["TENSORS", "ALL_NAMES"])
def test_totals(write, refused, monkeypatch, name):
    monkeypatch.setattr(limits, name, replace(getattr(limits, name), most=2))
    assert "past the limit of 2" in refused(write(filled(dict.fromkeys("abc", 1))))


def test_the_pickle_memo(tmp_path, refused, monkeypatch):
    monkeypatch.setattr(limits, "PICKLE_MEMO", replace(limits.PICKLE_MEMO, most=5))
    assert "memo" in refused(formats.pickled(tmp_path / "m", filled({"w": 1})))


def test_archive_members(tmp_path, refused, monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_MEMBERS", replace(limits.ARCHIVE_MEMBERS, most=2))
    with zipfile.ZipFile(tmp_path / "m", "w") as archive:
        for name in "abc":
            archive.writestr(name, "")
    assert "number of members" in refused(tmp_path / "m")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x = " + "[\n" * 9000, "nested too deeply"),
        ("a." * 9000 + "b = 1", "length of a line"),
        ("#\n" * 3_000_000, "size of a recipe"),
        (
            '[[rule]]\nto = "x"\nfill = { value = 0, shape = [1000000, 1000000] }',
            "filled from one value",
        ),
        (
            '[[rule]]\nmatch = "{a:0..99999}/{b:0..99999}"\nto = "x"\nrequired = true',
            "required names",
        ),
    ],
    ids=range(5),
)
def test_recipes(checkpoint, recipe, refused, text, cause):
    assert cause in refused(checkpoint(filled({"w": 1})), "--recipe", recipe(text))


def test_the_docs_state_every_limit():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text("utf-8")
    units = {"": 1, "KiB": limits.KiB, "MiB": limits.MiB, "GiB": limits.GiB, "TiB": limits.TiB}
    rows = re.findall(r"`([A-Z_]+)` \| ([\d,]+) ?(\w*)", page)
    stated = {name: int(number.replace(",", "")) * units[unit] for name, number, unit in rows}
    assert stated == {
        name: limit.most for name, limit in vars(limits).items() if isinstance(limit, limits.Limit)
    }
