"""The config and tokenizer of T5 and T5 1.1."""

from __future__ import annotations

import re

from lightconv.families.pretrained import sentence_piece
from lightconv.families.pretrained.assembly import assemble
from lightconv.families.pretrained.facts import Facts, positive
from lightconv.families.pretrained.model import Config, FolderFiles, Shapes, Tokenizer
from lightconv.families.pretrained.vocabulary import Vocabulary, special_tokens
from lightconv.families.t5 import settings as training_settings

_ATTENTION = "encoder.block.0.layer.0.SelfAttention"
_FEED_FORWARD = "encoder.block.0.layer.1.DenseReluDense"
_SENTINEL = re.compile(r"▁?<extra_id_\d+>")
_USUAL_SENTINELS = 100


def files(facts: Facts) -> FolderFiles:
    """The folder's files. Raises PlanError if a setting is wrong or unsupported."""
    is_gated = facts.has(f"{_FEED_FORWARD}.wi_0.weight")
    config: Config = _sizes(facts)
    config |= training_settings.read(facts, sizes=config, is_gated=is_gated)
    config["architectures"] = ["T5ForConditionalGeneration"]
    config["decoder_start_token_id"] = 0
    # This also decides whether the decoder's output is scaled, and a wrong value loads cleanly.
    config["tie_word_embeddings"] = not facts.has("lm_head.weight")
    return assemble(
        facts,
        model_type="t5",
        config=config,
        shapes=_shapes(config, is_gated),
        tokenizer=_tokenizer(facts, config),
        vocabulary_files="a SentencePiece .model",
    )


def _sizes(facts: Facts) -> dict[str, int]:
    position_bias = f"{_ATTENTION}.relative_attention_bias.weight"
    inner = facts.rows(f"{_ATTENTION}.q.weight")
    heads = positive("num_heads", str(facts.columns(position_bias)), divides=inner)
    return {
        "vocab_size": facts.rows("shared.weight"),
        "d_model": facts.columns("shared.weight"),
        "num_heads": heads,
        "d_kv": inner // heads,
        "d_ff": facts.columns(f"{_FEED_FORWARD}.wo.weight"),
        "num_layers": facts.count("encoder.block."),
        "num_decoder_layers": facts.count("decoder.block."),
        "relative_attention_num_buckets": facts.rows(position_bias),
    }


def _shapes(config: Config, is_gated: bool) -> Shapes:
    width = config["d_model"]
    shapes: Shapes = {"shared.weight": (config["vocab_size"], width)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (config["vocab_size"], width)
    position_bias = (config["relative_attention_num_buckets"], config["num_heads"])
    for stack, blocks in (("encoder", "num_layers"), ("decoder", "num_decoder_layers")):
        first_attention = f"{stack}.block.0.layer.0.SelfAttention"
        shapes[f"{first_attention}.relative_attention_bias.weight"] = position_bias
        shapes[f"{stack}.final_layer_norm.weight"] = (width,)
        for number in range(config[blocks]):
            layer = f"{stack}.block.{number}.layer"
            shapes |= _attention_shapes(config, f"{layer}.0", "SelfAttention")
            if stack == "encoder":
                shapes |= _feed_forward_shapes(config, f"{layer}.1", is_gated)
            else:
                shapes |= _attention_shapes(config, f"{layer}.1", "EncDecAttention")
                shapes |= _feed_forward_shapes(config, f"{layer}.2", is_gated)
    return shapes


def _attention_shapes(config: Config, layer: str, kind: str) -> Shapes:
    width = config["d_model"]
    inner = config["num_heads"] * config["d_kv"]
    return {
        f"{layer}.layer_norm.weight": (width,),
        f"{layer}.{kind}.q.weight": (inner, width),
        f"{layer}.{kind}.k.weight": (inner, width),
        f"{layer}.{kind}.v.weight": (inner, width),
        f"{layer}.{kind}.o.weight": (width, inner),
    }


def _feed_forward_shapes(config: Config, layer: str, is_gated: bool) -> Shapes:
    width = config["d_model"]
    shapes: Shapes = {f"{layer}.layer_norm.weight": (width,)}
    for name in ("wi_0", "wi_1") if is_gated else ("wi",):
        shapes[f"{layer}.DenseReluDense.{name}.weight"] = (config["d_ff"], width)
    shapes[f"{layer}.DenseReluDense.wo.weight"] = (width, config["d_ff"])
    return shapes


def _tokenizer(facts: Facts, config: Config) -> Tokenizer | None:
    model = sentence_piece.find(facts, embeddings=config["vocab_size"])
    if model is None:
        return None
    model.require_unknown_at(2)
    # T5Tokenizer ends every text with this, whatever its settings say.
    model.vocabulary.require("</s>")
    special = special_tokens(model.vocabulary, optional=("pad",))
    settings = {
        "tokenizer_class": "T5Tokenizer",
        "extra_ids": _sentinels_to_add(model.vocabulary),
        **special,
    }
    token_ids = {"eos_token_id": model.vocabulary.id_of("</s>")}
    if special["pad_token"] is not None:
        token_ids["pad_token_id"] = model.vocabulary.id_of(special["pad_token"])
    return Tokenizer(files={"spiece.model": model.content}, settings=settings, token_ids=token_ids)


def _sentinels_to_add(vocabulary: Vocabulary) -> int:
    """How many `<extra_id_N>` the tokenizer is to append to the vocabulary."""
    has_its_own = any(map(_SENTINEL.fullmatch, vocabulary.ids))
    has_room = vocabulary.spare_ids >= _USUAL_SENTINELS
    return _USUAL_SENTINELS if has_room and not has_its_own else 0
