"""Tiny random models of ELECTRA, XLNet and their like, from checkpoint to equal outputs.

Each model is written under its original names by the inverse below, which shares nothing with the
recipes. The manifests hold the names that the original code gave.
"""

import json
import re

import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
import tf_keras
import torch
import transformers as hf
from originals import save_tensors

import lightconv

IDS = np.array([[5, 9, 2, 7, 3, 11]])
SIZES = {"vocab_size": 40, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "max_position_embeddings": 20, "hidden_act": "gelu"}
SMALL = SIZES | {"embedding_size": 6}
MOBILE = SMALL | {"intra_bottleneck_size": 8, "hidden_act": "relu", "classifier_activation": False}
XLNET = {"vocab_size": 40, "d_model": 16, "n_head": 2, "d_inner": 24, "n_layer": 3}
XLNET |= {"ff_activation": "gelu_new"}

_BERT = [
    (r"qa_outputs", "cls.squad"),
    (r"(cls\.predictions|seq_relationship|squad|^classifier)\.bias", r"\1.output_bias"),
    (r"(seq_relationship|squad|^classifier)\.weight", r"\1.output_weights"),
    (r"^classifier\.", ""),
    (r"layer\.(\d+)", r"layer_\1"),
    (r"(LayerNorm)\.weight", r"\1.gamma"),
    (r"(LayerNorm)\.bias", r"\1.beta"),
    (r"_embeddings\.weight", "_embeddings"),
    (r"\.weight$", ".kernel"),
]
_ELECTRA = [
    (r"^convbert", "electra"),
    (r"dense_prediction", "dense_1"),
    (r"generator_lm_head\.bias", "generator_predictions.output_bias"),
    (r"^classifier", "task_specific.chunk.dense"),
    (r"key_conv_attn_layer\.(\w+wise)\.weight", r"conv_attn_key.\1_kernel"),
    (r"key_conv_attn_layer", "conv_attn_key"),
    (r"conv_kernel_layer", "conv_attn_kernel"),
    (r"conv_out_layer", "conv_attn_point"),
    *_BERT,
]
_RENAMES = {
    "electra": _ELECTRA,
    "convbert": _ELECTRA,
    "roformer": [(r"^roformer", "bert"), *_BERT],
    "mobilebert": [
        (r"^mobilebert", "bert"),
        (r"ffn\.", "ffn_layer_"),
        (r"^(bert.*)LayerNorm", r"\1FakeLayerNorm"),
        (r"predictions\.dense\.weight", "predictions.extra_output_weights"),
        *_BERT,
    ],
    "xlnet": [
        (r"^(transformer|lm_loss)", r"model.\1"),
        (r"^sequence_summary", "model.sequnece_summary"),
        (r"^logits_proj", "model.classification_imdb.logit"),
        (r"word_embedding\.weight", "word_embedding.lookup_table"),
        (r"mask_emb", "mask_emb.mask_emb"),
        (r"(rel_attn\.[qkvor])$", r"\1.kernel"),
        (r"layer_norm", "LayerNorm"),
        *_BERT,
    ],
}

MODELS = {
    "electra": lambda: hf.ElectraForPreTraining(hf.ElectraConfig(**SMALL)),
    "electra-generator": lambda: hf.ElectraForMaskedLM(hf.ElectraConfig(**SMALL)),
    "electra-tagger": lambda: hf.ElectraForTokenClassification(hf.ElectraConfig(**SMALL)),
    "convbert": lambda: hf.ConvBertForTokenClassification(hf.ConvBertConfig(**SMALL)),
    "convbert-generator": lambda: hf.ConvBertForMaskedLM(hf.ConvBertConfig(**SMALL, num_groups=2)),
    "mobilebert": lambda: hf.MobileBertForPreTraining(hf.MobileBertConfig(**MOBILE)),
    "mobilebert-squad": lambda: hf.MobileBertForQuestionAnswering(hf.MobileBertConfig(**MOBILE)),
    "roformer": lambda: hf.RoFormerForMaskedLM(hf.RoFormerConfig(**SIZES)),
    "xlnet": lambda: hf.XLNetLMHeadModel(hf.XLNetConfig(**XLNET)),
    "xlnet-classifier": lambda: hf.XLNetForSequenceClassification(hf.XLNetConfig(**XLNET)),
    "xlnet-squad": lambda: hf.XLNetForQuestionAnswering(hf.XLNetConfig(**XLNET)),
}


def original_layout(name, array):
    if name.endswith("depthwise_kernel"):
        return array.transpose(2, 0, 1)
    if name.endswith("conv_attn_key/bias"):
        return array[:, 0]
    is_matrix = name.endswith(("/kernel", "extra_output_weights")) and array.ndim == 2
    return array.T if is_matrix or name.endswith("pointwise_kernel") else array


def original_tensors(model):
    tensors = {}
    for name, parameter in model.named_parameters():  # A tied weight comes once.
        if not parameter.requires_grad:  # RoFormer's table of rotations.
            continue
        for pattern, replacement in _RENAMES[model.config.model_type]:
            name = re.sub(pattern, replacement, name)
        name = name.replace(".", "/")
        if getattr(model.config, "num_groups", 1) > 1:
            name = re.sub(r"(layer_\d/(intermediate|output))/dense", r"\1/g_dense", name)
        if "ForMaskedLM" in type(model).__name__:
            name = re.sub(r"^electra/(encoder|embeddings_project)", r"generator/\1", name)
        tensors[name] = original_layout(name, parameter.detach().numpy())
    for shared in ("r_w_bias", "r_r_bias", "r_s_bias", "seg_embed"):
        if parts := [tensors.pop(name) for name in list(tensors) if name.endswith(shared)]:
            tensors[f"model/transformer/{shared}"] = np.stack(parts)
    return tensors


def release(name, folder):
    torch.manual_seed(0)
    model = MODELS[name]().eval()
    for parameter in model.parameters():  # Fresh biases and norms are all alike, and hide mix-ups.
        if parameter.requires_grad:
            torch.nn.init.normal_(parameter, std=0.3)
    save_tensors(original_tensors(model), folder / "model.ckpt")
    keys = XLNET if name.startswith("xlnet") else SIZES
    config = {key: getattr(model.config, key) for key in keys}
    (folder / "config.json").write_text(json.dumps(config))
    return model


def load(source, out, recipe, **options):
    """Convert, and load the class that the config names. No weight may be missing."""
    folder = out.with_name("model")
    lightconv.convert(source, folder, recipe=recipe, options=options)
    (architecture,) = hf.AutoConfig.from_pretrained(folder).architectures
    model, info = getattr(hf, architecture).from_pretrained(folder, output_loading_info=True)
    assert not info["missing_keys"]
    assert not info["mismatched_keys"]
    return model.requires_grad_(False)


def run(model):
    with torch.no_grad():
        outputs = model(torch.tensor(IDS), token_type_ids=torch.tensor(IDS % 2))
    return {key: value for key, value in outputs.items() if key != "mems"}


@pytest.mark.parametrize("name", MODELS)
def test_from_the_checkpoint_to_equal_outputs(tmp_path, out, name):
    original = release(name, tmp_path)
    options = {"part": "generator"} if name.endswith("generator") else {}
    if name == "xlnet-classifier":
        with pytest.raises(lightconv.PlanError, match='"summary_type": "last"'):
            load(tmp_path, out, "auto")
        options = {"summary_type": "last"}
    loaded = load(tmp_path, out, original.config.model_type, **options)
    assert type(loaded) is type(original)
    torch.testing.assert_close(loaded.state_dict(), original.state_dict(), rtol=0, atol=1e-7)
    torch.testing.assert_close(run(loaded), run(original), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("name", "family"), [("electra-tagger", "electra"), ("convbert",) * 2])
def test_a_linear_head_gives_its_logits_through_the_two_layer_head(tmp_path, out, name, family):
    tagger = release(name, tmp_path)
    classes = type(tagger).__name__.replace("ForToken", "ForSequence")
    loaded = load(tmp_path, out, family, architecture=classes)
    torch.testing.assert_close(run(loaded)["logits"], run(tagger)["logits"][:, 0])


@pytest.mark.parametrize("name", ["electra", "convbert", "mobilebert", "roformer"])
def test_word_piece_tokenizers(tmp_path, out, name):
    release(name, tmp_path)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "hello", "中", "文"]
    (tmp_path / "vocab.txt").write_text("\n".join(tokens), "utf-8")
    lightconv.convert(tmp_path, out.with_name("model"), recipe=name)
    tokenizer = hf.AutoTokenizer.from_pretrained(out.with_name("model"))
    assert tokenizer("Hello 中文").input_ids == [2, 5, 6, 7, 3]


@pytest.mark.parametrize("unknown", [0, 2])
def test_the_xlnet_tokenizer(tmp_path, out, unknown):
    release("xlnet", tmp_path)
    with open(tmp_path / "spiece.model", "wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["Hello world", "the whole model"] * 9),
            model_writer=file,
            vocab_size=30,
            hard_vocab_limit=False,
            unk_id=unknown,
            eos_id=2 - unknown,
            control_symbols=["<cls>", "<sep>", "<pad>", "<mask>", "<eod>"],
            minloglevel=2,
        )
    lightconv.convert(tmp_path, out.with_name("model"), recipe="xlnet")
    pieces = sentencepiece.SentencePieceProcessor(str(tmp_path / "spiece.model"))
    tokenizer = hf.AutoTokenizer.from_pretrained(out.with_name("model"))
    assert tokenizer("Hello world").input_ids == [*pieces.encode("Hello world"), 4, 3]
    assert tokenizer("Hello world").token_type_ids[-2:] == [0, 2]
    assert tokenizer("Hello 中").input_ids[:-2] == pieces.encode("Hello 中")
    assert len(tokenizer) == len(pieces)


def garden_classifier():
    """A BERT classifier in Keras, with the names that the Model Garden gives its layers."""
    layers = tf_keras.layers
    words, positions, types = inputs = [layers.Input((None,), dtype="int32") for _ in range(3)]

    def norm(name):
        return layers.LayerNormalization(epsilon=1e-12, name=name)

    x = layers.Embedding(40, 16, name="word_embeddings")(words)
    x += layers.Embedding(20, 16, name="position_embedding")(positions)
    x += layers.Embedding(2, 16, name="type_embeddings")(types)
    x = norm("embeddings/layer_norm")(x)
    for block in ("transformer/layer_0", "transformer/layer_1"):
        x += layers.MultiHeadAttention(2, 8, name=f"{block}/self_attention")(x, x)
        x = norm(f"{block}/self_attention_layer_norm")(x)
        inner = tf.nn.gelu(layers.Dense(24, name=f"{block}/intermediate")(x), approximate=True)
        x = norm(f"{block}/output_layer_norm")(x + layers.Dense(16, name=f"{block}/output")(inner))
    pooled = layers.Dense(16, "tanh", name="pooler_transform")(x[:, 0])
    model = tf_keras.Model(inputs, layers.Dense(3, name="sentence_prediction/logits")(pooled))
    random = np.random.default_rng(0)
    model.set_weights([random.normal(0, 0.6, weight.shape) for weight in model.get_weights()])
    return model


@pytest.mark.parametrize("container", ["checkpoint", "module"])
def test_a_tf2_bert_gives_tensorflows_logits(tmp_path, out, container):
    model = garden_classifier()
    if container == "checkpoint":
        tf.train.Checkpoint(model=model).save(tmp_path / "ckpt")
    else:  # TF Hub's keys are only numbers.
        tf.saved_model.save(tf.train.Checkpoint(variables=model.variables), str(tmp_path))
    expected = model([IDS, np.arange(IDS.size)[None], IDS % 2]).numpy()
    options = {"hidden_act": "gelu", "norm_first": False} if container == "checkpoint" else {}
    found = run(load(tmp_path, out, "auto", **options))["logits"]
    np.testing.assert_allclose(found, expected, atol=1e-5)
