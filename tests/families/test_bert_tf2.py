"""A TF2 BERT is known by its variables' own names, whatever its keys are."""

import json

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
def module(checkpoint):
    """Write variables under numbered keys, except for those whose `keys` are given."""

    def write(shapes, keys=()):
        keys = {name: f"variables/{number}" for number, name in enumerate(shapes)} | dict(keys)
        tensors = {keys[name] + formats.SUFFIX: array for name, array in filled(shapes).items()}
        graph = formats.object_graph({key: (name, key) for name, key in keys.items()})
        return checkpoint(tensors | graph)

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
