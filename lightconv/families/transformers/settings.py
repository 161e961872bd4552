"""Making `config.json` describe the model that TensorFlow ran."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from lightconv.families.transformers.exceptions import Exceptions
from lightconv.families.transformers.translation import Target
from lightconv.families.transformers.variables import Variable, is_scope_of

Config = dict[str, Any]

TIE = "tie_word_embeddings"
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


def wrong_vocabulary(config: Config, targets: Mapping[str, Target]) -> Iterator[str]:
    """Yields a sentence if the output layer scores another number of tokens than the config has."""
    size = config.get("vocab_size")
    for name in _OUTPUT_MATRICES & targets.keys():
        shape = targets[name].arrangement.shape
        if isinstance(size, int) and shape[:1] != (size,):
            yield (
                f"{name} has the shape {list(shape)}, but config.json has "
                f"vocab_size = {size}. The embeddings may have been resized without it."
            )


def correct_settings(config: Config, exceptions: Exceptions, names: Collection[str]) -> list[str]:
    """Changes the settings that TensorFlow ignored, and returns a notice for each."""
    actual = {key: value for key, value in exceptions.ignored_settings.items() if key in config}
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
    return notices
