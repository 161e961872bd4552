import json
import struct

import pytest

import lightconv


@pytest.mark.parametrize(("code", "size"), [("F4", 4), ("F6_E2M3", 6), ("F6_E3M2", 6)])
def test_packed_floats_are_listed_and_must_be_excluded(tmp_path, convert, refused, out, code, size):
    entries = {
        "w": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]},
        "packed": {"dtype": code, "shape": [2, 4], "data_offsets": [2, 2 + size]},
    }
    header = json.dumps(entries).encode()
    source = tmp_path / "m.safetensors"
    source.write_bytes(struct.pack("<Q", len(header)) + header + bytes(2 + size))
    with lightconv.open(source) as opened:
        assert opened["packed"].shape == (2, 4)
        with pytest.raises(lightconv.SourceError, match="share bytes"):
            opened["packed"].numpy()
    assert "_packed" in refused(source)
    assert "_packed" in refused(source, "--dtype", "float16")
    assert list(convert(source, exclude="packed")) == ["w"]
    assert lightconv.verify(source, out).compared == 1
