"""Whether what `save_pretrained` wrote is a model that is proven to convert."""

from __future__ import annotations

from lightconv.core.catalog import Catalog
from lightconv.families.transformers.mapper import (
    CONFIG,
    has_saved_format,
    map_catalog,
    read_config,
)


def fits(catalog: Catalog) -> bool:
    """Whether a config is there, and the model's type and class are proven."""
    if not has_saved_format(catalog) or CONFIG not in catalog.side_files:
        return False
    translation, _ = map_catalog(catalog, read_config(catalog), {})
    return not translation.is_refused
