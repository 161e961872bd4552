"""`lightconv.port`: a conversion whose plan also has the module's text."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lightconv.api import arguments
from lightconv.api.conversion import write_out
from lightconv.api.reports import Report
from lightconv.core.spelling import flag
from lightconv.core.text import quote
from lightconv.engine.job import Budget
from lightconv.errors import UsageError
from lightconv.plan.settings import Settings, require_choice
from lightconv.porting.recipe import MODULE_NAME, RECIPE, UNKNOWN

_ONE_SHARD = 1 << 62


def port(
    source: arguments.PathLike,
    folder: arguments.PathLike,
    *,
    inputs: str | Sequence[str] = (),
    outputs: str | Sequence[str] = (),
    signature: str | None = None,
    channels_first: bool = False,
    unknown: str = "error",
    ema: bool = False,
    dtype: str | None = None,
    max_memory: int | str | None = None,
    threads: int | None = None,
    force: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> Report:
    """Write `source`'s network as `folder/model.py`, and its weights as `folder/model.safetensors`.

    Each keyword is the command-line flag of that name. Raises `PlanError`, with every such layer,
    if any cannot be ported exactly.
    """
    require_choice(unknown, UNKNOWN, flag("unknown"))
    path = arguments.path(folder, "FOLDER")
    if path.suffix in (".safetensors", ".py"):
        raise UsageError(
            f"FOLDER gets {MODULE_NAME} and its weights, and {quote(path)} is a file's name. "
            f"Did you mean {quote(path.with_suffix(''))}?"
        )
    stated = {"inputs": inputs, "outputs": outputs, "signature": signature}
    options = {key: value for key, value in stated.items() if value}
    chosen = {**options, "channels_first": bool(channels_first), "unknown": unknown}
    return write_out(
        source,
        path,
        lambda: RECIPE,
        Settings().overridden(options=chosen, ema=ema, dtype=dtype),
        shard_size=_ONE_SHARD,
        budget=Budget.of(*arguments.resources(max_memory, threads)),
        force=force,
        progress=progress,
    )
