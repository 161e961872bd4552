"""A TF2 BERT is known by its variables' own names, whatever its keys are."""

import json
import re

import numpy as np
import pytest
from support import formats
from support.arrays import filled

import lightconv

BLOCK = "transformer/layer_0"
PARAMS = """
task:
  model:
    encoder:
      albert:
        hidden_activation: tanh
      bert:
        hidden_activation: relu  # A comment.
        norm_first: {norm_first}
        num_layers: 1
        output_range: null
      type: bert
"""


def dense(name, kernel, bias):
    return {f"{name}/kernel": kernel, f"{name}/bias": bias}


def encoder():
    rows = {"word_embeddings": 9, "position_embedding": 5, "type_embeddings": 2}
    shapes = {f"{table}/embeddings": (size, 6) for table, size in rows.items()}
    for norm in ("embeddings/", f"{BLOCK}/self_attention_", f"{BLOCK}/output_"):
        shapes |= {f"{norm}layer_norm/gamma": 6, f"{norm}layer_norm/beta": 6}
    for unit in ("query", "key", "value"):
        shapes |= dense(f"{BLOCK}/self_attention/{unit}", (6, 3, 2), (3, 2))
    shapes |= dense(f"{BLOCK}/self_attention/attention_output", (3, 2, 6), 6)
    shapes |= dense(f"{BLOCK}/intermediate", (6, 7), 7) | dense(f"{BLOCK}/output", (7, 6), 6)
    return shapes | dense("pooler_transform", (6, 6), 6)


@pytest.fixture
def module(tmp_path):
    """Write a SavedModel's variables under numbered keys, or under the given `keys`."""

    def write(shapes, keys=()):
        keys = {name: f"variables/{number}" for number, name in enumerate(shapes)} | dict(keys)
        tensors = {keys[name] + formats.SUFFIX: array for name, array in filled(shapes).items()}
        graph = formats.object_graph({key: (name, key) for name, key in keys.items()})
        (tmp_path / "variables").mkdir(exist_ok=True)
        return formats.bundle(tmp_path / "variables" / "variables", tensors | graph)

    return write


def config_of(source, out, **options):
    lightconv.convert(source, out.with_name("model"), recipe="bert-tf2", options=options)
    return json.loads((out.with_name("model") / "config.json").read_text())


def test_auto_applies_it(module, convert):
    convert(module(encoder()))
    assert convert.report.recipe == "bert-tf2"


def test_other_models_of_the_same_blocks_do_not_fit(module):
    translator = {name: shape for name, shape in encoder().items() if name.startswith(BLOCK)}
    narrow = encoder() | {"word_embeddings/embeddings": (9, 4)}
    for shapes in (translator, narrow):
        assert lightconv.open(module(shapes)).recipe is None


def test_a_checkpoint_with_the_names_as_its_keys_does_not_fit(checkpoint):
    assert lightconv.open(checkpoint(filled(encoder()))).recipe is None


def test_the_kernels_tell_the_heads(module, out):
    expected = {"model_type": "bert", "num_attention_heads": 3, "hidden_act": "gelu_new"}
    assert config_of(module(encoder()), out).items() >= expected.items()


@pytest.mark.parametrize("absent", list(encoder())[::4])
def test_an_absent_weight_is_refused(module, refused, absent):
    shapes = {name: shape for name, shape in encoder().items() if name != absent}
    assert "1 tensor missing" in refused(module(shapes), "--recipe", "bert-tf2")


def test_a_heads_own_pooler_replaces_the_encoders(module, convert):
    head = dense("sentence_prediction/pooler_dense", (6, 6), 6)
    shapes = encoder() | head | dense("sentence_prediction/logits", (6, 4), 4)
    found = convert(module(shapes), recipe="bert-tf2")
    expected = filled(shapes)["sentence_prediction/pooler_dense/kernel"].T
    assert np.array_equal(found["bert.pooler.dense.weight"], expected)


def with_logits(module, owner, outputs):
    head = dense("predictions/transform/logits", (6, outputs), outputs)
    return module(encoder() | head, {name: f"{owner}/{name.rpartition('/')[2]}" for name in head})


@pytest.mark.parametrize(
    ("owner", "outputs", "architecture"),
    [
        ("model/layer_with_weights-1", 2, "BertForTokenClassification"),
        ("model/span_labeling", 2, "BertForQuestionAnswering"),
        ("model/layer_with_weights-1/layer_with_weights-0", 3, "BertForSequenceClassification"),
    ],
)
def test_heads_of_the_same_name_are_told_apart(module, out, owner, outputs, architecture):
    assert config_of(with_logits(module, owner, outputs), out)["architectures"] == [architecture]


def test_a_head_that_could_be_either_is_asked_about(module, out, refused):
    source = with_logits(module, "model/layer_with_weights-1/layer_with_weights-0", 2)
    assert "--option architecture=" in refused(source, "--recipe", "bert-tf2")
    wanted = "BertForQuestionAnswering"
    assert config_of(source, out, architecture=wanted)["architectures"] == [wanted]


def test_the_trainers_params_give_the_activation(tmp_path, module, out):
    (tmp_path / "params.yaml").write_text(PARAMS.format(norm_first="false"))
    assert config_of(module(encoder()), out)["hidden_act"] == "relu"


def test_norms_before_the_layers_are_refused(tmp_path, module, out, refused):
    (tmp_path / "params.yaml").write_text(PARAMS.format(norm_first="true"))
    message = refused(module(encoder()), "--recipe", "bert-tf2", output=out.with_name("model"))
    assert "sets norm_first" in message


def test_a_checkpoint_with_no_config_is_asked_about(tmp_path, module, out, refused, convert):
    module(encoder())
    source = (tmp_path / "variables").rename(tmp_path / "run")
    folder = out.with_name("model")
    assert "--option hidden_act=gelu --option norm_first=false" in refused(source, output=folder)
    flags = ["--option", "hidden_act=gelu", "--option", "norm_first=true"]
    assert "norm_first=True" in refused(source, *flags, output=folder)
    convert(source)
    assert config_of(source, out, hidden_act="relu", norm_first=False)["hidden_act"] == "relu"


@pytest.mark.parametrize("file", ["keras_metadata.pb", "saved_model.pb"])
def test_a_saved_model_tells_its_blocks_settings(tmp_path, module, out, refused, file):
    def save(**config):
        """A message with the config in a field that nothing else reads."""
        (tmp_path / file).write_bytes(formats.field(99, json.dumps(config)))

    source = module(encoder())
    save(inner_activation="relu", norm_first=True)
    assert "norm_first=True" in refused(source, output=out.with_name("model"))
    save(inner_activation="relu", norm_first=False)
    assert config_of(source, out)["hidden_act"] == "relu"


def pretrainer():
    words = dense("cls/predictions/transform/dense", (6, 6), 6)
    words |= {f"cls/predictions/transform/LayerNorm/{leaf}": 6 for leaf in ("gamma", "beta")}
    words["cls/predictions/output_bias/bias"] = 9
    sentences = dense("next_sentence/pooler_dense", (6, 6), 6)
    return encoder() | words | sentences | dense("next_sentence/logits", (6, 2), 2)


HEAD_STYLES = {
    "brackets": " [{{activation: {activation}, cls_token_idx: {token}, dropout_rate: 0.1,\n"
    "        inner_dim: {width}, name: next_sentence, num_classes: 2}}]",
    "dashes": "\n    - activation: {activation}\n      cls_token_idx: {token}\n"
    "      inner_dim: {width}\n      name: next_sentence",
}


@pytest.fixture(params=HEAD_STYLES)
def pretrained(request, tmp_path, module):
    def write(words="relu", activation="tanh", token=0, width=6):
        heads = HEAD_STYLES[request.param].format(activation=activation, token=token, width=width)
        text = PARAMS.format(norm_first="false").replace(
            "    encoder:", f"    cls_heads:{heads}\n    encoder:"
        )
        (tmp_path / "params.yaml").write_text(f"{text}    mlm_activation: {words}\n")
        return module(pretrainer())

    return write


def test_heads_that_transformers_has_are_taken(pretrained, out):
    assert config_of(pretrained(), out)["architectures"] == ["BertForPreTraining"]


@pytest.mark.parametrize(
    ("settings", "cause", "without"),
    [
        ({"words": "gelu"}, "mlm_activation", "BertForNextSentencePrediction"),
        ({"activation": "relu"}, "a head's activation", "BertForMaskedLM"),
        ({"activation": "null"}, "a head's activation", "BertForMaskedLM"),
        ({"token": 1}, "a head's cls_token_idx", "BertForMaskedLM"),
        ({"width": 0}, "a head's inner_dim", "BertForMaskedLM"),
    ],
)
def test_other_heads_are_refused_until_left_out(pretrained, out, refused, settings, cause, without):
    source, folder = pretrained(**settings), out.with_name("model")
    message = refused(source, output=folder)
    assert f"sets {cause}" in message
    lightconv.convert(source, folder, exclude=re.search(r"--exclude '(.*?)'", message)[1])
    assert json.loads((folder / "config.json").read_text())["architectures"] == [without]
