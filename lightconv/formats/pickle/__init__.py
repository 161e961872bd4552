"""Pickles, interpreted without importing or running anything that they name."""

from __future__ import annotations

from lightconv.core.catalog import Catalog
from lightconv.formats.pickle.start import is_old_pytorch, is_pickle
from lightconv.locate.format import Format, Rank, Sample
from lightconv.locate.source import Source


def _sniff(sample: Sample) -> bool:
    return is_pickle(sample.head) and not is_old_pytorch(sample.head)


def _read(source: Source) -> Catalog:
    from lightconv.formats.pickle.reader import read

    return read(source)


FORMAT = Format(
    name="pickle",
    description="a pickle",
    rank=Rank.ARRAYS,
    sniff=_sniff,
    read=_read,
    may_hold_no_weights=True,
)
