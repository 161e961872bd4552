"""Files in Keras's layouts, written with h5py alone."""

import json
import zipfile

import h5py
import numpy as np

from lightconv.api.reading import read_source
from support.arrays import values


def layer(class_name, name, **settings):
    """One entry of a config."""
    return {"class_name": class_name, "config": {"name": name, **settings}}


def model(name, *layers, class_name="Sequential"):
    return layer(class_name, name, layers=list(layers))


def called(entry, *calls):
    """The entry in a functional model of Keras 2. Each call has `[layer, call, output]`s."""
    nodes = [[[*reference, {}] for reference in call] for call in calls]
    return {**entry, "name": entry["config"]["name"], "inbound_nodes": nodes}


def functional(name, *layers, outputs):
    inputs = [[one["name"], 0, 0] for one in layers if one["class_name"] == "InputLayer"]
    return layer(
        "Functional", name, layers=list(layers), input_layers=inputs, output_layers=outputs
    )


def plain(path, arrays, **options):
    """Each array as a dataset. `options` are those of `create_dataset`."""
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **options)
    return path


def legacy(path, layers, config=None, optimizer=None, version="2.4.0", backend="tensorflow"):
    """An `.h5` file, which is a whole model if it has a `config`.

    `layers` has the shapes of each layer's variables, by their names.
    """
    with h5py.File(path, "w") as file:
        root = file.create_group("model_weights") if config else file
        root.attrs["layer_names"] = np.array(list(layers), "S")
        if version:
            root.attrs.update(keras_version=version, backend=backend)
        for name, shapes in layers.items():
            _write_variables(root.create_group(name), shapes)
        if config:
            file.attrs["model_config"] = json.dumps(config)
        if optimizer:
            _write_variables(file.create_group("optimizer_weights"), optimizer)
    return path


def _write_variables(group, shapes):
    group.attrs["weight_names"] = np.array(list(shapes), "S")
    for name, shape in shapes.items():
        group[name] = values(shape, seed=name)


def positional(path, objects, names=None):
    """A `.weights.h5` file. `objects` has the shapes or arrays of each group's weights."""
    with h5py.File(path, "w") as file:
        file.create_group("vars")
        for key, weights in objects.items():
            group = file.create_group(f"{key}/vars")
            if key in (names or {}):
                group.attrs["name"] = names[key]
            for position, weight in enumerate(weights):
                is_shape = isinstance(weight, tuple)
                group[str(position)] = values(weight, seed=(key, position)) if is_shape else weight
    return path


def keras_folder(folder, objects, config, names=None):
    folder.mkdir()
    (folder / "metadata.json").write_text('{"keras_version": "3.9.2"}')
    (folder / "config.json").write_text(json.dumps(config))
    positional(folder / "model.weights.h5", objects, names)
    return folder


def zipped(folder, compression=zipfile.ZIP_STORED):
    path = folder.with_suffix(".keras")
    with zipfile.ZipFile(path, "w", compression) as archive:
        for file in sorted(folder.iterdir()):
            archive.write(file, file.name)
    return path


def datasets(*paths):
    """What h5py reads from these files, in this machine's byte order."""
    arrays = {}

    def take(name, item):
        if isinstance(item, h5py.Dataset):
            arrays[name] = np.asarray(item[()], item.dtype.newbyteorder("="))

    for path in paths:
        with h5py.File(path) as file:
            file.visititems(take)
    return arrays


def catalog_of(path):
    """The tensors as the format gives them to a recipe."""
    _, catalog = read_source(path, lambda: path.parent)
    catalog.describe()
    return catalog


def roles_of(path):
    """`LAYER:PART` for each tensor that has a role, by the tensor's name."""
    return {
        name: f"{tensor.role.layer.name}:{tensor.role.part}"
        for name, tensor in catalog_of(path).tensors.items()
        if tensor.role
    }
