"""The trees and layers of Flax and Haiku, under `torch` and in drafts."""

import numpy as np
import pytest
from support import jax_files
from support.arrays import assert_same, filled, values

import lightconv

LAYERS = filled({"fc/kernel": (3, 4), "fc/bias": 4, "bn/scale": 4, "bn/bias": 4})
STATISTICS = filled({"bn/mean": 4, "bn/var": 4})
AVERAGED = {name: array + 1 for name, array in LAYERS.items()}
COUNT = np.array(3, "i4")


def within(start, tensors=LAYERS, end=""):
    return {start + name + end: array for name, array in tensors.items()}


def state_dict(layers=LAYERS):
    return {
        "fc.weight": layers["fc/kernel"].T,
        "fc.bias": layers["fc/bias"],
        "bn.weight": layers["bn/scale"],
        "bn.bias": layers["bn/bias"],
        "bn.running_mean": STATISTICS["bn/mean"],
        "bn.running_var": STATISTICS["bn/var"],
    }


@pytest.fixture
def save(tmp_path):
    return lambda tensors: jax_files.flax(tmp_path / "model.msgpack", tensors)


@pytest.fixture
def torch(save, convert):
    return lambda tensors, **options: convert(save(tensors), recipe="torch", options=options)


VARIABLES = within("params/") | within("batch_stats/", STATISTICS)
TREES = {
    "variables": VARIABLES,
    "TrainState": VARIABLES
    | within("opt_state/0/mu/")
    | {"opt_state/0/count": COUNT, "step": COUNT},
    "variables as params": within("state/params/params/")
    | within("state/model_state/batch_stats/", STATISTICS)
    | within("state/opt_state/0/trace/params/")
    | {"rng": values(2, "u4"), "best_loss": values(())},
    "T5X": within("optimizer/target/")
    | within("optimizer/flax_mutables/batch_stats/", STATISTICS)
    | within("optimizer/state/param_states/", end="/v_row")
    | {"optimizer/state/step": COUNT},
    "flax.optim": within("target/", LAYERS | STATISTICS) | within("state/param_states/", end="/m"),
    "moments by their names": VARIABLES | within("m/") | within("v/"),
    "moments by their count": LAYERS | STATISTICS | within("adam/nu/") | {"adam/count": COUNT},
    "NNX": within("model/", LAYERS | STATISTICS, "/value")
    | within("optimizer/opt_state/0/mu/", end="/value")
    | {"model/drop/rngs/count/value": values((), "u4"), "optimizer/step/value": COUNT},
    "only averages": within("ema_params/") | within("batch_stats/", STATISTICS),
}


@pytest.mark.parametrize("name", TREES)
def test_the_model_is_found_in_its_tree(torch, name):
    assert_same(torch(TREES[name]), state_dict())


def test_an_npz_is_such_a_tree_too(tmp_path, convert):
    np.savez(tmp_path / "m.npz", **TREES["TrainState"])
    assert_same(convert(tmp_path / "m.npz", recipe="torch"), state_dict())
    assert_same(convert(tmp_path / "m.npz", recipe="weights"), VARIABLES)


@pytest.mark.parametrize("start", ["", "params/"])
def test_layers_that_are_called_as_state_is_stay(torch, start):
    scopes = ["mu", "nu", "v", "opt/decoder", "key", "top", "ema"]
    tensors = filled({f"{start}{scope}/kernel": (2, at + 2) for at, scope in enumerate(scopes)})
    assert set(torch(tensors)) == {f"{scope.replace('/', '.')}.weight" for scope in scopes}


def test_several_models_keep_their_keys(torch):
    tensors = within("actor/params/") | within("critic/params/", AVERAGED)
    assert {"actor.fc.weight", "critic.fc.weight"} < torch(tensors).keys()
    assert_same({"w": torch(tensors, wrapper="critic")["fc.bias"]}, {"w": AVERAGED["fc/bias"]})


@pytest.mark.parametrize("key", ["ema_params/", "params_ema/", "ema/params/"])
def test_ema(save, convert, key):
    source = save(VARIABLES | within(key, AVERAGED))
    assert_same(convert(source, recipe="torch"), state_dict())
    assert_same(convert(source, recipe="torch", ema=True), state_dict(AVERAGED))


def test_a_rule_may_name_the_collection(save, convert, recipe):
    rule = '[[rule]]\nmatch = "params/"\nto = "net."\nuse = "torch"\n'
    found = convert(save(within("params/encoder/")), recipe=recipe(rule, "torch"))
    assert "net.encoder.fc.weight" in found


def test_haikus_words(torch):
    shaped = {
        name: array.reshape(1, 1, 4)
        for name, array in (LAYERS | STATISTICS).items()
        if "bn" in name
    }
    tensors = {
        "params/net/~/fc/w": LAYERS["fc/kernel"],
        "params/net/~/fc/b": LAYERS["fc/bias"],
        "params/net/~/bn/scale": shaped["bn/scale"],
        "params/net/~/bn/offset": shaped["bn/bias"],
    }
    for kind in ("mean", "var"):
        start = f"state/net/~/bn/~/{kind}_ema/"
        tensors |= within(
            start, {"average": shaped[f"bn/{kind}"], "hidden": values(4), "counter": COUNT}
        )
    assert_same(torch(tensors), within("net.", state_dict()))


def test_a_w_of_unknown_origin_is_not_guessed(tmp_path, refused):
    np.savez(tmp_path / "m.npz", **filled({"fc/w": (3, 3), "fc/b": 3}))
    assert "does not tell its layout" in refused(tmp_path / "m.npz", "--recipe", "torch")


def flipped(kernel):
    return kernel[::-1, ::-1]


def test_a_bias_shows_which_transposed_convolution_it_is(torch):
    kernel = values((3, 2, 4, 5))
    for outputs, weight in [
        (5, flipped(kernel).transpose(2, 3, 0, 1)),
        (4, kernel.transpose(3, 2, 0, 1)),
    ]:
        found = torch({"ConvTranspose_0/kernel": kernel, "ConvTranspose_0/bias": values(outputs)})
        assert np.array_equal(found["ConvTranspose_0.weight"], weight)


def test_without_that_it_is_asked(save, torch, refused):
    kernel = values((3, 2, 4, 4))
    tensors = {"ConvTranspose_0/kernel": kernel}
    assert "--option transpose_kernel=false" in refused(save(tensors), "--recipe", "torch")
    answers = {"false": flipped(kernel).transpose(2, 3, 0, 1), "true": kernel.transpose(3, 2, 0, 1)}
    for answer, weight in answers.items():
        assert_same(torch(tensors, transpose_kernel=answer), {"ConvTranspose_0.weight": weight})


@pytest.mark.parametrize(("layer", "size"), [("deconv", 3), ("decoder/c1", 3), ("c1", 4)])
def test_a_kernel_that_would_load_as_either_is_asked_about(save, torch, refused, layer, size):
    kernel, target = values((size, size, 4, 4)), f"{layer.replace('/', '.')}.weight"
    tensors = {f"{layer}/kernel": kernel}
    assert "--option transposed=none" in refused(save(tensors), "--recipe", "torch")
    assert_same(torch(tensors, transposed="none"), {target: kernel.transpose(3, 2, 0, 1)})
    found = torch(tensors, transposed=layer, transpose_kernel="false")
    assert_same(found, {target: flipped(kernel).transpose(2, 3, 0, 1)})


@pytest.mark.parametrize(("layer", "shape"), [("attn/kv", (2, 3, 4, 5)), ("q_einsum", (4, 4))])
def test_a_w_that_may_be_an_einsums_is_refused(save, refused, layer, shape):
    assert f"{layer}/w" in refused(save(filled({f"{layer}/w": shape})), "--recipe", "torch")


def test_a_kernel_that_is_rescaled_at_each_call_is_refused(save, refused):
    tensors = filled({"Dense_0/kernel": (2, 3), "WeightNorm_0/Dense_0/kernel/scale": 3})
    assert "rescales a kernel" in refused(save(tensors), "--recipe", "torch")


BLOCK = {"fc/kernel": (4, 4), "fc/bias": (4,), "norm/scale": (4,), "mix/kernel": (4, 6)}


def stacked(axis, layers=3):
    """A model with a stack of blocks, and its state dict."""
    blocks = [
        filled({f"{at}/{name}": shape for name, shape in BLOCK.items()}) for at in range(layers)
    ]
    tensors = {"params/head/kernel": values((6, 2))}
    expected = {"head.weight": tensors["params/head/kernel"].T}
    for name in BLOCK:
        arrays = [block[f"{at}/{name}"] for at, block in enumerate(blocks)]
        tensors[f"params/net/blocks/{name}"] = np.stack(arrays, axis)
        target = name.replace("/kernel", ".weight").replace("/scale", ".weight").replace("/", ".")
        expected |= {f"net.blocks.{at}.{target}": array.T for at, array in enumerate(arrays)}
    return tensors, expected


@pytest.mark.parametrize(
    ("axis", "layers", "flags"),
    [(0, 3, "scan=net/blocks,"), (0, 4, "scan=net/blocks,"), (1, 3, "--option scan_axis=1")],
)
def test_a_stack_is_found_and_divided(save, torch, refused, axis, layers, flags):
    tensors, expected = stacked(axis, layers)
    assert flags in refused(save(tensors), "--recipe", "torch")
    assert_same(torch(tensors, scan="net/blocks", scan_axis=axis), expected)


@pytest.mark.parametrize(
    ("scope", "problem"), [("blocks", "names no scope"), ("net", "is no stack")]
)
def test_a_wrong_scope_is_refused(save, refused, scope, problem):
    source = save(stacked(0)[0] | {"params/net/norm/scale": values(4)})
    assert problem in refused(source, "--recipe", "torch", "--option", f"scan={scope}")


def test_each_layer_of_a_stack_is_accounted_for(save, convert, refused, recipe):
    source, options = save(stacked(0)[0]), {"scan": "net/blocks"}
    rule = '[[rule]]\nmatch = "net/blocks/0/"\nto = "first."\nuse = "torch"\n'
    found = convert(source, recipe=recipe(rule, "torch"), options=options, exclude="net/blocks/2/*")
    assert {name.partition(".fc")[0] for name in found if ".fc" in name} == {
        "first",
        "net.blocks.1",
    }
    assert "params/net/blocks/fc/bias[2]" in [entry.source for entry in convert.report.dropped]


def test_a_cell_that_scan_only_repeats_is_no_stack(torch):
    assert len(torch(filled({"ScanCell_0/hi/kernel": (4, 4), "ScanCell_0/hi/bias": 4}))) == 2


@pytest.mark.parametrize("axis", [0, 1])
def test_a_draft_divides_a_stack_by_itself(save, convert, tmp_path, axis):
    tensors, expected = stacked(axis, layers=12)
    expected = {name.replace("net.blocks", "layers"): array for name, array in expected.items()}
    source = save(tensors | within("opt_state/0/mu/", tensors))
    draft = lightconv.draft(source, tmp_path / "r.toml", like=expected)
    assert (draft.doubtful_rules, draft.rules) == (0, 2)
    assert_same(convert(source, recipe=tmp_path / "r.toml"), expected)


def test_a_draft_marks_what_it_presumes_of_a_transposed_convolution(save, convert, tmp_path):
    kernel = values((3, 2, 4, 4))
    source = save(VARIABLES | {"params/ConvTranspose_0/kernel": kernel})
    expected = state_dict() | {"up.weight": flipped(kernel).transpose(2, 3, 0, 1)}
    draft = lightconv.draft(source, tmp_path / "r.toml", like=expected)
    assert [pair.target for pair in draft.pairs if not pair.sure] == ["up.weight"]
    assert_same(convert(source, recipe=tmp_path / "r.toml", allow_doubts=True), expected)


def test_a_draft_leaves_a_stack_that_the_model_has_too(save):
    source = save(filled({"experts/wi/kernel": (3, 4, 6), "router/kernel": (4, 3)}))
    draft = lightconv.draft(source, like={"moe.up": (3, 4, 6), "moe.router.weight": (3, 4)})
    assert (draft.unpaired_sources, draft.unpaired_targets) == ([], [])
