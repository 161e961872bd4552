"""The settings of a T5 that no tensor tells, from its `operative_config.gin` or from options."""

from __future__ import annotations

from typing import Any

from lightconv.core.blob import Blob
from lightconv.core.spelling import option
from lightconv.errors import PlanError
from lightconv.families.pretrained.facts import Facts, positive
from lightconv.families.pretrained.model import Config
from lightconv.families.pretrained.original import OriginalConfig
from lightconv.families.t5 import gin

_STACKS = ("encoder", "decoder")

# The parts of the model. All else in the file is about data, hardware and the optimizer.
_CONFIGURABLES = (
    "DenseReluDense",
    "EncDecAttention",
    "LayerStack",
    "SelfAttention",
    "Unitransformer",
    "VocabEmbedding",
    "sublayer_rms_norm",
    "unit_scaling_convention",
)
_SIZES = {
    "DenseReluDense.hidden_size": "d_ff",
    "SelfAttention.key_value_size": "d_kv",
    "SelfAttention.num_heads": "num_heads",
    "SelfAttention.relative_attention_num_buckets": "relative_attention_num_buckets",
    "Unitransformer.d_model": "d_model",
}
_SUPPORTED = {
    "EncDecAttention.attention_func": None,
    "EncDecAttention.fold_scaling_into_initializer": True,
    "SelfAttention.attention_func": None,
    "SelfAttention.fold_scaling_into_initializer": True,
    "SelfAttention.relative_attention_type": "bias_shared",
    "Unitransformer.positional_embedding": False,
    "VocabEmbedding.scale_variable_like_classifier_weights": False,
    "unit_scaling_convention.value": False,
}
# Mesh TensorFlow's gelu is the tanh approximation. transformers knows that only of `gated-gelu`.
_PLAIN = {"relu": "relu", "gelu": "gelu_new", "swish": "silu", "silu": "silu"}
_GATED = {
    "relu": "gated-relu",
    "gelu": "gated-gelu",
    "swish": "gated-silu",
    "silu": "gated-silu",
    "sigmoid": "gated-sigmoid",
    "linear": "gated-linear",
}


def read(facts: Facts, *, sizes: Config, is_gated: bool) -> Config:
    """Return the config's entries beside the `sizes`, with the releases' where none is given.

    Raises PlanError if the file contradicts the tensors, or sets what transformers cannot do.
    """
    original = OriginalConfig(facts, "operative_config.gin", read=_read_bindings)
    for stack in _STACKS:
        original.require_sizes({f"{stack}/{key}": sizes[name] for key, name in _SIZES.items()})
        original.require_supported({f"{stack}/{key}": value for key, value in _SUPPORTED.items()})
        _require_norm_first(original, f"{stack}/LayerStack.sublayers_per_layer")

    distance_key = "relative_attention_max_distance"
    distance = facts.option(distance_key) or 128
    epsilon = _number(original, "LayerStack.norm_epsilon", "sublayer_rms_norm.epsilon")
    dropout = _number(original, "DenseReluDense.dropout_rate")
    config = {
        "feed_forward_proj": _activation(original, is_gated),
        distance_key: positive(distance_key, str(distance)),
        "layer_norm_epsilon": epsilon or 1e-6,
        "dropout_rate": 0.1 if dropout is None else dropout,
    }
    original.report()
    return config


def _read_bindings(file: Blob) -> Config:
    return gin.read_bindings(file, configurables=_CONFIGURABLES, scopes=_STACKS)


def _require_norm_first(original: OriginalConfig, key: str) -> None:
    """Refuse a stack that normalises after each layer, whose tensors look just the same."""
    sublayers = str(original.get(key))
    before_layer, layer, _ = sublayers.partition("sublayer_call_layer")
    if layer and "norm" not in before_layer:
        raise original.unsupported(key)


def _common_value(original: OriginalConfig, parameter: str) -> tuple[str, Any]:
    """The key and value of a parameter that transformers has once for both stacks."""
    encoder_key, decoder_key = (f"{stack}/{parameter}" for stack in _STACKS)
    in_encoder = original.get(encoder_key)
    in_decoder = original.get(decoder_key)
    if in_decoder is None:
        return encoder_key, in_encoder
    if in_encoder not in (None, in_decoder):
        raise original.unsupported(decoder_key)
    return decoder_key, in_decoder


def _number(original: OriginalConfig, *parameters: str) -> float | None:
    """The value of the first of these parameters that is set."""
    for parameter in parameters:
        key, value = _common_value(original, parameter)
        if value is not None:
            number: float = original.carry_if_set({key: float})[key]
            return number
    return None


def _activation(original: OriginalConfig, is_gated: bool) -> str:
    key = "feed_forward_proj"
    released = "gated-gelu" if is_gated else "relu"
    activation = original.chosen(key, _shipped_activation(original)) or released
    if activation.startswith("gated-") != is_gated:
        layers = "gated" if is_gated else "not gated"
        raise PlanError(
            f"{key}={activation} contradicts the checkpoint, whose layers are {layers}. "
            f"The usual one for those is {option(feed_forward_proj=released)}."
        )
    return activation


def _shipped_activation(original: OriginalConfig) -> str | None:
    key, value = _common_value(original, "DenseReluDense.activation")
    match value:
        case None:
            return None
        case str(name) | [str(name)] if name in _PLAIN:
            return _PLAIN[name]
        case [str(name), "linear"] if name in _GATED:
            return _GATED[name]
    raise original.unsupported(key)
