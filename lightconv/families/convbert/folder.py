"""The config and tokenizer of ConvBERT's discriminator or generator."""

from __future__ import annotations

from lightconv.core.spelling import option
from lightconv.errors import PlanError
from lightconv.families.electra import parts
from lightconv.families.pretrained import encoder, heads, word_piece
from lightconv.families.pretrained.assembly import assemble
from lightconv.families.pretrained.facts import SINGLE_FILE, Facts
from lightconv.families.pretrained.model import Config, FolderFiles, Shapes
from lightconv.families.pretrained.shapes import layer_norm, linear

_LAYERS = "convbert.encoder.layer"
_HEAD_RATIO = 2
"""In transformers, attention and convolution always get half of the width each."""


def files(facts: Facts) -> FolderFiles:
    """The folder's files. Raises PlanError if a setting is unknown, wrong or unsupported."""
    config = parts.sizes(facts, "convbert") | _convolution_sizes(facts)
    original = parts.original_config(facts, "convbert", config)
    original.require_sizes({"linear_groups": config["num_groups"]})
    original.require_supported({"conv_type": "sdconv"})
    head_count = str(config["num_attention_heads"])
    if facts.option("num_attention_heads") not in (None, head_count):
        raise PlanError(
            f"the tensors have {head_count} heads. Leave num_attention_heads out of {option()}."
        )
    config |= encoder.settings(
        original,
        heads=head_count,
        activation=original.chosen_or("hidden_act", "gelu"),
        width=config["hidden_size"],
        dropout=0.1,
    )
    config |= original.carry_if_set({"classifier_dropout": float})
    architecture = parts.choose_architecture(facts, config, classes="ConvBert", pretraining=[])
    config |= heads.settings(architecture, original)
    # transformers' defaults are those of another vocabulary.
    config |= {"pad_token_id": 0, "bos_token_id": None, "eos_token_id": None}
    tokenizer = word_piece.tokenizer(facts, config, original)
    original.report()

    shapes = parts.input_shapes(facts, "convbert", config)
    for number in range(config["num_hidden_layers"]):
        shapes |= _attention_shapes(config, f"{_LAYERS}.{number}.attention")
        shapes |= _feed_forward_shapes(config, f"{_LAYERS}.{number}")
    return assemble(
        facts,
        model_type="convbert",
        config=config,
        shapes=shapes | architecture.head,
        tokenizer=tokenizer,
        vocabulary_files="vocab.txt",
    )


def _convolution_sizes(facts: Facts) -> Config:
    """Each head that is left to attention has one kernel, so the kernels count the heads."""
    attention = f"{_LAYERS}.0.attention.self"
    span = facts.shape(f"{attention}.key_conv_attn_layer.depthwise.weight", rank=3)[2]
    if span % 2 == 0:
        raise PlanError(
            f"transformers needs an odd conv_kernel_size, not {span}. For a model class of your "
            f"own, {SINGLE_FILE}."
        )
    kernels = facts.rows(f"{attention}.conv_kernel_layer.weight") // span
    feed_forward = facts.shapes.get(f"{_LAYERS}.0.intermediate.dense.weight", ())
    return {
        "conv_kernel_size": span,
        "head_ratio": _HEAD_RATIO,
        "num_attention_heads": kernels * _HEAD_RATIO,
        "num_groups": max(feed_forward[0], 1) if len(feed_forward) == 3 else 1,
    }


def _attention_shapes(config: Config, scope: str) -> Shapes:
    hidden = config["hidden_size"]
    half = hidden // _HEAD_RATIO
    span = config["conv_kernel_size"]
    kernels = config["num_attention_heads"] // _HEAD_RATIO
    shapes: Shapes = {
        f"{scope}.self.key_conv_attn_layer.depthwise.weight": (hidden, 1, span),
        f"{scope}.self.key_conv_attn_layer.pointwise.weight": (half, hidden, 1),
        f"{scope}.self.key_conv_attn_layer.bias": (half, 1),
    }
    for unit in ("query", "key", "value", "conv_out_layer"):
        shapes |= linear(f"{scope}.self.{unit}", inputs=hidden, outputs=half)
    shapes |= linear(f"{scope}.self.conv_kernel_layer", inputs=half, outputs=kernels * span)
    shapes |= linear(f"{scope}.output.dense", inputs=hidden, outputs=hidden)
    return shapes | layer_norm(f"{scope}.output.LayerNorm", hidden)


def _feed_forward_shapes(config: Config, layer: str) -> Shapes:
    hidden = config["hidden_size"]
    inner = config["intermediate_size"]
    groups = config["num_groups"]
    shapes = layer_norm(f"{layer}.output.LayerNorm", hidden)
    for side, inputs, outputs in (("intermediate", hidden, inner), ("output", inner, hidden)):
        shapes |= linear(f"{layer}.{side}.dense", inputs=inputs, outputs=outputs)
        if groups > 1:
            shapes[f"{layer}.{side}.dense.weight"] = (groups, inputs // groups, outputs // groups)
    return shapes
