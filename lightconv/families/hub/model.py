"""What a family says about one checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lightconv.core.layout import Shape

Config = dict[str, Any]
Shapes = dict[str, Shape]


@dataclass(frozen=True, kw_only=True)
class Tokenizer:
    """All that `AutoTokenizer` needs."""

    files: Mapping[str, bytes]
    """The vocabulary, under the names that transformers looks for."""
    settings: Config
    """The content of `tokenizer_config.json`."""
    token_ids: Mapping[str, int | None] = field(default_factory=dict)
    """Entries for the model's config, such as `pad_token_id`."""


@dataclass(frozen=True, kw_only=True)
class Description:
    """The result of a family's `describe`."""

    config: Config
    """The content of `config.json`, except for `model_type` and the token ids."""
    shapes: Shapes
    """The tensors of the model that transformers builds from that config."""
    tokenizer: Tokenizer | None
    """None if no vocabulary is beside the checkpoint."""
    vocabulary_files: str
    """The files that would give a tokenizer, in words for a notice."""
