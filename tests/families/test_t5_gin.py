"""What a T5's `operative_config.gin` gives, and which of its settings are refused."""

import json

import pytest
from support import models
from support.arrays import filled

import lightconv


@pytest.fixture
def t5(tmp_path, checkpoint):
    def write(gin):
        (tmp_path / "operative_config.gin").write_text(gin)
        return checkpoint(filled(models.t5(first_release=True)))

    return write


@pytest.mark.parametrize(
    "binding",
    [
        "encoder/SelfAttention.relative_attention_type = 'contextual'",
        "decoder/SelfAttention.fold_scaling_into_initializer = False",
        "SelfAttention.attention_func = @synthetic_attention",
        "decoder/EncDecAttention.fold_scaling_into_initializer = False",
        "Unitransformer.positional_embedding = True",
        "VocabEmbedding.scale_variable_like_classifier_weights = True",
        "unit_scaling_convention.value = True",
        "LayerStack.sublayers_per_layer = [@sublayer_call_layer, @sublayer_rms_norm]",
        "DenseReluDense.activation = 'squared_relu'",
        "encoder/DenseReluDense.activation = 'relu'\ndecoder/DenseReluDense.activation = 'gelu'",
    ],
)
def test_what_transformers_cannot_compute_is_refused(t5, out, refused, binding):
    parameter = binding.partition(" ")[0].rpartition("/")[2]
    message = refused(t5(binding), output=out.with_name("model"))
    assert f"{parameter} to" in message
    assert "cannot do" in message


@pytest.mark.parametrize(
    ("binding", "cause"),
    [
        ("heads = 5\nSelfAttention.num_heads = %heads", "'5' there and 2 in the tensors"),
        ("DenseReluDense.activation = ['gelu', 'linear']", "layers are not gated"),
        ("LayerStack.norm_epsilon = 'small'", "not a valid float"),
    ],
)
def test_a_wrong_binding_is_refused(t5, out, refused, binding, cause):
    assert cause in refused(t5(binding), output=out.with_name("model"))


def test_the_usual_bindings_are_taken(t5, out):
    gin = """
LayerStack.sublayers_per_layer = \\
    [@sublayer_rms_norm,
     @sublayer_call_layer]
LayerStack.norm_epsilon = 1e-05  # A comment.
SelfAttention.relative_attention_type = 'bias_shared'
AdafactorOptimizer.beta1 = 0.0
"""
    lightconv.convert(t5(gin), out.with_name("model"))
    config = json.loads((out.with_name("model") / "config.json").read_text())
    assert config["layer_norm_epsilon"] == 1e-5
