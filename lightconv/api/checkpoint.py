"""`lightconv.open`: a checkpoint as a read-only mapping."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any

from lightconv.api import arguments
from lightconv.api.reading import list_graph, name_layers_if_possible, read_source
from lightconv.core import catalog, tensor
from lightconv.core.folding import abridged, natural_key
from lightconv.core.text import byte_size, count, did_you_mean, examples, quote
from lightconv.errors import SourceError, UnknownTensorError, UsageError
from lightconv.families.recognition import recognise
from lightconv.writer.workspace import Workspace

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from lightconv.graph.listing import ListedGraph

_MOST_SKIPPED = 20


class Tensor:
    """One tensor of a `Checkpoint`. Nothing is read until `numpy()` is called."""

    def __init__(self, checkpoint: Checkpoint, entry: tensor.Tensor) -> None:
        self._checkpoint, self._entry = checkpoint, entry

    @property
    def name(self) -> str:
        return self._entry.name

    @property
    def aliases(self) -> tuple[str, ...]:
        """Its other names, such as `stem/kernel` for `variables/0/.ATTRIBUTES/VARIABLE_VALUE`."""
        return self._checkpoint._described(self.name).aliases

    @property
    def dtype(self) -> str:
        """NumPy's name for it, or one such as `bfloat16` or `string` where NumPy has none."""
        return self._entry.dtype.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self._entry.shape

    @property
    def nbytes(self) -> int:
        """As stored; 0 for what is not a number."""
        return self._entry.nbytes

    def numpy(self) -> NDArray[Any]:
        """The values, checksummed. Floats that NumPy lacks come back as float32, exactly."""
        return self._checkpoint._read(self._entry)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """Let `numpy.asarray` read the values, which always makes a new array."""
        if copy is False:
            raise UsageError(f"{quote(self.name)} is in a file, and reading it makes a copy.")
        values = self.numpy()
        return values if dtype is None else values.astype(dtype, copy=False)

    def __eq__(self, other: object) -> bool:
        """Whether both are the same tensor of the same open checkpoint. No value is read."""
        if not isinstance(other, Tensor):
            return False
        return self._checkpoint is other._checkpoint and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        layer_name = f" ({self.aliases[0]!r})" if self.aliases else ""
        return f"<Tensor {self.name!r}{layer_name} {self.dtype} {list(self.shape)}>"


class Checkpoint(Mapping[str, Tensor]):
    """Tensors by their stored names, in natural order. A layer name finds its tensor too.

    Closing it removes what was unpacked from an archive, and ends the process that runs h5py.
    """

    def __init__(self, contents: catalog.Catalog, workspace: Workspace) -> None:
        self._catalog, self._workspace = contents, workspace
        self._is_closed = False
        self._checked: set[tensor.Span] = set()

    @property
    def source(self) -> str:
        """The checkpoint that was chosen."""
        return self._catalog.label

    @property
    def format(self) -> str:
        """Such as `bundle`, `graphdef`, `hdf5` or `tflite`."""
        return self._catalog.format

    @property
    def recipe(self) -> str | None:
        """The family that `auto` would pick."""
        with arguments.system_errors():
            families = recognise(self._catalog)
        return families[0] if len(families) == 1 else None

    @property
    def notices(self) -> list[str]:
        """How it was chosen, and anything that will keep it from converting."""
        return notices_of(self._catalog)

    def graph(self) -> ListedGraph:
        """The network, layer by layer. Raises SourceError if the source holds only weights."""
        if self._is_closed:
            raise UsageError(f"{self.source} is closed. Call graph() inside the `with` block.")
        with arguments.system_errors():
            return list_graph(self._catalog)

    def __getitem__(self, name: str) -> Tensor:
        if name in self._catalog.tensors:
            return Tensor(self, self._catalog.tensors[name])
        owners = self._by_alias.get(name, [])
        if len(owners) == 1:
            return self[owners[0]]
        hint = did_you_mean(str(name), [*self._catalog.tensors, *self._by_alias])
        if owners:
            hint = f" It is the layer name of {examples(owners)}; use one of those."
        raise UnknownTensorError(f"{self.source} has no tensor {quote(name)}.{hint}")

    def __contains__(self, name: object) -> bool:
        return name in self._catalog.tensors or len(self._by_alias.get(str(name), [])) == 1

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._catalog.tensors, key=natural_key))

    def __repr__(self) -> str:
        size = byte_size(sum(entry.nbytes for entry in self._catalog.tensors.values()))
        state = ", closed" if self._is_closed else ""
        contents = f"{count(len(self), 'tensor')}, {size}{state}"
        return f"<Checkpoint {self.source!r} ({self.format}): {contents}>"

    def __len__(self) -> int:
        return len(self._catalog.tensors)

    def __enter__(self) -> Checkpoint:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    @cached_property
    def _by_alias(self) -> dict[str, list[str]]:
        """The stored names that each layer name stands for."""
        owners = defaultdict(list)
        for name in list(self._catalog.tensors):
            for alias in self._described(name).aliases:
                owners[alias].append(name)
        return dict(owners)

    def _described(self, name: str) -> tensor.Tensor:
        """Layer names are read on first use. A closed checkpoint has those that were read."""
        if not self._is_closed:
            with arguments.system_errors():
                name_layers_if_possible(self._catalog)
        return self._catalog.tensors[name]

    def close(self) -> None:
        self._is_closed = True
        self._catalog.close()
        self._workspace.close()

    def _read(self, entry: tensor.Tensor) -> NDArray[Any]:
        # Listing needs no NumPy.
        from lightconv.core.expression import stored
        from lightconv.engine.job import Budget
        from lightconv.engine.schedule import Engine, read_arrays

        if self._is_closed:
            raise UsageError(f"{self.source} is closed. Call numpy() inside the `with` block.")
        if not entry.dtype.is_numeric:
            raise SourceError(
                f"{quote(entry.name)} is a {entry.dtype.name}; only numbers are read."
            )
        with arguments.system_errors():
            try:
                budget, scratch = Budget.of(threads=1), self._workspace.folder
                engine = Engine([self._catalog], budget, scratch, passed=self._checked)
                return read_arrays(engine, [stored(entry)])[0]
            except SourceError:
                self._catalog.require_data()  # A missing shard is the better explanation.
                raise


def notices_of(contents: catalog.Catalog) -> list[str]:
    """How a source was chosen, and anything that will keep it from converting."""
    skipped = [f"Skipped {quote(name)}: {what}." for name, what in contents.skipped.items()]
    unread = [f"Cannot convert {quote(name)}: {it.reason}." for name, it in contents.unread.items()]
    lacks = [contents.lacks_weights] if contents.lacks_weights else []
    left_out = [*unread[:_MOST_SKIPPED], *skipped[:_MOST_SKIPPED]]
    return [*contents.notices, *left_out, *lacks, *abridged(contents.faults)]


def open(source: arguments.PathLike, *, listing_only: bool = False) -> Checkpoint:
    """Open a checkpoint, given any of its files, its prefix, its folder or its archive.

    With `listing_only`, a bundle's data stays in its archive, so `numpy()` may fail.
    """
    with arguments.system_errors(), ExitStack() as on_failure:
        workspace = on_failure.enter_context(Workspace())
        _, contents = read_source(source, workspace.folder, listing_only=listing_only)
        checkpoint = Checkpoint(contents, workspace)
        on_failure.pop_all()
    weakref.finalize(checkpoint, workspace.close)
    return checkpoint
