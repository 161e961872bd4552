"""`lightconv.compare`: run the source's network beside a PyTorch module."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any
from zipfile import BadZipFile

import numpy as np

from lightconv.api import arguments
from lightconv.api.reading import read_source
from lightconv.comparing.result import Comparison
from lightconv.core.expression import Expr
from lightconv.core.spelling import flag, verb
from lightconv.core.text import printable, quote
from lightconv.engine.job import Budget
from lightconv.engine.schedule import Engine, read_arrays
from lightconv.errors import UsageError
from lightconv.plan.settings import Settings, wrong_type
from lightconv.porting.plan import best_attempt
from lightconv.porting.reading import NoNetwork, selection_of
from lightconv.porting.recipe import RECIPE
from lightconv.recipes.mapper import Weights
from lightconv.writer.workspace import Workspace


def compare(
    source: arguments.PathLike,
    module: Any,
    *,
    inputs: object = None,
    outputs: str | Sequence[str] = (),
    signature: str | None = None,
    ema: bool = False,
    atol: float | None = None,
    rtol: float | None = None,
) -> Comparison:
    """Tell where `module`, which holds the converted weights, parts from `source`, and why.

    `inputs` is one array or several, a `.npy` or `.npz` file, the names of layers as for `port`,
    or a dict of those names and arrays. Without arrays, seeded ones are made. The module is left
    as it was. That the two differ is a result and no error.
    """
    torch = arguments.pytorch(verb("compare"))
    from lightconv.comparing import bare, verdict
    from lightconv.comparing.source import SourceNetwork

    module = _checked(torch, module)
    atol = atol if atol is None else arguments.tolerance(atol, flag("atol"))
    rtol = rtol if rtol is None else arguments.tolerance(rtol, flag("rtol"))
    with arguments.system_errors(), Workspace() as workspace:
        names, arrays = _names_and_arrays(inputs)
        values = None if arrays is None else [_as_tensor(torch, array) for array in arrays]
        stated = {"inputs": names, "outputs": outputs, "signature": signature, "unknown": "stub"}
        options = {key: value for key, value in stated.items() if value}
        settings = Settings().overridden(options=options, ema=ema)
        _, catalog = read_source(source, workspace.folder)
        catalog.require_data()
        selection = selection_of(catalog, settings)

        def read(expressions: Sequence[Expr]) -> list[Any]:
            engine = Engine([catalog], Budget.of(None, None), workspace.folder)
            return list(map(torch.from_numpy, read_arrays(engine, expressions)))

        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            try:
                attempt = best_attempt(catalog, selection, RECIPE.resolve_options(settings.options))
            except NoNetwork:
                weights = Weights(catalog=catalog, tensors=selection.weights, dequantizes=True)
                floats = {key: weights.value(key) for key in selection.weights}
                floats = {key: one for key, one in floats.items() if one.dtype.is_float}
                tensors = dict(zip(floats, read(list(floats.values())), strict=True))
                return bare.compared_with_weights(tensors, module, catalog.label)
            network = SourceNetwork(attempt, catalog.label, read)
            return verdict.compared_with_network(network, module, values, atol=atol, rtol=rtol)


def _checked(torch: Any, module: Any) -> Any:
    """The module itself, if `torch.compile` has wrapped it."""
    if not isinstance(module, torch.nn.Module):
        raise wrong_type(module, "the module", "a torch.nn.Module")
    module = getattr(module, "_orig_mod", module)
    for name, tensor in chain(module.named_parameters(), module.named_buffers()):
        if tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
            raise UsageError(f"the module's {quote(name)} has no values. Load its weights first.")
    return module


def _names_and_arrays(inputs: Any) -> tuple[str | Sequence[str], Sequence[object] | None]:
    if isinstance(inputs, str | os.PathLike) and os.fspath(inputs).endswith((".npy", ".npz")):
        inputs = _loaded(inputs)
    if inputs is None or isinstance(inputs, str):
        return inputs or (), None
    if isinstance(inputs, Mapping):
        return list(inputs), list(inputs.values())
    if not isinstance(inputs, tuple | list):
        return (), [inputs]
    return (inputs, None) if all(isinstance(one, str) for one in inputs) else ((), inputs)


def _loaded(path: arguments.PathLike) -> object:
    """An array, or those of an `.npz` under their names, unless NumPy made the names up."""
    try:
        loaded = np.load(path)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return list(loaded.values()) if "arr_0" in loaded else dict(loaded)
    except (ValueError, EOFError, BadZipFile) as error:
        raise UsageError(
            f"{quote(path)} holds no plain arrays ({printable(error)}). Save them with numpy.savez."
        ) from None


def _as_tensor(torch: Any, array: object) -> Any:
    try:
        return torch.as_tensor(array.copy() if isinstance(array, np.ndarray) else array).detach()
    except (TypeError, ValueError, RuntimeError):
        raise wrong_type(array, f"each of {flag('inputs')}", "an array of numbers") from None
