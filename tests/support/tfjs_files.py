"""Writing TensorFlow.js models, as its converter lays them out."""

import base64
import json


def entry(name, array, **fields):
    """A weight of a manifest, and its bytes. `fields` may give `dtype` and `quantization`."""
    described = {"name": name, "shape": list(array.shape), "dtype": array.dtype.name}
    return described | fields, array.tobytes()


def entries(arrays):
    return [entry(name, array) for name, array in arrays.items()]


def strings(name, texts):
    encoded = [text.encode() for text in texts]
    data = b"".join(len(text).to_bytes(4, "little") + text for text in encoded)
    return {"name": name, "shape": [len(texts)], "dtype": "string"}, data


def manifest(folder, *groups, shard_size=1 << 22):
    """Write the shards of these lists of entries, and return their manifest."""
    folder.mkdir(exist_ok=True)
    listed = []
    for number, group in enumerate(groups, start=1):
        data = b"".join(content for _, content in group)
        shards = [data[at : at + shard_size] for at in range(0, len(data), shard_size)]
        paths = [f"group{number}-shard{at + 1}of{len(shards)}.bin" for at in range(len(shards))]
        for path, shard in zip(paths, shards, strict=True):
            (folder / path).write_bytes(shard)
        listed.append({"paths": paths, "weights": [described for described, _ in group]})
    return listed


def model(folder, *groups, topology=None, **settings):
    listed = manifest(folder, *groups, **settings)
    path = folder / "model.json"
    path.write_text(json.dumps({"modelTopology": topology, "weightsManifest": listed}), "utf-8")
    return path


def keras_topology(**layers):
    """Each layer is given as its class and its config."""
    listed = [
        {"class_name": kind, "config": {"name": name, **settings}}
        for name, (kind, settings) in layers.items()
    ]
    return {"model_config": {"class_name": "Sequential", "config": {"layers": listed}}}


def node(name, op, *inputs, **attributes):
    encoded = {key: _attribute(value) for key, value in attributes.items()}
    return {"name": name, "op": op, "input": list(inputs), "attr": encoded}


def graph_topology(constants, *nodes):
    return {"node": [*(node(name, "Const") for name in constants), *nodes], "library": {}}


def _attribute(value):
    if isinstance(value, list):
        kind = "s" if isinstance(value[0], str) else "i"
        return {"list": {kind: [_attribute(item)[kind] for item in value]}}
    if isinstance(value, str):
        return {"s": base64.b64encode(value.encode()).decode()}
    if isinstance(value, bool):
        return {"b": value}
    return {"f": value} if isinstance(value, float) else {"i": str(value)}
