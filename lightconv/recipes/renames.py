"""From the matches of rules with `use = "torch"` to what `torch` is asked to do."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping

from lightconv.errors import RecipeError
from lightconv.recipes.mapper import Rename
from lightconv.recipes.matching import Match
from lightconv.recipes.placeholders import Invalid, Tables
from lightconv.recipes.spelling import Spelling


def renames(matches: Mapping[str, Match], spelling: Spelling, tables: Tables) -> dict[str, Rename]:
    """By key, as `matches` is. `torch` goes by layer names, whichever name a rule matched."""
    starts = {key: _with_slash(match.start()) for key, match in matches.items()}
    below: dict[str, list[str]] = defaultdict(list)
    for key, start in starts.items():
        below[start].append(spelling.layer_names[key])
    # `layer_with_weights-0/` stands for the scope that the layer names below it have in common.
    shared_scopes = {start: _shared_scope(names) for start, names in below.items()}

    found = {}
    for key, match in matches.items():
        start = spelling.scope + starts[key]
        if not spelling.layer_names[key].startswith(start):
            start = shared_scopes[starts[key]]
        try:
            found[key] = Rename(start=start, to=match.prefix(tables), origin=match.rule.where)
        except Invalid as problem:
            raise RecipeError(f"{match.rule.where}: {problem}") from None
    return found


def _with_slash(start: str) -> str:
    return f"{start}/" if start and not start.endswith("/") else start


def _shared_scope(names: Collection[str]) -> str:
    """`a/` for `a/b/kernel` and `a/c/kernel`."""
    shared = ""
    for parts in zip(*(name.split("/")[:-1] for name in names), strict=False):
        if len(set(parts)) > 1:
            break
        shared += f"{parts[0]}/"
    return shared
