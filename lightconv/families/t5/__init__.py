"""The config and tokenizer of T5 and T5 1.1."""

from __future__ import annotations

import ast
import re
from typing import Any

from lightconv.core.blob import Blob
from lightconv.core.spelling import option
from lightconv.errors import PlanError
from lightconv.families.pretrained import tokenizers
from lightconv.families.pretrained.facts import Config, Facts, positive
from lightconv.families.pretrained.language_model import LanguageModel
from lightconv.families.pretrained.shapes import Shapes
from lightconv.families.pretrained.shipped import read_text
from lightconv.families.pretrained.tokenizers import Tokenizer

_ATTENTION = "encoder.block.0.layer.0.SelfAttention"
_FEED_FORWARD = "encoder.block.0.layer.1.DenseReluDense"
_SENTINEL = re.compile(r"▁?<extra_id_\d+>")
_USUAL_SENTINELS = 100
_BINDING = re.compile(r"([\w./]+)\s*=(.*)")
_LONGEST_LITERAL = 1000

# Each with the config's key for its depth, and the modules of a block.
_STACKS = {
    "encoder": ("num_layers", ("SelfAttention", "DenseReluDense")),
    "decoder": ("num_decoder_layers", ("SelfAttention", "EncDecAttention", "DenseReluDense")),
}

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


class T5(LanguageModel):
    """A setting that no option and no gin file gives is that of the releases."""

    model_type = "t5"
    config_files = ("operative_config.gin",)
    vocabulary_files = "a SentencePiece .model"

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._is_gated = facts.has(f"{_FEED_FORWARD}.wi_0.weight")

    def read_settings(self, file: Blob) -> Config:
        """The model's bindings in Mesh TensorFlow's gin file, by such as `encoder/Layer.size`.

        A binding without a scope holds in each stack that has none of its own. Macros are filled
        in. A value that is not a Python literal, such as `@function`, is returned as text.
        """
        texts = _value_texts(read_text(file))
        bindings: Config = {}
        for key, text in texts.items():
            scope, _, selector = key.rpartition("/")
            path, _, parameter = selector.rpartition(".")
            configurable = path.rpartition(".")[2]
            if configurable not in _CONFIGURABLES:
                continue
            if text.startswith("%"):
                text = texts.get(text[1:], text)
            if scope:
                bindings[f"{scope}/{configurable}.{parameter}"] = _literal(text)
            else:
                for stack in _STACKS:
                    bindings.setdefault(f"{stack}/{configurable}.{parameter}", _literal(text))
        return bindings

    def sizes(self) -> Config:
        facts = self.facts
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

    def check_sizes(self) -> None:
        for stack in _STACKS:
            sizes = {f"{stack}/{key}": self.config[name] for key, name in _SIZES.items()}
            self.original.require_sizes(sizes)

    def add_settings(self) -> None:
        for stack in _STACKS:
            supported = {f"{stack}/{key}": value for key, value in _SUPPORTED.items()}
            self.original.require_supported(supported)
            self._require_norm_first(f"{stack}/LayerStack.sublayers_per_layer")
        distance = "relative_attention_max_distance"
        epsilon = self._number("LayerStack.norm_epsilon", "sublayer_rms_norm.epsilon")
        dropout = self._number("DenseReluDense.dropout_rate")
        self.config |= {
            "feed_forward_proj": self._activation(),
            distance: positive(distance, self.facts.option(distance) or "128"),
            "layer_norm_epsilon": epsilon or 1e-6,
            "dropout_rate": 0.1 if dropout is None else dropout,
            "decoder_start_token_id": 0,
            # This also decides whether the decoder's output is scaled, and a wrong value loads.
            "tie_word_embeddings": not self.facts.has("lm_head.weight"),
        }

    def _require_norm_first(self, key: str) -> None:
        """Refuse a stack that normalises after each layer, whose tensors look just the same."""
        sublayers = str(self.original.get(key))
        before_layer, layer, _ = sublayers.partition("sublayer_call_layer")
        if layer and "norm" not in before_layer:
            raise self.original.unsupported(key)

    def _common_value(self, parameter: str) -> tuple[str, Any]:
        """The key and value of a parameter that transformers has once for both stacks."""
        encoder_key, decoder_key = (f"{stack}/{parameter}" for stack in _STACKS)
        in_encoder = self.original.get(encoder_key)
        in_decoder = self.original.get(decoder_key)
        if in_decoder is None:
            return encoder_key, in_encoder
        if in_encoder not in (None, in_decoder):
            raise self.original.unsupported(decoder_key)
        return decoder_key, in_decoder

    def _number(self, *parameters: str) -> float | None:
        """The value of the first of these parameters that is set."""
        for parameter in parameters:
            key, value = self._common_value(parameter)
            if value is not None:
                number: float = self.original.carry_if_set({key: float})[key]
                return number
        return None

    def _activation(self) -> str:
        key = "feed_forward_proj"
        released = "gated-gelu" if self._is_gated else "relu"
        shipped = self._shipped_activation()
        activation = self.facts.option(key) or shipped or released
        if activation.startswith("gated-") != self._is_gated:
            layers = "gated" if self._is_gated else "not gated"
            raise PlanError(
                f"{key}={activation} contradicts the checkpoint, whose layers are {layers}. "
                f"The usual one for those is {option(feed_forward_proj=released)}."
            )
        return activation

    def _shipped_activation(self) -> str | None:
        key, value = self._common_value("DenseReluDense.activation")
        match value:
            case None:
                return None
            case str(name) | [str(name)] if name in _PLAIN:
                return _PLAIN[name]
            case [str(name), "linear"] if name in _GATED:
                return _GATED[name]
        raise self.original.unsupported(key)

    def heads(self) -> dict[str, Shapes]:
        return {"T5ForConditionalGeneration": {}}

    def tokenizer(self) -> Tokenizer | None:
        pieces = tokenizers.sentence_pieces(self.facts, embeddings=self.config["vocab_size"])
        if pieces is None:
            return None
        pieces.require_unknown_at(2)
        # T5Tokenizer ends every text with this, whatever its settings say.
        pieces.require("</s>")
        special = pieces.special_tokens(optional=("pad",))
        has_sentinels = any(map(_SENTINEL.fullmatch, pieces.ids))
        adds_sentinels = not has_sentinels and pieces.spare_ids >= _USUAL_SENTINELS
        settings = {
            "tokenizer_class": "T5Tokenizer",
            "extra_ids": _USUAL_SENTINELS if adds_sentinels else 0,
            **special,
        }
        padding = {"pad": special["pad_token"]} if special["pad_token"] else {}
        return pieces.tokenizer(settings, eos="</s>", **padding)

    def shapes(self, architecture: str) -> Shapes:
        config, width = self.config, self.config["d_model"]
        tables = ["shared"] if config["tie_word_embeddings"] else ["shared", "lm_head"]
        shapes: Shapes = {f"{name}.weight": (config["vocab_size"], width) for name in tables}
        position_bias = (config["relative_attention_num_buckets"], config["num_heads"])
        for stack, (depth, modules) in _STACKS.items():
            first_attention = f"{stack}.block.0.layer.0.SelfAttention"
            shapes[f"{first_attention}.relative_attention_bias.weight"] = position_bias
            shapes[f"{stack}.final_layer_norm.weight"] = (width,)
            for block in range(config[depth]):
                for number, module in enumerate(modules):
                    shapes |= self._layer_shapes(f"{stack}.block.{block}.layer.{number}", module)
        return shapes

    def _layer_shapes(self, layer: str, module: str) -> Shapes:
        """A norm, and a module whose projections lead to an inner width and then back."""
        width = self.config["d_model"]
        inner = self.config["num_heads"] * self.config["d_kv"]
        inward, outward = ["q", "k", "v"], "o"
        if module == "DenseReluDense":
            inner = self.config["d_ff"]
            inward, outward = ["wi_0", "wi_1"] if self._is_gated else ["wi"], "wo"
        return {
            f"{layer}.layer_norm.weight": (width,),
            **{f"{layer}.{module}.{name}.weight": (inner, width) for name in inward},
            f"{layer}.{module}.{outward}.weight": (width, inner),
        }


def _value_texts(source: str) -> dict[str, str]:
    """Each binding's value as it is written. A value may go on over the following lines."""
    pieces: dict[str, list[str]] = {}
    current: list[str] = []
    for line in source.splitlines():
        code = line.partition("#")[0].strip().removesuffix("\\")
        if binding := _BINDING.fullmatch(code):
            current = [binding[2]]
            pieces[binding[1]] = current
        elif code and not code.startswith(("import ", "include ")):
            current.append(code)
    return {key: " ".join(lines).strip() for key, lines in pieces.items()}


def _literal(text: str) -> object:
    if len(text) > _LONGEST_LITERAL:
        return text
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return text


files = T5.files
