"""Making `config.json` describe the model that TensorFlow ran."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from lightconv.core.text import quote
from lightconv.families.transformers.exceptions import Exceptions
from lightconv.families.transformers.variables import Variable, is_scope_of

Config = dict[str, Any]

TIE = "tie_word_embeddings"
TOWERS = {
    "text_config": ("text_model", "text_encoder", "text_decoder"),
    "vision_config": ("vision_model", "vision_encoder"),
}
"""The sections of a config for the two halves of a model, with the modules that they describe."""

_POSITIONS = "position_embedding_type"
_UNKNOWN_TO_ALL = ("is_causal", "per_layer_config", "quantization_config")
_OUTPUT_MATRICES = {"lm_head.weight", "lm_head.decoder.weight", "cls.predictions.decoder.weight"}


def stated_class(config: Config) -> str | None:
    """Returns the PyTorch class that `architectures` names, if it names one."""
    match config.get("architectures"):
        case [str(name), *_]:
            return name.removeprefix("TF")
    return None


def saved_class(config: Config, variables: Iterable[Variable], known: Iterable[str]) -> str | None:
    """Returns the class that saved the weights.

    The scope of the variables outranks `architectures`, which early releases did not update, and
    which may describe the PyTorch weights that lay in the same folder.
    """
    scopes = {variable.scope for variable in variables if variable.scope}
    stated = stated_class(config)
    candidates = [stated, *known] if stated else known
    in_scope = (name for name in candidates if any(is_scope_of(scope, name) for scope in scopes))
    return next(in_scope, stated)


def unproven_settings(config: Config, exceptions: Exceptions) -> Iterator[str]:
    """Yields a sentence for each setting with which PyTorch computes something else."""
    for key, values in exceptions.proven_settings.items():
        if key in config and config[key] not in values:
            yield f"With {key} = {quote(config[key])}, PyTorch's outputs are not TensorFlow's."


def correct_settings(config: Config, exceptions: Exceptions, names: Collection[str]) -> list[str]:
    """Changes or removes the settings that TensorFlow ignored. Returns a notice for each change."""
    actual = {key: value for key, value in exceptions.ignored_settings.items() if key in config}
    if _POSITIONS in config and _POSITIONS not in exceptions.proven_settings:
        actual[_POSITIONS] = "absolute"
    if exceptions.ties and TIE in config:
        actual[TIE] = True
    if exceptions.ties is False and not _OUTPUT_MATRICES.isdisjoint(names):
        actual[TIE] = False

    notices = [
        f"TensorFlow ignored {key} = {json.dumps(config[key])} in config.json. These weights need "
        f"{json.dumps(value)}, which an output folder's config is given."
        for key, value in actual.items()
        if config.get(key, value) != value
    ]
    config.update(actual)

    unknown = [*_UNKNOWN_TO_ALL, *exceptions.unknown_settings]
    sections = [config, *(config[key] for key in TOWERS if isinstance(config.get(key), dict))]
    for section in sections:
        for key in unknown:
            section.pop(key, None)
    return notices
