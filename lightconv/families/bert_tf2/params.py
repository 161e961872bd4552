"""A model's settings, from the trainer's `params.yaml` or from a SavedModel's layer configs."""

from __future__ import annotations

import json
import re

from lightconv.core.blob import Blob
from lightconv.errors import SourceError
from lightconv.families.pretrained.facts import Config
from lightconv.families.pretrained.shipped import read_text
from lightconv.locate.format import Source

HEADS = "cls_heads"
"""The key of the list of classification heads, each of which is a dict."""

_ENTRY = re.compile(r"(?P<indent> *)(?P<dash>- +)?(?P<key>\w+):(?: +(?P<value>.*))?")
_HEAD_IN_BRACES = re.compile(r"\{([^{}]*)\}")
_PAIR = re.compile(r"\b(\w+):\s+([^\s,]+)")
_AS_IN_BERT_CONFIG = {
    "attention_dropout_rate": "attention_probs_dropout_prob",
    "dropout_rate": "hidden_dropout_prob",
    "hidden_activation": "hidden_act",
    "num_layers": "num_hidden_layers",
}

# Keras moved the configs, which are JSON, from the second file to the first.
_FILES = ("keras_metadata.pb", "saved_model.pb")
_NORM_FIRST = b'"norm_first": true'
_ACTIVATION = re.compile(rb'"(?:inner|intermediate)_activation": "(?:Text>)?(\w{1,20})"')
_LONGEST_SETTING = 100


def read(file: Blob) -> Config:
    """The section `encoder: bert:` under the keys of `bert_config.json`, and the heads' settings.

    Raises SourceError if there is no such section.
    """
    text = "\n".join(line.partition("#")[0].rstrip() for line in read_text(file).splitlines())
    heads = _heads_in_brackets(text)
    encoder: Config = {}
    others: Config = {"mlm_activation": "gelu"}  # The task's default, whatever the encoder has.
    open_sections: list[tuple[int, str]] = []
    for entry in filter(None, map(_ENTRY.fullmatch, text.splitlines())):
        depth = entry.start("key")
        while open_sections and open_sections[-1][0] >= depth:
            open_sections.pop()
        inside = [key for _, key in open_sections[-2:]]
        key = entry["key"]
        if entry["value"] is None:
            open_sections.append((depth, key))
            continue
        value = _scalar(entry["value"])
        if inside == ["encoder", "bert"]:
            encoder[_AS_IN_BERT_CONFIG.get(key, key)] = value
        elif inside[-1:] == ["encoder"] and key == "type":
            others["encoder_type"] = value
        elif key == "mlm_activation":
            others[key] = value
        elif inside[-1:] == [HEADS] and entry["dash"]:
            heads.append({key: value})
        elif inside[-1:] == [HEADS] and heads:
            heads[-1][key] = value
    if not encoder:
        raise SourceError(
            f"{file.label} has no section `encoder: bert:`. Put the model's bert_config.json "
            "beside the checkpoint, or move this file away."
        )
    return {**encoder, **others, HEADS: heads}


def _heads_in_brackets(text: str) -> list[Config]:
    """The trainer writes a list as `[{key: value}]`, wrapped over several lines."""
    listed = text.partition(f"{HEADS}: [")[2].partition("]")[0]
    heads = _HEAD_IN_BRACES.findall(listed)
    return [{key: _scalar(value) for key, value in _PAIR.findall(head)} for head in heads]


def _scalar(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text.strip("'")


def saved_blocks(source: Source) -> tuple[str, bool]:
    """The activation and `norm_first` of the SavedModel whose `variables` folder holds `source`.

    If it does not tell, they are those of every BERT that was published on TF Hub.
    """
    home = source.path.parent.parent
    path = next(filter(source.store.is_file, (home / name for name in _FILES)), None)
    activation = "gelu"
    norm_first = False
    window = b""
    for chunk in source.store.stream(path) if path else ():
        window = window[-_LONGEST_SETTING:] + chunk
        norm_first |= _NORM_FIRST in window
        if found := _ACTIVATION.search(window):
            activation = found[1].decode()
    return activation, norm_first
