"""The names, layouts and values that the recipe `transformers` gives."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from support.tf_models import (
    TOKENS,
    WIDTH,
    Saved,
    bert_classifier,
    convert,
    random_values,
    t5,
)

import lightconv

INSIST = {"unproven": "convert"}
FRAGMENT = {"options": INSIST, "include": "*:0"}
"""For a few variables of a model. The filter takes them all, and does without the rest."""
TABLE = np.arange(TOKENS * WIDTH, dtype=np.float32).reshape(TOKENS, WIDTH)


def test_a_square_kernel_is_transposed_and_a_square_table_is_not(tmp_path):
    model = bert_classifier()
    tensors = convert(model.write(tmp_path / "saved")).tensors
    assert_array_equal(
        tensors["bert.encoder.layer.1.attention.self.key.weight"],
        model.variables["bert/encoder/layer_._1/attention/self/key/kernel"].T,
    )
    assert_array_equal(
        tensors["bert.embeddings.position_embeddings.weight"],
        model.variables["bert/embeddings/position_embeddings/embeddings"],
    )
    assert len(tensors) == len(model.variables)


@pytest.mark.parametrize("scope", ["tf_bert_for_sequence_classification_3", "my_model", ""])
def test_the_outer_scope_does_not_matter(tmp_path, scope):
    model = bert_classifier()
    expected = convert(model.write(tmp_path / "usual")).tensors
    model.scope = scope
    assert_equal(convert(model.write(tmp_path / "other")).tensors, expected)


def test_shards_give_what_one_file_gives(tmp_path):
    model = bert_classifier()
    expected = convert(model.write(tmp_path / "whole")).tensors
    assert_equal(convert(model.write_shards(tmp_path / "sharded")).tensors, expected)


def test_a_base_model_loses_the_name_of_its_main_layer(tmp_path):
    model = bert_classifier()
    model.scope = "tf_bert_model"
    del model.variables["classifier/kernel"], model.variables["classifier/bias"]
    tensors = convert(model.write(tmp_path / "saved")).tensors
    assert_array_equal(tensors["pooler.dense.bias"], model.variables["bert/pooler/dense/bias"])


@pytest.mark.parametrize(
    "paths",
    [
        ["shared/shared/shared/embeddings:0", "decoder/shared/shared/embeddings:0"],
        ["shared/shared/shared/shared/embeddings:0", "encoder/shared/shared/embeddings:0"],
        ["shared/shared/shared/weight:0"],
        ["shared/tft5_for_conditional_generation/shared/weight:0"],
    ],
)
def test_a_shared_table_is_written_once_however_it_is_named(tmp_path, paths):
    model = t5()
    tensors = convert(model.write(tmp_path / "saved", also=dict.fromkeys(paths, TABLE))).tensors
    assert_array_equal(tensors["shared.weight"], TABLE)
    assert len(tensors) == len(model.variables) + 1


def test_a_tied_mt5_gets_the_scale_that_transformers_leaves_out(tmp_path):
    model = t5("mt5")
    model.config["tie_word_embeddings"] = True
    source = model.write(tmp_path / "saved", also={"shared/shared/shared/embeddings:0": TABLE})
    assert_array_equal(convert(source).tensors["lm_head.weight"], TABLE / np.sqrt(WIDTH))


def test_the_output_table_of_esm_is_not_taken_for_a_copy(tmp_path):
    name = "esm/embeddings/word_embeddings/embeddings"
    model = Saved("tf_esm_for_masked_lm", {name: TABLE}, {"model_type": "esm"})
    source = model.write(tmp_path / "saved", also={f"lm_head/{model.scope}/{name}:0": -TABLE})
    converted = convert(source, **FRAGMENT)
    assert_array_equal(converted.tensors["esm.embeddings.word_embeddings.weight"], TABLE)
    assert_array_equal(converted.tensors["lm_head.decoder.weight"], -TABLE)
    assert converted.config["tie_word_embeddings"] is False


def same(values):
    return values


@pytest.mark.parametrize(
    ("model_type", "variable", "shape", "name", "arrange"),
    [
        ("bert", "mlm___cls/predictions/bias", (3,), "cls.predictions.bias", same),
        ("albert", "predictions/decoder/bias", (3,), "predictions.bias", same),
        ("bart", "final_logits_bias", (1, 3), "final_logits_bias", same),
        ("resnet", "a/moving_variance", (3,), "a.running_var", same),
        ("resnet", "a/kernel", (3,) * 4, "a.weight", lambda x: np.einsum("hwio->oihw", x)),
        ("whisper", "a/kernel", (3,) * 3, "a.weight", lambda x: np.einsum("wio->oiw", x)),
        ("xlnet", "rel_attn/q", (3,) * 3, "rel_attn.q", same),
        ("gpt2", "h_._0/c_fc/weight", (3, 3), "h.0.c_fc.weight", same),
        ("gpt2", "h_._0/c_fc/bias", (1, 3), "h.0.c_fc.bias", lambda x: x[0]),
        ("clip", "clip/logit_scale", (1,), "clip.logit_scale", lambda x: x[0]),
        ("hubert", "a/weight_g", (3, 1, 1), "a.weight_g", np.transpose),
        ("swiftformer", "a/layer_scale_1", (3,), "a.layer_scale_1", lambda x: x[:, None, None]),
        (
            "convbert",
            "a/depthwise_kernel",
            (3, 3, 1),
            "a.depthwise.weight",
            lambda x: np.einsum("wcm->cmw", x),
        ),
    ],
)
def test_each_kind_of_tensor_gets_its_layout(tmp_path, model_type, variable, shape, name, arrange):
    model = Saved("tf_part", random_values({variable: shape}), {"model_type": model_type})
    tensors = convert(model.write(tmp_path / "saved"), **FRAGMENT).tensors
    assert_array_equal(tensors[name], arrange(model.variables[variable]), strict=True)


def test_a_batch_norm_gets_its_counter(tmp_path):
    model = Saved("tf_part", random_values({"a/moving_mean": (3,)}), {"model_type": "resnet"})
    tensors = convert(model.write(tmp_path / "saved"), **FRAGMENT).tensors
    assert_array_equal(tensors["a.num_batches_tracked"], np.int64(0), strict=True)


def test_each_part_of_a_composite_follows_its_own_model_type(tmp_path):
    variables = random_values(
        {
            "encoder/bert/pooler/dense/kernel": (3, 3),
            "decoder/transformer/h_._0/mlp/c_fc/bias": (1, 3),
        }
    )
    config = {
        "model_type": "encoder-decoder",
        "encoder": {"model_type": "bert"},
        "decoder": {"model_type": "gpt2"},
    }
    source = Saved("tf_encoder_decoder_model", variables, config).write(tmp_path / "saved")
    kernel, bias = variables.values()
    assert_equal(
        convert(source, **FRAGMENT).tensors,
        {"encoder.pooler.dense.weight": kernel.T, "decoder.transformer.h.0.mlp.c_fc.bias": bias[0]},
    )


def test_verify_replays_the_conversion_and_its_option(tmp_path):
    model = bert_classifier()
    model.config["model_type"] = "novel"
    source = model.write(tmp_path / "saved")
    lightconv.convert(source, tmp_path / "out", recipe="transformers", options=INSIST)
    assert lightconv.verify(source, tmp_path / "out").compared == len(model.variables)

    model.variables["classifier/bias"] += 1
    with pytest.raises(lightconv.MismatchError, match=r"classifier\.bias"):
        lightconv.verify(model.write(tmp_path / "changed"), tmp_path / "out")
