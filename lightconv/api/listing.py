"""What `lightconv inspect` shows: a source's tensors, in natural order."""

from __future__ import annotations

from dataclasses import dataclass

from lightconv.api import arguments
from lightconv.api.checkpoint import notices_of, recipe_of
from lightconv.api.reading import read_source
from lightconv.core.catalog import Catalog
from lightconv.core.folding import natural_key
from lightconv.core.names import without_suffix
from lightconv.plan import training_state
from lightconv.plan.filters import Filter
from lightconv.storage.workspace import Workspace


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
    entries: list[Entry]
    notices: list[str]


def list_tensors(
    source: arguments.PathLike,
    *,
    include: arguments.Globs = (),
    exclude: arguments.Globs = (),
    with_state: bool = False,
) -> Listing:
    """List `source`. With `with_state`, also tell its training state from its weights."""
    selection = Filter(arguments.globs(include), arguments.globs(exclude))
    with arguments.system_errors(), Workspace() as workspace:
        _, catalog = read_source(source, workspace.folder, listing_only=True)
        catalog.describe()
        states = _states(catalog) if with_state else {}
        names = sorted(filter(selection.admits, catalog.tensors), key=natural_key)
    entries = [
        Entry(
            name=tensor.name,
            dtype=tensor.dtype.name,
            shape=tensor.shape,
            nbytes=tensor.nbytes,
            aliases=tensor.aliases,
            state=states.get(tensor.name, ""),
        )
        for tensor in map(catalog.tensors.__getitem__, names)
    ]
    return Listing(
        source=catalog.label,
        format=catalog.format,
        recipe=recipe_of(catalog),
        entries=entries,
        notices=[*notices_of(catalog), *selection.notices(catalog.tensors)],
    )


def _states(catalog: Catalog) -> dict[str, str]:
    states = training_state.find(catalog.tensors, catalog.object_graph)
    for name, tensor in catalog.tensors.items():
        if not tensor.dtype.is_numeric:
            states[name] = "not a number"
        elif tensor.is_operand:
            states[name] = "operation constant"
        elif tensor.state:
            states[name] = tensor.state
    return states
