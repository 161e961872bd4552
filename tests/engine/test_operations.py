"""Any chain of operations, on any kind of source and in any amount of memory, against NumPy."""

from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import formats
from support.arrays import assert_same, load, random_boxes, values
from support.properties import examples

import lightconv

# Each operation draws its arguments, and returns its TOML and what NumPy makes of the array.


def an_axis(draw, rank):
    return draw(st.integers(-rank, rank - 1))


def permute(draw, array):
    axes = draw(st.permutations(range(array.ndim)))
    return f"permute = {axes}", array.transpose(axes)


def cut(draw, array):
    axis = an_axis(draw, array.ndim)
    size = array.shape[axis]
    start = draw(st.integers(0, size // 2))
    stop = size - draw(st.integers(0, size // 3))
    text = f"cut = {{ axis = {axis}, start = {start}, stop = {stop} }}"
    return text, array.take(np.arange(start, stop), axis)


def empty_cut(draw, array):
    axis = an_axis(draw, array.ndim)
    at = draw(st.integers(0, array.shape[axis]))
    return f"cut = {{ axis = {axis}, start = {at}, stop = {at} }}", array.take([], axis)


def a_divisor(draw, number):
    return draw(st.sampled_from([factor for factor in range(1, 13) if number % factor == 0]))


def chunk(draw, array):
    axis = an_axis(draw, array.ndim)
    count = a_divisor(draw, array.shape[axis])
    part = draw(st.integers(0, count - 1))
    text = f"chunk = {{ axis = {axis}, part = {part}, of = {count} }}"
    return text, np.split(array, count, axis)[part]


def reshape(draw, array):
    rows = a_divisor(draw, array.size)
    return f"reshape = [{rows}, -1]", array.reshape(rows, array.size // rows)


def flatten(draw, array):
    first = draw(st.integers(0, array.ndim - 1))
    shape = (*array.shape[:first], prod(array.shape[first:]))
    return f"flatten = [{first}, -1]", array.reshape(shape)


def squeeze(draw, array):
    axis = draw(st.sampled_from([axis for axis, size in enumerate(array.shape) if size == 1]))
    return f"squeeze = {axis}", array.squeeze(axis)


def unsqueeze(draw, array):
    axis = an_axis(draw, array.ndim + 1)
    return f"unsqueeze = {axis}", np.expand_dims(array, axis)


def operations_for(array):
    """Repeats make an operation likelier."""
    if array.ndim == 0:
        return [unsqueeze]
    operations = [permute] * 5 + [cut, chunk, reshape] * 2 + [flatten, unsqueeze, empty_cut]
    if 1 in array.shape:
        operations += [squeeze] * 3
    return operations


@st.composite
def arrays(draw, name):
    shape = draw(st.lists(st.sampled_from([3, 2, 1, 4, 6, 9]), max_size=3))
    shape.insert(draw(st.integers(0, len(shape))), draw(st.sampled_from([33, 16, 5])))
    dtype = draw(st.sampled_from(["float32", "float16", "int64", "uint8", "complex64"]))
    return values(shape, dtype, seed=name)


@st.composite
def chains(draw, array):
    """The `ops` of a rule, and their result."""
    steps = []
    for _ in range(draw(st.sampled_from([2, 1, 3, 4, 0]))):
        operation = draw(st.sampled_from(operations_for(array)))
        text, array = operation(draw, array)
        steps.append(f"{{ {text} }}")
    return f"[{', '.join(steps)}]", array


def partitions(draw, tensors):
    random = draw(st.randoms(use_true_random=True))
    return {name: random_boxes(random, array.shape) for name, array in tensors.items()}


def bundle(draw, path, tensors):
    return formats.bundle(path, tensors, big_endian=draw(st.booleans()))


def partitioned_bundle(draw, path, tensors):
    slices = partitions(draw, tensors)
    return formats.bundle(path, tensors, slices=slices, shards=2, big_endian=draw(st.booleans()))


def v1(draw, path, tensors):
    return formats.v1(path, tensors, block_size=draw(st.sampled_from([1, 4096])))


def partitioned_v1(draw, path, tensors):
    compress = draw(st.sampled_from([None, formats.snappy]))
    return formats.v1(path, tensors, slices=partitions(draw, tensors), compress=compress)


def typed_graph(draw, path, tensors):
    return formats.graph(path, tensors, typed=True)


def pickled(draw, path, tensors):
    order = draw(st.sampled_from("CF"))
    ordered = {name: np.asarray(array, order=order) for name, array in tensors.items()}
    return formats.pickled(path, ordered, protocol=draw(st.integers(0, 5)))


@pytest.mark.parametrize(
    "write_source", [bundle, partitioned_bundle, v1, partitioned_v1, typed_graph, pickled]
)
@examples(25)
@given(data=st.data())
def test_operations_agree_with_numpy_whole_and_in_tiles(write_source, data):
    tensors = {name: data.draw(arrays(name)) for name in "abc"}
    dtype = data.draw(st.sampled_from([None, "float16", "float32"]))
    recipe_text = 'format = 1\nextends = "raw"\n'
    expected = {}
    for name, array in tensors.items():
        steps, result = data.draw(chains(array))
        recipe_text += f'[[rule]]\nmatch = "{name}"\nto = "{name}"\nops = {steps}\n'
        expected[name] = result.astype(dtype) if dtype and result.dtype.kind == "f" else result

    # By default each of these tensors fits in one block. With this budget most of them do not.
    tiny_budget = {
        "max_memory": data.draw(st.sampled_from([2000, 6000, 30_000])),
        "threads": data.draw(st.integers(1, 3)),
    }
    with TemporaryDirectory() as folder, mock.patch("lightconv.engine.job._LEAST_SHARE", 1):
        source = write_source(data.draw, Path(folder, "m"), tensors)
        recipe = Path(folder, "recipe.toml")
        recipe.write_text(recipe_text)
        whole, tiled = Path(folder, "whole.safetensors"), Path(folder, "tiled.safetensors")

        lightconv.convert(source, whole, recipe=recipe, dtype=dtype)
        assert_same(load(whole), expected)
        lightconv.convert(source, tiled, recipe=recipe, dtype=dtype, **tiny_budget)
        assert tiled.read_bytes() == whole.read_bytes()
        assert lightconv.verify(source, tiled, **tiny_budget).compared == len(tensors)
