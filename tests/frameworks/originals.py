"""Writing a transformers model as its original TensorFlow release was laid out.

This is the recipes' inverse, written separately so that it can judge them.
"""

import json
import re

import tensorflow as tf
import torch

_ALBERT = [
    (r"^albert\.", "bert."),
    (r"albert_layer_groups\.(\d+)\.albert_layers\.", r"transformer.group_\1.inner_group_"),
    (r"attention\.LayerNorm", "LayerNorm"),
    (r"full_layer_layer_norm", "LayerNorm_1"),
    (r"attention\.dense", "attention_1.output.dense"),
    (r"attention\.(query|key|value)", r"attention_1.self.\1"),
    (r"ffn\.", "ffn_1.intermediate.dense."),
    (r"ffn_output", "ffn_1.intermediate.output.dense"),
    (r"pooler", "pooler.dense"),
    (r"^predictions\.(dense|LayerNorm)", r"predictions.transform.\1"),
    (r"^predictions", "cls.predictions"),
    (r"sop_classifier\.classifier", "cls.seq_relationship"),
]
_BERT = [
    (r"qa_outputs", "cls.squad"),
    (r"(predictions|seq_relationship|squad|classifier)\.bias", r"\1.output_bias"),
    (r"(seq_relationship|squad|classifier)\.weight", r"\1.output_weights"),
    (r"^classifier\.", ""),
    (r"layer\.(\d+)", r"layer_\1"),
    (r"(LayerNorm\w*)\.weight", r"\1.gamma"),
    (r"(LayerNorm\w*)\.bias", r"\1.beta"),
    (r"_embeddings\.weight", "_embeddings"),
    (r"\.weight$", ".kernel"),
]
_GPT2 = [
    (r"^transformer", "model"),
    (r"h\.(\d+)", r"h\1"),
    (r"(wte|wpe)\.weight", r"\1"),
    (r"(ln_\w)\.weight", r"\1.g"),
    (r"\.(w)eight$|\.(b)ias$", lambda found: "." + (found[1] or found[2])),
]
_T5 = [
    (r"(block|layer)\.(\d+)", lambda found: f"{found[1]}_{int(found[2]):03}"),
    (r"^shared\.weight", "shared.embedding"),
    (r"^lm_head", "decoder.logits"),
    (r"norm\.weight", "norm.scale"),
    (r"(Attention\.\w+)\.weight", r"\1"),
    (r"\.weight$", ".kernel"),
]
_RENAMES = {"bert": _BERT, "albert": _ALBERT + _BERT, "gpt2": _GPT2, "t5": _T5}


def write_checkpoint(model, prefix):
    kind, tensors = model.config.model_type, {}
    renames = _RENAMES[kind]
    if kind == "t5" and model.config.is_gated_act:
        renames = [*renames, (r"(final_)?layer_norm", "rms_norm")]
    for name, parameter in model.named_parameters():  # A tied weight comes once.
        for pattern, replacement in renames:
            name = re.sub(pattern, replacement, name)
        array = parameter.detach().numpy()
        if name.endswith(".kernel") or (kind == "t5" and name != "shared.embedding"):
            array = array.T
        tensors[name.replace(".", "/")] = array[None] if name.endswith(".w") else array
    save_tensors(tensors, prefix)


def save_tensors(tensors, prefix):
    """Have TensorFlow write these arrays as a checkpoint, with a step counter."""
    tensors = tensors | {"global_step": tf.constant(1000, tf.int64)}
    tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(tensors.values()),
    )


def write_config(config, folder):
    if config.model_type == "gpt2":
        content = {"n_vocab": config.vocab_size, "n_ctx": config.n_positions}
        content |= {key: getattr(config, key) for key in ("n_embd", "n_head", "n_layer")}
        (folder / "hparams.json").write_text(json.dumps(content))
    elif config.model_type != "t5":
        keys = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads")
        content = {key: getattr(config, key) for key in keys} | {"hidden_act": "gelu"}
        (folder / f"{config.model_type}_config.json").write_text(json.dumps(content))


def assert_same_model(original, folder, token_ids):
    """Every weight is equal, and so are the logits. Returns their largest difference."""
    loaded, info = type(original).from_pretrained(folder, output_loading_info=True)
    assert not any(info.values()), info
    assert loaded.config.architectures == [type(original).__name__]
    torch.testing.assert_close(loaded.state_dict(), original.state_dict(), rtol=0, atol=0)
    inputs = {"input_ids": torch.tensor([token_ids])}
    if original.config.model_type == "t5":
        inputs["decoder_input_ids"] = inputs["input_ids"]
    with torch.no_grad():
        expected, found = original.eval()(**inputs), loaded(**inputs)
    # A matrix product rounds differently with the alignment of its operands in memory.
    largest = max(
        float((found[key] - expected[key]).abs().max()) for key in expected if "logits" in key
    )
    assert largest < 1e-5
    return largest
