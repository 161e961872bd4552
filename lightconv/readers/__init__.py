"""One reader per format. Each lists tensors and seeks over their data."""

from __future__ import annotations

from lightconv.catalog import Catalog
from lightconv.locate.kinds import Kind
from lightconv.locate.source import Source


def read(source: Source) -> Catalog:
    # Start-up time matters for small jobs, so only the reader that is needed gets loaded.
    if source.kind is Kind.TABLE:
        from lightconv.readers.table import holds_v1

        if holds_v1(source.main):
            from lightconv.readers.v1 import read
        else:
            from lightconv.readers.bundle import read
    elif source.kind is Kind.GRAPH:
        from lightconv.readers.graph import read
    elif source.kind is Kind.PICKLE:
        from lightconv.readers.pickled import read
    else:
        from lightconv.readers.safetensors import read
    catalog = read(source)
    catalog.notices[:0] = source.notices
    return catalog
