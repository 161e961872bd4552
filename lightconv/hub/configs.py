"""`config.json` for each language model. Sizes come from the tensors, and nothing is guessed."""

from __future__ import annotations

from typing import Any

from lightconv.errors import PlanError
from lightconv.hub.facts import Facts, positive
from lightconv.text import quote

Config = dict[str, Any]

_ACTIVATIONS = ("gelu", "gelu_new", "relu", "tanh", "linear", "swish")
_TRAINING_SETTINGS = ("hidden_dropout_prob", "attention_probs_dropout_prob", "initializer_range")
_CLASSIFIER, _ANSWERS = "classifier.weight", "qa_outputs.weight"


def bert(facts: Facts) -> Config:
    facts.read_config("bert_config.json", "*bert_config*.json", "config.json")
    sizes = _embedding_sizes(facts, "bert", width_key="hidden_size") | {
        "num_hidden_layers": facts.count("bert.encoder.layer."),
        "intermediate_size": facts.matrix("bert.encoder.layer.0.intermediate.dense.weight")[0],
    }
    facts.agree(sizes)
    heads, activation = facts.ask("num_attention_heads", "hidden_act")
    return (
        sizes
        | _encoder_settings(facts, heads, activation, sizes["hidden_size"])
        | _architecture(facts, "Bert", "cls.predictions.bias", "cls.seq_relationship.weight")
    )


def albert(facts: Facts) -> Config:
    facts.read_config("albert_config.json", "*bert_config*.json", "config.json")
    groups = "albert.encoder.albert_layer_groups."
    intermediate, hidden = facts.matrix(f"{groups}0.albert_layers.0.ffn.weight")
    sizes = _embedding_sizes(facts, "albert", width_key="embedding_size") | {
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_hidden_groups": facts.count(groups),
        "inner_group_num": facts.count(f"{groups}0.albert_layers."),
    }
    facts.agree(sizes)
    heads, activation, layers = facts.ask("num_attention_heads", "hidden_act", "num_hidden_layers")
    # What Google's ALBERT calls gelu is the tanh approximation.
    activation = "gelu_new" if activation.lower() == "gelu" else activation
    return (
        sizes
        | {"num_hidden_layers": positive("num_hidden_layers", layers)}
        | _encoder_settings(facts, heads, activation, hidden)
        | _architecture(facts, "Albert", "predictions.bias", "sop_classifier.classifier.weight")
    )


def _embedding_sizes(facts: Facts, model: str, width_key: str) -> dict[str, int]:
    words, width = facts.matrix(f"{model}.embeddings.word_embeddings.weight")
    return {
        "vocab_size": words,
        width_key: width,
        "max_position_embeddings": facts.matrix(f"{model}.embeddings.position_embeddings.weight")[
            0
        ],
        "type_vocab_size": facts.matrix(f"{model}.embeddings.token_type_embeddings.weight")[0],
    }


def _encoder_settings(facts: Facts, heads: str, activation: str, width: int) -> Config:
    if activation.lower() not in _ACTIVATIONS:
        raise PlanError(
            f"hidden_act is {quote(activation)}. Correct it with --option hidden_act=..."
        )
    shipped = {key: facts.config.get(key) for key in (*_TRAINING_SETTINGS, "layer_norm_eps")}
    return {
        "num_attention_heads": positive("num_attention_heads", heads, divides=width),
        "hidden_act": activation.lower(),
        **{key: float(value) for key, value in shipped.items() if isinstance(value, int | float)},
    }


def _architecture(facts: Facts, model: str, words: str, sentences: str) -> Config:
    """The first class whose heads are all there, unless an option names another."""
    needs = {
        f"{model}ForSequenceClassification": [_CLASSIFIER],
        f"{model}ForQuestionAnswering": [_ANSWERS],
        f"{model}ForPreTraining": [words, sentences],
        f"{model}ForMaskedLM": [words],
        **({"BertForNextSentencePrediction": [sentences]} if model == "Bert" else {}),
        f"{model}Model": [],
        f"{model}ForTokenClassification": [_CLASSIFIER],
        f"{model}ForMultipleChoice": [_CLASSIFIER],
    }
    possible = [name for name, heads in needs.items() if all(map(facts.has, heads))]
    chosen = facts.option("architecture") or possible[0]
    if chosen not in possible:
        raise PlanError(
            f"the checkpoint lacks a head that {quote(chosen)} needs. "
            f"It can be {', '.join(possible)}."
        )
    if needs[chosen] != [_CLASSIFIER]:
        return {"architectures": [chosen]}
    if not facts.option("architecture"):
        facts.notices.append(
            f"Took output_weights for a sequence classification head ({chosen}). If it labels "
            f"tokens, pass --option architecture={model}ForTokenClassification."
        )
    return {"architectures": [chosen], "num_labels": facts.matrix(_CLASSIFIER)[0]}


def gpt2(facts: Facts) -> Config:
    facts.read_config("hparams.json")
    (words, width), layers = facts.matrix("wte.weight"), facts.count("h.")
    positions = facts.matrix("wpe.weight")[0]
    facts.agree({"n_vocab": words, "n_ctx": positions, "n_embd": width, "n_layer": layers})
    (heads,) = facts.ask("n_head")
    return {
        "architectures": ["GPT2LMHeadModel"],
        "vocab_size": words,
        "n_positions": positions,
        "n_embd": width,
        "n_layer": layers,
        "n_inner": facts.matrix("h.0.mlp.c_fc.weight")[1],
        "n_head": positive("n_head", heads, divides=width),
    }


def t5(facts: Facts) -> Config:
    attention = "encoder.block.0.layer.0.SelfAttention"
    feed_forward = "encoder.block.0.layer.1.DenseReluDense"
    words, width = facts.matrix("shared.weight")
    buckets, heads = facts.matrix(f"{attention}.relative_attention_bias.weight")
    inner = facts.matrix(f"{attention}.q.weight")[0]
    is_gated = facts.has(f"{feed_forward}.wi_0.weight")
    activation = facts.option("feed_forward_proj") or ("gated-gelu" if is_gated else "relu")
    if activation.startswith("gated-") != is_gated:
        raise PlanError(
            f"feed_forward_proj={activation} contradicts the checkpoint, whose layers are "
            f"{'' if is_gated else 'not '}gated. Correct the option."
        )
    distance = "relative_attention_max_distance"
    return {
        "architectures": ["T5ForConditionalGeneration"],
        "vocab_size": words,
        "d_model": width,
        "num_heads": positive("num_heads", str(heads), divides=inner),
        "d_kv": inner // heads,
        "d_ff": facts.matrix(f"{feed_forward}.wo.weight")[1],
        "num_layers": facts.count("encoder.block."),
        "num_decoder_layers": facts.count("decoder.block."),
        "relative_attention_num_buckets": buckets,
        distance: positive(distance, facts.option(distance) or ""),
        "feed_forward_proj": activation,
        # This also decides whether the decoder's output is scaled, and a wrong value loads cleanly.
        "tie_word_embeddings": not facts.has("lm_head.weight"),
        "decoder_start_token_id": 0,
    }
