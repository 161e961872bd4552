"""What `lightconv inspect` shows: a source's tensors, in natural order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lightconv.api import arguments
from lightconv.api.checkpoint import notices_of
from lightconv.api.reading import list_graph, name_layers_if_possible, read_source
from lightconv.core.catalog import Catalog
from lightconv.core.folding import natural_key
from lightconv.core.names import without_suffix
from lightconv.core.tensor import Tensor
from lightconv.errors import SourceError
from lightconv.families.recognition import Relative, recognise, under_scopes
from lightconv.plan import checkpoints, training_state
from lightconv.plan.filters import Filter
from lightconv.plan.settings import Settings
from lightconv.writer.workspace import Workspace

if TYPE_CHECKING:
    from lightconv.engine.statistics import Statistics
    from lightconv.graph.listing import ListedGraph


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """One tensor of a listing."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    nbytes: int
    aliases: tuple[str, ...]
    state: str
    """Why it is no weight, or empty if it is one or that was not asked."""
    statistics: Statistics | None

    @property
    def short_name(self) -> str:
        """The name that tells a person most."""
        return self.aliases[0] if self.aliases else without_suffix(self.name)


@dataclass(frozen=True, kw_only=True)
class Listing:
    """The tensors of a source that the filters admit."""

    source: str
    format: str
    recipe: str | None
    """The family that `auto` applies."""
    suggested: list[Relative]
    """The families that fit only if they are named: under a scope, or as one of several."""
    entries: list[Entry]
    graph: ListedGraph | None
    notices: list[str]


def list_tensors(
    source: arguments.PathLike,
    *,
    include: arguments.Globs = (),
    exclude: arguments.Globs = (),
    with_state: bool = False,
    with_statistics: bool = False,
    with_graph: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> Listing:
    """List `source`, and if asked its training state, its values' statistics and its graph."""
    with arguments.system_errors(), Workspace() as workspace:
        needs_data = with_statistics or with_graph  # A graph's constants may be among the tensors.
        _, catalog = read_source(source, workspace.folder, listing_only=not needs_data)
        graph = list_graph(catalog) if with_graph else None
        (tensors,), filter_notices = select([catalog], include, exclude)
        states = _states(catalog) if with_state else {}
        measured = _measure(catalog, tensors, workspace.folder, progress) if with_statistics else {}
        fitting = recognise(catalog)
        recipe = fitting.pop() if len(fitting) == 1 else None
        suggested = [Relative(family, [""]) for family in fitting]
        suggested += [found for found in under_scopes(catalog) if found.family != recipe]
    entries = [
        Entry(
            name=tensor.name,
            dtype=tensor.dtype.name,
            shape=tensor.shape,
            nbytes=tensor.nbytes,
            aliases=tensor.aliases,
            state=states.get(tensor.name, ""),
            statistics=measured.get(tensor.name),
        )
        for tensor in tensors
    ]
    return Listing(
        source=catalog.label,
        format=catalog.format,
        recipe=recipe,
        suggested=suggested,
        entries=entries,
        graph=graph,
        notices=[*notices_of(catalog), *filter_notices],
    )


def select(
    catalogs: Sequence[Catalog], include: arguments.Globs, exclude: arguments.Globs
) -> tuple[list[list[Tensor]], list[str]]:
    """Each catalog's tensors that the globs admit, with their aliases.

    Also returns a notice for each glob that matches nothing in any of the catalogs.
    """
    settings = Settings().overridden(include=include, exclude=exclude)
    every_name: dict[str, None] = {}
    selected = []
    for catalog in catalogs:
        name_layers_if_possible(catalog)
        wanted = Filter(settings.include, settings.exclude)
        if wanted.needs_layer_names(catalog.tensors):
            wanted.see_layer_names(catalog.tensors)
        every_name |= dict.fromkeys([*catalog.tensors, *catalog.unread, *wanted.other_names])
        names = sorted(wanted.admitted(catalog.tensors), key=natural_key)
        selected.append([catalog.tensors[name] for name in names])
    return selected, list(Filter(settings.include, settings.exclude).notices(every_name))


def is_readable(tensor: Tensor) -> bool:
    """Whether its values can be read as numbers. Strings and packed floats are only listed."""
    return tensor.dtype.is_numeric and not tensor.dtype.packed_bits


def _measure(
    catalog: Catalog,
    tensors: list[Tensor],
    scratch: Callable[[], Path],
    progress: Callable[[int, int], object] | None,
) -> dict[str, Statistics]:
    # A plain listing needs no NumPy.
    from lightconv.core.expression import stored
    from lightconv.engine.job import Budget
    from lightconv.engine.schedule import Engine
    from lightconv.engine.statistics import statistics

    catalog.require_data()
    readable = {tensor.name: stored(tensor) for tensor in tensors if is_readable(tensor)}
    total = sum(values.nbytes for values in readable.values())
    engine = Engine([catalog], Budget.of(), scratch, total=total, progress=progress)
    return dict(zip(readable, statistics(engine, list(readable.values())), strict=True))


def _states(catalog: Catalog) -> dict[str, str]:
    tensors = checkpoints.opened(catalog).tensors
    try:
        states = training_state.find(tensors, catalog.object_graph)
    except SourceError:  # The notice about layer names tells of the damaged graph.
        states = training_state.find(tensors, lambda: None)
    for name, tensor in catalog.tensors.items():
        if not tensor.dtype.is_numeric:
            states[name] = tensor.dtype.name
        elif tensor.is_operand:
            states[name] = "operation constant"
    return states
