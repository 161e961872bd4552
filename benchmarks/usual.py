"""The script that people write today: `usual.py KIND SOURCE OUTPUT ACTION [PLAN.json]`.

It is given every advantage: it imports only what it needs, and does not wait for the disk.
"""

import json
import sys

import numpy as np
from safetensors.numpy import save_file


def load(kind, path, wanted):
    if kind == "pickled":
        import pickle

        with open(path, "rb") as file:
            yield from pickle.load(file).items()
        return
    import tensorflow as tf

    if kind == "graph":
        with open(path, "rb") as file:
            graph = tf.compat.v1.GraphDef.FromString(file.read())
        yield from ((node.name, tf.make_ndarray(node.attr["value"].tensor)) for node in graph.node)
    else:
        reader = tf.train.load_checkpoint(path)
        for name in wanted or reader.get_variable_to_shape_map():
            yield name, reader.get_tensor(name)


def transposed(name, array):
    if "depthwise_kernel" in name:
        return array.transpose(2, 3, 0, 1)
    if "kernel" in name or "cluster_centers" in name:
        return array.transpose(3, 2, 0, 1) if array.ndim == 4 else array.T
    return array


def main(kind, source, output, action, plan_file=None):
    plan = {}
    if plan_file:  # The new names and shapes, which a real script would spell out.
        with open(plan_file) as file:
            plan = {entry["sources"][0]: entry for entry in json.load(file)["tensors"]}
    tensors = {}
    for name, array in load(kind, source, list(plan)):
        if action == "transpose":
            array = np.ascontiguousarray(transposed(name, array))
        elif action != "copy":
            array = array.astype(action)
        if plan:
            name, array = plan[name]["target"], array.reshape(plan[name]["shape"])
        tensors[name] = array
    save_file(tensors, output)


if __name__ == "__main__":
    main(*sys.argv[1:])
