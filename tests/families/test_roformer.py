"""RoFormer's table of rotations, and the models that have its names."""

import json

import numpy as np
import pytest
from support import models
from support.arrays import filled

import lightconv

CONFIG = {"num_attention_heads": 2, "hidden_act": "gelu", "max_position_embeddings": 3}
TABLE = "roformer.encoder.embed_positions.weight"


@pytest.fixture
def roformer(tmp_path, checkpoint):
    def write(without=(), **settings):
        (tmp_path / "bert_config.json").write_text(json.dumps(CONFIG | settings))
        absent = ("position_embeddings", *without)
        shapes = {name: size for name, size in models.bert().items() if not name.endswith(absent)}
        return checkpoint(filled(shapes))

    return write


def test_a_single_file_has_the_table_and_verifies(roformer, convert, out):
    source = roformer()
    found = convert(source, recipe="roformer")
    table = found[TABLE]
    assert table.shape == (3, 4)
    np.testing.assert_allclose(table[2], [*np.sin([2, 0.02]), *np.cos([2, 0.02])], rtol=1e-6)
    assert lightconv.verify(source, out).compared == len(found)


def test_a_table_past_the_limit_is_refused(roformer, refused):
    source = roformer(max_position_embeddings=999_999_999)
    assert "max_position_embeddings" in refused(source, "--recipe", "roformer")


def test_a_model_without_segments_must_be_called_causal(roformer, refused):
    source = roformer(without=["token_type_embeddings"])
    assert "architecture=RoFormerForCausalLM" in refused(source, "--recipe", "roformer")


def test_nezha_has_the_same_names_and_is_refused(roformer, out, refused):
    source = roformer(use_relative_position=True)
    message = refused(source, "--recipe", "roformer", output=out.with_name("model"))
    assert "use_relative_position" in message


def test_a_whole_bert_is_not_taken_for_one(checkpoint, convert):
    convert(checkpoint(filled(models.bert())))
    assert "roformer" not in convert.notices


def test_a_vocabulary_of_words_gets_the_tokenizer_that_keeps_them(tmp_path, roformer, out):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n今天\n", "utf-8")
    folder = out.with_name("model")
    lightconv.convert(roformer(), folder, recipe="roformer")
    assert "RoFormerTokenizer" in (folder / "tokenizer_config.json").read_text()
    assert json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]["今天"] == 4
