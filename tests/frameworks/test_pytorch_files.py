"""PyTorch writes the files, and judges what lightconv reads from them."""

import argparse
import collections
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import torch_files
from support.arrays import filled, values

import lightconv

DTYPES = "float64 float16 bfloat16 int64 int16 uint8 uint16 bool complex64 float8_e4m3fn"


def assert_same_bits(found, expected):
    assert sorted(found) == sorted(expected)
    for name, tensor in expected.items():
        assert found[name].dtype == tensor.dtype, name
        assert found[name].shape == tensor.shape, name
        assert torch.equal(bits(found[name]), bits(tensor)), name


def bits(tensor):
    return tensor.detach().clone(memory_format=torch.contiguous_format).flatten().view(torch.uint8)


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("as_zip", [True, False], ids=["zip", "older"])
def test_a_training_checkpoint(tmp_path, out, as_zip, protocol):
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 3, (4, 5)), torch.nn.BatchNorm2d(3))
    model = model.to(memory_format=torch.channels_last)
    matrix = torch.rand(6, 9) * 100
    noted = torch.ones(2)
    noted.note = "an attribute"
    tensors = {name: matrix.to(getattr(torch, name)) for name in DTYPES.split()}
    tensors |= {"turned": matrix.T, "part": matrix[1:, 2::3], "wide": matrix[0].expand(4, 9)}
    tensors |= {"parameter": torch.nn.Parameter(matrix), "noted": noted}
    others = {
        "arguments": argparse.Namespace(rate=0.1, device=torch.device("cpu")),
        "counts": collections.Counter(a=1),
        "queue": collections.deque([1]),
        "best": np.float64(0.5),
        "sparse": matrix.to_sparse(),
        "conjugate": matrix.to(torch.complex64).conj(),
        "module": model,
    }
    torch.save(
        {"model": model.state_dict(), **tensors, **others},
        tmp_path / "m.ckpt",
        pickle_protocol=protocol,
        _use_new_zipfile_serialization=as_zip,
    )
    report = lightconv.convert(tmp_path / "m.ckpt", out)
    state = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    assert_same_bits(load_file(out), state | tensors)
    assert [dropped.source for dropped in report.dropped] == list(others)


@pytest.mark.parametrize("write", [torch_files.zipped, torch_files.older])
def test_pytorch_reads_what_the_other_tests_write(tmp_path, write):
    view = values((4, 6))[1:, ::2].T
    loaded = torch.load(write(tmp_path / "m", {"w": view}), weights_only=False)
    assert np.array_equal(loaded["w"], view)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_load_is_the_whole_port(checkpoint, dtype):
    model = torch.nn.ModuleDict({"words": torch.nn.Embedding(5, 3), "fc": torch.nn.Linear(3, 2)})
    model["head"] = torch.nn.Linear(3, 5, bias=False)
    model.head.weight = model.words.weight
    tensors = filled({"words/embeddings": (5, 3), "fc/kernel": (3, 2), "fc/bias": 2})
    cast = str(dtype).removeprefix("torch.")
    state = lightconv.load(
        checkpoint(tensors), recipe="torch", dtype=cast, like=model, framework="pt"
    )
    assert {tensor.dtype for tensor in state.values()} == {dtype}
    model.to(dtype).load_state_dict(state)
    assert torch.equal(model.fc.weight, torch.from_numpy(tensors["fc/kernel"].T).to(dtype))
    assert torch.equal(model.head.weight, torch.from_numpy(tensors["words/embeddings"]).to(dtype))


def test_the_readme_loads_into_a_model(monkeypatch):
    root = Path(__file__).parents[2]
    monkeypatch.chdir(root)
    example = (root / "README.md").read_text("utf-8").split("```python\n")[1].split("```")[0]
    exec(example, names := {})
    with lightconv.open("examples/stripes") as checkpoint:
        kernel = checkpoint["hidden/kernel"].numpy()
    assert np.array_equal(names["model"].hidden.weight.detach(), kernel.T)
