"""A live module as `like`. Things with its attributes stand in for PyTorch's."""

from types import SimpleNamespace

import pytest
from support import keras_files
from support.keras_files import layer, model

import lightconv

LAYERS = [
    layer("InputLayer", "image", batch_input_shape=[None, 9, 9, 4], dtype="float32"),
    layer(
        "Conv2D", "conv", filters=4, kernel_size=[3, 1], strides=[2, 1], groups=2, use_bias=False
    ),
    layer("SeparableConv2D", "pair", filters=4, kernel_size=[3, 3], strides=[2, 2], use_bias=False),
    layer("LayerNormalization", "norm", epsilon=1.001e-5, axis=[3], center=False),
]
VARIABLES = {
    "conv": {"conv/kernel:0": (3, 1, 2, 4)},
    "pair": {"pair/depthwise_kernel:0": (3, 3, 4, 1), "pair/pointwise_kernel:0": (1, 1, 4, 4)},
    "norm": {"norm/gamma:0": (4,)},
}


def conv(kernel_size, stride, groups):
    return {"kernel_size": kernel_size, "stride": stride, "dilation": (1, 1), "groups": groups}


RIGHT = {
    "conv": conv((3, 1), (2, 1), 2),
    "pair.depthwise": conv((3, 3), (2, 2), 4),
    "pair.pointwise": conv((1, 1), (1, 1), 1),
    "norm": {"eps": 1e-5},
}


@pytest.fixture
def load(tmp_path):
    source = keras_files.legacy(tmp_path / "model.h5", VARIABLES, model("net", *LAYERS))

    def run(changes, **settings):
        modules = [
            (name, SimpleNamespace(**own | changes.get(name, {}))) for name, own in RIGHT.items()
        ]
        state = lightconv.load(source, recipe="torch")
        like = SimpleNamespace(state_dict=lambda: state, named_modules=lambda: modules)
        return lightconv.load(source, recipe="torch", like=like, **settings)

    return run


pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("changes", [{}, {"conv": {"dilation": (1, 3)}}, {"norm": {"eps": None}}])
def test_settings_that_compute_the_same_load(load, changes):
    assert len(load(changes)) == 4


@pytest.mark.parametrize(
    ("name", "setting", "line"),
    [
        ("norm", {"eps": 1e-6}, "eps=1e-06, and the source has eps=1.001e-05"),
        ("norm", {"variance_epsilon": 0.1}, "variance_epsilon=0.1, and the source has"),
        ("conv", {"stride": (1, 1)}, "stride=1, and the source has stride=2"),
        ("conv", {"stride": (2, 2)}, "stride=2, and the source has stride=(2, 1)"),
        ("conv", {"dilation": (2, 2)}, "dilation=2, and the source has dilation=1"),
        ("conv", {"groups": 1}, "groups=1, and the source has groups=2"),
        ("pair.depthwise", {"stride": (1, 2)}, "stride=(1, 2), and the source has stride=2"),
    ],
)
def test_a_contradiction_is_refused_unless_that_is_turned_off(load, name, setting, line):
    with pytest.raises(lightconv.PlanError, match="check_settings=False") as refusal:
        load({name: setting})
    assert f"'{name}': {line}" in str(refusal.value)
    assert refusal.value.problems == {"settings": [name]}
    assert len(load({name: setting}, check_settings=False)) == 4


def test_all_are_listed_at_once(load):
    with pytest.raises(lightconv.PlanError, match="contradicts 2 layers") as refusal:
        load({"conv": {"groups": 1, "stride": (1, 1)}, "norm": {"eps": 1e-3}})
    assert refusal.value.problems == {"settings": ["conv", "norm"]}
