"""The sizes, settings and tensors that BERT and the encoders like it have in common."""

from __future__ import annotations

from lightconv.core.spelling import option
from lightconv.core.text import quote
from lightconv.errors import PlanError
from lightconv.families.pretrained.facts import Facts, positive
from lightconv.families.pretrained.model import Config, Shapes
from lightconv.families.pretrained.original import OriginalConfig
from lightconv.families.pretrained.shapes import layer_norm, linear

_ACTIVATIONS = (
    "gelu",
    "gelu_fast",
    "gelu_new",
    "gelu_pytorch_tanh",
    "linear",
    "mish",
    "relu",
    "silu",
    "swish",
    "tanh",
)

# Forks of BERT change the computation through these keys, and keep every tensor's name and shape.
_SUPPORTED = {
    "hierarchical_position": False,
    "ln_type": "postln",
    "norm_first": False,
    "position_embedding_type": "absolute",
    "pre_layer_norm": False,
    "pre_ln": False,
    "relative_attention": False,
    "residual_attention_scores": False,
    "use_relative_position": False,
}
_USUAL_HEAD_WIDTH = 64


def embedding_sizes(facts: Facts, scope: str, *, width_key: str) -> dict[str, int]:
    """The config's entries that the embeddings under `scope` give."""
    words = f"{scope}.word_embeddings.weight"
    return {
        "vocab_size": facts.rows(words),
        width_key: facts.columns(words),
        "max_position_embeddings": facts.rows(f"{scope}.position_embeddings.weight"),
        "type_vocab_size": facts.rows(f"{scope}.token_type_embeddings.weight"),
    }


def usual_heads(width: int) -> int | None:
    """The number of attention heads that most models of this width have, if any is usual."""
    return None if width % _USUAL_HEAD_WIDTH else width // _USUAL_HEAD_WIDTH


def settings(
    original: OriginalConfig, *, heads: str, activation: str, width: int, dropout: float
) -> Config:
    """The config's entries that no tensor tells. `dropout` is the family's usual rate.

    Raises PlanError if the original config describes a variant that transformers does not have.
    """
    original.require_supported(_SUPPORTED)
    if activation.lower() not in _ACTIVATIONS:
        raise PlanError(
            f"hidden_act is {quote(activation)}, which transformers does not have. If it is "
            f"another name for the usual one, pass {option(hidden_act='gelu')}."
        )
    defaults = {
        "layer_norm_eps": 1e-12,
        "hidden_dropout_prob": dropout,
        "attention_probs_dropout_prob": dropout,
    }
    return {
        "num_attention_heads": positive("num_attention_heads", heads, divides=width),
        "hidden_act": activation.lower(),
        **original.carry(defaults),
        **original.carry_if_set({"initializer_range": float}),
    }


def with_tanh_gelu(activation: str) -> str:
    """transformers' name for the activation of code that means the tanh approximation by gelu."""
    return "gelu_new" if activation.lower() == "gelu" else activation


def embedding_shapes(config: Config, scope: str, *, width: int) -> Shapes:
    """The tensors of the embeddings under `scope`."""
    return {
        f"{scope}.word_embeddings.weight": (config["vocab_size"], width),
        f"{scope}.position_embeddings.weight": (config["max_position_embeddings"], width),
        f"{scope}.token_type_embeddings.weight": (config["type_vocab_size"], width),
        **layer_norm(f"{scope}.LayerNorm", width),
    }


def layer_shapes(config: Config, scope: str) -> Shapes:
    """The tensors of all the numbered layers under `scope`, named as BERT names them."""
    hidden = config["hidden_size"]
    intermediate = config["intermediate_size"]
    shapes: Shapes = {}
    for number in range(config["num_hidden_layers"]):
        layer = f"{scope}.{number}"
        for unit in ("self.query", "self.key", "self.value", "output.dense"):
            shapes |= linear(f"{layer}.attention.{unit}", inputs=hidden, outputs=hidden)
        shapes |= layer_norm(f"{layer}.attention.output.LayerNorm", hidden)
        shapes |= linear(f"{layer}.intermediate.dense", inputs=hidden, outputs=intermediate)
        shapes |= linear(f"{layer}.output.dense", inputs=intermediate, outputs=hidden)
        shapes |= layer_norm(f"{layer}.output.LayerNorm", hidden)
    return shapes
