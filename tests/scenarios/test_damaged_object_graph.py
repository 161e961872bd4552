"""Damage to a TF2 checkpoint's layer names stops only what needs them."""

import pytest
from support import formats
from support.arrays import filled

import lightconv

KEY = "layer_with_weights-0/bias"
STORED = KEY + formats.SUFFIX


@pytest.fixture
def source(checkpoint):
    prefix = checkpoint(filled({STORED: 2}) | formats.object_graph({KEY: ["stem/bias", KEY]}))
    data = formats.data_file(prefix)
    data.write_bytes(data.read_bytes().replace(b"stem", b"stew"))
    return prefix


def test_it_converts_as_stored(source, convert):
    assert list(convert(source)) == [STORED]


@pytest.mark.parametrize("flags", [[], ["--tree"], ["--stats"]])
def test_it_is_listed_with_a_notice(source, cli, flags):
    status, stdout, stderr = cli("inspect", source, *flags)
    assert status == 0
    assert KEY in stdout
    assert "Layer names are left out" in stderr


def test_it_is_compared(source):
    assert lightconv.diff(source, source).same == 1


def test_it_is_opened(source):
    with lightconv.open(source) as opened:
        assert "absent" not in opened
        assert opened[STORED].aliases == ()


def test_it_is_planned(source, cli):
    assert cli(source, "--recipe", "raw", "--dry-run").status == 0


def test_an_idle_glob_does_not_stop_it(source, convert):
    assert list(convert(source, recipe="raw", exclude="optimizer/*")) == [STORED]


def test_torch_needs_the_names(source, refused):
    assert "fails its checksum" in refused(source, "--recipe", "torch")
