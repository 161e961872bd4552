"""What a SavedModel says of its transformer blocks, in the layer configs that Keras put there."""

from __future__ import annotations

import re
from dataclasses import dataclass

from lightconv.locate.source import Source

# Keras moved the configs, which are JSON, from the second file to the first.
_FILES = ("keras_metadata.pb", "saved_model.pb")
_NORM_FIRST = b'"norm_first": true'
_ACTIVATION = re.compile(rb'"(?:inner|intermediate)_activation": "(?:Text>)?(\w{1,20})"')
_LONGEST_SETTING = 100


@dataclass(frozen=True)
class BlockSettings:
    """The defaults are those of every BERT that was published on TF Hub."""

    activation: str = "gelu"
    norm_first: bool = False


def block_settings(source: Source) -> BlockSettings:
    """The settings of the SavedModel whose `variables` folder holds `source`."""
    home = source.path.parent.parent
    path = next(filter(source.store.is_file, (home / name for name in _FILES)), None)
    activation = BlockSettings.activation
    norm_first = False
    window = b""
    for chunk in source.store.stream(path) if path else ():
        window = window[-_LONGEST_SETTING:] + chunk
        norm_first |= _NORM_FIRST in window
        if found := _ACTIVATION.search(window):
            activation = found[1].decode()
    return BlockSettings(activation, norm_first)
