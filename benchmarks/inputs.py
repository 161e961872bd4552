"""Writes an input with its format's own library: `inputs.py KIND MIB FOLDER`."""

import json
import pickle
import sys
from functools import partial
from pathlib import Path

import models
import numpy as np

MiB = 1 << 20
SIDE = 4096
PERIOD = 1_000_003
TFJS_SHARD = 4 * MiB
random = np.random.default_rng(0)


def weights(*shape):
    """Drawing them all would take longer than the benchmark, so a prime number of them repeat."""
    drawn = random.standard_normal(min(np.prod(shape), PERIOD), dtype=np.float32)
    return np.resize(drawn * np.float32(0.02), shape)


def square_matrices(size):
    """Names and matrices of 64 MiB, one at a time."""
    for number in range(size // (64 * MiB)):
        yield f"layer_{number}/kernel", weights(SIDE, SIDE)


def save(path, names, arrays, slices=None):
    import tensorflow as tf

    slices = slices or [""] * len(names)
    tf.raw_ops.SaveV2(prefix=path, tensor_names=names, shape_and_slices=slices, tensors=arrays)


def repeated(shape, size, path):
    """Kernels of one shape, as many as come nearest to the size."""
    kernel = weights(*shape)
    names = [f"layer_{number}/kernel" for number in range(round(size / kernel.nbytes))]
    save(path, names, [kernel] * len(names))


def checkpoint_of(model, size, path):
    """A real model's names and shapes, whatever size is asked for."""
    shapes = model()
    save(path, list(shapes), [weights(*shape) for shape in shapes.values()])


def efficientnet_v2_l(size, path):
    import keras

    keras.applications.EfficientNetV2L(weights=None).save(path)


def matrix(size, path):
    """Repeated inside TensorFlow: with its copies of a NumPy array, 8 GiB would not fit in RAM."""
    import tensorflow as tf

    columns = round((size / 8) ** 0.5)
    count = 2 * columns * columns
    tiled = tf.tile(weights(PERIOD), [count // PERIOD + 1])
    save(path, ["table/kernel"], [tf.reshape(tiled[:count], (2 * columns, columns))])


def odd(size, path):
    columns = prime_below(round((size / 8) ** 0.5))
    save(path, ["table/kernel"], [weights(prime_below(2 * columns), columns)])


def prime_below(number):
    return next(n for n in range(number, 1, -1) if all(n % divisor for divisor in range(2, n)))


def attention(size, path):
    side = round((size / 12) ** 0.5)
    names = ["query/kernel", "key/kernel", "value/kernel"]
    save(path, names, [weights(side, side) for _ in names])


def tall(size, path):
    save(path, ["table/kernel"], [weights(size // 256, 64)])


def partitioned(size, path, axis):
    columns = round((size / 8) ** 0.5)
    shape = [2 * columns, columns]
    part = [side // 8 if at == axis else side for at, side in enumerate(shape)]
    cuts = [f"{n * part[axis]},{part[axis]}" for n in range(8)]
    slices = [f"{shape[0]} {shape[1]} " + (f"-:{cut}" if axis else f"{cut}:-") for cut in cuts]
    save(path, ["table/kernel"] * 8, [weights(*part) for _ in cuts], slices)


def mostly_one(size):
    """An embedding table of three quarters of the size, and a few matrices."""
    layers = {f"layer_{n}/kernel": weights(2048, 2048) for n in range(size // (64 * MiB))}
    return {"embedding": weights(size * 3 // 4 // 4096, 1024), **layers}


def v1(size, path):
    import tensorflow as tf

    arrays = mostly_one(size)
    tf.raw_ops.Save(filename=path, tensor_names=list(arrays), data=list(arrays.values()))


def graph(size, path):
    import tensorflow as tf

    message = tf.compat.v1.GraphDef()
    for name, array in mostly_one(size).items():
        node = message.node.add(name=name, op="Const")
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(array))
    with open(path, "wb") as file:
        file.write(message.SerializeToString())


def pickled(size, path):
    with open(path, "wb") as file:
        pickle.dump(mostly_one(size), file, protocol=4)


def small(size, path):
    names = [f"block_{n // 10}/unit_{n % 10}/kernel" for n in range(size // 1024)]
    save(path, names, list(weights(len(names), 16, 16)))


def hdf5(size, path):
    import h5py

    with h5py.File(path, "w") as file:
        for name, array in square_matrices(size):
            file[name] = array


def keras(size, path):
    import keras

    model = keras.Sequential([keras.Input([SIDE])])
    for _, array in square_matrices(size):
        model.add(keras.layers.Dense(SIDE, use_bias=False, kernel_initializer="zeros"))
        model.layers[-1].set_weights([array])
    model.save(path)


def pytorch(size, path):
    import torch

    torch.save({name: torch.from_numpy(array) for name, array in square_matrices(size)}, path)


def npz(size, path):
    np.savez(path, **dict(square_matrices(size)))


def tree(size, is_one_matrix):
    if not is_one_matrix:
        return {name.partition("/")[0]: {"kernel": array} for name, array in square_matrices(size)}
    columns = round((size / 8) ** 0.5)
    return {"table": {"kernel": weights(2 * columns, columns)}}


def flax(size, path):
    from flax import serialization

    Path(path).write_bytes(serialization.to_bytes(tree(size, is_one_matrix=False)))


def orbax(size, path, is_one_matrix=False):
    from orbax.checkpoint import StandardCheckpointer

    with StandardCheckpointer() as saver:
        saver.save(Path(path).absolute(), tree(size, is_one_matrix))


def tfjs(size, path):
    """The layout of TensorFlow.js's converter, with its usual size of shard."""
    entries, shards = [], []
    for name, array in square_matrices(size):
        entries.append({"name": name, "shape": array.shape, "dtype": "float32"})
        for part in np.split(array, array.nbytes // TFJS_SHARD):
            shards.append(f"group1-shard{len(shards) + 1}of{size // TFJS_SHARD}.bin")
            part.tofile(Path(path).with_name(shards[-1]))
    manifest = [{"paths": shards, "weights": entries}]
    model = {"format": "graph-model", "modelTopology": {"node": []}, "weightsManifest": manifest}
    Path(path).write_text(json.dumps(model))


def tflite(size, path, is_quantized=False):
    """Constants alone. They lie after the FlatBuffer, as in any model of 2 GB or more."""
    import flatbuffers
    from tensorflow.lite.python import schema_py_generated as schema

    count, nbytes = size // (64 * MiB), SIDE * SIDE * (1 if is_quantized else 4)
    graph, buffers = schema.SubGraphT(), [schema.BufferT()]
    graph.tensors, graph.operators, graph.inputs, graph.outputs = [], [], [], list(range(count))
    for number in range(count):
        tensor, buffer = schema.TensorT(), schema.BufferT()
        tensor.name, tensor.shape, tensor.buffer = f"layer_{number}", [SIDE, SIDE], len(buffers)
        if is_quantized:
            tensor.type = schema.TensorType.INT8
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = np.abs(weights(SIDE))
            tensor.quantization.zeroPoint = np.zeros(SIDE, np.int64)
        buffer.offset, buffer.size = 4 * MiB + number * nbytes, nbytes
        graph.tensors.append(tensor)
        buffers.append(buffer)

    model, builder = schema.ModelT(), flatbuffers.Builder()
    model.version, model.subgraphs, model.buffers, model.operatorCodes = 3, [graph], buffers, []
    builder.Finish(model.Pack(builder), b"TFL3")
    with open(path, "wb") as file:
        file.write(builder.Output().ljust(buffers[1].offset, b"\0"))
        for _ in range(count):
            file.write(random.bytes(nbytes) if is_quantized else weights(SIDE, SIDE))


WRITERS = {
    writer.__name__: writer
    for writer in (
        *(matrix, odd, tall, attention, small, efficientnet_v2_l),
        *(v1, graph, pickled, hdf5, keras, pytorch, npz, tfjs, tflite, flax, orbax),
    )
}
WRITERS |= {
    model.__name__: partial(checkpoint_of, model)
    for model in (models.bert_large, models.gpt2_xl, models.efficientnet_b7)
}
WRITERS |= {
    "matrices_16": partial(repeated, (SIDE // 2, SIDE // 2)),
    "matrices_64": partial(repeated, (SIDE, SIDE)),
    "kernels": partial(repeated, (3, 3, 1024, 1024)),
    "columns": partial(partitioned, axis=1),
    "int8": partial(tflite, is_quantized=True),
    "orbax_matrix": partial(orbax, is_one_matrix=True),
}

SUFFIXES = {"hdf5": ".h5", "keras": ".keras", "pytorch": ".pt", "npz": ".npz", "tfjs": ".json"}
SUFFIXES |= {"tflite": ".tflite", "int8": ".tflite", "efficientnet_v2_l": ".keras"}


def source_in(folder, kind):
    """The file or prefix that a reader is given."""
    return Path(folder, f"model{SUFFIXES.get(kind, '')}")


if __name__ == "__main__":
    kind, mib, folder = sys.argv[1:]
    WRITERS[kind](round(float(mib) * MiB), str(source_in(folder, kind)))
