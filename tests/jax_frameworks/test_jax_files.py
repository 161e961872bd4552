"""What Flax, Orbax and Haiku save is read as they hold it."""

import pickle

import flax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax.training import checkpoints, train_state
from safetensors import deserialize
from support.arrays import assert_same, values

import lightconv


@pytest.fixture(scope="module")
def tree():
    mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2), ("rows", "columns"))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*mesh.axis_names))
    layer = {"kernel": jax.device_put(values((8, 6)), sharding), "bias": jnp.zeros(6)}
    others = [jnp.asarray(values((30, 40)), jnp.bfloat16), {"a.b": np.arange(4)}]
    return {"params": {"fc": layer, "net/~/x": {"w": values(2)}}, "others": others}


def assert_read(source, tree, out):
    lightconv.convert(source, out, recipe="raw", force=True)
    found = {name: (t["shape"], bytes(t["data"])) for name, t in deserialize(out.read_bytes())}
    leaves = jax.tree_util.tree_leaves_with_path(tree)
    names = [jax.tree_util.keystr(path, simple=True, separator="/") for path, _ in leaves]
    arrays = [np.asarray(leaf) for _, leaf in leaves]
    assert found == {n: (list(a.shape), a.tobytes()) for n, a in zip(names, arrays, strict=True)}


@pytest.mark.parametrize("chunk_size", [2**30, 100])
def test_msgpack(tree, tmp_path, out, monkeypatch, chunk_size):
    monkeypatch.setattr(flax.serialization, "MAX_CHUNK_SIZE", chunk_size)
    (tmp_path / "m").write_bytes(flax.serialization.to_bytes(tree))
    assert_read(tmp_path / "m", tree, out)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_pickled_frozen_dict_of_jaxs_arrays(tree, tmp_path, out, protocol):
    (tmp_path / "m").write_bytes(pickle.dumps(flax.core.freeze(tree), protocol))
    assert_read(tmp_path / "m", tree, out)


@pytest.mark.parametrize("use_compression", [False, True])
@pytest.mark.parametrize("use_zarr3", [False, True])
@pytest.mark.parametrize("use_ocdbt", [False, True])
def test_orbax(tree, tmp_path, out, use_ocdbt, use_zarr3, use_compression):
    layout = {"use_ocdbt": use_ocdbt, "use_zarr3": use_zarr3, "use_compression": use_compression}
    saver = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**layout))
    saver.save(tmp_path / "m", tree | {"nothing": None, "text": "a", "empty": {}})
    assert_read(tmp_path / "m", tree, out)


def test_a_managers_latest_step(tree, tmp_path, out):
    with ocp.CheckpointManager(tmp_path) as manager:
        manager.save(9, args=ocp.args.StandardSave(jax.tree.map(jnp.ones_like, tree)))
        manager.save(10, args=ocp.args.StandardSave(tree))
    assert_read(tmp_path, tree, out)


def test_a_step_of_several_items(tree, tmp_path, out):
    items = {key: ocp.args.StandardSave(value) for key, value in tree.items()}
    with ocp.CheckpointManager(tmp_path) as manager:
        manager.save(1, args=ocp.args.Composite(**items, notes=ocp.args.JsonSave({})))
    assert_read(tmp_path, tree, out)


def test_orbaxs_second_interface(tree, tmp_path, out):
    from orbax.checkpoint import v1

    v1.save(tmp_path / "m", tree)
    assert_read(tmp_path / "m", tree, out)


@pytest.mark.parametrize("optimizer", [optax.adamw, optax.adafactor, optax.lion])
def test_a_train_state_loses_its_optimizer(tmp_path, convert, optimizer):
    kernel = values((3, 4))
    state = train_state.TrainState.create(
        apply_fn=None, params={"fc": {"kernel": jnp.asarray(kernel)}}, tx=optimizer(0.1)
    )
    checkpoints.save_checkpoint(tmp_path / "orbax", state, step=1)
    (tmp_path / "msgpack").write_bytes(flax.serialization.to_bytes(state))
    (tmp_path / "pickle").write_bytes(pickle.dumps({"params": state.params, "x": state.opt_state}))
    for source in tmp_path.iterdir():
        assert_same(convert(source, recipe="torch"), {"fc.weight": kernel.T})
