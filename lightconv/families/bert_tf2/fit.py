"""Telling BERT from the other models that the Model Garden builds of the same blocks."""

from __future__ import annotations

from lightconv.core.catalog import Catalog
from lightconv.families.bert_tf2.variables import TABLES, identify

_FIRST_QUERY = "bert.encoder.layer.0.attention.self.query"


def fits(catalog: Catalog) -> bool:
    """Whether BERT's three tables are there, and feed its first block with no projection."""
    shapes = {
        variable.layer: catalog.tensors[key].shape
        for key, variable in identify(catalog, catalog.tensors).items()
        if variable.leaf == "weight"
    }
    if not shapes.keys() >= {*TABLES, _FIRST_QUERY}:
        return False
    return shapes[TABLES[0]][-1:] == shapes[_FIRST_QUERY][:1]
