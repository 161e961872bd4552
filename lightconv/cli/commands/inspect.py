"""`lightconv inspect`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING

from lightconv.cli.command import SOURCE_HELP, Arguments, Command, Flags, Result
from lightconv.cli.console import Progress, finite, table
from lightconv.core.text import byte_size, count, examples

if TYPE_CHECKING:
    from lightconv.api.listing import Entry, Listing
    from lightconv.graph.listing import ListedGraph

_MEASURES = ("min", "max", "mean", "std", "nonfinite")
_DEFAULTS = {"dilation": 1, "groups": 1, "output_padding": 0, "first_dim": 0}


def _declare(flags: Flags) -> None:
    flags.path("source", SOURCE_HELP)
    flags.switch("--tree", "fold numbered names into a tree, with sizes")
    flags.switch("--graph", "list the layers, with their inputs, shapes and settings")
    flags.switch("--stats", "read the values, for their range, mean, spread and NaNs")
    flags.filters()


def _run(arguments: Arguments, progress: Progress) -> Result:
    from lightconv.api.listing import list_tensors  # Not needed for --help.

    as_tree = arguments.pop("tree", False)
    measures = arguments.pop("stats", False)
    with_graph = arguments.pop("graph", False)
    listing = list_tensors(
        **arguments,
        with_state=as_tree,
        with_statistics=measures,
        with_graph=with_graph,
        progress=progress,
    )
    data = {
        "source": listing.source,
        "format": listing.format,
        "recipe": listing.recipe,
        "suggested": list(dict.fromkeys(relative.family for relative in listing.suggested)),
        "tensors": [_as_json(entry, measures) for entry in listing.entries],
        **({"graph": listing.graph} if listing.graph else {}),
        "notices": listing.notices,
    }
    details = chain(
        _tree(listing) if as_tree else (),
        _statistics(listing) if measures else (),
        _layers(listing.graph) if listing.graph else (),
        () if as_tree or measures or with_graph else _flat(listing),
    )
    summary = _summary(listing, measures)
    return Result(data=data, details=details, summary=summary, notices=listing.notices)


def _as_json(entry: Entry, with_statistics: bool) -> dict[str, object]:
    fields = {"name": entry.name, "dtype": entry.dtype, "shape": entry.shape}
    measures = _measures(entry) if with_statistics else {}
    return {**fields, "aliases": entry.aliases, **measures}


def _measures(entry: Entry) -> dict[str, float | None]:
    """All are None for what is not a number."""
    return {name: finite(getattr(entry.statistics, name, None)) for name in _MEASURES}


def _flat(listing: Listing) -> Iterator[str]:
    yield from table(
        (entry.name, entry.dtype, str(list(entry.shape)), ", ".join(entry.aliases))
        for entry in listing.entries
    )


def _statistics(listing: Listing) -> Iterator[str]:
    rows: list[tuple[str, ...]] = [("", "", "", *_MEASURES, "")]
    for entry in listing.entries:
        cells = [_number(value) for value in _measures(entry).values()]
        shape = str(list(entry.shape))
        rows.append((entry.name, entry.dtype, shape, *cells, ", ".join(entry.aliases)))
    yield from table(rows, numeric=range(3, 3 + len(_MEASURES)))


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"


def _tree(listing: Listing) -> Iterator[str]:
    from lightconv.cli import tree  # Not needed for --help.

    by_state: dict[str, list[Entry]] = defaultdict(list)
    for entry in listing.entries:
        by_state[entry.state].append(entry)
    weights = by_state.pop("", [])
    rows = [tree.HEADINGS, *tree.tree_rows(weights), ("(weights)", *tree.totals(weights), "")]
    for state, entries in by_state.items():
        rows.append((f"({state})", *tree.totals(entries), f"such as {entries[0].short_name}"))
    yield from table(rows, numeric=(1, 2, 3))


def _layers(graph: ListedGraph) -> Iterator[str]:
    rows = (
        (
            node.name,
            node.operation,
            "" if node.shape is None else _compact(node.shape),
            ", ".join(node.inputs),
            " ".join(_settings(node.settings)),
        )
        for node in graph.nodes
    )
    yield from table(chain([("layer", "operation", "output", "inputs", "settings")], rows))


def _settings(settings: Mapping[str, object]) -> Iterator[str]:
    """Those that are not what PyTorch has by default anyway."""
    for name, value in settings.items():
        sizes = value if isinstance(value, tuple) else [value]
        if not all(size == _DEFAULTS.get(name) for size in sizes) or name not in _DEFAULTS:
            yield f"{name}={_compact(value)}"


def _compact(value: object) -> str:
    if isinstance(value, dict):
        return f"({' '.join(_settings(value))})"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_compact, value))}]"
    return "?" if value is None else str(value)


def _summary(listing: Listing, with_statistics: bool) -> Iterator[str]:
    size = byte_size(sum(entry.nbytes for entry in listing.entries))
    rows = [
        ("source", f"{listing.source} ({listing.format})"),
        ("holds", f"{count(len(listing.entries), 'tensor')}, {size}"),
    ]
    if listing.graph:
        rows.append(("outputs", ", ".join(listing.graph.outputs)))
    if with_statistics:
        spoilt = [entry.short_name for entry in listing.entries if _measures(entry)["nonfinite"]]
        rows.append(
            ("values", f"NaN or infinite in {examples(spoilt)}" if spoilt else "all finite")
        )
    if listing.recipe or not listing.suggested:
        rows.append(("recipe", listing.recipe or "no family fits; try raw, weights or torch"))
    for relative in listing.suggested:
        first, *others = relative.scopes
        elsewhere = f", and under {examples(others)}" if others else ""
        rows.append(("fits", f"with {relative.flags(first)}{elsewhere}"))
    yield ""
    yield from table(rows)


COMMAND = Command(
    name="inspect",
    summary="list the tensors or the layers, and name the recipe that fits",
    examples=[
        ("inspect ckpt-150000 --tree", "the model's structure, on one screen"),
        ("inspect model.tflite --graph", "the network, layer by layer, in PyTorch's words"),
        ("inspect model.h5 --include '*/kernel*'", "only some tensors, by stored or layer name"),
        ("inspect ckpt-150000 --stats", "is this checkpoint full of NaNs?"),
    ],
    declare=_declare,
    run=_run,
)
