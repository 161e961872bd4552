"""`lightconv.compare`, on modules written by hand that take their weights straight from Keras."""

import copy
import json
import subprocess
import sys
from functools import cache

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
import torch.nn.functional as F
from keras import layers
from ports import frozen, imported, ported, randomise, traced
from test_timm import timm_model
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

import lightconv

LEAVES = ("weight", "bias", "running_mean", "running_var")


def tensors(layer):
    return [torch.from_numpy(array.copy()) for array in layer.get_weights()]


def filled(module, layer):
    """The module with the weights of a dense layer, a convolution, a norm or a table."""
    first, *others = tensors(layer)
    if first.ndim > 1 and not isinstance(module, nn.Embedding):
        first = first.permute(-1, -2, *range(first.ndim - 2))
    module.load_state_dict(dict(zip(LEAVES, [first, *others], strict=False)), strict=False)
    return module


def saved(model, path):
    randomise(model).save(path)
    return path


class Net(nn.Module):
    """The given layers, and a function of them."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


def assert_agrees(source, module, pairs=None, **settings):
    result = lightconv.compare(source, module, **settings)
    assert result.agrees is True, str(result)
    assert (result.first, result.divergences) == (None, [])
    assert result.largest < 1e-4
    assert pairs in (None, len(result.layers))
    return result


def assert_finds(source, module, *expected, **settings):
    """Each of `expected` is a module, a place, and words of the cause. There is nothing more."""
    result = lightconv.compare(source, module, **settings)
    assert result.agrees is False, str(result)
    assert result.first is result.divergences[0]
    found = [(one.module, one.place) for one in result.divergences]
    assert found == [one[:2] for one in expected], str(result)
    for divergence, (_, _, words) in zip(result.divergences, expected, strict=True):
        assert words in divergence.cause
    return result


# A residual network, in every format.


@cache
def residual_model():
    image = keras.Input((10, 12, 3), name="image")
    x = layers.Conv2D(8, 3, strides=2, padding="same", name="stem")(layers.Rescaling(0.5)(image))
    x = layers.ReLU()(layers.BatchNormalization(name="stem_norm")(x))
    y = layers.Conv2D(8, 3, padding="same", dilation_rate=2, activation="relu", name="wide")(x)
    y = layers.Conv2D(8, 3, padding="same", name="narrow")(y)
    x = layers.ReLU()(x + layers.BatchNormalization(name="block_norm")(y))
    x = layers.Flatten()(layers.AveragePooling2D(2)(x))
    x = layers.Dropout(0.3)(layers.Dense(6, activation="elu", name="hidden")(x))
    x = layers.Dense(6, activation="tanh", name="second")(x)
    x = layers.Dense(6, activation="relu", name="third")(x)
    return randomise(keras.Model(image, layers.Dense(4, activation="softmax", name="scores")(x)))


class Residual(nn.Module):
    """Its methods are the steps without weights, which a test may replace."""

    def __init__(self):
        super().__init__()
        layer = residual_model().get_layer
        self.conv1 = filled(nn.Conv2d(3, 8, 3, stride=2), layer("stem"))
        self.bn1 = filled(nn.BatchNorm2d(8, eps=1e-3), layer("stem_norm"))
        self.conv2 = filled(nn.Conv2d(8, 8, 3, padding=2, dilation=2), layer("wide"))
        self.conv3 = filled(nn.Conv2d(8, 8, 3, padding="same"), layer("narrow"))
        self.bn3 = filled(nn.BatchNorm2d(8, eps=1e-3), layer("block_norm"))
        self.fc1 = filled(nn.Linear(48, 6), layer("hidden"))
        self.drop = nn.Dropout(0.3)
        self.fc2 = filled(nn.Linear(6, 6), layer("second"))
        self.fc3 = filled(nn.Linear(6, 6), layer("third"))
        self.fc4 = filled(nn.Linear(6, 4), layer("scores"))
        self.eval()

    def __setattr__(self, name, value):
        is_step = hasattr(type(self), name)
        (object if is_step else nn.Module).__setattr__(self, name, value)

    def scale(self, x):
        return x.mul_(0.5)

    def pad(self, x):
        return F.pad(x, (0, 1, 0, 1))

    def join(self, x, y):
        y += x
        return y.relu_()

    def pool(self, x):
        return F.avg_pool2d(x, 2)

    def flatten(self, x):
        return x.permute(0, 2, 3, 1).reshape(len(x), -1)

    def activate(self, x):
        return F.elu(x)

    def squash(self, x):
        return x.softmax(-1)

    def forward(self, x):
        x = F.relu(self.bn1(self.conv1(self.pad(self.scale(x)))), inplace=True)
        x = self.join(x, self.bn3(self.conv3(self.conv2(x).relu())))
        x = self.drop(self.activate(self.fc1(self.flatten(self.pool(x)))))
        return self.squash(self.fc4(self.fc3(self.fc2(x).tanh()).relu()))


def twin(*edits):
    module = Residual()
    with torch.no_grad():
        for edit in edits:
            edit(module)
    return module


def setting(path, value):
    owner, _, name = path.rpartition(".")
    return lambda module: setattr(module.get_submodule(owner), name, value)


def weight(path, function):
    def edit(module):
        tensor = module.state_dict()[path]
        tensor.copy_(function(tensor.clone()))

    return edit


def even_padding(module):
    module.pad, module.conv1.padding = nn.Identity(), (1, 1)


def no_dilation(module):
    module.conv2.dilation = module.conv2.padding = (1, 1)


def swapped(module):
    module.fc2, module.fc3 = module.fc3, module.fc2


def folded(module):
    module.conv1, module.bn1 = fuse_conv_bn_eval(module.conv1, module.bn1), nn.Identity()
    module.conv3, module.bn3 = fuse_conv_bn_eval(module.conv3, module.bn3), nn.Identity()


def bias_in_mean(module):
    module.bn1.running_mean -= module.conv1.bias
    module.conv1.bias = None


def flattens_channels_first(module):
    module.flatten = nn.Flatten()
    weight("fc1.weight", lambda kernel: kernel.view(6, 6, 8).mT.flatten(1))(module)


def other_order_of_units(module):
    for path in ("fc2.weight", "fc2.bias"):
        weight(path, lambda tensor: tensor.roll(1, 0))(module)
    weight("fc3.weight", lambda kernel: kernel.roll(1, 1))(module)


def takes_channels_last(module):
    module.scale = lambda x: x.permute(0, 3, 1, 2) / 2


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("residual"), residual_model()
    model.save(folder / "model.keras")
    model.save_weights(folder / "only.weights.h5")
    model.export(folder / "saved", verbose=False)
    lite = tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved")).convert()
    (folder / "model.tflite").write_bytes(lite)
    frozen(traced(model, [(model.input.shape, "float32")]), folder / "frozen.pb")
    return folder


@pytest.fixture(params=["model.keras", "saved", "frozen.pb", "model.tflite"])
def source(request, sources):
    return sources / request.param


@pytest.fixture
def whole(sources):
    return sources / "model.keras"


RIGHT = [folded, bias_in_mean, flattens_channels_first, other_order_of_units, takes_channels_last]
MISTAKES = {
    "eps": (setting("bn3.eps", 1e-5), "bn3", "in", "eps=0.001"),
    "padding": (even_padding, "conv1", "in", "pads (0, 1, 0, 1), and the module pads 1 on every"),
    "mirror": (setting("conv3.padding_mode", "reflect"), "conv3", "in", "by reflecting"),
    "stride": (setting("conv1.stride", (1, 1)), "conv1", "in", "stride=2, and the module has st"),
    "transposed": (weight("fc2.weight", torch.t), "fc2", "in", "square weight is transposed"),
    "height": (weight("conv3.weight", lambda w: w.mT), "conv3", "in", "height and width"),
    "flipped": (weight("conv2.weight", lambda w: w.flip(2, 3)), "conv2", "in", "flipped"),
    "bias": (weight("fc3.bias", lambda bias: bias + 1), "fc3", "in", "bias differs"),
    "no bias": (setting("fc4.bias", None), "fc4", "in", "the module has none"),
    "unloaded": (lambda m: m.conv2.reset_parameters(), "conv2", "in", "weight differs"),
    "copy": (lambda m: m.fc2.load_state_dict(m.fc3.state_dict()), "fc2", "in", "another layer's"),
    "training": (lambda m: m.bn1.train(), "bn1", "in", "training mode"),
    "dropout": (lambda m: m.drop.train(), "fc2", "before", "dropout before it is in training"),
    "flatten": (setting("flatten", nn.Flatten()), "fc1", "before", "Flatten order"),
    "pooling": (setting("pool", nn.MaxPool2d(2)), "fc1", "before", "pooling differs"),
    "pool size": (setting("pool", nn.AvgPool2d(3)), "fc1", "before", "avg_pool2d(2)"),
    "activation": (setting("activate", nn.ReLU()), "fc2", "before", "activation differs"),
    "no activation": (setting("join", torch.add), "fc1", "before", "source does relu"),
    "no shortcut": (setting("join", lambda x, y: y.relu()), "fc1", "before", "source does add("),
    "no softmax": (setting("squash", nn.Identity()), "", "output", "source does softmax"),
    "no scale": (setting("scale", nn.Identity()), "conv1", "before", "input's scale"),
}
MISTAKES_OF_TFLITE = {
    # Its converter folds the scale into the first kernel, and that one's norm too.
    "no scale": ("bn1", "in", "No cause was shown"),
}


def test_a_right_twin_agrees(source):
    result = assert_agrees(source, twin(), pairs=7 if source.suffix == ".tflite" else 9)
    assert result.notices == []
    assert all(layer.agrees and layer.output_difference < 1e-5 for layer in result.layers)


@pytest.mark.parametrize("edit", RIGHT)
def test_so_does_one_that_computes_the_same_in_another_way(source, edit):
    assert_agrees(source, twin(edit))


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_placed_and_named(source, name):
    edit, *expected = MISTAKES[name]
    if source.suffix == ".tflite":
        expected = MISTAKES_OF_TFLITE.get(name, expected)
    assert_finds(source, twin(edit), tuple(expected))


@pytest.mark.parametrize("right", RIGHT)
@pytest.mark.parametrize("name", ["padding", "mirror", "pooling", "activation", "no softmax"])
def test_also_in_a_twin_that_computes_in_another_way(whole, right, name):
    edit, *expected = MISTAKES[name]
    assert_finds(whole, twin(right, edit), tuple(expected))


def test_a_dilation_is_named_with_the_padding_that_goes_with_it(source):
    expected = ("conv2", "in", "pads 2 on every side"), ("conv2", "in", "has dilation=2")
    assert_finds(source, twin(no_dilation), *expected)


def test_layers_that_have_changed_places_are_both_named(source):
    expected = ("fc2", "in", "another layer's weights"), ("fc3", "in", "another layer's weights")
    assert "third" in assert_finds(source, twin(swapped), *expected).first.cause


def test_one_mistake_does_not_hide_the_next(source):
    names = ["padding", "eps", "pooling", "transposed", "no softmax"]
    edits = [MISTAKES[name][0] for name in names]
    assert_finds(source, twin(*edits), *(MISTAKES[name][1:] for name in names))


@pytest.mark.parametrize("first", ["stride", "pool size"])
def test_nor_does_one_that_makes_the_module_raise(source, first):
    names = [first, "transposed"]
    edits = [MISTAKES[name][0] for name in names]
    result = assert_finds(source, twin(*edits), *(MISTAKES[name][1:] for name in names))
    assert result.largest is None


def test_nor_is_one_taken_for_harmless_because_the_next_was_mended(whole):
    def bias_of_wide_is_off(module):
        module.conv2.bias += 1

    edits = MISTAKES["training"][0], bias_of_wide_is_off, MISTAKES["mirror"][0]
    expected = MISTAKES["training"][1:], ("conv2", "in", "bias"), MISTAKES["mirror"][1:]
    assert_finds(whole, twin(*edits), *expected)


def test_a_mistake_before_a_layer_does_not_hide_one_in_it(whole):
    names = ["activation", "transposed"]
    edits = [MISTAKES[name][0] for name in names]
    assert_finds(whole, twin(*edits), *(MISTAKES[name][1:] for name in names))


def test_a_norm_that_was_folded_with_another_eps(whole):
    assert_finds(whole, twin(setting("bn1.eps", 1e-5), folded), ("conv1", "in", "eps=1e-05"))


def test_weights_for_the_other_flatten_order(whole):
    module = twin(flattens_channels_first)
    del module.flatten
    assert_finds(whole, module, ("fc1", "in", "Flatten order"))


def test_a_setting_that_differs_and_does_not_matter_is_no_cause(whole):
    edits = setting("bn1.eps", 1.0001e-3), weight("bn1.bias", lambda bias: bias + 1)
    assert "eps" not in str(assert_finds(whole, twin(*edits), ("bn1", "in", "bias differs")))


def test_a_module_that_was_never_loaded_differs_at_each_layer(whole):
    module = twin(lambda m: [one.reset_parameters() for one in m.children() if one is not m.drop])
    result = lightconv.compare(whole, module)
    assert (result.first.module, result.first.layer) == ("conv1", "stem")
    assert [layer.agrees for layer in result.layers] == [False] * 9


def test_a_mistake_that_the_softmax_hides_is_found(whole):
    result = assert_finds(whole, twin(weight("fc4.bias", lambda b: b + 1)), ("fc4", "in", "bias"))
    assert result.largest < 1e-6


def test_the_result_reads_as_a_report(whole):
    module = twin(even_padding, setting("bn1.eps", 1e-5), setting("bn3.eps", 1e-5))
    result = lightconv.compare(whole, module)
    first, second, last = str(result).split("\n")
    assert first.startswith("conv1: the inputs agree and the outputs differ by ")
    assert second.endswith("eps=0.001, and the module has eps=1e-05. The same at 'bn3'.")
    assert (
        last == f"The outputs differ by up to {result.largest:.2g}; 6 of 9 pairs of layers agree."
    )
    stem = result.layers[0]
    assert (stem.layer, stem.module, stem.agrees) == ("stem", "conv1", False)
    assert stem.input_difference < 1e-6
    assert stem.output_difference == pytest.approx(result.first.difference)


def test_the_largest_difference_is_that_from_keras(whole):
    images = np.random.default_rng(0).normal(size=(3, 10, 12, 3)).astype("float32")
    module = twin(even_padding)
    found = module(torch.from_numpy(images.copy()).movedim(-1, 1)).detach().numpy()
    expected = np.abs(found - residual_model()(images)).max()
    assert lightconv.compare(whole, module, inputs=images).largest == pytest.approx(expected, 1e-3)


def test_tolerances(whole):
    module = twin(setting("bn3.eps", 1e-5))
    assert lightconv.compare(whole, module, atol=0.01).agrees
    assert lightconv.compare(whole, module, rtol=0.01).agrees
    assert not lightconv.compare(whole, module, atol=1e-6).agrees
    with pytest.raises(lightconv.UsageError, match="`rtol` must be a number"):
        lightconv.compare(whole, module, rtol=-1)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_types(whole, dtype):
    assert lightconv.compare(whole, twin().to(dtype)).agrees
    assert lightconv.compare(whole, twin(even_padding).to(dtype)).first.module == "conv1"


def test_the_module_is_left_as_it_was(whole):
    module = twin().train()
    module.scale = lambda x: setattr(module, "last", x) or module.fc4.bias.data.add_(1)[0] * x
    before, attributes = copy.deepcopy(module.state_dict()), dict(vars(module))
    images, generator = torch.ones(2, 3, 10, 12), torch.get_rng_state()
    assert not lightconv.compare(whole, module, inputs=images).agrees
    torch.testing.assert_close(module.state_dict(), before, atol=0, rtol=0)
    assert vars(module) == attributes
    assert all(part.training and not part._forward_hooks for part in module.modules())
    assert torch.equal(torch.get_rng_state(), generator)
    assert all(parameter.grad is None for parameter in module.parameters())


@pytest.mark.parametrize("shape", [(5, 10, 12, 3), (5, 3, 10, 12)])
@pytest.mark.parametrize("edits", [[], [takes_channels_last]])
def test_inputs_are_taken_in_either_layout_and_are_not_changed(whole, shape, edits):
    images = torch.rand(shape)
    before = images.clone()
    for inputs in (images, [images.numpy()], {"image": images}):
        assert_agrees(whole, twin(*edits), inputs=inputs)
    assert torch.equal(images, before)


def test_a_part_of_the_network(whole):
    full = twin()
    module = Net(lambda m, x: m.b(m.a(x).tanh()).relu(), a=full.fc2, b=full.fc3)
    assert_agrees(whole, module, pairs=2, inputs="hidden", outputs="third")
    assert_agrees(whole, module, inputs={"hidden": torch.rand(3, 6)}, outputs=["third"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"inputs": torch.ones(2, 5)},
            r"takes 'image' as \[any, 10, 12, 3\], and was given \[2, 5",
        ),
        ({"inputs": [torch.ones(2)] * 2}, "takes 1 input .'image'., and was given 2"),
        ({"inputs": [object()]}, "must be an array of numbers"),
        ({"outputs": "score"}, "no layer of the model. Did you mean 'scores'"),
        ({"module": {}}, "must be a torch.nn.Module, not of type dict"),
        ({"module": nn.Linear(2, 2, device="meta")}, "'weight' has no values"),
        ({"module": nn.Module()}, "does not run on the source's inputs.*NotImplementedError"),
    ],
)
def test_wrong_usage(whole, settings, message):
    with pytest.raises(lightconv.LightconvError, match=message):
        lightconv.compare(whole, **{"module": twin(), **settings})


def test_a_module_that_raises_is_compared_up_to_there(whole):
    module = twin(setting("pool", lambda x: 1 / 0))
    result = assert_finds(whole, module, ("", "output", "raised after 'bn3': ZeroDivisionError"))
    assert (len(result.layers), result.largest) == (5, None)


def test_of_torchscript_only_the_outputs_are_seen(whole):
    example = torch.rand(2, 3, 10, 12)
    result = assert_agrees(whole, torch.jit.trace(twin(), example, check_trace=False), pairs=0)
    assert "No module was paired with the source's 'stem'" in result.notices[0]
    wrong = torch.jit.trace(twin(even_padding), example, check_trace=False)
    assert lightconv.compare(whole, wrong).agrees is False


def test_without_a_graph_only_the_weights_are_compared(sources):
    module = twin(lambda m: m.fc4.reset_parameters())
    result = lightconv.compare(sources / "only.weights.h5", module)
    assert (result.agrees, result.largest, result.first) == (None, None, None)
    assert "holds weights and no graph" in str(result)
    assert "the values of 20 of its 22 tensors" in str(result)
    assert "Its own 'fc4.weight', 'fc4.bias' were not found in the source" in str(result)


def test_the_command(whole, tmp_path):
    lightconv.port(whole, tmp_path / "net")
    (tmp_path / "mine.py").write_text(
        "from net.model import load\nprint('loading')\nwrong = load()\nwrong.stem_norm.eps = 1e-5\n"
    )
    np.savez(tmp_path / "images.npz", image=np.ones((1, 10, 12, 3)))

    def run(name, *flags):
        words = [sys.executable, "-m", "lightconv", "compare", whole, f"{tmp_path}/mine.py:{name}"]
        return subprocess.run([*words, *flags], capture_output=True, text=True, check=False)

    right = run("load", "--inputs", tmp_path / "images.npz")
    assert (right.returncode, right.stderr) == (0, "loading\n")
    assert right.stdout == "The outputs agree to 0, and 9 of 9 pairs of layers agree.\n"
    wrong = run("wrong", "--json")
    result = json.loads(wrong.stdout)
    assert (wrong.returncode, result["agrees"], len(result["layers"])) == (1, False, 9)
    assert result["first"]["module"] == result["first"]["layer"] == "stem_norm"


def filled_by_a_draft(source, module, folder, **settings):
    recipe = folder / "recipe.toml"
    lightconv.draft(source, recipe, like=twin(), force=True)
    settings |= {"recipe": recipe, "allow_doubts": True, "like": module}
    lightconv.convert(source, folder / "out.safetensors", force=True, **settings)
    return lightconv.load(source, **settings)


@pytest.mark.filterwarnings("ignore")
def test_a_live_module_as_like_must_have_the_source_s_settings(source, tmp_path):
    assert filled_by_a_draft(source, twin(), tmp_path)
    wrong = twin(no_dilation, MISTAKES["stride"][0], MISTAKES["eps"][0])
    with pytest.raises(lightconv.PlanError) as refusal:
        filled_by_a_draft(source, wrong, tmp_path)
    assert "'conv1': stride=1, and the source has stride=2" in str(refusal.value)
    assert "'conv2': dilation=1, and the source has dilation=2" in str(refusal.value)
    has_norms = source.suffix != ".tflite"
    assert refusal.value.problems == {"settings": ["conv1", "conv2", *["bn3"] * has_norms]}
    assert filled_by_a_draft(source, wrong, tmp_path, check_settings=False)


# Other kinds of layer.


def filled_cell(module, layer, suffix="_l0", order=None):
    kernel, recurrent, bias = tensors(layer)
    biases = bias if bias.ndim == 2 else (bias, torch.zeros_like(bias))
    order = order or ([1, 0, 2] if isinstance(module, nn.GRU) else [0, 1, 2, 3])
    names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    state = {
        name + suffix: torch.cat([tensor.chunk(len(order))[at] for at in order])
        for name, tensor in zip(names, [kernel.T, recurrent.T, *biases], strict=True)
    }
    module.load_state_dict(state, strict=False)
    return module


def text_model(*cells, mask_zero=False):
    start = [keras.Input((7,)), layers.Embedding(11, 5, mask_zero=mask_zero)]
    return keras.Sequential([*start, *cells, layers.Dense(3)])


def text_twin(model, cell):
    table, head = (
        filled(nn.Embedding(11, 5), model.layers[0]),
        filled(nn.Linear(4, 3), model.layers[-1]),
    )
    return Net(lambda m, x: m.head(m.cell(m.table(x))[0][:, -1]), table=table, cell=cell, head=head)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, None),
        ({"order": [0, 1, 2]}, "gate order differs"),
        ({"batch_first": False}, "batch_first=True, and the module has batch_first=False"),
        ({"recurrent_activation": "hard_sigmoid"}, "gate=hardsigmoid, and the module has gate=sig"),
        ({"mask_zero": True}, "skips the steps that a mask hides"),
    ],
)
def test_a_cell(tmp_path, settings, words):
    gru = layers.GRU(4, recurrent_activation=settings.get("recurrent_activation", "sigmoid"))
    model = text_model(gru, mask_zero="mask_zero" in settings)
    source = saved(model, tmp_path / "model.keras")
    cell = nn.GRU(5, 4, batch_first=settings.get("batch_first", True))
    module = text_twin(model, filled_cell(cell, gru, order=settings.get("order")))
    if words:
        assert_finds(source, module, ("cell", "in", words))
    else:
        assert_agrees(source, module, pairs=3)


def test_a_module_that_takes_its_steps_first(tmp_path):
    model = keras.Sequential([keras.Input((7, 5)), layers.LSTM(4)])
    source = saved(model, tmp_path / "model.keras")
    cell = filled_cell(nn.LSTM(5, 4), model.layers[0])
    module = Net(lambda m, x: m.cell(x)[0][-1], cell=cell)
    assert_agrees(source, module, pairs=1, inputs=torch.randn(7, 3, 5))


def test_one_module_for_a_stack_of_cells(tmp_path):
    model = text_model(layers.LSTM(4, return_sequences=True), layers.LSTM(4, name="upper"))
    source = saved(model, tmp_path / "model.keras")
    cell = filled_cell(nn.LSTM(5, 4, 2, batch_first=True), model.layers[1])
    assert_agrees(source, text_twin(model, filled_cell(cell, model.layers[2], "_l1")), pairs=4)
    filled_cell(cell, model.layers[2], "_l1", order=[0, 2, 1, 3])
    result = assert_finds(source, text_twin(model, cell), ("cell", "in", "(0, 2, 1, 3)"))
    assert result.first.layer == "upper"


def test_a_wrong_first_state(tmp_path):
    steps, start = keras.Input((3, 5)), keras.Input((4,))
    gru = layers.GRU(4)
    model = keras.Model([steps, start], gru(steps, initial_state=layers.ReLU()(start)))
    source, cell = saved(model, tmp_path / "model.keras"), nn.GRU(5, 4, batch_first=True)
    module = Net(lambda m, x, h: m.cell(x, h[None])[0][:, -1], cell=filled_cell(cell, gru))
    assert_finds(source, module, ("cell", "before", "source does relu"))


def test_a_mistake_is_named_once_though_a_shortcut_carries_it_on(tmp_path):
    start = keras.Input((4,))
    dense = [layers.Dense(4) for _ in range(3)]
    x = layers.ReLU()(start)
    x = layers.Rescaling(2)(x) + dense[0](x)
    source = saved(keras.Model(start, dense[2](x + dense[1](x))), tmp_path / "model.keras")
    parts = {key: filled(nn.Linear(4, 4), layer) for key, layer in zip("abc", dense, strict=True)}

    def forward(m, x):
        x = 2 * x + m.a(x)
        return m.c(x + m.b(x))

    assert_finds(source, Net(forward, **parts), ("a", "before", "source does relu"))


def test_an_activation_in_place_that_spoils_a_shortcut(tmp_path):
    start, dense = keras.Input((4,)), [layers.Dense(4) for _ in range(3)]
    x = dense[0](start)
    model = keras.Model(start, dense[2](x + dense[1](layers.ReLU()(x))))
    source = saved(model, tmp_path / "model.keras")
    parts = {key: filled(nn.Linear(4, 4), layer) for key, layer in zip("abc", dense, strict=True)}

    def forward(m, x):
        x = m.a(x)
        return m.c(m.b(F.relu(x, inplace=True)) + x)

    words = "there, and the module reads the input of"
    assert_finds(source, Net(forward, **parts), ("c", "before", words))


def test_a_cell_that_the_module_calls_step_by_step(tmp_path):
    model = text_model(layers.LSTM(4))
    source = saved(model, tmp_path / "model.keras")
    module = text_twin(model, filled_cell(nn.LSTMCell(5, 4), model.layers[1], ""))

    def stepwise(m, x, state=None):
        for step in m.table(x).unbind(1):
            state = m.cell(step, state)
        return m.head(state[0])

    module.function = stepwise
    assert "paired with 'cell'" in str(assert_agrees(source, module, pairs=2))


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    steps = keras.Input((5, 8))
    x = layers.LayerNormalization(epsilon=1e-2, name="norm")(steps)
    x = steps + layers.MultiHeadAttention(2, 4, name="attention")(x, x)
    model = keras.Model(steps, layers.Dense(3, name="head")(keras.activations.gelu(x)))
    return model, saved(model, tmp_path_factory.mktemp("transformer") / "model.keras")


def transformer_twin(model, form, order=(0, 1, 2), eps=1e-2, heads=2, approximate="none"):
    stored = tensors(model.get_layer("attention"))
    kernels, biases = (
        [one.reshape(8, 8).T for one in stored[::2]],
        [b.flatten() for b in stored[1::2]],
    )
    joined = {"weight": torch.cat([kernels[at] for at in order])}
    joined["bias"] = torch.cat([biases[at] for at in order])
    last = {"weight": kernels[3], "bias": biases[3]}
    parts = {"norm": filled(nn.LayerNorm(8, eps), model.get_layer("norm"))}
    parts["head"] = filled(nn.Linear(8, 3), model.get_layer("head"))
    if form == "module":
        parts["attention"] = nn.MultiheadAttention(8, heads, batch_first=True)
        state = {f"in_proj_{leaf}": tensor for leaf, tensor in joined.items()}
        parts["attention"].load_state_dict(state | {f"out_proj.{k}": v for k, v in last.items()})
    else:
        parts |= {"qkv": nn.Linear(8, 24), "out": nn.Linear(8, 8)}
        parts["qkv"].load_state_dict(joined)
        parts["out"].load_state_dict(last)

    def forward(m, steps):
        x = m.norm(steps)
        if form == "module":
            x, _ = m.attention(x, x, x)
        else:
            q, k, v = m.qkv(x).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
            x = m.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return m.head(F.gelu(steps + x, approximate=approximate))

    return Net(forward, **parts)


@pytest.mark.parametrize("form", ["module", "fused"])
def test_attention(transformer, form):
    model, source = transformer
    first, last = ("attention", "attention") if form == "module" else ("qkv", "out")
    assert_agrees(source, transformer_twin(model, form), pairs=6)
    assert_finds(source, transformer_twin(model, form, eps=1e-5), ("norm", "in", "eps=0.01"))
    assert_finds(source, transformer_twin(model, form, order=(1, 0, 2)), (first, "before", "swap"))
    assert_finds(source, transformer_twin(model, form, heads=4), (last, "before", "source does"))
    wrong = transformer_twin(model, form, approximate="tanh")
    assert_finds(source, wrong, ("head", "before", "gelu(approximate='tanh')"))


def test_a_norm_that_is_spelt_out(transformer):
    class Norm(nn.LayerNorm):
        def forward(self, x):
            centred = x - x.mean(-1, keepdim=True)
            return self.weight * (centred / (x.var(-1, False, True) + self.eps).sqrt()) + self.bias

    model, source = transformer
    module = transformer_twin(model, "fused")
    module.norm = filled(Norm(8, 1e-2), model.get_layer("norm"))
    assert_agrees(source, module, pairs=6)
    module.norm.eps = 1e-5
    result = lightconv.compare(source, module)
    assert {one.module for one in result.divergences} == {"norm"}
    assert "add(1e-05)" in str(result)


def test_a_layer_that_runs_twice(tmp_path):
    inputs = [keras.Input((4,)), keras.Input((4,))]
    shared, head = layers.Dense(4, activation="tanh"), layers.Dense(2)
    model = keras.Model(inputs, head(layers.Concatenate()([shared(one) for one in inputs])))
    source = saved(model, tmp_path / "model.keras")
    parts = {"a": filled(nn.Linear(4, 4), shared), "b": filled(nn.Linear(8, 2), head)}

    def second_first(m, x, y):
        y, x = m.a(y).tanh(), m.a(x).tanh()
        return m.b(torch.cat([x, y], 1))

    def as_one_batch(m, x, y):
        return m.b(torch.cat(m.a(torch.cat([x, y])).tanh().chunk(2), 1))

    def into_a_buffer(m, x, y):
        joined = x.new_zeros(len(x), 8)
        joined[:, :4] = m.a(x)
        joined[:, 4:].add_(m.a(y))
        return m.b(joined.tanh_())

    def one_without_tanh(m, x, y):
        return m.b(torch.cat([m.a(x).tanh(), m.a(y)], 1))

    assert_agrees(source, Net(second_first, **parts), pairs=3)
    assert_agrees(source, Net(into_a_buffer, **parts), pairs=3)
    assert_agrees(source, Net(as_one_batch, **parts))
    assert_finds(source, Net(one_without_tanh, **parts), ("b", "before", "source does tanh"))


def test_weights_that_functions_use(tmp_path):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(4, "relu"), layers.Dense(2)])
    source = saved(model, tmp_path / "model.keras")
    w, b = map(nn.Parameter, tensors(model.layers[0]))
    head = nn.utils.parametrizations.weight_norm(filled(nn.Linear(4, 2), model.layers[1]))
    assert_agrees(source, Net(lambda m, x: m.head((x @ m.w + m.b).relu()), w=w, b=b, head=head), 2)
    wrong = Net(lambda m, x: m.head((x @ m.w.T + m.b).relu()), w=w, b=b, head=head)
    assert_finds(source, wrong, ("w", "in", "transposed"))


def test_axes_whose_sizes_are_equal(tmp_path):
    convs = [layers.Conv2D(4, 3, padding="same") for _ in range(2)]
    source = saved(keras.Sequential([keras.Input((4, 4, 4)), *convs]), tmp_path / "model.keras")
    a, b = (filled(nn.Conv2d(4, 4, 3, padding=1), conv) for conv in convs)
    moved = Net(lambda m, x: m.b(m.a(x).movedim(1, -1)), a=a, b=b)
    assert_finds(source, moved, ("b", "before", "order of the axes"))
    a.bias.data += 1
    for place in (1, -1):
        module = Net(lambda m, x: m.b(m.a(x.movedim(place, 1))), a=a, b=b)  # noqa: B023
        assert_finds(source, module, ("a", "in", "bias differs"))


def test_a_stateful_layer_has_no_state_afterwards(tmp_path):
    model = keras.Sequential([keras.Input((3, 2), batch_size=2), layers.LSTM(2, stateful=True)])
    source = saved(model, tmp_path / "model.keras")
    module = ported(source)
    assert_agrees(source, module, pairs=1)
    assert next(module.children()).state is None


def test_outputs_that_are_indexes_and_constants(tmp_path):
    def function(x):
        return [*tf.math.top_k(x, 2), tf.argmax(x, -1), tf.constant(np.arange(40.0))]

    ends = frozen(traced(function, [((None, 5), "float32")]), tmp_path / "graph.pb")
    assert_agrees(tmp_path / "graph.pb", ported(tmp_path / "graph.pb", **ends), **ends)


def test_a_mean_that_counts_the_padding(tmp_path):
    pools = [layers.AveragePooling2D(3, 1, "same", name=name) for name in ("first", "second")]
    convs = [layers.Conv2D(2, 1) for _ in pools]
    model = keras.Sequential([keras.Input((4, 4, 2)), pools[0], convs[0], pools[1], convs[1]])
    source = saved(model, tmp_path / "model.keras")
    first, second = (filled(nn.Conv2d(2, 2, 1), conv) for conv in convs)
    module = nn.Sequential(nn.AvgPool2d(3, 1, 1), first, nn.AvgPool2d(3, 1, 1), second)
    words = "count_include_pad=False) in '{}', and the module does avg_pool2d(3, padding=1)."
    expected = ("1", "before", words.format("first")), ("3", "before", words.format("second"))
    assert "The same at '3'." in str(assert_finds(source, module, *expected))


@pytest.mark.filterwarnings("ignore")
def test_keras_s_resnet50_beside_timm_s(tmp_path):
    """The one strides in the first convolution of a block, and the other in the second."""
    source, recipe = tmp_path / "model.keras", tmp_path / "recipe.toml"
    saved(keras.applications.ResNet50(weights=None, input_shape=(64, 64, 3)), source)
    module = timm_model("resnet50").eval()
    lightconv.draft(source, recipe, like=module)
    settings = {"recipe": recipe, "allow_doubts": True, "like": module, "framework": "pt"}
    with pytest.raises(lightconv.PlanError, match="contradicts 6 layers"):
        lightconv.load(source, **settings)
    module.load_state_dict(lightconv.load(source, check_settings=False, **settings), strict=False)
    strides = [(f"layer{stage}.0.conv{at}", "in", "stride") for stage in "234" for at in "12"]
    assert_finds(source, module, *strides, ("", "output", "softmax"))


def test_a_transposed_convolution_that_is_shifted(tmp_path):
    up = layers.Conv2DTranspose(2, 3, strides=2, padding="same")
    source = saved(keras.Sequential([keras.Input((None, None, 3)), up]), tmp_path / "model.keras")
    right = filled(nn.ConvTranspose2d(3, 2, 3, 2), up)
    assert_agrees(source, Net(lambda m, x: m.up(x)[..., :-1, :-1], up=right), pairs=1)
    wrong = Net(lambda m, x: m.up(x), up=filled(nn.ConvTranspose2d(3, 2, 3, 2, 1, 1), up))
    words = "the source cuts (0, 1, 0, 1) off its result, and the module (1, 0, 1, 0)"
    assert_finds(source, wrong, ("up", "in", words))


def test_outputs_by_key_and_in_other_numbers(tmp_path):
    x = keras.Input((4,))
    heads = [layers.Dense(2, name=name) for name in ("age", "mood")]
    source = saved(keras.Model(x, [head(x) for head in heads]), tmp_path / "model.keras")
    parts = {key: filled(nn.Linear(4, 2), head) for key, head in zip("ab", heads, strict=True)}
    assert_agrees(source, Net(lambda m, x: {"mood": m.b(x), "age": m.a(x)}, **parts))
    assert_agrees(source, Net(lambda m, x: (x, m.a(x), [m.b(x), None]), **parts))
    assert_finds(source, Net(lambda m, x: m.b(x), **parts), ("", "output", "does not return it"))
    expected = ("b", "in", "those of 'mood', in the place of 'age'"), ("a", "in", "another layer")
    assert_finds(source, Net(lambda m, x: (m.b(x), m.a(x)), **parts), *expected)


def test_the_layers_around_one_that_has_no_twin_are_compared(tmp_path):
    custom = layers.Lambda(lambda x: x * x, name="square")
    convs = [layers.Conv2D(4, 3), layers.Conv2D(2, 3, strides=2)]
    model = keras.Sequential([keras.Input((9, 9, 3)), convs[0], custom, convs[1]])
    source = saved(model, tmp_path / "model.keras")
    first, last = filled(nn.Conv2d(3, 4, 3), convs[0]), filled(nn.Conv2d(4, 2, 3, 2), convs[1])
    module = Net(lambda m, x: m.last(m.first(x).square()), first=first, last=last)
    result = lightconv.compare(source, module)
    assert (result.agrees, result.first, result.largest) == (None, None, None)
    assert [layer.agrees for layer in result.layers] == [True, True]
    assert "'square' (Lambda)" in result.notices[0]
    last.stride = (1, 1)
    assert_finds(source, module, ("last", "in", "stride=2"))


def test_a_mistake_that_dead_units_hide_is_found(tmp_path):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(3, "relu"), layers.Dense(2)])
    randomise(model).layers[0].bias.assign([-100, 0, 0])
    model.save(tmp_path / "model.keras")
    sizes = zip([(4, 3), (3, 2)], model.layers, strict=True)
    first, last = (filled(nn.Linear(*size), layer) for size, layer in sizes)
    first.bias.data[0] = -50
    module = nn.Sequential(first, nn.ReLU(), last)
    assert assert_finds(tmp_path / "model.keras", module, ("0", "in", "bias")).largest < 1e-6


def test_rounding_that_a_deep_network_amplifies_is_no_mistake(tmp_path):
    dense = [layers.Dense(32, "tanh", use_bias=False) for _ in range(60)]
    model = randomise(keras.Sequential([keras.Input((32,)), *dense]))
    for layer in dense:
        layer.kernel.assign(layer.kernel * 4)
    model.save(tmp_path / "model.keras")
    parts = [part for one in dense for part in (filled(nn.Linear(32, 32, False), one), nn.Tanh())]
    result = lightconv.compare(tmp_path / "model.keras", nn.Sequential(*parts).double())
    assert result.largest > 0.01
    assert (result.agrees, len(result.layers)) == (True, 60)


def test_small_differences_that_add_up_are_a_mistake(tmp_path):
    dense = [layers.Dense(4, use_bias=False, kernel_initializer="orthogonal") for _ in range(40)]
    keras.Sequential([keras.Input((4,)), *dense]).save(tmp_path / "model.keras")
    module = nn.Sequential(*(filled(nn.Linear(4, 4, False), layer) for layer in dense))
    for part in module:
        part.weight.data *= 1 + 1.5e-5
    assert_finds(tmp_path / "model.keras", module, ("", "output", "add up"))


def test_it_runs_the_module_once_and_holds_few_activations(tmp_path):
    convs = [layers.Conv2D(4, 3, padding="same", activation="relu") for _ in range(30)]
    source = saved(keras.Sequential([keras.Input((48, 48, 4)), *convs]), tmp_path / "model.keras")
    lightconv.port(source, tmp_path / "net", channels_first=True)
    module, calls = imported(tmp_path / "net").load(), []
    module.register_forward_hook(lambda *_: calls.append(1))
    for is_right in (True, False):
        with torch.profiler.profile(profile_memory=True) as profile:
            assert lightconv.compare(source, module).agrees is is_right
        events = profile.profiler.kineto_results.events()
        sizes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
        convolutions = sum(event.name() == "aten::conv2d" for event in events)
        assert 2 < np.cumsum(sizes).max() / (2 * 48 * 48 * 4 * 4) < 25
        if is_right:
            assert (len(calls), convolutions) == (1, 3 * 30)
        [*module.parameters()][-1].data += 1
