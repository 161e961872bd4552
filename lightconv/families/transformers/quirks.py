"""Where a model type departs from the convention.

Patterns are regular expressions, searched for in the dotted name that the convention gives.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from lightconv.core.expression import Expr, reshape
from lightconv.families.transformers.convention import Layout, kernel


@dataclass(frozen=True)
class Quirks:
    """All that is particular to one model type."""

    renames: Mapping[str, str] = field(default_factory=dict)
    """Patterns and their replacements, which are applied in turn."""
    layouts: Mapping[str, Layout] = field(default_factory=dict)
    """Those that replace the usual one. The patterns see the name after `renames`."""
    drops: Mapping[str, str] = field(default_factory=dict)
    """Tensors that PyTorch has no place for, and why."""
    ignored_settings: Mapping[str, object] = field(default_factory=dict)
    """Settings that only PyTorch obeys, with the value that describes what the source did."""
    unknown_settings: Collection[str] = ()
    """Settings that only PyTorch obeys, and whose absence describes what the source did."""
    proven_settings: Mapping[str, Collection[object]] = field(default_factory=dict)
    """Settings that the two obey in different ways, with the values for which they agree."""
    ties: bool | None = True
    """Whether the source tied the output layer to the embeddings. None: as the config says."""
    scales_tied_output: bool = False
    """Whether the source alone scales the input of a tied output layer."""
    untied_copies: Mapping[str, Collection[str]] = field(default_factory=dict)
    """Tensors that the source always shared, with the other names that PyTorch needs if untied."""
    own_copies: Mapping[str, str] = field(default_factory=dict)
    """Layers whose copy of another's variable can hold other values, with a name for the copy."""
    parts: Mapping[str, str] = field(default_factory=dict)
    """Modules that are whole models of any type, with the key of each one's config."""
    keeps_main_layer: bool = False
    """Whether the base model's names begin with its main layer in PyTorch too."""


def _scalar(value: Expr) -> Expr | None:
    """(1,) becomes ()."""
    return reshape(value, ()) if value.shape in ((), (1,)) else None


def _vector(value: Expr) -> Expr | None:
    """(1, n) becomes (n,)."""
    return reshape(value, value.shape[-1:]) if value.shape[:-1] in ((), (1,)) else None


def _column(value: Expr) -> Expr | None:
    """(n,) becomes (n, 1)."""
    return reshape(value, (*value.shape, 1)) if len(value.shape) == 1 else None


def _per_channel(value: Expr) -> Expr | None:
    """(n,) becomes (n, 1, 1)."""
    return reshape(value, (*value.shape, 1, 1)) if len(value.shape) == 1 else None


_COMPUTED = "transformers computes it"

# The shared table is outside the model's scope, and releases differ in how often they name it.
_SHARED_TABLE = r"^(\w+\.)*shared(_\d+)?\.weight$"

_BART = Quirks(renames={_SHARED_TABLE: "model.shared.weight"})
_CONV1D_BIASES = {r"\.(c_attn|q_attn|c_proj|c_fc)\.bias$": _vector}
_ENCODER_DECODER = Quirks(parts={"encoder": "encoder", "decoder": "decoder"}, ties=None)
_GPT2_SCALES = {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False}
_OPT_PARAMETERS = {"enable_bias": True, "layer_norm_elementwise_affine": True}
_LOGIT_SCALE = {r"logit_scale$": _scalar}
_DEBERTA = Quirks(ignored_settings={"conv_groups": 1, "legacy": True})
_ROBERTA = Quirks(ignored_settings={"pad_token_id": 1})  # Positions are counted from it.
_ROTATIONS = ("head_dim", "partial_rotary_factor", "rope_parameters", "rope_scaling")
_SPEECH_EPSILON = {"layer_norm_eps": [1e-5]}
_T5 = Quirks(
    renames={_SHARED_TABLE: "shared.weight"},
    drops={r"EncDecAttention\.relative_attention_bias": "transformers has not used it since 4.0"},
    ties=None,
)
_VIT = Quirks(ignored_settings={"qkv_bias": True}, unknown_settings=["head_dim"])
_WEIGHT_NORM = {r"\.weight_g$": kernel}

TENSORFLOW_QUIRKS = {
    "albert": Quirks(
        renames={r"^predictions\.decoder\.bias$": "predictions.bias"},
        drops={r"^predictions\.bias$": "TensorFlow used predictions/decoder/bias in its place"},
    ),
    "bart": _BART,
    "blenderbot": _BART,
    "blenderbot-small": _BART,
    "blip_text_model": Quirks(proven_settings={"position_embedding_type": ["absolute"]}),
    "camembert": _ROBERTA,
    "clip": Quirks(layouts=_LOGIT_SCALE),
    "convbert": Quirks(
        layouts={r"key_conv_attn_layer\.bias$": _column},
        ignored_settings={"add_cross_attention": False},
    ),
    "ctrl": Quirks(
        renames={r"^bias$": "lm_head.bias"},
        layouts={r"^lm_head\.bias$": _vector},
        proven_settings={"layer_norm_epsilon": [1e-6]},
    ),
    "data2vec-vision": Quirks(
        renames={
            r"(head\..*)\.conv\.weight$": r"\1.convolution.weight",
            r"\.bn\.": ".normalization.",
            r"\.bottleneck\.": ".psp_bottleneck.",
            r"\.psp_modules\.(\d+)\.1\.": r".psp_modules.blocks.\1.conv.",
        }
    ),
    "deberta": _DEBERTA,
    "deberta-v2": replace(
        _DEBERTA, renames={r"\.pos_proj\.": ".pos_key_proj.", r"\.pos_q_proj\.": ".pos_query_proj."}
    ),
    "deit": _VIT,
    "encoder-decoder": _ENCODER_DECODER,
    "esm": Quirks(
        own_copies={"lm_head": "lm_head.decoder.weight"},
        unknown_settings=["head_dim", "rope_theta"],
        proven_settings={"position_embedding_type": ["absolute", "rotary"]},
        ties=False,
    ),
    "gpt2": Quirks(layouts=_CONV1D_BIASES, ignored_settings=_GPT2_SCALES),
    "gptj": Quirks(ties=False),
    "groupvit": Quirks(layouts=_LOGIT_SCALE),
    "hubert": Quirks(
        layouts=_WEIGHT_NORM,
        ignored_settings={"conv_pos_batch_norm": False, "feat_proj_layer_norm": True},
        unknown_settings=["adapter_attn_dim"],
        proven_settings=_SPEECH_EPSILON,
    ),
    "idefics": Quirks(unknown_settings=[*_ROTATIONS, "rope_theta"], ties=None),
    "led": Quirks(renames={_SHARED_TABLE: "led.shared.weight"}),
    "longformer": _ROBERTA,
    "lxmert": Quirks(proven_settings={"layer_norm_eps": [1e-12]}),
    "marian": Quirks(
        renames=_BART.renames, ignored_settings={"share_encoder_decoder_embeddings": True}
    ),
    "mbart": _BART,
    "mistral": Quirks(
        ignored_settings={"sliding_window": None},
        unknown_settings=[*_ROTATIONS, "layer_types"],
        ties=False,
    ),
    "mt5": replace(_T5, scales_tied_output=True),
    "openai-gpt": Quirks(layouts=_CONV1D_BIASES),
    "opt": Quirks(ignored_settings=_OPT_PARAMETERS),
    "pegasus": _BART,
    "rembert": Quirks(ties=False),
    "resnet": Quirks(
        ignored_settings={"downsample_in_bottleneck": False},
        proven_settings={"hidden_act": ["relu"]},
    ),
    "roberta": _ROBERTA,
    "roberta-prelayernorm": _ROBERTA,
    "roformer": Quirks(ignored_settings={"add_cross_attention": False, "is_decoder": False}),
    "sam_vision_model": Quirks(keeps_main_layer=True),
    "speech_to_text": Quirks(drops={r"embed_positions\.weights$": _COMPUTED}, ties=False),
    "swiftformer": Quirks(layouts={r"\.layer_scale(_\d)?$": _per_channel}),
    "swin": Quirks(drops={r"\.relative_position_index$": _COMPUTED}),
    "t5": _T5,
    "vision-encoder-decoder": _ENCODER_DECODER,
    "vision-text-dual-encoder": Quirks(
        layouts=_LOGIT_SCALE, parts={"text_model": "text_config", "vision_model": "vision_config"}
    ),
    "vit": _VIT,
    "vit_mae": _VIT,
    "wav2vec2": Quirks(
        layouts=_WEIGHT_NORM,
        ignored_settings={"add_adapter": False},
        unknown_settings=["adapter_attn_dim"],
        proven_settings=_SPEECH_EPSILON,
    ),
    "xglm": Quirks(drops={r"embed_positions\.weights$": _COMPUTED}, ties=False),
    "xlm-roberta": _ROBERTA,
}

USUAL_IN_FLAX = Quirks(ties=None, keeps_main_layer=True)
"""Flax's classes obeyed `tie_word_embeddings`, and its base models had PyTorch's names."""
_FLAX_BART = replace(
    USUAL_IN_FLAX,
    untied_copies={
        f"{start}shared.weight": [
            f"{start}{half}.embed_tokens.weight" for half in ("encoder", "decoder")
        ]
        for start in ("model.", "")
    },
)
_FLAX_ROBERTA = replace(USUAL_IN_FLAX, untied_copies={"lm_head.bias": ["lm_head.decoder.bias"]})

FLAX_QUIRKS = {
    "albert": replace(
        USUAL_IN_FLAX, untied_copies={"predictions.bias": ["predictions.decoder.bias"]}
    ),
    "bart": _FLAX_BART,
    "bert": replace(
        USUAL_IN_FLAX, untied_copies={"cls.predictions.bias": ["cls.predictions.decoder.bias"]}
    ),
    "blenderbot": _FLAX_BART,
    "blenderbot-small": _FLAX_BART,
    "distilbert": replace(USUAL_IN_FLAX, proven_settings={"sinusoidal_pos_embds": [False]}),
    "electra": replace(
        USUAL_IN_FLAX, proven_settings={"hidden_act": ["gelu"], "summary_type": ["first"]}
    ),
    "gpt2": replace(USUAL_IN_FLAX, ignored_settings=_GPT2_SCALES),
    "mbart": _FLAX_BART,
    "mt5": replace(USUAL_IN_FLAX, scales_tied_output=True),
    "opt": replace(USUAL_IN_FLAX, ignored_settings=_OPT_PARAMETERS),
    "roberta": _FLAX_ROBERTA,
    "roberta-prelayernorm": _FLAX_ROBERTA,
    "vit": replace(USUAL_IN_FLAX, unknown_settings=_VIT.unknown_settings),
    "whisper": replace(USUAL_IN_FLAX, renames={r"^lm_head\.": "proj_out."}),
    "xlm-roberta": _FLAX_ROBERTA,
}
