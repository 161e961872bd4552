"""What `torch.save` writes, in the zip and the older layout, read without PyTorch."""

from __future__ import annotations

import re
from pathlib import PurePath

from lightconv.core.catalog import Catalog
from lightconv.formats.pickle import is_old_pytorch
from lightconv.locate import shard_index
from lightconv.locate.format import Format, Found, Rank, Sample, Search, Source

_SHARD_SUFFIX = ".bin"
_USUAL_INDEX = "pytorch_model.bin.index.json"
_TRAINER_STATE = re.compile(
    r"(?:optimizer|rng_state|sampler|scaler|scheduler|training_args)(?:_\d+)?\.(?:bin|pt|pth)"
)
"""What transformers' Trainer and Accelerate save beside a model."""


def _sniff(sample: Sample) -> bool:
    """The zip has one folder, of any name, with a pickle and a version among its records."""
    if is_old_pytorch(sample.head):
        return True
    folders = {name.partition("/")[0] for name in sample.members}
    records = {name.partition("/")[2] for name in sample.members}
    has_version = not records.isdisjoint({"version", ".data/version"})
    return len(folders) == 1 and "data.pkl" in records and has_version


class _Finder(shard_index.ShardFinder):
    def in_folder(self, search: Search, folder: PurePath, sniffed: list[Found]) -> list[Found]:
        """A shard is no rival to the index that lists it, nor a trainer's state to any model."""
        models = [found for found in sniffed if not _TRAINER_STATE.fullmatch(found.path.name)]
        unlisted = [found for found in models if self.whole(search, found).format is not INDEX]
        return super().in_folder(search, folder, unlisted)


def _read(source: Source) -> Catalog:
    from lightconv.formats.pytorch.reader import read  # It would cost other formats 8 ms.

    return read(source)


def _read_sharded(source: Source) -> Catalog:
    from lightconv.formats.pytorch.reader import read_sharded

    return read_sharded(source)


INDEX = Format(
    name="pytorch",
    description="the index of a sharded PyTorch model",
    rank=Rank.OTHER_MODEL,
    sniff=lambda sample: shard_index.is_index(sample.head, _SHARD_SUFFIX),
    find=shard_index.IndexFinder(_SHARD_SUFFIX),
    read=_read_sharded,
    usual_names=(_USUAL_INDEX,),
)
FORMAT = Format(
    name="pytorch",
    description="a PyTorch file",
    rank=Rank.OTHER_MODEL,
    sniff=_sniff,
    find=_Finder(INDEX, suffix=_SHARD_SUFFIX, usual_index=_USUAL_INDEX),
    read=_read,
    may_hold_no_weights=True,
    usual_names=("pytorch_model.bin",),
)
