"""Reading the encoder's settings from the `params.yaml` that the Model Garden's trainer writes."""

from __future__ import annotations

import json
import re

from lightconv.core.blob import Blob
from lightconv.errors import SourceError
from lightconv.families.hub.model import Config
from lightconv.families.hub.shipped import read_text

_ENTRY = re.compile(r"(?P<indent> *)(?P<key>\w+):(?: +(?P<value>.*))?")
_AS_IN_BERT_CONFIG = {
    "attention_dropout_rate": "attention_probs_dropout_prob",
    "dropout_rate": "hidden_dropout_prob",
    "hidden_activation": "hidden_act",
    "num_layers": "num_hidden_layers",
}


def read(file: Blob) -> Config:
    """The scalars in the section `encoder: bert:`, under the keys of `bert_config.json`.

    Only YAML's block style is read, which is what the trainer writes. Raises SourceError if there
    is no such section.
    """
    settings: Config = {}
    open_sections: list[tuple[int, str]] = []
    for line in read_text(file).splitlines():
        entry = _ENTRY.fullmatch(line.partition("#")[0].rstrip())
        if entry is None:
            continue
        depth = len(entry["indent"])
        while open_sections and open_sections[-1][0] >= depth:
            open_sections.pop()
        inside = [key for _, key in open_sections[-2:]]
        key = entry["key"]
        if entry["value"] is None:
            open_sections.append((depth, key))
        elif inside == ["encoder", "bert"]:
            settings[_AS_IN_BERT_CONFIG.get(key, key)] = _scalar(entry["value"])
        elif inside[-1:] == ["encoder"] and key == "type":
            settings["encoder_type"] = _scalar(entry["value"])
    if not settings:
        raise SourceError(
            f"{file.label} has no section `encoder: bert:`. Put the model's bert_config.json "
            "beside the checkpoint, or move this file away."
        )
    return settings


def _scalar(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text.strip("'")
