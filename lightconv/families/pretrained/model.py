"""What a family says about one checkpoint."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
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
class FolderFiles:
    """The files of a model folder, other than its weights."""

    files: Mapping[str, bytes]
    """Their content, by their names below the folder, with forward slashes."""
    originals: Sequence[Path] = ()
    """The source's files that were carried over, and must not be replaced."""
    notices: Sequence[str] = ()
