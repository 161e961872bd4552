import json
import struct

import pytest

import lightconv


def with_odd_tensor(path, code, size):
    entries = {
        "w": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]},
        "packed": {"dtype": code, "shape": [2, 4], "data_offsets": [2, 2 + size]},
    }
    header = json.dumps(entries).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + bytes(2 + size))
    return path


def test_an_unknown_dtype_must_be_excluded(tmp_path, convert, refused):
    source = with_odd_tensor(tmp_path / "m.safetensors", "F2", 2)
    assert "packed  (its dtype, 'F2', is not read)" in refused(source)
    assert list(convert(source, exclude="packed")) == ["w"]


@pytest.mark.parametrize(("code", "size"), [("F4", 4), ("F6_E2M3", 6), ("F6_E3M2", 6)])
def test_packed_floats_are_listed_and_must_be_excluded(tmp_path, convert, refused, out, code, size):
    source = with_odd_tensor(tmp_path / "m.safetensors", code, size)
    with lightconv.open(source) as opened:
        assert opened["packed"].shape == (2, 4)
        with pytest.raises(lightconv.SourceError, match="share bytes"):
            opened["packed"].numpy()
    assert "_packed" in refused(source)
    assert "_packed" in refused(source, "--dtype", "float16")
    assert list(convert(source, exclude="packed")) == ["w"]
    assert lightconv.verify(source, out).compared == 1
