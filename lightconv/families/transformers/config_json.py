"""Making `config.json` describe the model that the source ran, and checking the sizes in it."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Iterator

from lightconv.core.layout import Shape
from lightconv.core.text import printable, quote
from lightconv.families.pretrained.facts import Config
from lightconv.families.pretrained.shapes import Shapes
from lightconv.families.transformers.convention import Dataset, is_scope_of
from lightconv.families.transformers.proven import OUTPUT_MATRICES
from lightconv.families.transformers.quirks import Quirks

TIE = "tie_word_embeddings"
_TOWERS = {
    "text_config": ("text_model", "text_encoder", "text_decoder"),
    "vision_config": ("vision_model", "vision_encoder"),
}
"""The sections of a config for the two halves of a model, with the modules that they describe."""

_RENAMED_CLASSES = {"BertForCausalLM": "BertLMHeadModel"}
"""Those that Flax had under another name than PyTorch."""
_POSITIONS = "position_embedding_type"
_UNKNOWN_TO_ALL = ("is_causal", "per_layer_config", "quantization_config")

_LEARNED_POSITIONS = {"bart": 2, "mbart": 2, "opt": 2}
"""The rows that a type's `embed_positions` has before its first position."""

_WORDS = r"(word_embeddings?|token_embedding|embed_tokens|shared|wte|transformer\.(w|embeddings))"
_PATCHES = r"patch_embed(ding|dings)?(\.projection)?|patch_embed\.proj"
_WIDTH = ("hidden_size", "d_model", "n_embd", "emb_dim", "dim")

# The end of a layer's name, an axis of its weight, and the settings that may state that size.
_SIZES = [
    (_WORDS, 0, ("vocab_size",)),
    (r"lm_head|(lm_head|predictions)\.decoder", 0, ("vocab_size",)),
    (r"position_embeddings?|wpe", 0, ("max_position_embeddings", "n_positions")),
    (r"[xyhw]_position_embeddings", 0, ("max_2d_position_embeddings",)),
    (
        r"encoder\.embed_positions",
        0,
        ("max_encoder_position_embeddings", "max_source_positions", "max_position_embeddings"),
    ),
    (
        r"decoder\.embed_positions",
        0,
        ("max_decoder_position_embeddings", "max_target_positions", "max_position_embeddings"),
    ),
    (r"token_type_embeddings", 0, ("type_vocab_size",)),
    (r"relative_attention_bias", 0, ("relative_attention_num_buckets",)),
    (r"relative_attention_bias", 1, ("num_heads", "num_attention_heads")),
    (
        r"(albert|convbert|electra|mobilebert|roformer)\.embeddings\.word_embeddings",
        1,
        ("embedding_size",),
    ),
    (
        r"layer\.\d+\.output\.dense|final_layer_norm|layernorm_after|layer_norm2|ln_f"
        r"|layernorm2|post_attention_layernorm|full_layer_layer_norm|output_layer_norm"
        r"|ffn?\.layer_norm|layer_norm_emb",
        0,
        _WIDTH,
    ),
    (r"intermediate\.dense|intermediate_dense|mlp\.(fc1|up_proj)|ffn", 0, ("intermediate_size",)),
    (r"encoder\.layers\.\d+\.fc1", 0, ("encoder_ffn_dim",)),
    (r"layers\.\d+\.fc1", 0, ("ffn_dim",)),
    (r"decoder\.layers\.\d+\.fc1", 0, ("decoder_ffn_dim",)),
    (r"DenseReluDense\.wo", 1, ("d_ff",)),
    (r"mlp\.c_fc", 1, ("n_inner",)),
    (
        r"mlp\.fc_in|ffn\.(lin1|linear_1|0)|ff\.layer_1",
        0,
        ("n_inner", "hidden_dim", "d_inner", "dff"),
    ),
    (r"(text|visual)_projection", 0, ("projection_dim",)),
    (r"lang_embeddings", 0, ("n_langs",)),
    (r"encoder\.conv1", 1, ("num_mel_bins",)),
    (_PATCHES, 2, ("patch_size",)),
    (_PATCHES, 1, ("num_channels",)),
    (r"embedder\.embedder\.convolution|conv_stem\.convolution", 1, ("num_channels",)),
]
_PATTERNS = [(re.compile(rf"(^|\.)({end})\.weight$"), axis, keys) for end, axis, keys in _SIZES]
# Modules whose widths change from stage to stage, or have settings of their own.
_UNCHECKED = re.compile(r"decoder_layers\.|\.neck\.|^swin\.encoder|^mobilebert.*\.output\.")
_PATCH_POSITIONS = re.compile(r"embeddings\.position_embedding(s|\.weight)?$")
_LABELS = re.compile(r"(classifier|classifier\.1|\w+\.out_proj|logits_proj|score)\.weight")


def stated_class(config: Config) -> str | None:
    """Returns the PyTorch class that `architectures` names, if it names one."""
    match config.get("architectures"):
        case [str(name), *_]:
            stated = name.removeprefix("TF").removeprefix("Flax")
            return _RENAMED_CLASSES.get(stated, stated)
    return None


def saved_class(config: Config, datasets: Iterable[Dataset], known: Collection[str]) -> str | None:
    """Returns the TensorFlow class that saved the weights, which may be among the `known`.

    The scope of the variables outranks `architectures`, which early releases did not update, and
    which may describe the PyTorch weights that lay in the same folder.
    """
    scopes = {dataset.scope for dataset in datasets if dataset.scope}
    stated = stated_class(config)
    candidates = [stated, *known] if stated else known
    in_scope = (name for name in candidates if any(is_scope_of(scope, name) for scope in scopes))
    return next(in_scope, stated)


def unproven_settings(config: Config, quirks: Quirks, framework: str) -> Iterator[str]:
    """Yields a sentence for each setting with which PyTorch computes something else."""
    for key, values in quirks.proven_settings.items():
        if key in config and config[key] not in values:
            yield f"With {key} = {quote(config[key])}, PyTorch's outputs are not {framework}'s."


def correct_settings(
    config: Config, quirks: Quirks, names: Collection[str], framework: str
) -> list[str]:
    """Changes or removes the settings that the source ignored. Returns a notice for each change."""
    actual = {key: value for key, value in quirks.ignored_settings.items() if key in config}
    if _POSITIONS in config and _POSITIONS not in quirks.proven_settings:
        actual[_POSITIONS] = "absolute"
    if quirks.ties and TIE in config:
        actual[TIE] = True
    if quirks.ties is False and not OUTPUT_MATRICES.isdisjoint(names):
        actual[TIE] = False

    notices = [
        f"{framework} ignored {key} = {json.dumps(config[key])} in config.json. These weights need "
        f"{json.dumps(value)}, which an output folder's config is given."
        for key, value in actual.items()
        if config.get(key, value) != value
    ]
    config.update(actual)

    unknown = [*_UNKNOWN_TO_ALL, *quirks.unknown_settings]
    sections = [config, *(config[key] for key in _TOWERS if isinstance(config.get(key), dict))]
    for section in sections:
        for key in unknown:
            section.pop(key, None)
    return notices


def contradictions(config: Config, shapes: Shapes) -> Iterator[str]:
    """Yields a sentence for each setting with which PyTorch's model could not load the tensors."""
    wrong: dict[str, str] = {}
    for name, shape in shapes.items():
        is_grouped = len(shape) == 3 and name.endswith(".dense.weight")  # As in ConvBERT.
        if is_grouped or _UNCHECKED.search(name):
            continue
        section = _section_for(name, config)
        for pattern, axis, keys in _PATTERNS:
            key = next((key for key in keys if type(section.get(key)) is int), None)
            if key is None or not pattern.search(name):
                continue
            if shape[axis : axis + 1] != (section[key] + _spare_rows(name, config),):
                wrong.setdefault(f"{key} = {section[key]}", name)
        if _PATCH_POSITIONS.search(name) and not _has_position_for_each_patch(shape, section):
            wrong.setdefault(f"image_size = {section['image_size']}", name)
    for setting, name in wrong.items():
        yield _contradiction(setting, name, shapes[name])


def settle_labels(config: Config, shapes: Shapes) -> Iterator[str]:
    """Gives a classifier's config its number of labels. Yields a sentence if it names another."""
    for name in filter(_LABELS.fullmatch, shapes):
        rows = next(iter(shapes[name]), 0)
        names = config.get("id2label")
        stated = config.get("num_labels", len(names) if isinstance(names, dict) else None)
        if stated is None:
            config["num_labels"] = rows
        elif stated != rows:
            yield _contradiction(f"{printable(stated)} labels", name, shapes[name])


def _contradiction(setting: str, name: str, shape: Shape) -> str:
    return f"config.json has {setting}, but {name} has the shape {list(shape)}. Correct the config."


def _section_for(name: str, config: Config) -> Config:
    levels = name.split(".")
    for key, modules in _TOWERS.items():
        section = config.get(key)
        if isinstance(section, dict) and any(module in levels for module in modules):
            return section
    return config


def _has_position_for_each_patch(shape: Shape, section: Config) -> bool:
    side, patch = section.get("image_size"), section.get("patch_size")
    if type(side) is not int or type(patch) is not int or patch <= 0 or len(shape) < 2:
        return True
    tokens_before_patches = shape[-2] - (side // patch) ** 2
    return tokens_before_patches in (0, 1, 2)


def _spare_rows(name: str, config: Config) -> int:
    if name.endswith("embed_positions.weight"):
        return _LEARNED_POSITIONS.get(config["model_type"], 0)
    return 0
