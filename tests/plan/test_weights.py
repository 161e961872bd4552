"""The `weights` recipe and --ema."""

import numpy as np
import pytest
from support import formats, graphs
from support.arrays import assert_same, filled, values
from support.formats import SUFFIX, node

EMA = "/ExponentialMovingAverage"


def test_name_based_state(checkpoint, convert):
    weights = {
        "a/w": (2, 3),
        "WSM": (),
        "WSM_1": (),
        "lone/Adam": 2,
        "a/w/opt": (2, 3),
        "a/w/Momentum": 5,
    }
    weights |= {"x/global_step": 3, "bn_momentum": (), "model/decay": (), "only" + EMA: 2}
    slots = [
        "a/w/Adam",
        "a/w/Adam_1",
        "train/a/w/RMSProp_1",
        "a/w/adam_v",
        "a/w" + EMA,
        "a/w_slot_v",
        "a/w_momentum",
        "training/Ftrl/a/w/linear",
    ]
    scalars = [
        "global_step",
        "tower/beta1_power_1",
        "good_steps",
        "training/Ftrl/decay",
        "training/Ftrl/iter",
    ]
    state = dict.fromkeys(slots, (2, 3)) | dict.fromkeys(scalars, ()) | {"a/w_slot_vr": 2}
    assert_same(convert(checkpoint(filled(weights | state)), recipe="weights"), filled(weights))


def test_object_based_state(checkpoint, convert):
    weights = {
        "m/opt/_trainable_variables/0": (2, 2),
        "m/opt/_trainable_variables/1": (),
        "m/temperature": (),
    }
    weights |= {"optimizer/w": 2, "net/_variables/0": 2, "net/iter": (), "m/k": 2}
    state = {
        "m/opt/_iterations": (),
        "m/opt/_learning_rate": (),
        "m/opt/_variables/2": (2, 2),
        "save_counter": (),
    }
    state |= {
        "m/k/.OPTIMIZER_SLOT/o/m": 2,
        "o/iter": (),
        "o/decay": (),
        "o/beta_1": (),
        "keras_api/metrics/0/total": (),
    }
    tensors = filled(weights | state) | {"m/drop/state": values(2, "u4"), "m/ids": values(2, "u4")}
    graph = formats.object_graph(
        {"m/drop/state": ["seed_generator/seed_generator_state", "m/drop/state"]}
    )
    source = checkpoint({name + SUFFIX: array for name, array in tensors.items()} | graph)
    assert_same(convert(source, recipe="weights"), filled(weights) | {"m/ids": tensors["m/ids"]})


AVERAGED = filled({"w": 2, "w" + EMA: 2, "w/RMSProp": 2, "bn/moving_mean": 2}) | {
    "global_step": np.int64(9)
}


def test_ema_takes_each_shadow(checkpoint, convert):
    expected = {"w": AVERAGED["w" + EMA], "bn/moving_mean": AVERAGED["bn/moving_mean"]}
    assert_same(convert(checkpoint(AVERAGED), recipe="weights", ema=True), expected)
    assert "keep their own values: 'bn/moving_mean'" in convert.notices
    assert [one.sources for one in convert.report.tensors if one.target == "w"] == [("w" + EMA,)]
    assert sorted(one.source for one in convert.report.dropped) == ["global_step", "w", "w/RMSProp"]


def test_ema_comes_before_filters_and_works_with_raw(checkpoint, convert):
    assert_same(convert(checkpoint(AVERAGED), ema=True, include="w"), {"w": AVERAGED["w" + EMA]})
    assert sorted(convert(checkpoint(AVERAGED), ema=True)) == [
        "bn/moving_mean",
        "global_step",
        "w",
        "w/RMSProp",
    ]


def test_ema_never_mixes_two_sets(checkpoint, refused, convert):
    source = checkpoint(AVERAGED | filled({"head": 2}))
    assert "without an EMA shadow:\n  head" in refused(source, "--ema")
    assert "head" not in convert(source, ema=True, exclude="head")


def test_ema_needs_shadows(checkpoint, refused):
    assert "no ExponentialMovingAverage shadows" in refused(checkpoint(filled({"w": 2})), "--ema")


@pytest.mark.parametrize("ema", [False, True])
def test_a_shadow_is_not_taken_for_that_of_a_shorter_name(checkpoint, convert, ema):
    tensors = filled({"bias": 2, "bias" + EMA: 2, "head/bias" + EMA: 2, "v": 2, "tower/v" + EMA: 2})
    sources = {"bias": "bias", "v": "v", "head/bias" + EMA: "head/bias" + EMA}
    if ema:
        sources = {"bias": "bias" + EMA, "v": "tower/v" + EMA, "head/bias": "head/bias" + EMA}
    found = convert(checkpoint(tensors), recipe="weights", ema=ema)
    assert_same(found, {target: tensors[source] for target, source in sources.items()})


@pytest.mark.parametrize(
    "state",
    [
        {"w/adafactor_vr": 2, "w/adafactor_vc": 3, "w/adafactor_v": (2, 3)},
        {"loss_scale": (), "bad_steps": (), "w/accum": (2, 3)},
        {"SGD/iter": (), "SGD/decay": (), "SGD/learning_rate": (), "SGD/momentum": ()},
        {"w/w/biased": (2, 3), "w/w/local_step": ()},
        {"optimizer/beta1_power" + SUFFIX: ()},
        {"w/Yogi": (2, 3), "train/w/Yogi_1": (2, 3)},
        {"training/Adam/Variable": (2, 3), "training_1/RMSprop/accumulator_0": 1},
        {"Ranger/iterations": (), "Ranger/lr": (), "training/Ranger/m_0": (2, 3)},
        {"Training_step": (), "Global_Step": (), "val_acc": (), "Accuracy/Mean/moving_avg": ()},
    ],
)
def test_state_of_other_optimizers_and_averages(checkpoint, convert, state):
    weights = filled({"w": (2, 3)})
    assert_same(convert(checkpoint(weights | filled(state)), recipe="weights"), weights)


def test_a_layer_that_counts_its_steps_is_no_optimizer(checkpoint, convert):
    weights = filled({"layer/_iterations": (), "layer/temperature": ()})
    source = checkpoint({name + SUFFIX: array for name, array in weights.items()})
    assert_same(convert(source, recipe="weights"), weights)


@pytest.mark.parametrize(
    "shapes",
    [
        {"a": 2, "a/Gain": 2, "b/Gain": 2},
        {"a": 2, "b": 2, "a/Variable": 2, "b/Variable": 2},
        {"a": 2, "b": 2, "a/mask": 2, "b/mask": 2},
        {"unrolled/iterations": (), "unrolled/learning_rate": (), "training/Net/w": 2},
        {"norm/moving_avg": (), "step": ()},
    ],
)
def test_weights_that_are_named_much_like_state(checkpoint, convert, shapes):
    assert_same(convert(checkpoint(filled(shapes)), recipe="weights"), filled(shapes))


def test_a_graph_tells_state_whatever_it_is_called(tmp_path, checkpoint, convert):
    weights = filled({"w": 2, "w/mask": 2, "gain": (), "unused": (), "rnn/Variable_1": (1, 2)})
    weights |= filled({"rnn/cell/recurrent_kernel": (2, 2)})
    state = filled({"w/opt": 2, "rate": (), "rnn/Variable": (1, 2)}) | {"Variable": np.int32(7)}
    nodes = [
        *graphs.variables(weights | state),
        node("masked", "Mul", "w/read", "w/mask/read"),
        node("result", "Mul", "masked", "gain/read"),
        node("slope", "Neg", "gain/read"),
        node("decayed", "Pow", "rate/read", "Variable/read"),
        node("update", "ApplyMomentum", "w", "w/opt", "decayed", "slope"),
        node("count", "AssignAdd", "Variable"),
        node("rnn/keep", "Assign", "rnn/Variable", "masked"),
        node("save/Assign_3", "Assign", "rnn/Variable_1", "save/RestoreV2"),
    ]
    (tmp_path / "ckpt.meta").write_bytes(graphs.meta_graph(nodes))
    assert_same(convert(checkpoint(weights | state), recipe="weights"), weights)


@pytest.fixture
def objects(checkpoint):
    """Write variables, given by their keys with their full names and values."""

    def write(variables):
        graph = formats.object_graph({key: [name, key] for key, (name, _) in variables.items()})
        return checkpoint({key + SUFFIX: array for key, (_, array) in variables.items()} | graph)

    return write


def test_an_object_graph_tells_states_metrics_and_counters(objects, convert):
    matrix, number = values((2, 2)), values(())
    weights = {
        "variables/0": ("lstm/cell/recurrent_kernel", matrix),
        "variables/1": ("lstm/Variable", matrix),
        "mine/states/0": ("mine/Variable", matrix),
        "norm/count": ("norm/count", number),
        "norm/mean": ("norm/mean", number),
    }
    state = {
        "_all_variables/0": ("lstm/Variable_1", matrix),
        "layer-1/keras_api/states/0": ("custom/Variable", matrix),
        "variables/2": ("gru/rnn_state", matrix),
        "tracker/total": ("total", number),
        "tracker/count": ("count", number),
        "train_step": ("Variable", np.int64(3)),
    }
    assert sorted(convert(objects(weights | state), recipe="weights")) == sorted(weights)


def test_what_an_export_holds_twice_is_written_once(objects, convert):
    kernel, zeros = values((2, 3)), np.zeros(3, "f4")
    variables = {
        "variables/0": ("fc/kernel", kernel),
        "variables/1": ("fc/bias", zeros),
        "_all_variables/0": ("fc/bias", zeros),
        "_all_variables/1": ("fc/kernel", kernel),
        "_all_variables/2": ("other/bias", zeros),
    }
    expected = {"fc.weight": kernel.T, "fc.bias": zeros, "other.bias": zeros}
    assert_same(convert(objects(variables), recipe="torch"), expected)
    variables["_all_variables/1"] = ("fc/kernel", -kernel)
    assert "_all_variables/1" in convert(objects(variables), recipe="weights")
