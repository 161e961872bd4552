"""Small random models of each family survive the trip. real_models.py does it with real ones."""

import json
import shutil

import pytest
import sentencepiece
import torch
import transformers as hf
from originals import assert_same_model, write_checkpoint, write_config

import lightconv

ENCODER = {
    "vocab_size": 150,
    "hidden_size": 16,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "num_hidden_layers": 3,
}
ALBERT = ENCODER | {"embedding_size": 8, "num_hidden_layers": 4}
T5 = {
    "vocab_size": 150,
    "d_model": 16,
    "d_kv": 4,
    "num_heads": 3,
    "d_ff": 24,
    "num_layers": 2,
    "num_decoder_layers": 3,
}


def untied_t5():
    model = hf.T5ForConditionalGeneration(
        hf.T5Config(**T5, feed_forward_proj="gated-gelu", tie_word_embeddings=False)
    )
    model.lm_head.weight = torch.nn.Parameter(torch.empty(150, 16))
    return model


MODELS = {
    "bert": lambda: hf.BertForPreTraining(hf.BertConfig(**ENCODER)),
    "bert-classifier": lambda: hf.BertForSequenceClassification(
        hf.BertConfig(**ENCODER, num_labels=5)
    ),
    "bert-squad": lambda: hf.BertForQuestionAnswering(hf.BertConfig(**ENCODER)),
    "albert": lambda: hf.AlbertForPreTraining(hf.AlbertConfig(**ALBERT)),
    "albert-groups": lambda: hf.AlbertForSequenceClassification(
        hf.AlbertConfig(**ALBERT, num_hidden_groups=2, inner_group_num=2)
    ),
    "gpt2": lambda: hf.GPT2LMHeadModel(
        hf.GPT2Config(vocab_size=150, n_embd=16, n_head=2, n_layer=2, n_positions=20)
    ),
    "t5": lambda: hf.T5ForConditionalGeneration(hf.T5Config(**T5)),
    "t5-1.1": untied_t5,
}


def release(name, folder):
    torch.manual_seed(0)
    model = MODELS[name]()
    for parameter in model.parameters():  # Fresh biases and norms are all alike, and hide mix-ups.
        torch.nn.init.normal_(parameter, std=0.3)
    write_checkpoint(model, folder / "model.ckpt")
    write_config(model.config, folder)
    return model


@pytest.mark.parametrize("shard_size", ["5GB", "10kB"])
@pytest.mark.parametrize("name", MODELS)
def test_from_the_download_to_equal_logits(tmp_path, out, name, shard_size):
    model = release(name, tmp_path / "release")
    (model.transformer if name == "gpt2" else model).save_pretrained(tmp_path / "like")
    archive = shutil.make_archive(str(tmp_path / "download"), "zip", tmp_path, "release")
    lightconv.convert(
        archive, out.with_name("model"), max_shard_size=shard_size, like=tmp_path / "like"
    )
    assert_same_model(model, out.with_name("model"), [5, 9, 2, 7, 3])


@pytest.mark.parametrize("name", ["bert", "albert"])
@pytest.mark.parametrize(("word", "ids"), [("cat", [2, 6, 5, 3]), ("Hello", [2, 6, 5, 3])])
def test_word_piece_tokenizers(tmp_path, out, name, word, ids):
    release(name, tmp_path)
    (tmp_path / "vocab.txt").write_text(
        "\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "hello", word])
    )
    lightconv.convert(tmp_path, out.with_name("model"))
    assert (
        hf.AutoTokenizer.from_pretrained(out.with_name("model"))(f"{word.title()} hello").input_ids
        == ids
    )


@pytest.mark.parametrize("name", ["albert", "t5"])
def test_sentencepiece_tokenizers(tmp_path, out, name):
    release(name, tmp_path)
    unknown = 1 if name == "albert" else 2
    with open(tmp_path / "30k-clean.model", "wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["hello world", "the whole model"] * 9),
            model_writer=file,
            vocab_size=20,
            hard_vocab_limit=False,
            pad_id=0,
            eos_id=3 - unknown,
            unk_id=unknown,
            bos_id=-1,
            control_symbols=["[CLS]", "[SEP]", "[MASK]"],
            minloglevel=2,
        )
    lightconv.convert(tmp_path, out.with_name("model"))
    expected = sentencepiece.SentencePieceProcessor(str(tmp_path / "30k-clean.model")).encode(
        "hello world"
    )
    assert (
        hf.AutoTokenizer.from_pretrained(out.with_name("model")).encode(
            "hello world", add_special_tokens=False
        )
        == expected
    )


@pytest.mark.parametrize("name", ["bert", "albert", "gpt2", "t5"])
def test_no_tokenizer_loads_from_a_folder_without_a_vocabulary(tmp_path, out, name):
    release(name, tmp_path)
    folder = out.with_name("model")
    lightconv.convert(tmp_path, folder)
    with pytest.raises(ValueError, match="tokenizer"):
        hf.AutoTokenizer.from_pretrained(folder)

    hf.BertTokenizer(vocab={"[UNK]": 0, "hello": 1}).save_pretrained(folder)
    assert hf.AutoTokenizer.from_pretrained(folder).tokenize("hello") == ["hello"]


def test_the_gpt2_tokenizer(tmp_path, out):
    release("gpt2", tmp_path)
    (tmp_path / "encoder.json").write_text(
        json.dumps({"h": 0, "i": 1, "hi": 2, "<|endoftext|>": 3})
    )
    (tmp_path / "vocab.bpe").write_text("#version: 0.2\nh i\n")
    lightconv.convert(tmp_path, out.with_name("model"))
    assert hf.AutoTokenizer.from_pretrained(out.with_name("model"))("hih").input_ids == [2, 0]
    assert hf.AutoConfig.from_pretrained(out.with_name("model")).eos_token_id == 3


def test_a_cast_folder_loads_in_its_dtype_with_its_chat_template(tmp_path, out):
    MODELS["bert"]().save_pretrained(tmp_path)
    hf.BertTokenizer(chat_template="{{ messages }}").save_pretrained(tmp_path)
    folder = out.with_name("model")
    lightconv.convert(tmp_path, folder, dtype="bfloat16")
    assert hf.AutoModel.from_pretrained(folder).dtype == torch.bfloat16
    assert hf.AutoTokenizer.from_pretrained(folder).chat_template == "{{ messages }}"


def test_a_vocabulary_with_scores_and_other_special_tokens(tmp_path, out):
    release("bert", tmp_path)
    tokens = ["<unk>", "[CLS]", "[SEP]", "<pad>", "hello"]
    (tmp_path / "vocab.txt").write_text("".join(f"{token}\t-1.5\n" for token in tokens))
    lightconv.convert(tmp_path, out.with_name("model"))
    tokenizer = hf.AutoTokenizer.from_pretrained(out.with_name("model"))
    assert tokenizer(["hello cat", ""], padding=True).input_ids == [[1, 4, 0, 2], [1, 2, 3, 3]]
    assert len(tokenizer) == len(tokens)


def test_t5_keeps_the_sentinels_of_its_vocabulary(tmp_path, out):
    release("t5", tmp_path)
    with open(tmp_path / "spiece.model", "wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["hello world"] * 9),
            model_writer=file,
            vocab_size=20,
            hard_vocab_limit=False,
            pad_id=0,
            eos_id=1,
            unk_id=2,
            bos_id=-1,
            user_defined_symbols=["▁<extra_id_0>"],
            minloglevel=2,
        )
    lightconv.convert(tmp_path, out.with_name("model"))
    tokenizer = hf.AutoTokenizer.from_pretrained(out.with_name("model"))
    assert tokenizer("<extra_id_0>").input_ids == [3, 1]
    assert len(tokenizer) <= 20
