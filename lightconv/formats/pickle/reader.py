"""A pickled dict of arrays, as Caffe2 and Detectron save their models, or a tree of JAX's."""

from __future__ import annotations

from collections.abc import Iterable

from lightconv.core.blob import Blob, Handle, chunks
from lightconv.core.catalog import Catalog, Unread
from lightconv.core.text import quote
from lightconv.errors import DamagedError, LimitError, SourceError
from lightconv.formats.pickle import objects
from lightconv.formats.pickle.machine import REFUSAL, Allowance, Machine
from lightconv.formats.pickle.nesting import Entries, Nesting, is_optax_state, may_be_numeric
from lightconv.formats.pickle.objects import Array, Dict, Global, Instance, Text
from lightconv.locate.format import Source

_WRAPPERS = ("blobs", "model")
_REST = "rest-of-file"
_PADDING = b"\0\r\n "
_PARTS_OF_SETTINGS = (
    *("argparse.Namespace", "types.SimpleNamespace", "pathlib.", "ml_dtypes."),
    *("builtins.range", "builtins.xrange", "collections.Counter", "collections.deque"),
    *("copy_reg._reconstructor", "copyreg._reconstructor", "builtins.object"),
)
"""The classes and functions that may be met without doubt, though lightconv builds none of them."""


class _Arrays(Nesting):
    """Where there are no tensors, NumPy's lone numbers may be weights too."""

    def _array_verdict(self, array: Array) -> bool | None:
        if array.is_scalar:
            return may_be_numeric(array, self.machine)
        return super()._array_verdict(array)


class _PlainData(_Arrays):
    """Any library's model can be pickled, in any form, so each foreign object may be one."""

    def _verdict(self, value: object) -> bool | None:
        unknown = self.machine.unknown
        match value:
            case Instance(name) | Global(name) if name in unknown and _is_foreign(name):
                return True
        return super()._verdict(value)


def read(source: Source) -> Catalog:
    """List the arrays of a pickled dict. Raises SourceError if the pickle is of anything else."""
    file = source.main
    catalog = Catalog("pickle", file.label)
    with file.open() as handle:
        machine = Machine(handle, Allowance(file, source))
        try:
            top = machine.run()
        except DamagedError:
            _refuse_foreign(machine)  # joblib puts raw bytes among the opcodes, after its class.
            raise
        nesting = _PlainData(machine, catalog)
        if not (isinstance(top, Dict) or _is_tuple_of_trees(top, nesting)):
            _refuse_foreign(machine)
            raise SourceError(
                f"{file.label} is a pickle of {objects.describe(top)}, not of a dict of arrays. "
                "Save the arrays in a dict, under their names."
            )
        entries = _unwrapped(top, nesting) if isinstance(top, Dict) else nesting.entries(top)
        for name, value in entries:
            nesting.add(value, name)
        if not (catalog.tensors and catalog.unread):
            _refuse_foreign(machine)  # Or else the objects can be excluded.
        note_rest(handle, machine.position, machine.allowance, catalog)
    catalog.check_repeats(file.size)
    return catalog


def read_objects(
    members: Iterable[tuple[str, Blob, int]], source: Source, catalog: Catalog
) -> None:
    """Add what an `.npz`'s pickles hold. Each is given as its key, its member, and its start."""
    allowance = Allowance(source.main, source)
    for name, member, start in members:
        with member.open() as handle:
            machine = Machine(handle, allowance, start)
            try:
                top = machine.run()
            except SourceError as error:
                why = "is past a limit" if isinstance(error, LimitError) else "cannot be read"
                catalog.unread[name] = Unread(f"objects whose pickle {why}", f"{name}/")
            else:
                _Arrays(machine, catalog).add(top, name)


def note_rest(handle: Handle, start: int, allowance: Allowance, catalog: Catalog) -> None:
    """Enter what follows the pickle that ends at `start` as unread, unless it holds no weights."""
    if not any(chunk.strip(_PADDING) for chunk in chunks(handle, start, handle.size - start)):
        return
    what = f"what follows the first pickle, from byte {start:,}"
    if _may_hold_weights(Machine(handle, allowance, start), catalog):
        catalog.unread[_REST] = Unread(f"{what}; save each pickle in a file of its own", prefix="")
    else:
        catalog.skipped[_REST] = f"{what}, which holds no array"


def _may_hold_weights(machine: Machine, catalog: Catalog) -> bool:
    """False only if the file consists of sound pickles from here on, and none has an array."""
    try:
        while machine.position < machine.file.size:
            if _PlainData(machine, catalog).may_hold_weights(machine.run()):
                return True
    except SourceError:
        return True
    return False


def _is_tuple_of_trees(top: object, nesting: Nesting) -> bool:
    """As Haiku's `(params, state)` is."""
    trees = [item for item in top if isinstance(item, Dict)] if type(top) is tuple else []
    return any(map(nesting.may_hold_weights, trees))


def _unwrapped(top: Dict, nesting: Nesting) -> Entries:
    """The entries of `top`, with those of its wrapper in the wrapper's place."""
    entries = _named_entries(top, nesting)
    for wrapper in _WRAPPERS:
        for name, value in entries:
            if name == wrapper and isinstance(value, Dict):
                others = [entry for entry in entries if entry[0] != wrapper]
                return _named_entries(value, nesting) + others
    return entries


def _named_entries(mapping: Dict, nesting: Nesting) -> Entries:
    for key in mapping.items[::2]:
        if not isinstance(key, Text | int | Array):
            raise SourceError(
                f"{nesting.machine.file.label} has a key that is {objects.describe(key)}. "
                "Use names as keys."
            )
    return nesting.entries(mapping)


def _is_foreign(name: str) -> bool:
    return not (name.startswith(_PARTS_OF_SETTINGS) or is_optax_state(name))


def _refuse_foreign(machine: Machine) -> None:
    """Raise SourceError if the pickle refers to a class that is no part of plain data."""
    name = next(filter(_is_foreign, machine.unknown), None)
    if name is None:
        return
    remedy = "load it yourself and save a plain dict of arrays"
    if name.startswith("torch"):
        remedy = "load it yourself and save its tensors with torch.save"
    raise SourceError(
        f"{machine.file.label} is a pickle: it refers to {quote(name)}. "
        f"{REFUSAL} If you trust it, {remedy}."
    )
