"""RoFormer's table of rotations, which transformers keeps among the weights."""

from __future__ import annotations

from lightconv.core.catalog import Catalog
from lightconv.core.dtypes import FLOAT32
from lightconv.core.expression import Expr, literal
from lightconv.families.pretrained.model import Config
from lightconv.families.pretrained.shipped import find, read_json_object

TABLE = "roformer.encoder.embed_positions.weight"
CONFIG_FILES = ("bert_config.json", "*bert_config*.json", "*roformer*config*.json", "config.json")
USUAL_LENGTH = 512
_BASE = 10_000


def shipped_settings(catalog: Catalog) -> Config:
    """The content of the config beside the checkpoint, which is empty if there is none."""
    file = find(catalog.side_files, CONFIG_FILES)
    return read_json_object(file) if file else {}


def table(*, length: int, head_width: int) -> Expr:
    """For each position, the sines of its angles and then their cosines."""
    import numpy as np

    frequencies = np.arange(0, head_width, 2) / head_width
    angles = np.arange(length)[:, None] / np.power(_BASE, frequencies)
    values = np.concatenate([np.sin(angles), np.cos(angles)], axis=1).astype("<f4")
    return literal(values.tobytes(), FLOAT32, values.shape)
