import json
import shutil

import numpy as np
import pytest
from support import formats, models
from support.arrays import filled

import lightconv

CONFIG = {"num_attention_heads": 2, "hidden_act": "gelu", "hidden_size": 8, "num_hidden_layers": 2}


@pytest.fixture
def folder(out):
    return out.with_name("model")


@pytest.fixture
def bert(tmp_path, checkpoint):
    (tmp_path / "bert_config.json").write_text(json.dumps(CONFIG))
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\nhello\n")
    return lambda heads={}: checkpoint(filled(models.bert() | heads))


def read(folder, name="config.json"):
    return json.loads((folder / name).read_text())


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize(
    ("heads", "architecture", "labels"),
    [
        ({}, "BertModel", None),
        (models.masked_lm(), "BertForMaskedLM", None),
        (models.masked_lm() | models.head("cls/seq_relationship/", 2), "BertForPreTraining", None),
        (models.head("cls/squad/", 2), "BertForQuestionAnswering", None),
        (models.masked_lm() | models.head("", 5), "BertForSequenceClassification", 5),
    ],
)
def test_heads_give_the_architecture(bert, folder, heads, architecture, labels):
    lightconv.convert(bert(heads), folder)
    config = read(folder)
    assert config["architectures"] == [architecture]
    assert config.get("num_labels") == labels
    assert config["intermediate_size"] == 20
    assert config["vocab_size"] == 12
    assert config["num_attention_heads"] == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_may_be_saved_as_windows_does(bert, tmp_path, folder, encoding):
    (tmp_path / "bert_config.json").write_text(json.dumps(CONFIG), encoding)
    lightconv.convert(bert(), folder)
    assert read(folder)["num_attention_heads"] == 2


def test_side_files_come_out_of_an_archive(bert, tmp_path, tmp_path_factory, folder):
    bert()
    lightconv.convert(
        shutil.make_archive(str(tmp_path_factory.mktemp("zip") / "a"), "zip", tmp_path), folder
    )
    assert names(folder) == [
        "config.json",
        "model.safetensors",
        "tokenizer_config.json",
        "vocab.txt",
    ]


def test_what_the_tensors_cannot_tell_is_asked_for(checkpoint, folder, refused):
    source = checkpoint(filled(models.albert()))
    assert (
        "--option num_attention_heads=N --option hidden_act=gelu --option num_hidden_layers=N"
        in refused(source, output=folder)
    )
    options = {"num_attention_heads": 2, "hidden_act": "gelu", "num_hidden_layers": 12}
    assert "No vocabulary" in lightconv.convert(source, folder, options=options).notices[0]
    assert (
        read(folder).items()
        >= {"hidden_act": "gelu_new", "num_hidden_layers": 12, "embedding_size": 4}.items()
    )


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (
            "bert_config.json",
            json.dumps(CONFIG | {"num_hidden_layers": 12}),
            "num_hidden_layers is '12' there and 2",
        ),
        ("bert_config.json", json.dumps(CONFIG | {"num_attention_heads": 3}), "must divide"),
        ("bert_config.json", "{", "not valid JSON"),
        ("vocab.txt", "[UNK]\n[CLS]\nx\n", "has no [SEP]"),
        ("vocab.txt", "x\n" * 13, "13 tokens"),
        ("vocab.txt", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_wrong_side_file(bert, tmp_path, folder, refused, name, content, cause):
    (tmp_path / name).write_text(content)
    assert cause in refused(bert(), output=folder)


@pytest.mark.parametrize(
    ("word", "options", "lower"),
    [("é", {}, True), ("É", {}, False), ("é", {"do_lower_case": False}, False)],
)
def test_case_comes_from_the_vocabulary(bert, tmp_path, folder, word, options, lower):
    (tmp_path / "vocab.txt").write_bytes(
        f"\ufeff[PAD]\r\n[UNK]\r\n[CLS]\r\n[SEP]\r\n<T>\r\n\u2028\r\n{word}\r\n".encode()
    )
    lightconv.convert(bert(), folder, options=options)
    assert read(folder, "tokenizer_config.json")["do_lower_case"] is lower
    expected = f"[PAD]\n[UNK]\n[CLS]\n[SEP]\n<T>\n\u2028\n{word}\n"
    assert (folder / "vocab.txt").read_bytes() == expected.encode()


@pytest.mark.parametrize(("first_release", "activation"), [(True, "relu"), (False, "gated-gelu")])
def test_t5_generations(tmp_path, folder, first_release, activation):
    lightconv.convert(formats.bundle(tmp_path / "m", filled(models.t5(first_release))), folder)
    expected = {"tie_word_embeddings": first_release, "feed_forward_proj": activation, "d_kv": 3}
    assert read(folder).items() >= (expected | {"num_layers": 2, "num_decoder_layers": 1}).items()


@pytest.mark.parametrize(
    "variant",
    [
        {"use_relative_position": True},
        {"ln_type": "preln"},
        {"position_embedding_type": "rotary"},
        {"residual_attention_scores": True},
    ],
)
def test_a_variant_that_transformers_lacks_is_refused(bert, tmp_path, folder, refused, variant):
    (tmp_path / "bert_config.json").write_text(json.dumps(CONFIG | variant))
    assert f"sets {next(iter(variant))} to" in refused(bert(), output=folder)


def test_keys_left_out_are_named(bert, tmp_path, folder):
    (tmp_path / "bert_config.json").write_text(json.dumps(CONFIG | {"directionality": "bidi"}))
    notices = "\n".join(lightconv.convert(bert(), folder).notices)
    assert "'directionality'" in notices


def test_t5_takes_its_activation_from_the_gin_file(checkpoint, tmp_path, folder):
    gin = "act = \\\n  ['swish',\n  'linear']\nencoder/DenseReluDense.activation = %act\n"
    (tmp_path / "operative_config.gin").write_text(gin)
    lightconv.convert(checkpoint(filled(models.t5(False))), folder)
    assert read(folder)["feed_forward_proj"] == "gated-silu"


@pytest.mark.parametrize(
    ("shapes", "name", "wrong", "options"),
    [
        (models.t5(True), "encoder/block_001/layer_000/SelfAttention/k", (8, 3), {}),
        (models.bert(), "bert/encoder/layer_1/intermediate/dense/bias", 7, CONFIG),
        (models.albert(), "bert/pooler/dense/kernel", (8, 5), CONFIG),
        (models.gpt2(), "model/h1/attn/c_attn/w", (1, 8, 16), {"n_head": 2}),
    ],
)
def test_every_shape_must_fit_the_config(
    checkpoint, tmp_path, folder, refused, shapes, name, wrong, options
):
    for config in ("bert_config.json", "hparams.json"):
        (tmp_path / config).write_text(json.dumps(options))
    source = checkpoint(filled(shapes | {name: wrong}))
    assert "cannot describe 1 tensor" in refused(source, output=folder)


@pytest.mark.parametrize(
    ("shapes", "architecture"),
    [
        (models.bert() | models.masked_lm(), "BertForMaskedLM"),
        (models.albert() | models.masked_lm(4), "AlbertForMaskedLM"),
    ],
)
def test_a_masked_lm_needs_no_pooler(checkpoint, tmp_path, folder, shapes, architecture):
    (tmp_path / "bert_config.json").write_text(json.dumps(CONFIG))
    shapes = {name: shape for name, shape in shapes.items() if "pooler" not in name}
    lightconv.convert(checkpoint(filled(shapes)), folder)
    assert read(folder)["architectures"] == [architecture]


@pytest.mark.parametrize("score", ["", "\t-1.5"])
def test_special_tokens_are_spelt_as_in_the_vocabulary(bert, tmp_path, folder, score):
    tokens = ["<unk>", "[CLS]", "[SEP]", "<pad>", "hello"]
    (tmp_path / "vocab.txt").write_text("".join(f"{token}{score}\n" for token in tokens))
    lightconv.convert(bert(), folder)
    assert read(folder, "tokenizer_config.json")["unk_token"] == "<unk>"
    assert read(folder)["pad_token_id"] == 3
    assert (folder / "vocab.txt").read_text().splitlines() == tokens


def write_pieces(path, pieces, first=("<pad>", "</s>", "<unk>")):
    encoded = [piece.encode() for piece in (*first, *pieces)]
    path.write_bytes(b"".join(bytes([10, len(text) + 2, 10, len(text)]) + text for text in encoded))


def test_t5_sentinels_are_not_added_twice(checkpoint, tmp_path, folder):
    write_pieces(tmp_path / "spiece.model", ["▁<extra_id_0>"])
    lightconv.convert(checkpoint(filled(models.t5(True) | {"shared/embedding": (200, 8)})), folder)
    assert read(folder, "tokenizer_config.json")["extra_ids"] == 0


def test_more_pieces_than_embeddings_are_refused(checkpoint, tmp_path, folder, refused):
    write_pieces(tmp_path / "spiece.model", "abcdefghij")
    assert "13 tokens" in refused(checkpoint(filled(models.t5(True))), output=folder)


def test_the_usual_number_of_heads_is_offered(checkpoint, folder, refused):
    shapes = {
        name: tuple(128 if size == 8 else size for size in np.atleast_1d(shape))
        for name, shape in models.bert(1).items()
    }
    message = refused(checkpoint(filled(shapes)), output=folder)
    assert "--option num_attention_heads=2 --option hidden_act=gelu" in message


BYTE_PAIRS = bytes([18, 2, 24, 2])  # The field `trainer_spec`, with the `model_type` BPE.


@pytest.mark.parametrize(
    ("shapes", "ending", "cause"),
    [(models.t5(True), BYTE_PAIRS, "not a unigram model"), (models.albert(), b"", "<unk> at 2")],
)
def test_a_tokenizer_that_would_give_other_ids_must_be_given_up(
    checkpoint, tmp_path, folder, refused, shapes, ending, cause
):
    (tmp_path / "albert_config.json").write_text(json.dumps(CONFIG))
    pieces = tmp_path / "spiece.model"
    write_pieces(pieces, ["[CLS]", "[SEP]"])
    pieces.write_bytes(pieces.read_bytes() + ending)
    source = checkpoint(filled(shapes))
    message = refused(source, output=folder)
    assert cause in message
    assert "--option tokenizer=none" in message
    lightconv.convert(source, folder, options={"tokenizer": "none"})
    assert names(folder) == ["config.json", "model.safetensors"]


@pytest.mark.parametrize(("word", "lower"), [("▁cat", True), ("▁Cat", False)])
def test_case_comes_from_the_pieces(checkpoint, tmp_path, folder, word, lower):
    (tmp_path / "albert_config.json").write_text(json.dumps(CONFIG))
    write_pieces(tmp_path / "spiece.model", ["[CLS]", "[SEP]", word], first=("<pad>", "<unk>"))
    lightconv.convert(checkpoint(filled(models.albert())), folder)
    assert read(folder, "tokenizer_config.json")["do_lower_case"] is lower


@pytest.mark.parametrize(
    ("has_trained_pooler", "architecture"),
    [(True, "BertForSequenceClassification"), (False, "BertForTokenClassification")],
)
def test_adams_slots_tell_what_the_head_labels(bert, folder, has_trained_pooler, architecture):
    head = models.head("", 3)
    slots = {
        f"{name}/adam_m": shape
        for name, shape in (models.bert() | head).items()
        if has_trained_pooler or "pooler" not in name
    }
    lightconv.convert(bert(head | slots), folder)
    assert read(folder)["architectures"] == [architecture]


def test_a_folder_is_not_left_with_random_weights(bert, folder, refused):
    message = refused(bert(models.head("", 3)), "--exclude", "*pooler*", output=folder)
    assert "random values: 'bert.pooler.dense.weight'" in message


def test_the_bare_encoder_can_do_without_its_pooler(bert, folder):
    report = lightconv.convert(bert(), folder, exclude="*pooler*")
    assert "add_pooling_layer=False" in "".join(report.notices)


def test_another_models_tokenizer_may_not_outrank_the_vocabulary(bert, folder, refused):
    lightconv.convert(bert(), folder)
    (folder / "tokenizer.json").write_text("{}")
    assert "Move it away" in refused(bert(), "--force", output=folder)
