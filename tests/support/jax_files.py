"""Flax's, Orbax's and T5X's files, written with msgpack and tensorstore and without JAX."""

import json

import msgpack
import numpy as np
import tensorstore

ZSTD = {"id": "zstd", "level": 1}
LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}


def flattened(tree, keys=()):
    """The leaves of nested dicts, by their tuples of keys."""
    if not isinstance(tree, dict):
        return {keys: tree}
    inner = (flattened(value, (*keys, key)) for key, value in tree.items())
    return {path: leaf for leaves in inner for path, leaf in leaves.items()}


def nested(tensors):
    """The tree whose paths are these names."""
    tree = {}
    for name, array in tensors.items():
        *keys, last = name.split("/")
        node = tree
        for key in keys:
            node = node.setdefault(key, {})
        node[last] = array
    return tree


def _extension(value):
    content = msgpack.packb((value.shape, value.dtype.name, value.tobytes()))
    return msgpack.ExtType(1 if isinstance(value, np.ndarray) else 3, content)


def packed(tree):
    return msgpack.packb(tree, default=_extension)


def chunked(array, size):
    """As Flax writes an array of more than 1 GiB."""
    flat = array.reshape(-1)
    chunks = [flat[at : at + size] for at in range(0, flat.size, size)]
    return {
        "__msgpack_chunked_array__": True,
        "shape": {str(axis): length for axis, length in enumerate(array.shape)},
        "chunks": {str(number): chunk for number, chunk in enumerate(chunks)},
    }


def flax(path, tensors):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(packed(nested(tensors)))
    return path


def read_leaves(content):
    """The leaves that the library finds in a msgpack file."""

    def array(code, data):
        shape, dtype, buffer = msgpack.unpackb(data)
        return np.frombuffer(buffer, dtype).reshape(shape)

    def pairs(entries):
        return {key.decode(errors="backslashreplace"): value for key, value in entries}

    tree = msgpack.unpackb(content, ext_hook=array, object_pairs_hook=pairs, raw=True)
    return flattened(tree)


def read_flax(content):
    """The judge: those that are arrays, by their paths."""
    leaves = read_leaves(content).items()
    return {"/".join(keys): leaf for keys, leaf in leaves if isinstance(leaf, np.ndarray)}


def key_value_store(folder, *, ocdbt, **config):
    base = {"driver": "file", "path": f"{folder}/"}
    spec = {"driver": "ocdbt", "base": base, "config": config} if ocdbt else base
    return tensorstore.KvStore.open(spec).result()


def zarr(store, name, array, *, version=2, chunks=None, shards=None, compressor=ZSTD, **more):
    """`chunks` and `shards` are the most elements along each axis. `more` is other metadata."""

    def within(most):
        return [max(1, most or size) for size in array.shape]

    if array.ndim < 2:
        more.pop("order", None)  # tensorstore refuses it.
    if version == 2:
        metadata = {"chunks": within(chunks), "compressor": compressor}
    else:
        codecs = [LITTLE_ENDIAN, *([{"name": compressor["id"]}] if compressor else [])]
        sharding = {"chunk_shape": within(chunks), "codecs": codecs, **more.pop("sharding", {})}
        metadata = {
            "chunk_grid": {
                "name": "regular",
                "configuration": {"chunk_shape": within(shards or chunks)},
            },
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
        }
    spec = {"driver": "zarr" if version == 2 else "zarr3", "metadata": metadata | more}
    dtype = tensorstore.dtype(array.dtype)
    created = tensorstore.open(
        spec, kvstore=store / f"{name}/", create=True, shape=array.shape, dtype=dtype
    )
    created.result().write(array).result()


def orbax(folder, tensors, *, ocdbt=True, config=None, stores_fill=True, **layout):
    """A tree as Orbax saves it. `config` is OCDBT's, and `layout` is for `zarr`."""
    folder.mkdir(parents=True)
    store = key_value_store(folder, ocdbt=ocdbt, **(config or {"max_inline_value_bytes": 30}))
    entries = {}
    for keys, array in flattened(nested(tensors)).items():
        zarr(store, ".".join(keys), array, **layout)
        entries[str(keys)] = {
            "key_metadata": [{"key": key, "key_type": 2} for key in keys],
            "value_metadata": {"value_type": "jax.Array", "skip_deserialize": False},
        }
    metadata = {
        "tree_metadata": entries,
        "use_ocdbt": ocdbt,
        "store_array_data_equal_to_fill_value": stores_fill,
    }
    (folder / "_METADATA").write_text(json.dumps(metadata))
    return folder


def step_metadata(folder, handlers, *, is_committed=True):
    times = {"init_timestamp_nsecs": 1, "commit_timestamp_nsecs": 2 if is_committed else None}
    (folder / "_CHECKPOINT_METADATA").write_text(json.dumps({"item_handlers": handlers, **times}))


def t5x(folder, tensors, kvstore=None):
    """Matrices lie in Zarr, and the rest in the msgpack. `kvstore` overrides each spec's."""
    folder.mkdir(parents=True)
    store = key_value_store(folder, ocdbt=False)
    leaves = dict(tensors)
    for name, array in tensors.items():
        if array.ndim > 1:
            path = name.removeprefix("optimizer/").replace("/", ".")
            zarr(store, path, array, chunks=2, compressor={"id": "gzip", "level": 1})
            place = {"driver": "file", "path": f"{path}/"} | (kvstore or {})
            leaves[name] = {"driver": "zarr", "kvstore": place, "metadata": {}}
    (folder / "checkpoint").write_bytes(packed({"version": 3, **nested(leaves)}))
    return folder


def read_folder(folder):
    """The judge: the arrays of an Orbax or T5X folder, as tensorstore reads them from the disk."""
    store = key_value_store(folder, ocdbt=(folder / "manifest.ocdbt").exists())

    def read(path):
        driver = "zarr3" if f"{path}/zarr.json" in store else "zarr"
        return (
            tensorstore.open({"driver": driver}, kvstore=store / f"{path}/")
            .result()
            .read()
            .result()
        )

    if (folder / "checkpoint").exists():
        leaves = read_leaves((folder / "checkpoint").read_bytes())
        paths = {
            keys[:-2]: leaf for keys, leaf in leaves.items() if keys[-2:] == ("kvstore", "path")
        }
        apart = {"/".join(keys): read(path.decode().rstrip("/")) for keys, path in paths.items()}
        return read_flax((folder / "checkpoint").read_bytes()) | apart
    entries = json.loads((folder / "_METADATA").read_bytes())["tree_metadata"].values()
    paths = [[part["key"] for part in entry["key_metadata"]] for entry in entries]
    return {"/".join(keys): read(".".join(keys)) for keys in paths}
