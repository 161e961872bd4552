"""XLNet: the tensors that it stores once for all its layers, and the config and tokenizer."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from lightconv.core.expression import Expr, Unfit, cut, fill, reshape
from lightconv.core.spelling import option
from lightconv.core.text import quote
from lightconv.errors import PlanError
from lightconv.families.pretrained import tokenizers
from lightconv.families.pretrained.facts import Config, no_class_error
from lightconv.families.pretrained.language_model import CLASSIFIERS, LanguageModel
from lightconv.families.pretrained.shapes import Shapes, layer_norm, linear
from lightconv.families.pretrained.tokenizers import Tokenizer
from lightconv.recipes.mapper import Decision, Misfit, Missing, Output, Weights

# Each with the rank that it has in one layer.
_SHARED = {"r_w_bias": 2, "r_r_bias": 2, "r_s_bias": 2, "seg_embed": 3}
_ORIGIN = "xlnet: one for each layer"

# XLNet's gelu is the tanh approximation.
_ACTIVATIONS = {"gelu": "gelu_new", "gelu_new": "gelu_new", "relu": "relu"}
_SUMMARY = "sequence_summary.summary"


def mapper(weights: Weights, left: Sequence[str]) -> Iterator[Decision]:
    """Deal the shared tensors out, and supply the mask's embedding if training left it out."""
    scope = f"{weights.scope}model/transformer/"
    layer = re.compile(rf"{re.escape(scope)}layer_(\d+)/")
    layers = len({found[1] for found in map(layer.match, weights.tensors) if found})
    if not layers:
        return
    for name, rank in _SHARED.items():
        key = scope + name
        if key not in weights.tensors:
            yield Missing(key)
        elif key in left:
            try:
                for number, value in enumerate(_by_layer(weights.value(key), rank, layers)):
                    yield Output(f"transformer.layer.{number}.rel_attn.{name}", value, _ORIGIN)
            except Unfit as problem:
                yield Misfit((key,), str(problem))

    # Only pretraining uses the mask's embedding, but every class of transformers has it.
    words = f"{scope}word_embedding/lookup_table"
    if words in weights.tensors and f"{scope}mask_emb/mask_emb" not in weights.tensors:
        table = weights.value(words)
        zeros = fill(0, table.dtype, (1, 1, *table.shape[1:]))
        yield Output("transformer.mask_emb", zeros, "xlnet: unused after fine-tuning")


def _by_layer(shared: Expr, rank: int, layers: int) -> list[Expr]:
    if len(shared.shape) == rank:  # With untie_r=False, every layer uses the same one.
        return [shared] * layers
    if len(shared.shape) != rank + 1 or shared.shape[0] != layers:
        raise Unfit(f"it needs one part of rank {rank} for each of {layers} layers")
    parts = (cut(shared, 0, number, number + 1) for number in range(layers))
    return [reshape(part, shared.shape[1:]) for part in parts]


class XLNet(LanguageModel):
    model_type = "xlnet"
    config_files = ("xlnet_config.json", "config.json", "*xlnet*config*.json")
    vocabulary_files = "a SentencePiece .model"

    def sizes(self) -> Config:
        width, head_count, head_width = self.facts.shape("transformer.layer.0.rel_attn.q", rank=3)
        if head_count * head_width != width:
            raise no_class_error(
                f"transformers needs heads that add up to the width, and {head_count} heads of "
                f"{head_width} are not {width}"
            )
        return {
            "vocab_size": self.facts.rows("transformer.word_embedding.weight"),
            "d_model": width,
            "n_head": head_count,
            "d_head": head_width,
            "d_inner": self.facts.rows("transformer.layer.0.ff.layer_1.weight"),
            "n_layer": self.facts.count("transformer.layer."),
        }

    def check_sizes(self) -> None:
        self.original.require_sizes({"n_token": self.config["vocab_size"], **self.config})

    def add_settings(self) -> None:
        original, config = self.original, self.config
        original.ignore("untie_r")  # The tensors tell it, and each layer has been given its own.
        (activation,) = original.require(ff_activation="gelu")
        if activation not in _ACTIVATIONS:
            raise PlanError(
                f"ff_activation is {quote(activation)}, which XLNet does not have. The usual one "
                f"is {option(ff_activation='gelu')}."
            )
        config["ff_activation"] = _ACTIVATIONS[activation]
        config["tie_word_embeddings"] = not self.facts.has("lm_loss.weight")
        config |= original.carry({"clamp_len": -1, "dropout": 0.1, "layer_norm_eps": 1e-12})
        config |= original.carry_if_set({"attn_type": str, "mem_len": int, "same_length": bool})

    def add_head_settings(self, architecture: str) -> None:
        super().add_head_settings(architecture)
        if architecture.endswith(CLASSIFIERS):
            (self.config["summary_type"],) = self.original.require(summary_type="last")
            has_layer = self.facts.has(f"{_SUMMARY}.weight")
            self.config["summary_use_proj"] = has_layer
            self.config["summary_activation"] = "tanh" if has_layer else "linear"

    def heads(self) -> dict[str, Shapes]:
        facts, width = self.facts, self.config["d_model"]
        labels = self.count_labels("logits_proj.weight")
        scores = linear("logits_proj", inputs=width, outputs=labels)
        if facts.has(f"{_SUMMARY}.weight"):
            scores = linear(_SUMMARY, inputs=width, outputs=width) | scores
        is_race = any(f"/{key}".endswith("/logits/dense/kernel") for key in facts.catalog.tensors)
        answers = {
            **linear("start_logits.dense", inputs=width, outputs=1),
            **linear("end_logits.dense_0", inputs=2 * width, outputs=width),
            **layer_norm("end_logits.LayerNorm", width),
            **linear("end_logits.dense_1", inputs=width, outputs=1),
            **linear("answer_class.dense_0", inputs=2 * width, outputs=width),
            "answer_class.dense_1.weight": (1, width),
        }
        words: Shapes = {"lm_loss.bias": (self.config["vocab_size"],)}
        if not self.config["tie_word_embeddings"]:
            words["lm_loss.weight"] = (self.config["vocab_size"], width)
        return {
            "XLNetForMultipleChoice" if is_race else "XLNetForSequenceClassification": scores,
            "XLNetForQuestionAnswering": answers,
            "XLNetLMHeadModel": words,
            "XLNetModel": {},
        }

    def tokenizer(self) -> Tokenizer | None:
        pieces = tokenizers.sentence_pieces(self.facts, embeddings=self.config["vocab_size"])
        if pieces is None:
            return None
        roles = ("pad", "bos", "eos")
        special = pieces.special_tokens(framing=("cls", "sep"), optional=("mask", *roles))
        settings = {
            "tokenizer_class": "XLNetTokenizer",
            "do_lower_case": pieces.is_uncased(self.facts),
            "unk_id": pieces.id_of(special["unk_token"]),
            "additional_special_tokens": sorted({"<eod>", "<eop>"} & pieces.ids.keys()),
            **special,
            **tokenizers.WITH_SEGMENTS,
        }
        return pieces.tokenizer(settings, **{role: special[f"{role}_token"] for role in roles})

    def shapes(self, architecture: str) -> Shapes:
        width = self.config["d_model"]
        inner = self.config["d_inner"]
        by_head = (self.config["n_head"], self.config["d_head"])
        shapes: Shapes = {
            "transformer.word_embedding.weight": (self.config["vocab_size"], width),
            "transformer.mask_emb": (1, 1, width),
        }
        for number in range(self.config["n_layer"]):
            layer = f"transformer.layer.{number}"
            shapes |= {f"{layer}.rel_attn.{unit}": (width, *by_head) for unit in "qkvor"}
            shapes |= {f"{layer}.rel_attn.r_{kind}_bias": by_head for kind in "wrs"}
            shapes[f"{layer}.rel_attn.seg_embed"] = (2, *by_head)
            shapes |= layer_norm(f"{layer}.rel_attn.layer_norm", width)
            shapes |= linear(f"{layer}.ff.layer_1", inputs=width, outputs=inner)
            shapes |= linear(f"{layer}.ff.layer_2", inputs=inner, outputs=width)
            shapes |= layer_norm(f"{layer}.ff.layer_norm", width)
        return shapes


files = XLNet.files
