"""PyTorch is the judge of --dtype."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.arrays import values

import lightconv


def samples(name):
    """Every pattern of a narrow type. Of a wide one, random ones and all that are near a tie."""
    kind = getattr(torch, name)
    if kind.itemsize <= 2:
        return torch.from_numpy(np.arange(256**kind.itemsize).astype(f"i{kind.itemsize}")).view(
            kind
        )
    ties = (np.arange(1 << 20, dtype="u4") << 12)[:, None] + np.uint32([0, 1, 2**32 - 1])
    single = torch.from_numpy(np.append(ties, values(1 << 20, "u4")).view("f4"))
    return (
        single
        if name == "float32"
        else torch.cat([single.double() * (1 + e) for e in (0, 2**-30, -(2**-30))])
    )


@pytest.mark.parametrize("target", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    "source",
    [
        "float64",
        "float32",
        "float16",
        "bfloat16",
        "float8_e5m2",
        "float8_e4m3fn",
        "float8_e4m3fnuz",
        "float8_e5m2fnuz",
        "float8_e8m0fnu",
    ],
)
def test_bit_for_bit(tmp_path, out, source, target):
    given, kind = samples(source), getattr(torch, target)
    overflows = given.to(kind).isinf() & given.double().isfinite()
    given = given[~overflows]
    save_file({"w": given}, tmp_path / "m")
    lightconv.convert(tmp_path / "m", out, dtype=target)
    found, expected = load_file(out)["w"], given.to(kind)
    assert torch.equal(found.isnan(), expected.isnan())
    numbers = ~expected.isnan()
    assert torch.equal(found[numbers].view(torch.uint8), expected[numbers].view(torch.uint8))
