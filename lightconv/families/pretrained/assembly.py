"""Putting a language model's config and tokenizer into the files of its folder."""

from __future__ import annotations

import json

from lightconv.families.pretrained.facts import Facts
from lightconv.families.pretrained.model import Config, FolderFiles, Shapes, Tokenizer
from lightconv.families.pretrained.shapes import check_shapes

_NEEDS_ITS_FILES = "PreTrainedTokenizerFast"


def assemble(
    facts: Facts,
    *,
    model_type: str,
    config: Config,
    shapes: Shapes,
    tokenizer: Tokenizer | None,
    vocabulary_files: str,
) -> FolderFiles:
    """Return `config.json` and the tokenizer's files, with all the notices of `facts`.

    `shapes` are the tensors of the model that transformers builds from `config`; PlanError is
    raised if the outputs contradict them. `vocabulary_files` names, for a notice, the files that
    would have given a tokenizer.
    """
    check_shapes(facts, shapes)
    config = {"model_type": model_type, **config}
    if tokenizer is None:
        notice = f"No vocabulary ({vocabulary_files}) was read, so the folder has no tokenizer."
        # The model's own class would load from no files, and make every word unknown.
        config["tokenizer_class"] = _NEEDS_ITS_FILES
        return FolderFiles(
            files={"config.json": json_file(config)}, notices=[notice, *facts.notices]
        )
    files = {
        "config.json": json_file(config | dict(tokenizer.token_ids)),
        **tokenizer.files,
        "tokenizer_config.json": json_file(tokenizer.settings),
    }
    return FolderFiles(files=files, notices=facts.notices)


def json_file(content: Config) -> bytes:
    """The content of a config file, the same for the same settings."""
    return json.dumps(content, indent=2, sort_keys=True).encode() + b"\n"
