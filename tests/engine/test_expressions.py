"""Any expression, over any kind of source, gives what NumPy gives, whole and in tiles."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.arrays import random_boxes, values
from support.engines import AMPLE, TINY, Model, assert_same_bits
from support.properties import examples

from lightconv.core import expression as ex
from lightconv.core.dtypes import BFLOAT16, BY_NAME, FLOAT16, FLOAT32
from lightconv.core.quantization import ZeroPoint
from lightconv.engine.job import Budget
from lightconv.engine.schedule import read_arrays

LEAVES = ["span", "slices", "stream", "streams", "columns", "fill", "literal", "quantized"]
SIZES = st.sampled_from([6, 4, 1, 3, 2, 12])


class Drawing:
    """Draws an expression together with what NumPy makes of the same steps."""

    def __init__(self, draw, model):
        self.draw, self.model = draw, model

    def pick(self, choices):
        return self.draw(st.sampled_from(choices))

    def axis(self, rank):
        return self.draw(st.integers(-rank, rank - 1))

    def divisor(self, number):
        return self.pick([factor for factor in range(12, 0, -1) if number % factor == 0])

    def leaf(self, shape, dtype):
        kind = self.pick(LEAVES)
        if kind == "fill":
            return ex.fill(3, BY_NAME[dtype], shape), np.full(shape, 3, dtype)
        if kind == "quantized" and dtype == "float32" and shape:
            return self.quantized(shape)
        array = values(shape, dtype, seed=len(self.model.catalog.tensors))
        if kind == "literal":
            return ex.literal(array.tobytes(), BY_NAME[dtype], shape), array
        is_split = kind in ("slices", "streams")
        random = self.draw(st.randoms(use_true_random=True))
        tensor = self.model.add(
            array,
            slices=random_boxes(random, shape) if is_split else None,
            streamed=kind in ("stream", "streams"),
            column_major=kind == "columns",
            big_endian=self.draw(st.booleans()),
            has_checksum=self.draw(st.booleans()),
        )
        return ex.stored(tensor), array

    def quantized(self, shape):
        source, integers = self.leaf(shape, "int16")
        axis = self.axis(len(shape))
        scales, zero_points = values(shape[axis]) / 1000, values(shape[axis], "int8")
        scheme = ZeroPoint(scales=scales.tolist(), zero_points=zero_points.tolist(), axis=axis)
        channels_last = np.moveaxis(integers, axis, -1).astype("i8")
        result = (channels_last - zero_points).astype("f4") * scales
        return ex.dequantize(source, scheme), np.moveaxis(result, -1, axis)

    def operand(self, shape, dtype):
        """Of a given shape, and often stored in another order."""
        axes = self.draw(st.permutations(range(len(shape))))
        source, array = self.leaf(tuple(shape[axis] for axis in axes), dtype)
        back = np.argsort(axes).tolist()
        return ex.permute(source, back), array.transpose(back)

    def permute(self, source, array):
        axes = self.draw(st.permutations(range(array.ndim)))
        return ex.permute(source, axes), array.transpose(axes)

    def cut(self, source, array):
        axis = self.axis(array.ndim)
        size = array.shape[axis]
        start = self.draw(st.integers(0, size // 2))
        stop = size - self.draw(st.integers(0, size // 2))
        return ex.cut(source, axis, start, stop), array.take(np.arange(start, stop), axis)

    def reshape(self, source, array):
        rows = self.divisor(array.size)
        shape = self.pick([(rows, array.size // rows), (1, *array.shape), array.squeeze().shape])
        return ex.reshape(source, shape), array.reshape(shape)

    def flip(self, source, array):
        axis = self.axis(array.ndim)
        return ex.flip(source, axis), np.flip(array, axis)

    def repeat(self, source, array):
        axis, times = self.axis(array.ndim), self.pick([3, 2, 1])
        return ex.repeat(source, axis, times), np.repeat(array, times, axis)

    def reorder(self, source, array):
        axis = self.axis(array.ndim)
        order = self.draw(st.permutations(range(self.divisor(array.shape[axis]))))
        parts = np.split(array, len(order), axis)
        return ex.reorder(source, axis, order), np.concatenate([parts[n] for n in order], axis)

    def concat(self, source, array):
        axis, shape = self.axis(array.ndim), list(array.shape)
        shape[axis] = self.pick([5, 1, 0])
        other, other_array = self.operand(shape, array.dtype.name)
        joined = np.concatenate([array, other_array, array], axis)
        return ex.concat([source, other, source], axis), joined

    def stack(self, source, array):
        axis = self.axis(array.ndim + 1)
        other, other_array = self.operand(array.shape, array.dtype.name)
        return ex.stack([source, other], axis), np.stack([array, other_array], axis)

    def combine(self, source, array):
        arithmetic = self.pick(["add", "subtract", "multiply"])
        if self.pick([False, False, True]):
            other, other_array = 3, array.dtype.type(3)
        else:
            last_sizes = array.shape[self.draw(st.integers(0, array.ndim)) :]
            shape = [self.pick([size, 1] if size != 1 else [1, 2]) for size in last_sizes]
            other, other_array = self.operand(shape, array.dtype.name)
        result = getattr(np, arithmetic)(array, other_array)
        exact = getattr(np, arithmetic)(array, other_array, dtype="float64")
        if not np.allclose(result, exact, rtol=0.01, atol=0.5):
            return source, array  # It overflows.
        return ex.combine(arithmetic, source, other), np.asarray(result)

    def cast(self, source, array):
        dtype = self.pick([FLOAT16, FLOAT32])
        if array.dtype.kind != "f" or not np.all(np.abs(array) < 60_000):
            return source, array
        return ex.cast(source, dtype), array.astype(dtype.name)

    def expression(self):
        shape = tuple(self.draw(st.lists(SIZES, max_size=3)))
        source, array = self.leaf(shape, self.pick(["float32", "float32", "int16", "float16"]))
        for _ in range(self.pick([3, 2, 4, 1, 5])):
            steps = [self.combine, self.stack, self.reshape, self.cast]
            if array.ndim:
                steps += [self.permute, self.concat, self.cut, self.permute]
                steps += [self.flip, self.repeat, self.reorder]
            if array.size < 2000:
                with np.errstate(all="ignore"):
                    source, array = self.pick(steps)(source, array)
        return source, array


@examples(300)
@given(data=st.data())
def test_expressions_agree_with_numpy_whole_and_in_tiles(data):
    chunk = data.draw(st.sampled_from([64, 200, 24, 1000]))
    small = Budget(threads=data.draw(st.integers(1, 2)), chunk=chunk, tile=8 * chunk)
    with TemporaryDirectory() as folder:
        model = Model(Path(folder), seeks_cheaply=data.draw(st.sampled_from([True, True, False])))
        expression, expected = Drawing(data.draw, model).expression()
        if data.draw(st.booleans()):
            model.seal()
        for budget in (AMPLE, small):
            (found,) = read_arrays(model.engine(budget), [expression])
            assert_same_bits(found, expected)
            assert not list(Path(folder).iterdir())


@pytest.mark.parametrize("budget", [AMPLE, TINY])
def test_bfloat16_is_computed_in_float32_and_rounded(tmp_path, budget):
    model = Model(tmp_path)
    # 1 and 1 + 2^-7, to which half of their last place is added. Both ties go to the even side.
    tensor = model.add(np.uint16([0x3F80, 0x3F81, 0x7FFF] * 40), dtype="bfloat16")
    total = ex.combine("add", ex.stored(tensor), 2**-8)
    (found,) = read_arrays(model.engine(budget), [total], keep_bits=True)
    assert_same_bits(found, np.uint16([0x3F80, 0x3F82, 0x7FC0] * 40))


def test_bfloat16_is_read_as_float32_unless_its_bits_are_asked_for(tmp_path):
    model = Model(tmp_path)
    tensor = model.add(np.uint16([0x3FC0]), dtype="bfloat16")
    assert_same_bits(read_arrays(model.engine(), [ex.stored(tensor)])[0], np.float32([1.5]))


def test_an_operand_of_another_float_type_takes_that_of_the_tensor(tmp_path):
    model = Model(tmp_path)
    left, right = values(9, "float64"), values(9, "float16")
    product = ex.combine("multiply", ex.stored(model.add(left)), ex.stored(model.add(right)))
    assert_same_bits(read_arrays(model.engine(), [product])[0], left * right)


def zeros(*shape, dtype="float32"):
    return ex.fill(0, BY_NAME[dtype], shape)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: ex.concat([zeros(2, 3), zeros(2, 4)], 0), "cannot be joined along axis 0"),
        (lambda: ex.concat([zeros(2, 3), zeros(2)], 1), "cannot be joined"),
        (lambda: ex.concat([zeros(2), zeros(2, dtype="float16")], 0), "different dtypes"),
        (lambda: ex.stack([zeros(2), zeros(3)], 0), "cannot be stacked"),
        (lambda: ex.combine("add", zeros(2, 3), zeros(2)), "do not broadcast"),
        (lambda: ex.combine("add", zeros(2), zeros(2, dtype="int32")), "different dtypes"),
        (lambda: ex.combine("multiply", zeros(2, dtype="int8"), 0.5), "int8 cannot hold 0.5"),
        (lambda: ex.combine("add", zeros(2, dtype="uint8"), -1), "uint8 cannot hold -1"),
        (lambda: ex.combine("add", zeros(2, dtype="float16"), 1e6), "float16 cannot hold"),
        (lambda: ex.fill(3.4e38, BFLOAT16, ()), "bfloat16 cannot hold"),
        (lambda: ex.reorder(zeros(4), 0, [0, 0]), "each part once"),
        (lambda: ex.reorder(zeros(4), 0, [2, 1, 0]), "no 3 equal parts"),
        (lambda: ex.repeat(zeros(4), 0, 1 << 60), "past the limit"),
        (lambda: ex.flip(zeros(4), 1), "no axis 1"),
        (lambda: ex.permute(zeros(2, 2), [0, 0]), "twice"),
        (lambda: ex.cast(zeros(2, dtype="int32"), FLOAT16), "cannot be cast"),
    ],
)
def test_what_does_not_fit_is_refused_with_the_reason(build, reason):
    with pytest.raises(ex.Unfit, match=reason):
        build()


def test_steps_that_undo_each_other_leave_the_stored_tensor(tmp_path):
    source = ex.stored(Model(tmp_path).add(values((2, 3, 4))))
    flat = ex.reshape(ex.permute(source, [2, 0, 1]), [24])
    assert ex.permute(ex.reshape(flat, [4, 2, 3]), [1, 2, 0]) == source


@examples(60)
@given(st.data())
def test_permutations_that_are_large_enough_for_padding_strips_and_bands(data):
    rank = data.draw(st.integers(2, 4))
    shape = [data.draw(st.sampled_from([256, 64, 3, 1, 700, 17, 1024])) for _ in range(rank)]
    while np.prod(shape) > 1 << 20:
        shape[np.argmax(shape)] //= 4
    array = values(shape, data.draw(st.sampled_from(["float32", "uint8", "float16", "int64"])))
    axes = data.draw(st.permutations(range(rank)))
    joined = data.draw(st.integers(0, rank - 1))
    memory = data.draw(st.sampled_from([1 << 20, 1 << 22, 1 << 18, 1 << 24]))
    budget = Budget.of(memory, data.draw(st.integers(1, 3)))

    model = Model(scratch=None)
    permuted = ex.permute(ex.stored(model.add(array)), axes)
    expected = array.transpose(axes)
    beside_a_plain_one = ex.concat([permuted, ex.stored(model.add(expected))], joined)
    found = read_arrays(model.engine(budget), [permuted, beside_a_plain_one])
    assert_same_bits(found[0], expected)
    assert_same_bits(found[1], np.concatenate([expected, expected], joined))
