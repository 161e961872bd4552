"""From what a caller names to a catalog: a source, or safetensors in an output's place."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from lightconv import formats
from lightconv.api import arguments
from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog
from lightconv.errors import SourceError
from lightconv.locate.format import Found, Source
from lightconv.locate.search import Searcher, find_side_files, locate
from lightconv.storage.local import LocalStore
from lightconv.storage.store import Store
from lightconv.storage.url import Url, is_url
from lightconv.writer.header import INDEX_NAME, SINGLE_NAME

if TYPE_CHECKING:
    from lightconv.graph.listing import ListedGraph

_CONFIGS = ("*config*.json", "bert_config.json")  # The name is for servers that list no files.
_TARGET_FORMATS = ("safetensors", "pytorch")
# In the order in which transformers looks, whatever else the folder holds.
_OUTPUT_NAMES = (SINGLE_NAME, INDEX_NAME)
_MODEL_NAMES = (*_OUTPUT_NAMES, "pytorch_model.bin", "pytorch_model.bin.index.json")


def read_source(
    source: arguments.PathLike,
    scratch: Callable[[], Path],
    *,
    side_files: Sequence[str] = (),
    entry_points: Sequence[str] = (),
    listing_only: bool = False,
) -> tuple[Source, Catalog]:
    """Find the model that the path or URL `source` means, and list its tensors.

    In a folder, the first of the files named in `entry_points` that exists is the model.
    What has to be unpacked or downloaded goes to `scratch()`. With `listing_only`, a bundle's
    data is unpacked only if it is read.
    """
    typed, store = _place_of(source, scratch)
    found = locate(
        typed,
        store,
        formats.table(),
        scratch,
        side_files=side_files,
        entry_points=entry_points,
        listing_only=listing_only,
    )
    catalog = formats.read(found)
    catalog.side_files = _Configs(found)
    return found, catalog


class _Configs(Mapping[str, Blob]):
    """The JSON configs beside a source. Few families need any, so they are found on first use."""

    def __init__(self, source: Source) -> None:
        self._source = source

    @cached_property
    def _files(self) -> dict[str, Blob]:
        source = self._source
        paths = find_side_files(source.store, Found(source.format, source.path), _CONFIGS)
        files = source.store.fetch(paths.values())
        return {name: files[path] for name, path in paths.items()}

    def __getitem__(self, name: str) -> Blob:
        return self._files[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def name_layers_if_possible(catalog: Catalog) -> None:
    """Give the tensors their layer names. A listing can do without, so a failure is a notice."""
    try:
        catalog.name_layers()
    except SourceError as error:
        catalog.notices.append(f"Layer names are left out: {error}")


def list_graph(catalog: Catalog) -> ListedGraph:
    """The source's network. Raises SourceError if its files hold none, or a damaged one."""
    from lightconv.graph.listing import listed  # Only this needs the graph's operations.

    graph = catalog.graph()
    if graph is None:
        raise SourceError(
            f"{catalog.label} holds weights, and no graph. Pass the whole model, or put its graph "
            "beside it: a checkpoint's .meta file, or the JSON of a Keras model's to_json() that "
            "fits these weights. A subclassed Keras model has a graph only as a SavedModel."
        )
    return listed(graph)


def read_safetensors(path: Path, scratch: Callable[[], Path]) -> Catalog:
    """List the tensors of an output: a safetensors file, or a model folder."""
    source = locate(_entry_point(path, _OUTPUT_NAMES), LocalStore(), formats.table(), scratch)
    if source.format.name != "safetensors":
        raise _wrong_format(source, "A safetensors file or folder")
    return formats.read(source)


def read_model(path: Path, scratch: Callable[[], Path]) -> Catalog:
    """List the tensors of a target model: a safetensors or PyTorch file, or a folder with one.

    In a folder, models of other formats are passed over, since the source may lie there too.
    """
    path = _entry_point(path, _MODEL_NAMES)
    table = formats.table()
    if os.path.isdir(path):
        targets = [format for format in table.formats if format.name in _TARGET_FORMATS]
        if Searcher(LocalStore(), replace(table, formats=targets), scratch).has_model_in(path):
            table = replace(table, formats=targets)
    source = locate(path, LocalStore(), table, scratch)
    if source.format.name not in _TARGET_FORMATS:
        raise _wrong_format(source, "A safetensors or PyTorch file or folder")
    return formats.read(source)


def _place_of(source: arguments.PathLike, scratch: Callable[[], Path]) -> tuple[PurePath, Store]:
    if isinstance(source, str) and is_url(source):
        from lightconv.storage.remote.store import RemoteStore

        url = Url.parse(source)
        return url.path, RemoteStore(url, scratch)
    return arguments.path(source, "SOURCE"), LocalStore()


def _entry_point(path: Path, usual_names: Sequence[str]) -> Path:
    """The first of these files in the folder `path`, or else `path` itself."""
    return next(filter(os.path.isfile, (path / name for name in usual_names)), path)


def _wrong_format(source: Source, needed: str) -> SourceError:
    return SourceError(
        f"{source.main.label} is {source.format.description}. {needed} is needed here."
    )
