"""The script that people write today: `peer.py KIND SOURCE OUTPUT ACTION [PLAN.json]`.

It is given every advantage: it imports only what it needs, and does not wait for the disk.
"""

import io
import json
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file


def checkpoint(path, wanted=()):
    import tensorflow as tf

    reader = tf.train.load_checkpoint(path)
    for name in wanted or reader.get_variable_to_shape_map():
        yield name, reader.get_tensor(name)


def graph(path):
    import tensorflow as tf

    for node in tf.compat.v1.GraphDef.FromString(Path(path).read_bytes()).node:
        yield node.name, tf.make_ndarray(node.attr["value"].tensor)


def pickled(path):
    import pickle

    with open(path, "rb") as file:
        return pickle.load(file).items()


def hdf5(path):
    import h5py

    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        yield from ((name, file[name][()]) for name in names if hasattr(file[name], "shape"))


def keras(path):
    import zipfile

    with zipfile.ZipFile(path) as archive, archive.open("model.weights.h5") as weights:
        yield from hdf5(io.BytesIO(weights.read()))


def pytorch(path):
    import torch

    return ((name, tensor.numpy()) for name, tensor in torch.load(path).items())


def npz(path):
    return np.load(path).items()


def tfjs(path):
    (group,) = json.loads(Path(path).read_text())["weightsManifest"]
    data = b"".join(Path(path).with_name(shard).read_bytes() for shard in group["paths"])
    offset = 0
    for entry in group["weights"]:
        array = np.ndarray(entry["shape"], entry["dtype"], data, offset)
        offset += array.nbytes
        yield entry["name"], array


def tflite(path):
    import tensorflow as tf

    interpreter = tf.lite.Interpreter(path)
    for details in interpreter.get_tensor_details():
        array = interpreter.get_tensor(details["index"])
        scales = details["quantization_parameters"]["scales"]
        yield details["name"], array * scales[:, None] if scales.size else array


def flax(path):
    from flax import serialization, traverse_util

    tree = serialization.msgpack_restore(Path(path).read_bytes())
    return traverse_util.flatten_dict(tree, sep="/").items()


def orbax(path):
    from flax import traverse_util
    from orbax.checkpoint import StandardCheckpointer

    tree = StandardCheckpointer().restore(Path(path).absolute())
    return traverse_util.flatten_dict(tree, sep="/").items()


READERS = {
    reader.__name__: reader
    for reader in (graph, pickled, hdf5, keras, pytorch, npz, tfjs, tflite, flax, orbax)
}
READERS |= {"int8": tflite, "orbax_matrix": orbax}


def transposed(name, array):
    if "depthwise_kernel" in name:
        return array.transpose(2, 3, 0, 1)
    if "kernel" in name or "cluster_centers" in name:
        return array.transpose(3, 2, 0, 1) if array.ndim == 4 else array.T
    return array


def converted(kind, source, action):
    arrays = READERS.get(kind, checkpoint)(source)
    if action == "transpose":
        return {name: np.ascontiguousarray(transposed(name, array)) for name, array in arrays}
    if action == "join":
        parts = dict(arrays)
        joined = np.concatenate([parts[f"{name}/kernel"] for name in ("query", "key", "value")], 1)
        return {"in_proj_weight": np.ascontiguousarray(joined.T)}
    if action in ("copy", "dequantize"):
        return dict(arrays)
    # Of the two, only bfloat16 needs ml_dtypes, which TensorFlow has imported by then.
    return {name: array.astype(action) for name, array in arrays}


def converted_by_plan(source, plan_file):
    """The plan holds the new names and shapes, which a real script would spell out."""
    entries = json.loads(Path(plan_file).read_text())["tensors"]
    plan = {entry["sources"][0]: entry for entry in entries}
    tensors = {}
    for name, array in checkpoint(source, plan):
        array = np.ascontiguousarray(transposed(name, array))
        tensors[plan[name]["target"]] = array.reshape(plan[name]["shape"])
    return tensors


def main(kind, source, output, action, plan_file=None):
    tensors = converted_by_plan(source, plan_file) if plan_file else converted(kind, source, action)
    save_file(tensors, output)


if __name__ == "__main__":
    main(*sys.argv[1:])
