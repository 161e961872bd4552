"""`lightconv.load`: convert into memory, for NumPy or PyTorch."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

from lightconv.api import arguments
from lightconv.api.pipeline import Like, load_recipe, plan_source
from lightconv.core.dtypes import DType
from lightconv.core.folding import natural_key
from lightconv.core.spelling import flag
from lightconv.engine.buffers import Array
from lightconv.engine.job import Budget
from lightconv.engine.schedule import Engine, read_arrays
from lightconv.errors import UsageError
from lightconv.plan.settings import Settings, require_choice
from lightconv.plan.target import Target
from lightconv.writer.workspace import Workspace

_FRAMEWORKS = ("np", "pt")


def load(
    source: arguments.PathLike,
    *,
    recipe: arguments.PathLike | None = "auto",
    options: arguments.OptionValues | None = None,
    ema: bool = False,
    include: arguments.Globs = (),
    exclude: arguments.Globs = (),
    unmatched: str = "error",
    dtype: str | None = None,
    dequantize: bool = False,
    allow_doubts: bool = False,
    like: Like | None = None,
    check_settings: bool = True,
    framework: str = "np",
    max_memory: int | str | None = None,
    threads: int | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> dict[str, Any]:
    """Return what `convert` would write, as NumPy arrays (`"np"`) or PyTorch tensors (`"pt"`).

    NumPy gets bfloat16 and 8-bit floats as float32, exactly. `like` may be a file, a state dict
    or a model, whose `eps`, strides, dilations and groups must then be the source's too, unless
    `check_settings` is False. There is no report, so each notice is given as a warning.
    """
    settings = Settings().overridden(
        options=options,
        ema=ema,
        include=include,
        exclude=exclude,
        unmatched=unmatched,
        dtype=dtype,
        dequantize=dequantize or None,
        allow_doubts=allow_doubts,
    )
    budget = Budget.of(*arguments.resources(max_memory, threads))
    require_choice(framework, _FRAMEWORKS, flag("framework"))
    torch = (
        arguments.pytorch('framework="pt"', ", or leave that out to get NumPy arrays")
        if framework == "pt"
        else None
    )
    with arguments.system_errors(), Workspace() as workspace:
        planned = plan_source(
            source,
            load_recipe(recipe),
            settings,
            workspace.folder,
            like=like,
            check_settings=check_settings,
        )
        outputs = planned.plan.outputs
        total = sum(output.nbytes for output in outputs)
        engine = Engine([planned.catalog], budget, workspace.folder, total=total, progress=progress)
        expressions = [output.expression for output in outputs]
        arrays = read_arrays(engine, expressions, keep_bits=torch is not None)
    for notice in planned.plan.notices:
        warnings.warn(notice, stacklevel=2)
    loaded = {
        output.name: _as_tensor(torch, array, output.dtype) if torch else array
        for output, array in zip(outputs, arrays, strict=True)
    }
    if planned.target:
        return _in_order_of(planned.target, loaded)
    return {name: loaded[name] for name in sorted(loaded, key=natural_key)}


def _in_order_of(target: Target, loaded: dict[str, Any]) -> dict[str, Any]:
    """Also give a tied weight all its names, since `load_state_dict` asks for each."""
    for group in target.tied:
        filled = [loaded[name] for name in group if name in loaded]
        for name in group if filled else ():
            loaded.setdefault(name, filled[0])
    return {name: loaded[name] for name in target.shapes if name in loaded}


def _as_tensor(torch: ModuleType, array: Array, dtype: DType) -> object:
    """The tensor shares the array's memory. PyTorch's names for dtypes are ours."""
    if not hasattr(torch, dtype.name):
        raise UsageError(
            f"this PyTorch has no {dtype.name}. Upgrade it, or pass {flag('dtype', 'float32')}."
        )
    return torch.from_numpy(array).view(getattr(torch, dtype.name))
