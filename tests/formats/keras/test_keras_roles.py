"""The layer and the part that each weight of a Keras file is, and what is training state."""

import json

import h5py
import numpy as np
import pytest
from support import keras_files
from support.arrays import assert_same
from support.keras_files import catalog_of, layer, model, roles_of

from lightconv.core.role import Origin
from lightconv.formats.keras import config, named

STEP = np.int64(7)


def roles_by_name(variables, owner=None, owner_name=""):
    node = config.parse(model("net", owner)).children[0] if owner else None
    roles = named.roles(variables, node, owner["config"]["name"] if owner else owner_name)
    return [f"{role.layer.name}:{role.part}" for role in roles.values()]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (["x/kernel:0", "x/bias:0"], ["x:kernel", "x:bias"]),
        (["net/x/kernel"], ["x:kernel"]),
        (["x_1/kernel:0"], ["x:kernel"]),
        (["x/kernel_1:0"], ["x:kernel"]),
        (["kernel:0"], ["x:kernel"]),
        (["x/lstm_cell_3/recurrent_kernel:0"], ["x:recurrent_kernel"]),
        (
            ["x/backward_gru/gru_cell/recurrent_kernel", "x/forward_gru_1/recurrent_kernel:0"],
            ["x:backward/recurrent_kernel", "x:forward/recurrent_kernel"],
        ),
        (["x/forward_lstm_1/recurrent_kernel:0"], ["x/forward_lstm_1:recurrent_kernel"]),
        (["x/forward_pass/kernel:0"], ["x/forward_pass:kernel"]),
        (["x/query/kernel:0", "x/key/kernel:0"], ["x/query:kernel", "x/key:kernel"]),
        (
            [f"x/{name}/bias" for name in ("query", "key", "value", "attention_output")],
            [f"x:{name}/bias" for name in ("query", "key", "value", "output")],
        ),
        (["x/kernel:0", "x_1/kernel:0"], ["x:x/kernel", "x:x_1/kernel"]),
    ],
)
def test_without_a_config_names_tell_the_parts(variables, expected):
    assert roles_by_name(variables, owner_name="x") == expected


def test_a_renamed_layer_keeps_its_old_scope():
    assert roles_by_name(["dense_7/kernel:0"], layer("Dense", "head")) == ["head:kernel"]


def test_keras_3_calls_a_depthwise_kernel_kernel():
    assert roles_by_name(["dw/kernel"], layer("DepthwiseConv2D", "dw")) == ["dw:depthwise_kernel"]


def test_a_backward_layer_may_have_any_name():
    variables = [f"x/{name}/lstm_cell/recurrent_kernel" for name in ("forward_a", "b")]
    found = roles_by_name(variables, layer("Bidirectional", "x"))
    assert found == ["x:forward/recurrent_kernel", "x:backward/recurrent_kernel"]


def test_nested_layers_are_found_by_name_in_any_order():
    deep = model("deep", layer("Dense", "a"), layer("Conv2D", "conv1/conv"))
    inner = model("inner", layer("Dense", "a"), deep, layer("Dense", "b"))
    variables = ["b/kernel", "deep/a/kernel", "conv1/conv/kernel", "a/kernel"]
    expected = ["inner/b", "inner/deep/a", "inner/deep/conv1/conv", "inner/a"]
    assert roles_by_name(variables, inner) == [f"{name}:kernel" for name in expected]


def test_a_nested_model_that_was_built_twice():
    inner = model("inner", layer("Conv2D", "c"), layer("Conv2DTranspose", "c_1"))
    found = roles_by_name(["c_1/kernel:0", "c_1_1/kernel:0"], inner)
    assert found == ["inner/c:kernel", "inner/c_1:kernel"]


def test_a_whole_model_has_classes_aliases_and_state(tmp_path):
    entry = model("net", layer("Conv2DTranspose", "up", strides=[2, 2]))
    layers = {"up": {"up/kernel:0": (2, 2, 3, 4)}, "loss": {"total:0": (), "count:0": ()}}
    optimizer = {"Adam/iter:0": (), "Adam/up/kernel/m:0": (2, 2, 3, 4)}
    path = keras_files.legacy(tmp_path / "a.h5", layers, entry, optimizer)
    tensors = catalog_of(path).tensors
    kernel = tensors["model_weights/up/up/kernel:0"]
    assert kernel.role.layer.kind == "Conv2DTranspose"
    assert kernel.role.layer.settings["strides"] == [2, 2]
    assert kernel.aliases == ("up/kernel",)
    assert [tensor for tensor in tensors.values() if not tensor.state] == [kernel]


def test_name_lists_that_were_split(tmp_path):
    layers = {f"l{n}": {f"l{n}/kernel:0": (1, 1), f"l{n}/bias:0": (1,)} for n in range(12)}
    path = keras_files.legacy(tmp_path / "a.h5", layers)
    expected = roles_of(path)
    with h5py.File(path, "a") as file:
        for group, key in [(file, "layer_names"), (file["l3"], "weight_names")]:
            for number, name in enumerate(group.attrs.pop(key)):
                group.attrs[f"{key}{number}"] = [name]
    assert len(expected) == 24
    assert roles_of(path) == expected


def test_a_lambdas_code_is_only_text(tmp_path):
    marker = tmp_path / "ran"
    code = f"open({str(marker)!r}, 'w')"
    entry = model("net", layer("Lambda", "f", function=[code, None, None]), layer("Dense", "d"))
    path = keras_files.legacy(tmp_path / "a.h5", {"f": {}, "d": {"d/kernel:0": (2, 2)}}, entry)
    assert list(roles_of(path).values()) == ["d:kernel"]
    assert not marker.exists()


def test_keras_1_kernels_count_only_in_todays_layout(tmp_path):
    layers = {
        "a": {"a_W_1:0": (3, 3, 2, 8), "a_b_1:0": (8,)},
        "b": {"b_W:0": (8, 2, 3, 3), "b_b:0": (8,)},
        "c": {"c_W": (3, 3, 2, 8), "c_b": (8,)},
        "d": {"d_W": (4, 2), "d_b": (2,)},
        "deconv": {"deconv_W:0": (3, 3, 2, 8), "deconv_b:0": (8,)},
        "e": {"e_W": (4, 2)},
        "n": {"n_running_std": (2,)},
    }
    roles = set(roles_of(keras_files.legacy(tmp_path / "a.h5", layers, version=None)).values())
    kernels = {"a:kernel", "b:W", "c:W", "d:kernel", "deconv:W", "e:W"}
    biases = {f"{name}:bias" for name in ("a", "b", "c", "d", "deconv")}
    assert roles == kernels | biases | {"n:moving_variance"}


def test_theanos_layers_are_marked(tmp_path):
    path = keras_files.legacy(
        tmp_path / "a.h5", {"c": {"c/kernel": (3, 3, 1, 2)}}, backend="theano"
    )
    assert catalog_of(path).tensors["c/c/kernel"].role.layer.is_theano


def test_without_names_a_layer_is_called_after_its_class_and_place(tmp_path):
    objects = {
        "layers/batch_normalization": [(2,)] * 3,
        "layers/functional": [],
        "layers/functional/layers/conv2d_1": [(1, 1, 2, 2)],
        "layers\\gru": [],
        "layers\\gru\\cell": [(2, 6), (2, 6)],
        "top": [(2, 2)],
    }
    assert set(roles_of(keras_files.positional(tmp_path / "a.h5", objects)).values()) == {
        *[f"batch_normalization_at_0:{position}" for position in range(3)],
        *["functional_at_0/conv2d_at_1:kernel", "gru_at_0:kernel", "gru_at_0:recurrent_kernel"],
        "top:0",
    }


def test_the_config_tells_which_parts_a_layer_lacks(tmp_path):
    entry = model("net", layer("BatchNormalization", "bn", scale=False, center=True))
    folder = keras_files.keras_folder(
        tmp_path / "m", {"layers/batch_normalization": [(2,)] * 3}, entry
    )
    assert list(roles_of(folder).values()) == ["bn:beta", "bn:moving_mean", "bn:moving_variance"]


def test_a_custom_class_is_not_taken_for_its_namesake(tmp_path):
    entry = model("net", {**layer("Dense", "mine"), "module": None})
    folder = keras_files.keras_folder(tmp_path / "m", {"layers/dense": [(2, 2)]}, entry)
    assert list(roles_of(folder).values()) == ["mine:0"]


@pytest.mark.parametrize("last_key", ["dense", "dense_1"], ids=["Keras 2", "Keras 3"])
def test_a_shared_layer_does_not_shift_the_names_after_it(tmp_path, last_key):
    shared = layer("Dense", "shared")
    entry = model("net", model("inner", shared), shared, layer("Dense", "last"))
    objects = {"layers/sequential": [], "layers/sequential/layers/dense": [(2, 2)]}
    objects[f"layers/{last_key}"] = [(2, 2)]
    roles = roles_of(keras_files.keras_folder(tmp_path / "m", objects, entry))
    assert roles[f"layers/{last_key}/vars/0"] == "last:kernel"
    assert roles["layers/sequential/layers/dense/vars/0"] == "inner/shared:kernel"


def test_a_layer_may_be_shared_with_a_wrapper(tmp_path):
    shared = layer("Dense", "shared")
    entry = model(
        "net", layer("TimeDistributed", "each", layer=shared), shared, layer("Dense", "z")
    )
    objects = {"layers/time_distributed": [], "layers/time_distributed/layer": [(2, 2)]}
    folder = keras_files.keras_folder(tmp_path / "m", objects | {"layers/dense": [(2, 2)]}, entry)
    assert list(roles_of(folder).values()) == ["each:kernel", "z:kernel"]


def test_optimizers_and_metrics_under_any_attribute_are_state(tmp_path):
    state = {"optimizer": [STEP], "d_optimizer": [STEP, (2,)], "metrics/mean": [(), ()]}
    state["loss_tracker"] = [(), ()]
    state |= {"trainer": [STEP, (2, 2), (2, 2)], "steppers/sgd": [STEP], "val_acc": [(), ()]}
    weights = {"optics": [(2, 2)], "metric_head": [(2, 2)]}
    weights |= {name: [STEP, (5, 2), (5, 2)] for name in ("queue", "other_queue")}
    tensors = catalog_of(keras_files.positional(tmp_path / "a.h5", state | weights)).tensors
    kept = {name.partition("/vars/")[0] for name, tensor in tensors.items() if not tensor.state}
    assert kept == weights.keys()


def test_state_among_a_layers_variables(tmp_path):
    layers = {
        "flip": {"flip/StateVar:0": (3,), "flip/seed_generator/seed_generator_state": (2,)},
        "lstm": {"lstm/rnn_state": (2, 2), "lstm/kernel": (2, 8)},
        "auc": {"true_positives:0": (9,), "false_negatives_1:0": (9,)},
    }
    tensors = catalog_of(keras_files.legacy(tmp_path / "a.h5", layers)).tensors
    assert [name for name, tensor in tensors.items() if not tensor.state] == ["lstm/lstm/kernel"]


@pytest.mark.parametrize(
    ("version", "origin"),
    [(None, Origin.PLAIN), ("2.2.4-tf", Origin.PLAIN), ("3.9.2", Origin.KERAS_3)],
)
def test_a_layer_knows_which_keras_wrote_it(tmp_path, version, origin):
    layers = {"block": {"block/spatial/kernel": (3, 3, 4, 1)}}
    path = keras_files.legacy(tmp_path / "a.h5", layers, version=version)
    assert [layer.origin for layer in parts_of(path, "layer")] == [origin]


@pytest.mark.parametrize("group", ["optimizer", "optimizer/inner_optimizer"])
def test_averages_follow_the_trainable_weights(tmp_path, group):
    entry = model("net", layer("Dense", "frozen", trainable=False), layer("Dense", "d"))
    optimizer = layer("SGD", "sgd", use_ema=True)
    if group != "optimizer":
        optimizer = layer("LossScaleOptimizer", "scaler", inner_optimizer=optimizer)
    entry["compile_config"] = {"optimizer": optimizer}
    objects = {"layers/dense": [(2, 2), (2,)], "layers/dense_1": [(2, 2), (2,)]}
    objects[group] = [STEP, (), (2, 2), (2,), (2, 2), (2,)]
    tensors = catalog_of(keras_files.keras_folder(tmp_path / "m", objects, entry)).tensors
    assert {name: tensor.average_of for name, tensor in tensors.items() if tensor.average_of} == {
        f"{group}/vars/2": "layers/dense_1/vars/0",
        f"{group}/vars/3": "layers/dense_1/vars/1",
    }


@pytest.mark.parametrize("junk", [None, 3, "x", [], [[]], {}, {"config": 1}, [0, 0], -1])
def test_no_value_in_a_config_raises(junk):
    conv = layer("Conv2D", "c", filters=2, kernel_size=[1, 1], strides=[1, 1], padding="same")
    conv["config"]["batch_input_shape"] = [None, 4, 4, 3]
    both = layer("Bidirectional", "b", layer=layer("RNN", "r", cell=layer("GRUCell", "g")))
    entry = json.loads(json.dumps(model("net", conv, layer("Flatten", "f"), both)))
    pending = [entry]
    while pending:
        holder = pending.pop()
        for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
            sound, holder[key] = holder[key], junk
            node = config.parse(entry)
            assert node is None or all(child.layer.kind for child in node.descendants())
            holder[key] = sound
            pending += [sound] if isinstance(sound, dict | list) else []


def test_tensors_are_listed_in_the_order_of_the_layers(tmp_path):
    entry = model("net", layer("Embedding", "z"), layer("Dense", "a"))
    objects = {"layers/dense": [(2, 2)], "layers/embedding": [(2, 2)]}
    folder = keras_files.keras_folder(tmp_path / "m", objects, entry)
    assert list(roles_of(folder).values()) == ["z:embeddings", "a:kernel"]


def test_weights_drops_the_optimizer_and_ema_takes_its_averages(tmp_path, convert):
    optimizer = {"Adam/iteration:0": (), "Adam/average/d/kernel:0": (2, 3)}
    entry = model("net", layer("Dense", "d"))
    path = keras_files.legacy(tmp_path / "a.h5", {"d": {"d/kernel:0": (2, 3)}}, entry, optimizer)
    stored = keras_files.datasets(path)
    kernel = "model_weights/d/d/kernel:0"
    average = stored["optimizer_weights/Adam/average/d/kernel:0"]
    assert_same(convert(path, recipe="weights"), {kernel: stored[kernel]})
    assert_same(convert(path, recipe="weights", ema=True), {kernel: average})
    assert_same(convert(path, recipe="torch", ema=True), {"d.weight": average.T})


def parts_of(path, field="part"):
    return [getattr(tensor.role, field) for tensor in catalog_of(path).tensors.values()]


@pytest.mark.parametrize(
    ("attribute", "name", "shapes", "guess"),
    [
        ("token_emb", "", [(5, 2)], ["embeddings"]),
        ("head", "embedding", [(5, 2)], ["embeddings"]),
        ("embedding_proj", "", [(5, 2)], ["kernel"]),
        ("fc1", "dense_1", [(2, 3), (3,)], ["kernel", "bias"]),
        ("conv_2", "", [(3, 3, 2, 4), (4,)], ["kernel", "bias"]),
        ("a", "depthwise_conv2d", [(3, 3, 2, 1)], ["depthwise_kernel"]),
        ("a", "layer_normalization", [(2,)] * 2, ["gamma", "beta"]),
        ("LayerNorm", "", [(2,)] * 2, ["gamma", "beta"]),
        ("bn1", "", [(2,)] * 4, ["gamma", "beta", "moving_mean", "moving_variance"]),
        ("layers/my_dense", "", [(2, 3), (3,)], ["kernel", "bias"]),
        ("fc1", "", [(2, 3), (2,)], ["", ""]),
        ("mixer", "", [(2,)] * 2, ["", ""]),
    ],
)
def test_names_and_shapes_give_only_a_guess(tmp_path, attribute, name, shapes, guess):
    key = f"layers/block/{attribute}"
    path = keras_files.positional(tmp_path / "a.h5", {"layers/block": [], key: shapes}, {key: name})
    assert parts_of(path) == [str(position) for position in range(len(shapes))]
    assert parts_of(path, "likely_part") == guess
    assert {role.kind for role in parts_of(path, "layer")} == {""}


def test_a_custom_layers_config_may_tell_the_class_of_what_it_holds(tmp_path):
    entry = model("net", layer("Block", "block", head=layer("Dense", "embedding", use_bias=False)))
    objects = {"layers/block": [], "layers/block/top": [(2, 2)]}
    names = {"layers/block": "block", "layers/block/top": "embedding"}
    folder = keras_files.keras_folder(tmp_path / "m", objects, entry, names)
    assert list(roles_of(folder).values()) == ["block/embedding:kernel"]


def test_a_key_tells_nothing_if_the_model_has_a_custom_class_of_that_name(tmp_path):
    norm = {**layer("LayerNormalization", "ln"), "module": "mine"}
    objects = {"layers/block": [], "layers/block/norms/layer_normalization": [(2,)] * 2}
    objects["layers/layer_normalization"] = [(2,)] * 2
    entry = model("net", layer("Block", "block"), norm)
    assert parts_of(keras_files.keras_folder(tmp_path / "m", objects, entry)) == ["0", "1"] * 2


@pytest.mark.parametrize(
    ("holder", "cell_name", "columns", "is_known"),
    [
        ("layers/simple_rnn", "", 2, True),
        ("encoder", "", 8, True),
        ("encoder", "simple_rnn_cell", 2, True),
        ("encoder", "", 2, False),
        ("encoder", "peephole_cell", 8, False),
        ("layers/rnn", "lstm_cell", 8, False),
    ],
)
def test_only_kerass_own_cells_are_known(tmp_path, holder, cell_name, columns, is_known):
    objects = {holder: [], f"{holder}/cell": [(3, columns), (2, columns)]}
    path = keras_files.positional(tmp_path / "a.h5", objects, {f"{holder}/cell": cell_name})
    assert parts_of(path) == (["kernel", "recurrent_kernel"] if is_known else ["0", "1"])


@pytest.mark.parametrize(("shape", "expected"), [((4, 2, 2), "key/kernel"), ((4, 4), "0")])
def test_attention_is_known_by_its_four_kernels_with_heads(tmp_path, shape, expected):
    objects = {f"attend/{name}_dense": [shape] for name in ("query", "key", "value", "output")}
    path = keras_files.positional(tmp_path / "a.h5", {"attend": [], **objects})
    assert parts_of(path)[0] == expected


def test_keras_2_13_gives_a_layer_with_weights_two_numbers(tmp_path):
    names = {"dense": "dense", "dense_2": "dense_1", "dense_4": "dense_2"}
    dense = [layer("Dense", name) for name in names.values()]
    entry = model("net", *dense, model("augment"), model("head", layer("Dense", "out")))
    layers = "_layer_checkpoint_dependencies"
    objects = {f"{layers}/{key}": [(2, 2)] for key in names}
    objects |= {f"{layers}/sequential": [], f"{layers}/sequential_1": []}
    objects[f"{layers}/sequential_1/{layers}/dense"] = [(2, 2)]
    assert roles_of(keras_files.keras_folder(tmp_path / "m", objects, entry)) == {
        **{f"{layers}/{key}/vars/0": f"{name}:kernel" for key, name in names.items()},
        f"{layers}/sequential_1/{layers}/dense/vars/0": "head/out:kernel",
    }
