"""Random operations at tiny tile sizes, against plain NumPy."""

import random

import numpy as np
import pytest
from support import formats
from support.arrays import assert_same, random_boxes, values

import lightconv
from lightconv import system
from lightconv.engine.job import Budget
from lightconv.engine.tiling import best_shape


def random_operation(generator, array):
    """Its TOML, and what NumPy makes of it."""
    rank = array.ndim
    axis = generator.randrange(rank)
    match generator.choice(["permute"] * 3 + ["cut", "cut", "reshape", "flatten", "unsqueeze"]):
        case "permute":
            axes = generator.sample(range(rank), rank)
            return f"permute = {axes}", array.transpose(axes)
        case "cut":
            start = generator.randint(0, array.shape[axis] // 2)
            stop = generator.randint(array.shape[axis] - array.shape[axis] // 3, array.shape[axis])
            text = f"cut = {{ axis = {axis}, start = {start}, stop = {stop} }}"
            return text, array.take(range(start, stop), axis)
        case "reshape":
            first = generator.choice([n for n in range(1, 13) if array.size % n == 0])
            return f"reshape = [{first}, -1]", array.reshape(first, array.size // first)
        case "flatten":
            shape = (*array.shape[:axis], np.prod(array.shape[axis:]))
            return f"flatten = [{axis}, -1]", array.reshape(shape)
    return f"unsqueeze = {axis}", np.expand_dims(array, axis)


def random_source(generator, path, tensors):
    slices = {name: random_boxes(generator, array.shape) for name, array in tensors.items()}
    match generator.randrange(7):
        case 0:
            return formats.bundle(path, tensors, big_endian=generator.random() < 0.5)
        case 1:
            return formats.bundle(
                path, tensors, slices=slices, shards=2, big_endian=generator.random() < 0.5
            )
        case 2:
            return formats.v1(
                path, tensors, slices=slices, compress=generator.choice([None, formats.snappy])
            )
        case 3:
            return formats.v1(path, tensors, block_size=generator.choice([1, 4096]))
        case 4:
            return formats.graph(path, tensors, typed=True)
    fortran = {name: np.asfortranarray(array) for name, array in tensors.items()}
    return formats.pickled(path, generator.choice([tensors, fortran]), generator.randrange(6))


@pytest.mark.parametrize("seed", range(120))
def test_random_operations(tmp_path, recipe, convert, out, monkeypatch, seed):
    generator = random.Random(seed)
    monkeypatch.setattr("lightconv.engine.job._LEAST_SHARE", 1)
    tensors, expected, rules = {}, {}, ""
    dtype = generator.choice([None, None, "float16", "float32"])
    for name in "abc":
        shape = [generator.choice([1, 2, 3, 4, 6, 9]) for _ in range(generator.randint(1, 4))]
        shape[generator.randrange(len(shape))] = generator.choice([5, 16, 33])
        kind = generator.choice(["float32", "float32", "float16", "int64", "uint8", "complex64"])
        array = tensors[name] = values(shape, kind, seed)
        steps = []
        for _ in range(generator.randint(0, 4)):
            text, array = random_operation(generator, array)
            steps.append(f"{{ {text} }}")
        rules += f'[[rule]]\nmatch = "{name}"\nto = "{name}"\nops = [{", ".join(steps)}]\n'
        expected[name] = array.astype(dtype) if dtype and array.dtype.kind == "f" else array
    source = random_source(generator, tmp_path / "m", tensors)
    settings = {"recipe": recipe(rules, "raw"), "dtype": dtype}

    assert_same(convert(source, **settings), expected)
    whole = out.read_bytes()
    budget = {
        "max_memory": generator.choice([2000, 6000, 30_000]),
        "threads": generator.randint(1, 3),
    }
    convert(source, **settings, **budget)
    assert out.read_bytes() == whole
    assert lightconv.verify(source, out, **budget).compared == 3


@pytest.mark.parametrize("steps", ["", "{ permute = [1, 0] }", "{ cut = { axis = 0, stop = 2 } }"])
@pytest.mark.parametrize("writer", [formats.bundle, formats.v1])
def test_a_tensor_that_gives_a_byte_is_checked_whole(tmp_path, recipe, refused, writer, steps):
    array = values((64, 64))
    source = writer(tmp_path / "m", {"a": values(2000, seed=1), "w": array})
    file = formats.data_file(source)
    file.write_bytes(file.read_bytes().replace(array[-1].tobytes(), bytes(256)))
    rules = recipe(f'[[rule]]\nmatch = "w"\nto = "w"\nops = [{steps}]')
    for memory in ("4KiB", "1MiB"):
        message = refused(source, "--recipe", rules, "--include", "w", "--max-memory", memory)
        assert "'w' fails its checksum" in message.replace(",", "")


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ((32768, 16384), (4096, 1024)),
        ((64, 1 << 23), (64, 1 << 16)),
        ((1 << 23, 64), (1 << 16, 64)),
    ],
)
def test_tiles_are_long_in_both_orders(size, expected):
    assert best_shape(size, (1, 0), 1 << 22, enough=1 << 18, write_bias=4) == expected


@pytest.mark.parametrize("cores", [1, 2, 3, 96])
def test_more_cores_do_not_raise_memory(monkeypatch, cores):
    monkeypatch.setattr(system, "usable_cores", lambda: cores)
    budget = Budget.of()
    assert budget.threads == min(cores, 4)
    assert budget.threads * (budget.tile + 8 * budget.block) <= 48 << 20
