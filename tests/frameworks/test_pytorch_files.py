"""PyTorch writes the files, and judges what lightconv reads from them."""

import argparse
import collections
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import torch_files
from support.arrays import filled, values
from torch.nn.utils import prune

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
        "optimizer": torch.optim.SGD(model.parameters()),
        "generator": np.random.default_rng(),
    }
    torch.save(
        {"model": model.state_dict(), **tensors, **others},
        tmp_path / "m.ckpt",
        pickle_protocol=protocol,
        _use_new_zipfile_serialization=as_zip,
    )
    report = lightconv.convert(tmp_path / "m.ckpt", out, recipe="raw")
    state = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    assert_same_bits(load_file(out), state | tensors)
    assert [dropped.source for dropped in report.dropped] == list(others)
    lightconv.convert(tmp_path / "m.ckpt", out, force=True)
    assert_same_bits(load_file(out), model.state_dict() | tensors)


def test_compiled_parallel_and_averaged_modules(tmp_path, out):
    model, averaged = network(), network()
    saved = {
        "model": torch.compile(torch.nn.DataParallel(model)).state_dict(),
        "model_ema": {f"module.{name}": tensor for name, tensor in averaged.state_dict().items()},
        "generators": [np.random.get_state(), torch.get_rng_state()],
    }
    torch.save(saved, tmp_path / "m.pt")
    for ema, expected in ((False, model), (True, averaged)):
        lightconv.convert(tmp_path / "m.pt", out, ema=ema, force=True)
        assert_same_bits(load_file(out), expected.state_dict())


def network():
    shared = torch.nn.Linear(2, 2, bias=False)
    layers = {
        "conv": torch.nn.Sequential(torch.nn.Conv2d(2, 3, 1), torch.nn.BatchNorm2d(3)),
        "cell": torch.nn.LSTM(2, 3),
        "block": torch.nn.TransformerEncoderLayer(4, 2, 8),
        "spectral": torch.nn.utils.spectral_norm(torch.nn.Linear(2, 3)),
        "pruned": prune.random_unstructured(torch.nn.Linear(2, 3), "weight", 0.5),
        "listed": torch.nn.ParameterList([torch.rand(2)]),
        "first": shared,
        "second": shared,
    }
    model = torch.nn.ModuleDict(layers)
    model.register_buffer("cache", torch.rand(2), persistent=False)
    return model


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("as_zip", [True, False], ids=["zip", "older"])
@pytest.mark.parametrize("prefix", ["", "model/"])
def test_a_pickled_module_gives_its_state_dict(tmp_path, out, as_zip, protocol, prefix):
    model = network()
    torch.save(
        {"model": model} if prefix else model,
        tmp_path / "m.pt",
        pickle_protocol=protocol,
        _use_new_zipfile_serialization=as_zip,
    )
    lightconv.convert(tmp_path / "m.pt", out)
    assert_same_bits(load_file(out), model.state_dict())
    lightconv.convert(tmp_path / "m.pt", out, recipe="raw", force=True)
    assert_same_bits(load_file(out), model.state_dict(prefix=prefix))


class Scaled(torch.Tensor):
    pass


class OnXla:
    """Reduces as a tensor on a device without storages does."""

    def __init__(self, rebuild, copy):
        self.reduced = rebuild, (copy, torch.float32, "xla:0", False)

    def __reduce__(self):
        return self.reduced


def test_subclasses_attributes_and_other_devices(tmp_path, out):
    data, scale = torch.rand(2, 3), torch.rand(2)
    scaled, parameter = data.as_subclass(Scaled), torch.nn.Parameter(data)
    scaled.scale = parameter.scale = scale
    saved = {
        "scaled": scaled,
        "parameter": parameter,
        "xla": OnXla(torch._utils._rebuild_device_tensor_from_cpu_tensor, data),
        "older_xla": OnXla(torch._utils._rebuild_device_tensor_from_numpy, data.numpy()),
    }
    torch.save(saved, tmp_path / "m.pt")
    lightconv.convert(tmp_path / "m.pt", out)
    scales = {"scaled/scale": scale, "parameter/scale": scale}
    assert_same_bits(load_file(out), dict.fromkeys(saved, data) | scales)


def quantized_network():
    return torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(2, 2)))


UNREAD = {
    "sparse": lambda: torch.eye(2).to_sparse(),
    "compressed": lambda: torch.eye(2).to_sparse_csr(),
    "quantized": lambda: torch.quantize_per_tensor(torch.rand(2), 0.1, 0, torch.qint8),
    "quantized module": quantized_network,
    "packed parameters": lambda: quantized_network().state_dict(),
    "packed floats": lambda: torch.zeros(2, dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
    "meta": lambda: torch.nn.Linear(2, 2, device="meta"),
    "conjugate": lambda: torch.ones(2, dtype=torch.complex64).conj(),
    "nested": lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]),
    "wrapper": lambda: torch.masked.masked_tensor(torch.ones(2), torch.ones(2).bool()),
    "storage": lambda: torch.ones(2).untyped_storage(),
    "set": lambda: argparse.Namespace(members={torch.ones(2)}),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", UNREAD)
def test_what_is_not_read_must_be_given_up(tmp_path, out, kind):
    torch.save({"w": torch.ones(2), "odd": UNREAD[kind]()}, tmp_path / "m.pt")
    with pytest.raises(lightconv.PlanError) as raised:
        lightconv.convert(tmp_path / "m.pt", out)
    assert list(raised.value.problems) == ["unread"]
    lightconv.convert(tmp_path / "m.pt", out, exclude="odd*")
    assert list(load_file(out)) == ["w"]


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
    example = (root / "README.md").read_text("utf-8").split("```python\n")[2].split("```")[0]
    exec(example, names := {})
    with lightconv.open("examples/stripes") as checkpoint:
        kernel = checkpoint["logits/kernel"].numpy()
    assert np.array_equal(names["model"].logits.weight.detach(), kernel.T)


def test_a_file_saved_without_checksums(tmp_path, out):
    tensors = {"w": torch.rand(3, 4), "empty": torch.ones(0)}
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(tensors, tmp_path / "m.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    lightconv.convert(tmp_path / "m.pt", out)
    assert_same_bits(load_file(out), tensors)


def test_the_older_layout_in_protocol_1(tmp_path, out):
    tensors = {"w": torch.rand(3, 4)}
    torch.save(tensors, tmp_path / "m.pt", pickle_protocol=1, _use_new_zipfile_serialization=False)
    lightconv.convert(tmp_path / "m.pt", out)
    assert_same_bits(load_file(out), tensors)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("npz", "float8_e5m2"), ("pickle", "float8_e5m2"), ("pickle", "float8_e4m3fn")],
)
def test_the_float8_of_jax(tmp_path, out, kind, dtype):
    numbers = [0.5, -1.5, 96.0]
    array = np.array(numbers, getattr(ml_dtypes, dtype))
    with open(tmp_path / "m", "wb") as file:
        np.savez(file, w=array) if kind == "npz" else pickle.dump({"w": array}, file)
    lightconv.convert(tmp_path / "m", out)
    assert_same_bits(load_file(out), {"w": torch.tensor(numbers).to(getattr(torch, dtype))})
