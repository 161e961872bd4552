"""Seeded values, and comparing them bit for bit."""

import json
import zlib

import numpy as np
from safetensors import safe_open

DTYPES = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
DTYPES += ["float16", "float32", "float64", "bool", "complex64"]


def values(shape, dtype="float32", seed=0):
    """Integers span their type's range. `seed` may be a name."""
    random = np.random.default_rng(zlib.crc32(str(seed).encode()))
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.asarray(random.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    real = random.standard_normal(shape)
    if dtype.kind == "c":
        real = real + 1j * random.standard_normal(shape)
    return np.asarray(real > 0 if dtype.kind == "b" else real).astype(dtype)


def filled(shapes):
    return {name: values(shape, seed=name) for name, shape in shapes.items()}


def random_boxes(random, shape, origin=None):
    """Cut on a random axis, and then each half on its own, so that the boxes form no grid."""
    origin = origin or [0] * len(shape)
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if not axes or random.random() < 0.45:
        return [list(zip(origin, shape, strict=True))]
    axis = random.choice(axes)
    at = random.randrange(1, shape[axis])
    first, second, moved = list(shape), list(shape), list(origin)
    first[axis], second[axis], moved[axis] = at, shape[axis] - at, origin[axis] + at
    if max(shape) > 6 and random.random() < 0.5:
        return random_boxes(random, first, origin) + random_boxes(random, second, moved)
    return [*random_boxes(random, first, origin), list(zip(moved, second, strict=True))]


def load(path):
    """A file or a model folder, as the safetensors library sees it."""
    tensors = {}
    for file in sorted(path.glob("*.safetensors")) if path.is_dir() else [path]:
        with safe_open(file, "numpy") as opened:
            tensors |= {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
    return tensors


def load_bits(path, name):
    """For the types that NumPy lacks: the header's dtype, and the bytes."""
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    entry = json.loads(content[8:start])[name]
    return entry["dtype"], content[
        start + entry["data_offsets"][0] : start + entry["data_offsets"][1]
    ]


def assert_same(found, expected):
    assert sorted(found) == sorted(expected)
    for name, array in expected.items():
        array = np.asarray(array)
        assert found[name].dtype == array.dtype, name
        assert found[name].shape == array.shape, name
        assert found[name].tobytes() == array.tobytes(), name
