"""What `port` writes and refuses. tests/frameworks judges what the modules compute."""

import ast
import base64
import copy
import json
import random
import sys

import h5py
import numpy as np
import pytest
from support import keras_files, process, tflite_files
from support.arrays import load
from support.keras_files import called, functional, layer, model

import lightconv

IMAGE = layer("InputLayer", "image", batch_input_shape=[None, 9, 6, 3], dtype="float32")
STEM = layer("Conv2D", "stem", filters=4, kernel_size=[3, 3], strides=[2, 2], padding="same")
HEAD = [layer("Flatten", "flatten"), layer("Dense", "fc", units=2, activation="softmax")]
VARIABLES = {
    "stem": {"stem/kernel:0": (3, 3, 3, 4), "stem/bias:0": (4,)},
    "fc": {"fc/kernel:0": (60, 2), "fc/bias:0": (2,)},
}


def saved(folder, *layers, variables=VARIABLES, **settings):
    return keras_files.legacy(folder / "model.h5", variables, model("net", *layers), **settings)


@pytest.fixture
def source(tmp_path):
    return saved(tmp_path, IMAGE, STEM, *HEAD)


def test_the_module_and_its_weights(source, port, folder):
    assert port(source).split("class Model(nn.Module):\n")[1].split("\n\n\n")[0].splitlines() == [
        "    def __init__(self) -> None:",
        "        super().__init__()",
        "        self.stem = nn.Conv2d(3, 4, 3, stride=2)",
        "        self.fc = nn.Linear(60, 2)",
        "",
        "    def forward(self, image: Tensor) -> Tensor:",
        "        x = image.permute(0, 3, 1, 2)",
        "        x = self.stem(F.pad(x, (0, 1, 1, 1)))",
        "        x = x.permute(0, 2, 3, 1).flatten(1)",
        "        return F.softmax(self.fc(x), dim=-1)",
    ]
    stored, written = keras_files.datasets(source), load(folder / "model.safetensors")
    kernel = stored["model_weights/stem/stem/kernel:0"]
    assert written.keys() == {"stem.weight", "stem.bias", "fc.weight", "fc.bias"}
    np.testing.assert_array_equal(written["stem.weight"], kernel.transpose(3, 2, 0, 1))


def test_it_needs_no_framework_and_repeats_its_bytes(source, tmp_path):
    contents = []
    for name in ("first", "second"):
        done = process.run("port", source, tmp_path / name, "--json")
        assert json.loads(done.stdout)["recipe"] == "port"
        contents.append({path.name: path.read_bytes() for path in (tmp_path / name).iterdir()})
    assert contents[0] == contents[1]
    assert contents[0].keys() == {"model.py", "model.safetensors"}


def test_verify_repeats_the_port_with_its_settings(source, port, folder):
    port(source, outputs="stem", dtype="float16", channels_first=True)
    assert lightconv.verify(source, folder).compared == 2
    with h5py.File(source, "r+") as file:
        file["model_weights/stem/stem/bias:0"][0] = 7
    with pytest.raises(lightconv.MismatchError, match=r"stem\.bias"):
        lightconv.verify(source, folder)


def test_an_edited_module_is_replaced_only_by_force(source, port, folder, cli):
    written = port(source)
    (folder / "model.py").write_text("edited")
    (folder / "train.py").write_text("mine")
    assert "--force" in cli("port", source, folder).stderr
    assert (folder / "model.py").read_text() == "edited"
    assert port(source) == written
    assert (folder / "train.py").read_text() == "mine"


def test_what_lies_beyond_the_ends_is_dropped(source, port):
    code = port(source, inputs=["stem"], outputs=["fc"])
    assert "stem: float32 [batch, 5, 3, 4]" in code
    assert [dropped.source.split("/")[1] for dropped in port.report.dropped] == ["stem"] * 2


def test_every_layer_without_a_twin_is_listed_at_once(tmp_path, refusal, folder):
    odd = [
        layer("Lambda", "code", function=["4wEAAAA=", None, None]),
        layer("Gain", "custom"),
        layer("Activation", "own", activation="my_function"),
        layer("Softmax", "newer", temperature=2),
        layer("GroupNormalization", "follower", axis=-1, groups=1, scale=False, center=False),
    ]
    source = saved(tmp_path, IMAGE, STEM, *odd, *HEAD, version="2.15.0")
    message = refusal(source)
    for words in ("never run", "(Gain)", "author's own", "temperature=2", "--unknown stub"):
        assert words in message
    with pytest.raises(lightconv.PlanError) as raised:
        lightconv.port(source, folder)
    assert raised.value.problems == {"unported": ["code", "custom", "own", "newer"]}


def test_text_from_the_file_is_only_ever_a_literal(tmp_path, port):
    attack = '"""\'\\\nraise SystemExit\r\x00 \u2028\ud800 {x} _v1 _m0 #'
    custom = layer(attack, attack + "1", **{attack: attack, "list": [attack, 1.5e300, None]})
    code = port(
        saved(tmp_path, {**IMAGE, "config": {**IMAGE["config"], "name": attack}}, custom),
        unknown="stub",
    )
    tree = ast.parse(code)
    (settings,) = [node for node in ast.walk(tree) if isinstance(node, ast.Dict)]
    assert ast.literal_eval(settings) == {
        "kind": attack,
        attack: attack,
        "list": [attack, 1.5e300, None],
    }
    assert sum(isinstance(node, ast.Raise) for node in ast.walk(tree)) == 1
    assert "stubs in model.py" in port.report.notices[-1]


def test_a_lambdas_code_is_not_in_its_stub(tmp_path, port):
    code = layer("Lambda", "code", function=["4wEAAAA=", None, None], arguments={"factor": 2})
    written = port(saved(tmp_path, IMAGE, code), unknown="stub")
    assert "4wEAAAA" not in written
    assert '"factor": 2' in written


@pytest.mark.parametrize(("version", "settings"), [("2.15.0", {}), ("2.2.4", {"axis": -1})])
def test_a_namesake_of_one_of_keras_classes_is_refused(tmp_path, refusal, version, settings):
    norm = layer("LayerNormalization", "norm", **settings)
    variables = {"norm": {"norm/gamma:0": (3,), "norm/beta:0": (3,)}}
    source = saved(tmp_path, IMAGE, norm, variables=variables, version=version)
    assert "the author's own" in refusal(source)


def test_a_layer_that_lacks_a_weight_is_refused(tmp_path, refusal):
    biased = {**STEM, "config": {**STEM["config"], "use_bias": True}}
    variables = {"stem": {"stem/kernel:0": (3, 3, 3, 4)}}
    assert "the files lack 1" in refusal(saved(tmp_path, IMAGE, biased, variables=variables))


def test_a_norm_whose_weights_went_to_no_layer_is_not_written_without_them(tmp_path, refusal):
    inner = model("inner", layer("LayerNormalization", "norm", axis=-1), layer("ReLU", "relu"))
    variables = {"inner": {"renamed/gamma:0": (3,), "renamed/beta:0": (3,)}}
    assert "does not tell whose" in refusal(saved(tmp_path, IMAGE, inner, variables=variables))


def test_a_weight_that_the_twin_has_no_place_for_is_refused(tmp_path, refusal):
    variables = {"stem": {**VARIABLES["stem"], "stem/lora_kernel_a:0": (3, 2)}}
    assert "lora_kernel_a" in refusal(saved(tmp_path, IMAGE, STEM, variables=variables))


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--outputs", "stme"], 1, "Did you mean 'stem'?"),
        (["--inputs", "fc", "--outputs", "stem"], 1, "also depend on 'image'"),
        (["--inputs", "stem,stem"], 1, "twice"),
        (["--signature", "serve"], 1, "no signature 'serve'"),
        (["--unknown", "stubs"], 2, "Did you mean 'stub'?"),
        (["--ema"], 1, "no ExponentialMovingAverage"),
    ],
)
def test_a_choice_that_makes_no_sense(source, refusal, flags, status, words):
    assert words in refusal(source, *flags, status=status)


def test_a_source_without_a_network_points_to_draft(tmp_path, refusal, checkpoint):
    weights = keras_files.legacy(tmp_path / "weights.h5", VARIABLES)
    assert "to_json()" in refusal(weights)
    assert "`lightconv draft`" in refusal(checkpoint({"w": np.zeros(3, "f")}))


def test_a_file_is_no_folder(source, cli, tmp_path):
    assert cli("port", source, tmp_path / "model.safetensors").status == 2


def test_torch_points_to_port_for_a_layer_without_a_twin(tmp_path, refused):
    sequence = layer("InputLayer", "steps", batch_input_shape=[None, 7, 3])
    cell = layer("LSTM", "lstm", units=2, activation="relu", recurrent_activation="sigmoid")
    variables = {"lstm": {"lstm/kernel:0": (3, 8), "lstm/recurrent_kernel:0": (2, 8)}}
    source = saved(tmp_path, sequence, cell, variables=variables)
    assert "`lightconv port`" in refused(source, "--recipe", "torch")


def test_keras_1_has_a_weight_for_each_gate_and_theano_flips_its_kernels(tmp_path, port, folder):
    layers = [
        layer("InputLayer", "image", batch_input_shape=[None, 3, 9, 6]),
        layer("Convolution2D", "c", nb_filter=4, nb_row=3, nb_col=2, dim_ordering="th"),
        layer("Reshape", "steps", target_shape=[4, 35]),
        layer("GRU", "g", output_dim=2, activation="tanh", inner_activation="hard_sigmoid"),
    ]
    shapes = {"W": (35, 2), "U": (2, 2), "b": (2,)}
    variables = {
        "c": {"c_W": (4, 3, 3, 2), "c_b": (4,)},
        "g": {f"g_{part}_{gate}": shapes[part] for gate in "zrh" for part in shapes},
    }
    source = saved(tmp_path, *layers, variables=variables, version="1.2.2", backend="theano")
    assert "GRUResetBefore(35, 2, gate=hard_sigmoid)" in port(source)
    stored, written = keras_files.datasets(source), load(folder / "model.safetensors")
    np.testing.assert_array_equal(
        written["c.weight"], stored["model_weights/c/c_W"][..., ::-1, ::-1]
    )
    gates = [stored[f"model_weights/g/g_W_{gate}"].T for gate in "rzh"]
    np.testing.assert_array_equal(written["g.weight_ih"], np.concatenate(gates))


def test_a_tensorflow_op_layer_goes_by_the_name_that_others_call_it(tmp_path, port):
    node = {"op": "DepthToSpace", "attr": {"block_size": {"i": "2"}}}
    shuffle = called(
        layer("TensorFlowOpLayer", "Up", node_def=node, constants={}), [["stem", 0, 0]]
    )
    layers = [called(IMAGE), called(STEM, [["image", 0, 0]]), {**shuffle, "name": "tf_op_layer_Up"}]
    config = functional("net", *layers, outputs=[["tf_op_layer_Up", 0, 0]])
    source = keras_files.legacy(tmp_path / "m.h5", {"stem": VARIABLES["stem"]}, config)
    assert "F.pixel_shuffle(" in port(source)


def test_text_in_place_of_a_number_does_not_become_code(tmp_path, refusal):
    node = {"op": "LeakyRelu", "attr": {"alpha": {"s": base64.b64encode(b"exit()").decode()}}}
    leaky = called(layer("TensorFlowOpLayer", "f", node_def=node, constants={}), [["image", 0, 0]])
    config = functional("net", called(IMAGE), leaky, outputs=[["f", 0, 0]])
    assert "do not fit" in refusal(keras_files.legacy(tmp_path / "m.h5", {"f": {}}, config))


def dense_model(path, kernel, **settings):
    made = tflite_files.Model()
    graph = made.subgraph()
    graph.inputs = [graph.value("x", (1, kernel.shape[1]))]
    weights = graph.constant("fc/kernel", kernel, **settings)
    graph.outputs = [graph.apply("FULLY_CONNECTED", *graph.inputs, weights, -1, name="y")]
    return made.write(path)


def test_scales_that_are_not_finite_are_refused(tmp_path, refusal):
    scheme = tflite_files.quantization([np.inf], [0])
    source = dense_model(tmp_path / "m.tflite", np.ones((2, 3), "i1"), quantization=scheme)
    assert "not all finite" in refusal(source)


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS counts memory otherwise")
def test_memory_does_not_depend_on_the_weights(tmp_path, folder):
    vector = layer("InputLayer", "x", batch_input_shape=[None, 8192])
    source = saved(tmp_path, vector, layer("Dense", "fc", units=8192), variables={"fc": {}})
    with h5py.File(source, "r+") as file:
        group = file["model_weights/fc"]
        group.attrs["weight_names"] = np.array(["fc/kernel:0"], "S")
        group["fc/kernel:0"] = np.ones((8192, 8192), "f")
    done, peak, _ = process.measured("port", source, folder, "--quiet")
    assert done.returncode == 0, done.stderr
    assert peak < 100


ODD_VALUES = [None, 0, -1, 1, 5, 10**30, 0.5, float("nan"), "", "same", True, [], [0], [-1, 9], {}]


def test_a_config_with_any_setting_changed_gives_a_module_or_a_clear_error(tmp_path, folder):
    layers = [
        IMAGE,
        layer("ZeroPadding2D", "pad", padding=[[0, 0], [0, 0]]),
        STEM,
        layer("BatchNormalization", "bn", axis=-1, epsilon=0.1, momentum=0.9, scale=False),
        layer("AveragePooling2D", "pool", pool_size=[3, 3], strides=[1, 1], padding="same"),
        layer("Dropout", "drop", rate=0.1, noise_shape=[None, 1, 1, 4]),
        layer("UpSampling2D", "up", size=[1, 1], interpolation="bilinear"),
        layer("Permute", "turn", dims=[2, 1, 3]),
        layer("Reshape", "shape", target_shape=[15, 4]),
        layer("Rescaling", "scale", scale=[1, 2, 3, 4], offset=0.5),
        layer("ReLU", "relu", max_value=3, threshold=0.1),
        *HEAD,
    ]
    objects = {
        "layers/conv2d": [(3, 3, 3, 4), (4,)],
        "layers/batch_normalization": [(4,)] * 3,
        "layers/dense": [(60, 2), (2,)],
    }
    names = dict(zip(objects, ("stem", "bn", "fc"), strict=True))
    source = keras_files.keras_folder(tmp_path / "model", objects, {}, names)
    draw, outcomes = random.Random(0), set()
    for _ in range(60):
        changed = copy.deepcopy(layers)
        settings = draw.choice(changed)["config"]
        settings[draw.choice(sorted(settings.keys() - {"name"}) or ["x"])] = draw.choice(ODD_VALUES)
        (source / "config.json").write_text(json.dumps(model("net", *changed)))
        try:
            lightconv.port(source, folder, force=True, unknown=draw.choice(["error", "stub"]))
            compile((folder / "model.py").read_text(), "model.py", "exec")
            outcomes.add("ported")
        except lightconv.LightconvError:
            outcomes.add("refused")
    assert outcomes == {"ported", "refused"}
