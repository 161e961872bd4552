"""`lightconv inspect`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from lightconv.cli import tree
from lightconv.cli.command import Arguments, Command, Result
from lightconv.cli.console import Progress
from lightconv.cli.flags import SOURCE_HELP, Flags
from lightconv.cli.table import table
from lightconv.core.text import byte_size, count

if TYPE_CHECKING:
    from lightconv.api.listing import Entry, Listing


def _declare(flags: Flags) -> None:
    flags.path("source", SOURCE_HELP)
    flags.switch("--tree", "fold numbered names into a tree, with sizes")
    flags.filters()


def _run(arguments: Arguments, progress: Progress) -> Result:
    from lightconv.api.listing import list_tensors  # Not needed for --help.

    as_tree = arguments.pop("tree", False)
    listing = list_tensors(**arguments, with_state=as_tree)
    data = {
        "source": listing.source,
        "format": listing.format,
        "recipe": listing.recipe,
        "tensors": [_as_json(entry) for entry in listing.entries],
        "notices": listing.notices,
    }
    details = _tree(listing) if as_tree else _flat(listing)
    return Result(data=data, details=details, summary=_summary(listing), notices=listing.notices)


def _as_json(entry: Entry) -> dict[str, object]:
    return {
        "name": entry.name,
        "dtype": entry.dtype,
        "shape": entry.shape,
        "aliases": entry.aliases,
    }


def _flat(listing: Listing) -> Iterator[str]:
    yield from table(
        (entry.name, entry.dtype, str(list(entry.shape)), ", ".join(entry.aliases))
        for entry in listing.entries
    )


def _tree(listing: Listing) -> Iterator[str]:
    by_state: dict[str, list[Entry]] = defaultdict(list)
    for entry in listing.entries:
        by_state[entry.state].append(entry)
    weights = by_state.pop("", [])
    rows = [tree.HEADINGS, *tree.tree_rows(weights), ("(weights)", *tree.totals(weights), "")]
    for state, entries in by_state.items():
        rows.append((f"({state})", *tree.totals(entries), f"such as {entries[0].short_name}"))
    yield from table(rows, numeric=(1, 2, 3))


def _summary(listing: Listing) -> Iterator[str]:
    size = byte_size(sum(entry.nbytes for entry in listing.entries))
    yield ""
    yield from table(
        [
            ("source", f"{listing.source} ({listing.format})"),
            ("holds", f"{count(len(listing.entries), 'tensor')}, {size}"),
            ("recipe", listing.recipe or "no family fits; try raw, weights or torch"),
        ]
    )


COMMAND = Command(
    name="inspect",
    summary="list the tensors, and name the recipe that fits",
    examples=[
        ("inspect ckpt-150000 --tree", "the model's structure, on one screen"),
        ("inspect model.h5 --include '*/kernel*'", "only some tensors, by stored or layer name"),
        ("inspect ckpt-150000 --stats", "is this checkpoint full of NaNs?"),
    ],
    declare=_declare,
    run=_run,
)
