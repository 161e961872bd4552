"""Each mode of `Dequantize` gives what TensorFlow's own kernel gives, bit for bit."""

import numpy as np
import pytest
import tensorflow as tf
from support.arrays import values
from support.engines import AMPLE, TINY, Model, assert_same_bits

from lightconv.core.expression import dequantize, stored
from lightconv.core.quantization import Mode, Range
from lightconv.engine.schedule import read_arrays

TYPES = {
    "uint8": tf.quint8,
    "int8": tf.qint8,
    "uint16": tf.quint16,
    "int16": tf.qint16,
    "int32": tf.qint32,
}
MODES = [(mode, None) for mode in Mode] + [(Mode.MIN_COMBINED, 0), (Mode.SCALED, 1)]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("mode", "axis"), MODES)
@pytest.mark.parametrize("narrow_range", [False, True])
@pytest.mark.parametrize(("low", "width"), [(-1.3, 4.1), (-2.9, 3.3), (0.7, 0.9), (0.4, 0)])
def test_against_tensorflow(tmp_path, dtype, mode, axis, narrow_range, low, width):
    integers = values((7, 37), dtype)
    spread = 1 + np.abs(values(() if axis is None else integers.shape[axis], seed=low))
    minimum, maximum = np.float32(low * spread), np.float32((low + width) * spread)
    expected = tf.raw_ops.Dequantize(
        input=tf.bitcast(integers, TYPES[dtype]),
        min_range=minimum,
        max_range=maximum,
        mode=mode.value,
        narrow_range=narrow_range,
        axis=-1 if axis is None else axis,
    )

    scheme = Range(
        mode=mode,
        minimums=minimum.ravel().tolist(),
        maximums=maximum.ravel().tolist(),
        narrow_range=narrow_range,
        axis=axis,
    )
    model = Model(tmp_path)
    expression = dequantize(stored(model.add(integers)), scheme)
    for budget in (AMPLE, TINY):
        assert_same_bits(read_arrays(model.engine(budget), [expression])[0], expected.numpy())
