"""`lightconv.diff`: how two sources differ, tensor by tensor."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from math import prod

from lightconv.api import arguments
from lightconv.api.listing import is_readable, select
from lightconv.api.reading import read_source
from lightconv.api.reports import Changed, Diff
from lightconv.api.spelling import respell, respelling_errors
from lightconv.core.catalog import Catalog
from lightconv.core.expression import stored
from lightconv.core.folding import natural_key
from lightconv.core.tensor import Tensor
from lightconv.core.text import count, examples
from lightconv.engine.comparison import Comparison, Tolerance
from lightconv.engine.job import Budget
from lightconv.engine.schedule import Engine
from lightconv.errors import SourceError
from lightconv.writer.workspace import Workspace

Tensors = Mapping[str, Tensor]


@respelling_errors
def diff(
    first: arguments.PathLike,
    second: arguments.PathLike,
    *,
    atol: float = 0,
    rtol: float = 0,
    include: arguments.Globs = (),
    exclude: arguments.Globs = (),
    max_memory: int | str | None = None,
    threads: int | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Diff:
    """Compare the numeric tensors of two sources of any formats, in bounded memory.

    Two values agree if `abs(a - b) <= atol + rtol * abs(b)`, and NaN agrees with NaN. Two dtypes
    are a difference unless a tolerance is given. Differences are returned, not raised.
    """
    tolerance = Tolerance(
        atol=arguments.tolerance(atol, "--atol"), rtol=arguments.tolerance(rtol, "--rtol")
    )
    budget = Budget.of(*arguments.resources(max_memory, threads))
    with arguments.system_errors(), Workspace() as workspace:
        catalogs = [read_source(source, workspace.folder)[1] for source in (first, second)]
        for catalog in catalogs:
            catalog.require_data()
        selected, idle_globs = select(catalogs, include, exclude)
        left, left_notices = _numeric(catalogs[0], selected[0])
        right, right_notices = _numeric(catalogs[1], selected[1])
        if not left and not right:
            raise SourceError(
                "there is no numeric tensor to compare. Check the sources and filters."
            )
        partners = _partners(left, right)
        comparisons = {
            name: Comparison(stored(left[name]), stored(right[partner]), tolerance)
            for name, partner in partners.items()
            if left[name].shape == right[partner].shape
        }
        total = sum(left[name].nbytes for name in comparisons)
        engine = Engine(catalogs, budget, workspace.folder, total=total, progress=progress)
        engine.run(comparison.job for comparison in comparisons.values())
        engine.finish()

    changes = [
        _change(left[name], right[partner], comparisons.get(name), tolerance)
        for name, partner in partners.items()
    ]
    different = [change for change in changes if change]
    notices = list(dict.fromkeys([*left_notices, *right_notices, *idle_globs]))
    if moved := [name for name, partner in partners.items() if name != partner]:
        notices.append(
            f"Paired {count(len(moved), 'tensor')} by layer name, since the stored names differ: "
            f"{examples(moved, 1)}."
        )
    return Diff(
        first=catalogs[0].label,
        second=catalogs[1].label,
        only_in_first=[name for name in left if name not in partners],
        only_in_second=sorted(right.keys() - partners.values(), key=natural_key),
        different=different,
        same=len(partners) - len(different),
        notices=[respell(notice) for notice in notices],
    )


def _numeric(catalog: Catalog, tensors: list[Tensor]) -> tuple[Tensors, list[str]]:
    """The tensors to compare, and what the user should know of this source."""
    notices = list(catalog.notices)
    if unread := [tensor.name for tensor in tensors if not is_readable(tensor)]:
        notices.append(f"Did not compare {examples(unread)}: only plain numbers are compared.")
    return {tensor.name: tensor for tensor in tensors if is_readable(tensor)}, notices


def _partners(left: Tensors, right: Tensors) -> dict[str, str]:
    """For each name on the left that has a counterpart, the name on the right.

    Training moves a Keras 3 model's keys, so those with no namesake are paired by layer name.
    """
    left_over = _by_layer_name([left[name] for name in left if name not in right])
    right_over = _by_layer_name([right[name] for name in right if name not in left])
    moved = {name: right_over[layer] for layer, name in left_over.items() if layer in right_over}
    return {name: moved.get(name, name) for name in left if name in right or name in moved}


def _by_layer_name(tensors: list[Tensor]) -> dict[str, str]:
    """The stored name for each layer name that only one of `tensors` has."""
    named = [(tensor.aliases[0], tensor.name) for tensor in tensors if tensor.aliases]
    uses = Counter(layer for layer, _ in named)
    return {layer: name for layer, name in named if uses[layer] == 1}


def _change(
    first: Tensor, second: Tensor, comparison: Comparison | None, tolerance: Tolerance
) -> Changed | None:
    reasons = []
    if first.dtype != second.dtype and tolerance == Tolerance():
        reasons.append(f"dtype {first.dtype.name} against {second.dtype.name}")
    if comparison is None:
        reasons.append(f"shape {list(first.shape)} against {list(second.shape)}")
    elif comparison.differing:
        reasons.append(f"{comparison.differing:,} of {prod(first.shape):,} values")
    if not reasons:
        return None
    return Changed(
        name=first.name,
        reason="; ".join(reasons),
        largest=comparison.largest if comparison else None,
        aliases=first.aliases,
    )
