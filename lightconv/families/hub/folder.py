"""Making the config and tokenizer files of a language model's folder."""

from __future__ import annotations

import json
from collections.abc import Mapping

from lightconv.core.blob import Blob
from lightconv.families.hub import albert, bert, gpt2, t5
from lightconv.families.hub.facts import Facts
from lightconv.families.hub.model import Config
from lightconv.families.hub.shapes import check_shapes
from lightconv.plan.model import Plan

SHIPPED = (
    "*bert_config*.json",
    "*.model",
    "config.json",
    "encoder.json",
    "hparams.json",
    "merges.txt",
    "operative_config.gin",
    "vocab*.txt",
    "vocab.bpe",
    "vocab.json",
)
"""Globs for the files that a family may need from beside the checkpoint."""

_FAMILIES = {
    "albert": albert.describe,
    "bert": bert.describe,
    "gpt2": gpt2.describe,
    "t5": t5.describe,
}


def described(plan: Plan, model_type: str, shipped: Mapping[str, Blob]) -> dict[str, bytes]:
    """Return the content of `config.json` and the tokenizer's files, and add to the plan's notices.

    Raises PlanError if the folder would not load, or would load as another model.
    """
    facts = Facts(plan, shipped)
    description = _FAMILIES[model_type](facts)
    check_shapes(facts, description.shapes)
    config = {"model_type": model_type, **description.config}
    files: dict[str, bytes] = {}
    if tokenizer := description.tokenizer:
        config |= tokenizer.token_ids
        files = {**tokenizer.files, "tokenizer_config.json": _json(tokenizer.settings)}
    else:
        plan.notices.append(
            f"No vocabulary ({description.vocabulary_files}) is beside the checkpoint, so the "
            "folder has no tokenizer. AutoTokenizer may still load from it, and make every word "
            "unknown."
        )
    plan.notices.extend(facts.notices)
    return {"config.json": _json(config), **files}


def _json(content: Config) -> bytes:
    return json.dumps(content, indent=2, sort_keys=True).encode() + b"\n"
