"""A PyTorch training checkpoint becomes the state dict that its model loads."""

import json

import numpy as np
import pytest
from support import formats, torch_files
from support.arrays import assert_same, filled, load, values
from support.torch_files import Call

import lightconv

MODEL = filled({"fc.weight": (3, 4), "fc.bias": 3, "blocks.0.norm.weight": 3})
AVERAGED = {name: array + 1 for name, array in MODEL.items()}
OPTIMIZER = {"state": {0: {"exp_avg": values((3, 4))}}, "param_groups": [{"lr": 0.1}]}
NUMBER = values(())


def within(start, tensors=MODEL):
    return {start + name: array for name, array in tensors.items()}


def squeezed(separator, tensors=AVERAGED):
    return {name.replace(".", separator): array for name, array in tensors.items()}


@pytest.fixture
def save(tmp_path):
    return lambda value: torch_files.zipped(tmp_path / "last.ckpt", value)


WRAPPED = {
    "Lightning": {
        "state_dict": MODEL,
        "optimizer_states": [OPTIMIZER],
        "callbacks": {"ModelCheckpoint{'monitor': 'a/b'}": {"kth_value": NUMBER}},
        "hyper_parameters": {"class_weights": values(3), "net": Call("my.Net", (values(2),))},
    },
    "the tutorial": {"model_state_dict": MODEL, "optimizer_state_dict": OPTIMIZER, "loss": NUMBER},
    "DataParallel": within("module."),
    "torch.compile": within("_orig_mod."),
    "both, in a wrapper": {"net": within("_orig_mod.module."), "best_acc1": NUMBER},
    "a compiled part": {name.replace("0.", "0._orig_mod."): array for name, array in MODEL.items()},
    "DeepSpeed": {"module": MODEL, "random_rng_state": values(9, "u1"), "epoch": np.array(3)},
    "nested": {"state": {"model": MODEL, "optimizers": {"Adam": {"m": values((2, 2))}}}},
    "a key of its own": {"generator": MODEL, "train_losses": values(9), "opt": OPTIMIZER},
    "generators": {"model": MODEL, "cpu": values(5056, "u1")},
    "WeightAveraging": {"state_dict": MODEL, "current_model_state": AVERAGED},
    "only averages": {"params_ema": MODEL},
    "AveragedModel": within("module.") | {"n_averaged": np.array(9)},
}


@pytest.mark.parametrize("recipe", ["auto", "weights", "torch"])
@pytest.mark.parametrize("name", WRAPPED)
def test_the_model_is_unwrapped(save, convert, name, recipe):
    assert_same(convert(save(WRAPPED[name]), recipe=recipe), MODEL)
    assert "No model family" not in convert.notices


@pytest.mark.parametrize("settings", [{"recipe": "raw"}, {"options": {"wrapper": "none"}}])
def test_it_can_stay_as_stored(save, convert, settings):
    source = save({"state_dict": within("module."), "loss": NUMBER})
    assert_same(convert(source, **settings), within("state_dict/module.") | {"loss": NUMBER})


@pytest.mark.parametrize(
    "state_dict",
    [
        within("module.") | {"head.weight": values(2)},
        within("module.") | {"temperature": NUMBER},
        within("a.module."),
        MODEL | filled({"ema.conv.weight": (3, 4), "avg_proj.weight": 2, "ema_w": (3, 4)}),
        MODEL | filled({"loss_scale_head.bias": 2, "top": 3, "optim_proj.weight": 3, "rng": 2}),
    ],
)
def test_a_models_own_names_stay(save, convert, state_dict):
    assert_same(convert(save(state_dict)), state_dict)
    assert_same(convert(save({"state_dict": state_dict})), state_dict)


def test_what_lies_beside_the_model_and_may_be_learnt_is_kept(save, convert):
    others = {"log_alpha": NUMBER, "centers": values((2, 3))}
    source = save({"model": MODEL, "critic": AVERAGED, **others})
    assert_same(convert(source), MODEL | others | within("critic/", AVERAGED))
    assert "--option wrapper=model leaves them out" in convert.notices
    assert_same(convert(source, options={"wrapper": "model"}), MODEL)


def test_of_several_models_none_is_chosen(save, convert, refused):
    source = save({"teacher": within("module."), "student": AVERAGED, "opt": OPTIMIZER})
    assert_same(convert(source), within("teacher/module.") | within("student/", AVERAGED))
    assert "--option wrapper=teacher" in convert.notices
    assert_same(convert(source, options={"wrapper": "teacher"}), MODEL)
    assert "Did you mean 'student'?" in refused(source, "--option", "wrapper=studnet")


def test_the_wrapper_may_reach_into_the_state_dict(save, convert):
    source = save({"state_dict": within("net.") | {"criterion.weight": values(3)}})
    assert_same(convert(source, options={"wrapper": "state_dict/net"}), MODEL)


def test_a_model_that_cannot_be_read_is_not_replaced_by_its_averages(save, refused):
    source = save({"model": Call("my.Net", (values(2),)), "ema": AVERAGED})
    assert "model  (an object of 'my.Net'" in refused(source)


WITH_AVERAGES = {
    "timm": {"state_dict": MODEL, "state_dict_ema": within("module.", AVERAGED)},
    "torchvision": {
        "model": MODEL,
        "model_ema": within("module.", AVERAGED) | {"n_averaged": np.array(2)},
    },
    "BasicSR": {"params": MODEL, "params_ema": AVERAGED},
    "DiT": {"model": within("module."), "ema": AVERAGED, "opt": OPTIMIZER},
    "MMEngine": {"state_dict": MODEL, "ema_state_dict": within("module.", AVERAGED)},
    "MMCV": {"state_dict": MODEL | within("ema_", squeezed("_"))},
    "LitEma": {"state_dict": MODEL | within("model_ema.", squeezed("") | {"decay": NUMBER})},
    "a module": MODEL | within("ema_model.module.", AVERAGED),
    "ema-pytorch": {
        "model": MODEL,
        "ema": within("ema_model.", AVERAGED) | within("online_model.") | {"initted": NUMBER},
    },
    "ema-pytorch alone": within("ema_model.", AVERAGED)
    | within("online_model.")
    | {"step": NUMBER},
    "torch_ema": {"model": MODEL, "ema": {"decay": 0.9, "shadow_params": [*AVERAGED.values()]}},
}


@pytest.mark.parametrize("name", WITH_AVERAGES)
def test_ema_takes_the_averages(save, convert, name):
    source = save(WITH_AVERAGES[name])
    assert_same(convert(source), MODEL)
    assert "pass --ema" in convert.notices
    assert_same(convert(source, ema=True), AVERAGED)


def test_averages_of_a_part_leave_the_rest(save, convert):
    frozen = within("first_stage.", filled({"fc.weight": (3, 4)})) | {"betas": values(5)}
    source = save({"state_dict": within("model.") | frozen | within("model_ema.", squeezed(""))})
    assert_same(convert(source, ema=True), within("model.", AVERAGED) | frozen)


def test_averages_go_to_the_one_of_two_twins_that_they_are_named_after(save, convert):
    twins = within("g.") | within("d.")
    source = save(twins | within("g_ema.", AVERAGED))
    assert_same(convert(source, ema=True), twins | within("g.", AVERAGED))


def test_the_averages_of_one_of_several_models(save, convert):
    source = save({"g": MODEL, "d": filled({"out.weight": (2, 2)}), "g_ema": AVERAGED})
    assert_same(convert(source, options={"wrapper": "g"}, ema=True), AVERAGED)
    assert_same(convert(source, options={"wrapper": "g_ema"}), AVERAGED)


@pytest.mark.parametrize(
    "averages",
    [{"shadow_params": [values(3)]}, {"other.weight": values((3, 4))}, {"fc.weight": values(9)}],
    ids=["either of two", "another name", "another shape"],
)
def test_averages_that_do_not_pair_off_are_refused(save, convert, refused, averages):
    source = save({"model": MODEL, "ema": averages})
    assert_same(convert(source), MODEL)
    assert "does not tell which variable" in refused(source, "--ema")


def test_safetensors_are_unwrapped_too_and_lose_their_averages_only_when_asked(tmp_path, convert):
    assert_same(convert(formats.safetensors(tmp_path / "a", within("_orig_mod."))), MODEL)
    both = MODEL | within("ema.", AVERAGED)
    source = formats.safetensors(tmp_path / "b", both)
    assert_same(convert(source), both)
    assert_same(convert(source, recipe="weights"), MODEL)
    assert_same(convert(source, ema=True), AVERAGED)


def test_filters_take_stored_names_or_the_models(save, convert):
    source = save(WRAPPED["Lightning"])
    for glob in ("state_dict/fc.*", "fc.*"):
        assert sorted(convert(source, include=glob)) == ["fc.bias", "fc.weight"]


@pytest.mark.parametrize(("key", "expected"), [("state_dict", MODEL), ("state_dict_ema", AVERAGED)])
def test_rules_still_see_the_stored_names(save, convert, recipe, key, expected):
    rule = f'[[rule]]\nmatch = "{key}/{{name:**}}"\nto = "{{name}}"\n'
    source = save({"state_dict": MODEL, "state_dict_ema": AVERAGED})
    assert_same(convert(source, recipe=recipe(rule), unmatched="drop"), expected)


def test_a_training_checkpoint_serves_as_the_model_to_be_like(save, tmp_path, convert):
    like = save(WITH_AVERAGES["DiT"])
    assert_same(convert(formats.safetensors(tmp_path / "m", MODEL), like=like), MODEL)


@pytest.mark.parametrize("recipe", ["auto", "torch"])
def test_a_trainers_folder(tmp_path, out, recipe):
    files = {"config.json": json.dumps({"model_type": "gpt2"}), "tokenizer.json": "{}"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    torch_files.zipped(tmp_path / "pytorch_model.bin", within("_orig_mod."))
    torch_files.zipped(tmp_path / "optimizer.pt", OPTIMIZER)
    torch_files.zipped(tmp_path / "rng_state_0.pth", {"cpu": values(9, "u1")})
    lightconv.convert(tmp_path, out.parent / "model", recipe=recipe)
    assert_same(load(out.parent / "model"), MODEL)
    assert {name: (out.parent / "model" / name).read_text() for name in files} == files


def test_verify_repeats_it(save, convert, out):
    source = save(WITH_AVERAGES["timm"])
    convert(source, ema=True)
    assert lightconv.verify(source, out).compared == len(MODEL)
