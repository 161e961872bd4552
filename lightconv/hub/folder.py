"""Gathering the files that go into a model folder beside the weights."""

from __future__ import annotations

import json
from collections.abc import Mapping

from lightconv.files import File
from lightconv.hub import configs, tokenizers
from lightconv.hub.facts import Facts
from lightconv.locate.tree import read_small
from lightconv.plan.model import Plan

SIDE_FILES = (
    "added_tokens.json",
    "config.json",
    "generation_config.json",
    "merges.txt",
    "preprocessor_config.json",
    "special_tokens_map.json",
    "spiece.model",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
    "vocab.txt",
)
"""Every name that may be written beside the weights."""

SHIPPED = (
    *SIDE_FILES,
    "*bert_config*.json",
    "hparams.json",
    "encoder.json",
    "vocab*.txt",
    "vocab.bpe",
    "*.model",
)
"""Globs for the files that may be needed from beside the source."""

_MODELS = {
    "bert": (configs.bert, tokenizers.word_piece, "vocab.txt"),
    "albert": (configs.albert, tokenizers.albert, "a SentencePiece .model or vocab.txt"),
    "gpt2": (configs.gpt2, tokenizers.gpt2, "encoder.json and vocab.bpe"),
    "t5": (configs.t5, tokenizers.t5, "a SentencePiece .model"),
}


def described(plan: Plan, model_type: str, shipped: Mapping[str, File]) -> dict[str, bytes]:
    """The config and the tokenizer. Adds to the plan's notices."""
    make_config, make_tokenizer, vocabulary = _MODELS[model_type]
    facts = Facts(plan, shipped)
    config = {"model_type": model_type, **make_config(facts)}
    files = {}
    if tokenizer := make_tokenizer(facts, config):
        config |= tokenizer.token_ids
        files = {**tokenizer.files, "tokenizer_config.json": _json(tokenizer.settings)}
    else:
        facts.notices.append(
            f"No vocabulary ({vocabulary}) is beside the checkpoint, so the folder has no "
            "tokenizer. AutoTokenizer may still load from it, and make every word unknown."
        )
    plan.notices.extend(facts.notices)
    return {"config.json": _json(config), **files}


def carried_over(shipped: Mapping[str, File]) -> dict[str, bytes]:
    """A model folder that is only cast or resharded should still load."""
    return {name: read_small(shipped[name]) for name in SIDE_FILES if name in shipped}


def _json(content: Mapping[str, object]) -> bytes:
    return json.dumps(content, indent=2, sort_keys=True).encode() + b"\n"
