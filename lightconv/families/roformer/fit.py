"""Telling RoFormer from NEZHA, which has the very same names."""

from __future__ import annotations

from lightconv.core.catalog import Catalog
from lightconv.families.roformer.positions import shipped_settings


def fits(catalog: Catalog) -> bool:
    """Whether no config beside the checkpoint asks for NEZHA's relative positions."""
    return not shipped_settings(catalog).get("use_relative_position")
