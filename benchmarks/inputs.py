"""Writes a benchmark's input with real TensorFlow: `inputs.py KIND MIB PATH`."""

import pickle
import sys

import numpy as np
import tensorflow as tf

MiB = 1 << 20
random = np.random.default_rng(0)


def weights(*shape):
    values = random.standard_normal(shape, dtype=np.float32)
    values *= 0.02
    return values


def save(path, names, arrays, slices=None):
    slices = slices or [""] * len(names)
    tf.raw_ops.SaveV2(prefix=path, tensor_names=names, shape_and_slices=slices, tensors=arrays)


def matrices(size, path):
    names = [f"layer_{n}/kernel" for n in range(size // (64 * MiB))]
    save(path, names, [weights(4096, 4096) for _ in names])


def kernels(size, path):
    """Sizes from a ResNet's to ones that need tiling; every other one is depthwise in name."""
    shapes = []
    while (left := size - sum(4 * np.prod(shape) for shape in shapes)) > 9 * MiB:
        channels = [2048, 1024, 1024, 512, 512, 512, 512][len(shapes) % 7]
        channels = channels if 36 * channels**2 < left else 512
        shapes.append((3, 3, channels, channels))
    names = [f"conv_{n}/{'depthwise_' * (n % 2)}kernel" for n in range(len(shapes))]
    save(path, names, [weights(*shape) for shape in shapes])


def matrix(size, path):
    columns = round((size / 8) ** 0.5)
    # Made inside TensorFlow, which would otherwise hold 8 GiB three times over.
    values = tf.raw_ops.RandomStandardNormal(shape=[2 * columns, columns], dtype=tf.float32, seed=1)
    save(path, ["table/kernel"], [values])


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
    arrays = mostly_one(size)
    tf.raw_ops.Save(filename=path, tensor_names=list(arrays), data=list(arrays.values()))


def graph(size, path):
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


def bert(size, path):
    """BERT-Base's names. Only the index matters, so the tensors are tiny."""
    units = ["attention/self/query", "attention/self/key", "attention/self/value"]
    units += ["attention/output/dense", "intermediate/dense", "output/dense"]
    leaves = [f"{unit}/{leaf}" for unit in units for leaf in ("kernel", "bias")]
    leaves += [f"{at}output/LayerNorm/{p}" for at in ("attention/", "") for p in ("gamma", "beta")]
    names = [f"bert/encoder/layer_{n}/{leaf}" for n in range(12) for leaf in leaves]
    names += [f"bert/embeddings/table_{n}" for n in range(14)]
    save(path, names, [weights(2, 2) for _ in names])


WRITERS = {
    writer.__name__: writer
    for writer in (matrices, kernels, matrix, tall, v1, graph, pickled, small, bert)
}
WRITERS["rows"] = lambda size, path: partitioned(size, path, axis=0)
WRITERS["columns"] = lambda size, path: partitioned(size, path, axis=1)

if __name__ == "__main__":
    WRITERS[sys.argv[1]](round(float(sys.argv[2]) * MiB), sys.argv[3])
