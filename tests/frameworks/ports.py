"""Porting a model, and judging the module by the original's outputs and by ruff."""

import importlib.util
import subprocess

import keras
import numpy as np
import tensorflow as tf
import tf_keras
import torch
from ruff.__main__ import find_ruff_bin
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import lightconv

KERASES = {"keras 2": tf_keras, "keras 3": keras}
TOLERANCE = 2e-5


def imported(folder):
    specification = importlib.util.spec_from_file_location("ported", folder / "model.py")
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def assert_tidy(folder):
    """With ruff's default settings, as in a user's project."""
    for command in (["format", "--diff"], ["check"]):
        words = [find_ruff_bin(), *command, "--isolated", "--no-cache", folder / "model.py"]
        run = subprocess.run(words, capture_output=True, text=True, check=False)
        assert run.returncode == 0, run.stdout + run.stderr


def ported(source, **settings):
    folder = source.parent / "ported"
    lightconv.port(source, folder, force=True, **settings)
    assert_tidy(folder)
    return imported(folder).load()


def code_of(source):
    return (source.parent / "ported" / "model.py").read_text()


def outputs_of(module, inputs):
    with torch.no_grad():
        outputs = module(*(torch.from_numpy(np.array(array)) for array in inputs))
    return [one.numpy() for one in (outputs if isinstance(outputs, tuple) else [outputs])]


def assert_equal(module, inputs, expected, tolerance=TOLERANCE):
    found = outputs_of(module, inputs)
    assert [one.shape for one in found] == [np.shape(one) for one in expected]
    for number, (one, other) in enumerate(zip(found, expected, strict=True)):
        other = np.asarray(other, "float64")
        assert np.isfinite(other).all(), "the case itself is unsound"
        largest = tolerance * max(np.abs(other).max(), 0.1)
        np.testing.assert_allclose(one, other, rtol=0, atol=largest, err_msg=f"output {number}")


def random(shape, seed=0, dtype="float32"):
    """Whole numbers are tokens from 0 to 6, with zeros at the start, within and at the end."""
    generator = np.random.default_rng(seed)
    if "int" not in dtype:
        return generator.normal(size=shape).astype(dtype)
    tokens = generator.integers(1, 7, shape).astype(dtype)
    if len(shape) > 1:
        tokens[0, -2:] = tokens[-1, 0] = tokens[-1, shape[1] // 2] = 0
    return tokens


def randomise(model, seed=0):
    """Keras begins with ones and zeros, which would hide a bias or a scale that is lost."""
    generator = np.random.default_rng(seed)
    for weight in model.weights:
        if "float" in str(weight.dtype):
            fan_in = max(np.prod(weight.shape[:-1]), 2)
            values = generator.normal(size=weight.shape) / np.sqrt(fan_in)
            is_positive = "variance" in weight.name or "stddev" in weight.name
            weight.assign(np.abs(values) + 0.5 if is_positive else values)
    for layer in model.layers:
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()  # It computes with copies of its weights.
    return model


def inputs_for(model, free=(3, 11, 8, 7, 5), seed=0):
    """`free` has a size for each axis that the model leaves open."""
    arrays = []
    for number, one in enumerate(model.inputs):
        shape = [size or free[axis] for axis, size in enumerate(one.shape)]
        arrays.append(random(shape, seed + number, getattr(one.dtype, "name", one.dtype)))
    return arrays


def predicted(model, inputs):
    given = [tf.constant(array) for array in inputs]
    outputs = model(given if len(given) > 1 else given[0], training=False)
    return [np.asarray(one) for one in tf.nest.flatten(outputs)]


def judged_by_keras(model, path, tolerance=TOLERANCE, inputs=None):
    """Port the model with random weights, and require its outputs. Returns the module."""
    randomise(model).save(path)
    module = ported(path)
    for free in ((3, 11, 8, 7, 5), (1, 6, 9, 10, 4)):
        given = inputs or inputs_for(model, free)
        assert_equal(module, given, predicted(model, given), tolerance)
    return module


def traced(function, specs):
    """With a shape and a type for each input. The keys of its ends sort in their order."""

    def keyed(*inputs):
        outputs = tf.nest.flatten(function(*inputs))
        return {f"y{at:03}": output for at, output in enumerate(outputs)}

    named = [tf.TensorSpec(*spec, name=f"x{at}") for at, spec in enumerate(specs)]
    return tf.function(keyed, autograph=False).get_concrete_function(*named)


def frozen(function, path):
    """Write it with constants for its variables, and return the settings that name its ends."""
    result = convert_variables_to_constants_v2(function)
    path.write_bytes(result.graph.as_graph_def().SerializeToString())
    return {side: [one.name for one in getattr(result, side)] for side in ("inputs", "outputs")}


def interpreted(path, inputs):
    """By TFLite's built-in kernels. Quantized inputs and outputs go by their real values."""
    kernels = tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = tf.lite.Interpreter(str(path), experimental_op_resolver_type=kernels)
    ends = interpreter.get_input_details()
    for end, array in zip(ends, inputs, strict=True):
        interpreter.resize_tensor_input(end["index"], array.shape)
    interpreter.allocate_tensors()
    for end, array in zip(ends, inputs, strict=True):
        scale, zero = end["quantization"]
        codes = np.round(array / scale + zero).astype(end["dtype"]) if scale else array
        interpreter.set_tensor(end["index"], codes)
    interpreter.invoke()
    outputs = []
    for end in interpreter.get_output_details():
        scale, zero = end["quantization"]
        codes = interpreter.get_tensor(end["index"])
        outputs.append((codes.astype("float32") - zero) * scale if scale else codes)
    return outputs
