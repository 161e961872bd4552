"""One reader per format. Each lists tensors and seeks over their data."""

from __future__ import annotations

from lightconv.core.catalog import Catalog
from lightconv.locate.kinds import Kind
from lightconv.locate.source import Source


def read(source: Source) -> Catalog:
    # Start-up time matters for small jobs, so only the reader that is needed gets loaded.
    if source.kind is Kind.TABLE:
        from lightconv.formats.tensorflow.table import holds_v1

        if holds_v1(source.main):
            from lightconv.formats.tensorflow.v1 import read
        else:
            from lightconv.formats.tensorflow.bundle import read
    elif source.kind is Kind.GRAPH:
        from lightconv.formats.tensorflow.graph import read
    elif source.kind is Kind.PICKLE:
        from lightconv.formats.pickle.arrays import read
    else:
        from lightconv.formats.safetensors import read
    catalog = read(source)
    catalog.notices[:0] = source.notices
    return catalog
