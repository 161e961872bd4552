"""The graph of a Keras config, of any version, in the model's file or beside its weights."""

import copy
import json
import random

import numpy as np
import pytest
from support import keras_files
from support.keras_files import called, functional, layer, model
from support.roles import graph_of, nodes_of, roles_of

import lightconv
from lightconv.formats.keras import config, layers
from lightconv.formats.keras.graph import translate
from lightconv.graph import operations
from lightconv.graph.listing import listed
from lightconv.graph.readings import readings

IMAGE = layer("InputLayer", "image", batch_input_shape=[None, 9, 8, 3])
STEM = {"filters": 4, "kernel_size": [3, 3], "strides": [2, 2], "padding": "same"}
NET = model(
    "net",
    IMAGE,
    layer("Conv2D", "stem", activation="relu", **STEM),
    layer("BatchNormalization", "bn", epsilon=0.01),
    layer("MaxPooling2D", "pool", pool_size=[2, 2]),
    layer("Flatten", "flat"),
    layer("Dense", "fc", units=2),
)
SHAPES = {
    "stem": {"kernel": (3, 3, 3, 4), "bias": (4,)},
    "bn": dict.fromkeys(["gamma", "beta", "moving_mean", "moving_variance"], (4,)),
    "fc": {"kernel": (16, 2), "bias": (2,)},
}
VARIABLES = {
    name: {f"{name}/{leaf}:0": shape for leaf, shape in leaves.items()}
    for name, leaves in SHAPES.items()
}
KEYS = """
kernel_size pool_size strides padding dilation_rate filters units axis dims size n target_shape
cropping equation layer cell cells activation output_padding groups axes key depth_multiplier
output_shape scale shape return_state data_format mode height width
"""


def nodes(entry):
    graph = listed(translate(config.parse(entry), {}, "model"))
    return {node.name: node for node in graph.nodes}


def changed(entry, name, /, **settings):
    entry = copy.deepcopy(entry)
    member = next(one for one in entry["config"]["layers"] if one["config"]["name"] == name)
    member["config"].update(settings)
    return entry


def test_json_has_every_layer_in_pytorchs_words(tmp_path, cli):
    source = keras_files.legacy(tmp_path / "m.h5", VARIABLES, NET)
    graph = json.loads(cli("inspect", source, "--graph", "--json").stdout)["graph"]
    assert (graph["inputs"], graph["outputs"]) == (["image"], ["fc"])
    assert [(node["operation"], node["shape"]) for node in graph["nodes"]] == [
        ("input", [None, 9, 8, 3]),
        ("conv", [None, 5, 4, 4]),
        ("batch_norm", [None, 5, 4, 4]),
        ("max_pool", [None, 2, 2, 4]),
        ("flatten", [None, 16]),
        ("linear", [None, 2]),
    ]
    assert graph["nodes"][1] == {
        "name": "stem",
        "operation": "conv",
        "inputs": ["image"],
        "shape": [None, 5, 4, 4],
        "weights": ["model_weights/stem/stem/kernel:0", "model_weights/stem/stem/bias:0"],
        "settings": {
            "kernel_size": [3, 3],
            "stride": [2, 2],
            "padding": [[1, 1], [0, 1]],
            "dilation": [1, 1],
            "out_channels": 4,
            "groups": 1,
            "activation": "relu",
        },
    }
    assert graph["nodes"][2]["settings"]["eps"] == 0.01


def test_each_layer_has_one_line_whatever_its_name(tmp_path, cli):
    entry = changed(NET, "pool", name="po\nol\x1b[2J")
    printed = cli("inspect", keras_files.legacy(tmp_path / "m.h5", VARIABLES, entry), "--graph")
    lines = [" ".join(line.split()) for line in printed.stdout.split("\n\n")[0].splitlines()]
    assert len(lines) == 7
    assert lines[4].startswith(r"po\nol\x1b[2J max_pool [?, 2, 2, 4] bn kernel_size=[2, 2]")


def test_padding_stays_a_word_where_the_size_is_free():
    stem = nodes(changed(NET, "image", batch_input_shape=[None, None, 8, 3]))["stem"]
    assert (stem.settings["padding"], stem.shape) == ("same", (None, None, 4, 4))


def test_keras_1_has_other_words():
    conv = {"nb_filter": 4, "nb_row": 3, "nb_col": 1, "subsample": [2, 1], "border_mode": "valid"}
    first = {"batch_input_shape": [None, 3, 9, 8], "dim_ordering": "th"}
    members = [layer("Convolution2D", "c", **conv, **first), layer("Dropout", "d", p=0.25)]
    members += [layer("Flatten", "f"), layer("Dense", "fc", output_dim=2)]
    found = nodes({"class_name": "Sequential", "config": members})
    assert [node.shape[1:] for node in found.values()] == [
        (3, 9, 8),
        *[(4, 4, 8)] * 2,
        (128,),
        (2,),
    ]
    assert found["d"].settings == {"p": 0.25}


@pytest.mark.parametrize("first_call", [0, 1])
def test_a_shared_model_is_spelt_out_for_each_call(first_call):
    def vector(name):
        return called(layer("InputLayer", name, batch_input_shape=[None, 3]))

    dense = called(layer("Dense", "fc", units=5), [["in", 0, 0]])
    tower = functional("tower", vector("in"), dense, outputs=[["fc", 0, 0]])
    results = [["tower", first_call + 1, 0], ["tower", first_call, 0]]
    members = [
        called(tower, [["a", 0, 0]], [["b", 0, 0]]),
        called(layer("Subtract", "gap"), results),
    ]
    found = nodes(functional("net", vector("a"), vector("b"), *members, outputs=[["gap", 0, 0]]))
    assert {name: node.inputs for name, node in found.items() if node.inputs} == {
        "tower/fc": ("a",),
        "tower/fc@2": ("b",),
        "gap": ("tower/fc@2", "tower/fc"),
    }


def test_every_output_of_a_layer_is_kept():
    steps = called(layer("InputLayer", "in", batch_input_shape=[None, 7, 3]))
    lstm = layer("LSTM", "lstm", units=4, return_sequences=True, return_state=True)
    head = called(layer("Dense", "fc", units=2), [["lstm", 0, 2]])
    ends = [["fc", 0, 0], ["lstm", 0, 1]]
    entry = functional("net", steps, called(lstm, [["in", 0, 0]]), head, outputs=ends)
    graph = listed(translate(config.parse(entry), {}, "model"))
    assert graph.outputs == ("fc", "lstm:1")
    assert graph.nodes[1].settings["output_shapes"] == ((None, 7, 4), (None, 4), (None, 4))
    assert (graph.nodes[2].inputs, graph.nodes[2].shape) == (("lstm:2",), (None, 2))


def test_what_has_no_row_or_field_is_still_shown():
    block = layer("Block", "block", depth=3, function={"code": "4wEAAAA="})
    found = nodes(model("net", IMAGE, block, layer("Dense", "fc", units=2, gain=4)))
    assert found["block"].settings == {"kind": "Block", "unread": {"depth": 3}}
    assert (found["fc"].inputs, found["fc"].settings["unread"]) == (("block",), {"gain": 4})


def test_a_container_of_another_class_is_not_taken_for_a_sequence(tmp_path):
    branches = model("both", layer("Dense", "fc", use_bias=False), class_name="Parallel")
    variables = {"both": {"both/fc/kernel:0": (3, 2)}}
    found = nodes_of(
        keras_files.legacy(tmp_path / "m.h5", variables, model("net", IMAGE, branches))
    )
    assert list(found) == ["image", "both"]
    assert (found["both"].operation, len(found["both"].weights)) == ("unknown", 1)


def test_a_new_layer_is_one_row(monkeypatch):
    def row(arguments):
        return operations.Tile(repeats=(1, 1, 1, arguments.integer("times")))

    monkeypatch.setitem(layers.LAYERS, "Toy", row)
    toy = nodes(model("net", IMAGE, layer("Toy", "toy", times=2)))["toy"]
    assert (toy.operation, toy.shape) == ("tile", (None, 9, 8, 6))


@pytest.mark.parametrize(("activation", "producer"), [("relu", ""), ("linear", "stem/kernel:0")])
def test_a_norm_has_a_producer_only_with_nothing_between(tmp_path, activation, producer):
    entry = changed(NET, "stem", activation=activation)
    source = keras_files.legacy(tmp_path / "m.h5", VARIABLES, entry)
    (mean,) = roles_of(source, "bn/moving_mean")
    assert mean.producer.removeprefix("model_weights/stem/") == producer


def test_models_that_multiply_within_each_other_are_refused_at_once():
    entry = layer("Dense", "fc", units=2)
    for _ in range(30):
        name = entry["config"]["name"]
        twice = called(entry, [["in", 0, 0]], [[name, 0, 0]])
        entry = functional("net", called(layer("InputLayer", "in")), twice, outputs=[[name, 1, 0]])
    with pytest.raises(lightconv.LimitError, match="graph's nodes"):
        nodes(entry)


def test_any_value_in_a_config_gives_a_graph():
    """Each setting of each row in turn is something that it should not be."""
    odd = [None, -1, 0, 10**30, 1.5, float("nan"), "x", [], [0], [[1], 2], [-3, 9, 9, 9], {}, True]
    keys = KEYS.split()
    choice = random.Random(0).choice
    for kind in layers.LAYERS:
        for _ in range(20):
            settings = {"kernel_size": 1, "pool_size": 1} | {
                choice(keys): choice(odd) for _ in "abcd"
            }
            members = [layer("Conv2D", "c", **STEM), layer(kind, "x", **settings)]
            entry = model("net", IMAGE, *members, layer("Flatten", "f"), layer("Dense", "fc"))
            graph = translate(config.parse(entry), {}, "model")
            list(readings(graph))
            json.dumps([node.settings for node in listed(graph).nodes], allow_nan=False)


class TestAConfigBesideTheWeights:
    @pytest.fixture
    def weights(self, tmp_path):
        return keras_files.legacy(tmp_path / "weights.h5", VARIABLES)

    @pytest.mark.parametrize("encode", [json.dumps, lambda entry: json.dumps(json.dumps(entry))])
    def test_it_is_the_graph(self, weights, convert, encode):
        weights.with_name("architecture.json").write_text(encode(NET), "utf-8")
        weights.with_name("labels.json").write_text('{"class_name": ["cat"]}', "utf-8")
        assert nodes_of(weights)["fc"].weights == ("fc/fc/kernel:0", "fc/fc/bias:0")
        found = convert(weights, recipe="torch", options={"flatten": "channels_first"})
        kernel = keras_files.datasets(weights)["fc/fc/kernel:0"]
        np.testing.assert_array_equal(
            found["fc.weight"], kernel[np.arange(16).reshape(4, 4).T.ravel()].T
        )
        assert "'architecture.json'" in convert.notices

    def test_it_names_weights_that_are_stored_by_position(self, tmp_path, convert):
        source = keras_files.positional(tmp_path / "a.weights.h5", {"layers/dense": [(3, 2)]})
        entry = model("net", layer("Dense", "head", units=2, use_bias=False))
        (tmp_path / "a.json").write_text(json.dumps(entry), "utf-8")
        assert list(convert(source, recipe="torch")) == ["head.weight"]

    @pytest.mark.parametrize(
        "other",
        [
            changed(NET, "fc", name="head"),
            changed(NET, "fc", units=3),
            changed(NET, "stem", kernel_size=[5, 5]),
            changed(NET, "pool", pool_size=[1, 1]),
            model("net", *NET["config"]["layers"], layer("Dense", "more", units=1)),
        ],
    )
    def test_that_of_another_model_is_not(self, weights, other):
        weights.with_name("model.json").write_text(json.dumps(other), "utf-8")
        with pytest.raises(lightconv.SourceError, match="holds weights, and no graph"):
            graph_of(weights)

    def test_of_several_that_fit_only_a_namesake_counts(self, weights, cli):
        for name, epsilon in (("a", 0.1), ("b", 0.2)):
            text = json.dumps(changed(NET, "bn", epsilon=epsilon))
            weights.with_name(f"{name}.json").write_text(text, "utf-8")
        assert cli("inspect", weights, "--graph").status == 1
        assert "name it 'weights.json'" in cli("inspect", weights).stderr
        weights.with_name("b.json").rename(weights.with_name("weights.json"))
        assert nodes_of(weights)["bn"].settings["eps"] == 0.2
