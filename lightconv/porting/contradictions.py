"""Settings of a live model that the source contradicts, though the weights would load."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from lightconv.core.catalog import Catalog
from lightconv.core.expression import Combine, sources
from lightconv.core.spelling import flag, verb
from lightconv.core.text import count, examples, listing
from lightconv.errors import PlanError, SourceError
from lightconv.graph import operations as ops
from lightconv.graph.model import Node
from lightconv.plan.settings import Settings
from lightconv.porting.reading import readings, selection_of
from lightconv.recipes.mapper import Output
from lightconv.torch.code import one_or_all
from lightconv.torch.layouts import POINTWISE_KERNELS

_EPS_NAMES = ("eps", "variance_epsilon")
_SAME_EPS = 0.01
"""TensorFlow raises 1e-5 to 1.001e-5."""


def require_settings(outputs: Sequence[Output], model: Any, catalog: Catalog, label: str) -> None:
    """Raise PlanError if the `eps`, stride, dilation or groups of any layer are not the source's.

    `model` has `named_modules()`. What the source does not tell is not checked.
    """
    layers = dict(_with_settings(model, outputs))
    told = _operations(catalog) if layers else {}
    norms = [stored for module, stored in layers.values() if not hasattr(module, "dilation")]
    of_norms = (operation for stored in norms for operation in told.get(stored, ()))
    if norms and not any(isinstance(operation, ops.Norm) for operation in of_norms):
        told = {**told, **_lifted_norms(catalog)}

    found: dict[str, list[str]] = defaultdict(list)
    for name, (module, stored) in layers.items():
        # A shared kernel may have several settings, and then one must fit.
        each = [list(_contradictions(module, one)) for one in told.get(stored, ())]
        for contradiction in min(each, key=len, default=()):
            found[contradiction].append(name or label)
    if found:
        names = list(dict.fromkeys(name for group in found.values() for name in group))
        lines = [f"{examples(group)}: {contradiction}" for contradiction, group in found.items()]
        raise PlanError(
            f"{label} would load these weights and compute something else. The source contradicts "
            f"{count(len(names), 'layer')}:{listing(lines)}\nChange the model, or pass "
            f"{flag('check_settings', False)}. {verb('compare')} also finds padding and the rest.",
            {"settings": names},
        )


def _with_settings(model: Any, outputs: Sequence[Output]) -> Iterator[tuple[str, tuple[Any, str]]]:
    """The norms and convolutions by name, each with the stored name of a weight that it gets."""
    by_name = {output.name: output for output in outputs}
    for name, module in model.named_modules():
        variance, weight = (
            by_name.get(f"{name}.{leaf}".lstrip(".")) for leaf in ("running_var", "weight")
        )
        output = variance or weight
        has_settings = any(hasattr(module, key) for key in (*_EPS_NAMES, "dilation"))
        # A rule that adds to the variance may make up for another eps.
        is_adjusted = variance and isinstance(variance.expression, Combine)
        if output and output.sources and has_settings and not is_adjusted:
            yield name, (module, output.sources[0])


def _operations(catalog: Catalog) -> Mapping[str, Sequence[ops.Operation]]:
    """By stored name, those that read a tensor. Without a graph, a layer's config may tell one."""
    catalog.describe()
    told: dict[str, list[ops.Operation]] = defaultdict(list)
    graph = None
    with suppress(SourceError):  # A recipe that relies on the graph has refused it by now.
        graph = catalog.graph()
    parts = [
        (weight.name, part, _operation_of(node))
        for node in (graph.nodes if graph else ())
        for part, weight in node.weights.items()
    ]
    for name, tensor in catalog.tensors.items():
        if tensor.role and tensor.role.layer and tensor.role.layer.operation:
            parts.append((name, tensor.role.part, tensor.role.layer.operation))
    for name, part, operation in parts:
        if part not in POINTWISE_KERNELS:
            told[name].append(operation)
    return told


def _lifted_norms(catalog: Catalog) -> Mapping[str, Sequence[ops.Operation]]:
    """Those that a graph spells out as arithmetic, if it tells its outputs as a port needs."""
    told: dict[str, list[ops.Operation]] = defaultdict(list)
    with suppress(PlanError, SourceError):
        selection = selection_of(catalog, Settings())
        reading = next(readings(catalog, selection, {}))
        for node in reading.network.nodes:
            for weight in node.weights.values() if isinstance(node.operation, ops.Norm) else ():
                for tensor in sources(reading.tensor(weight.name)):
                    told[tensor.name].append(node.operation)
    return told


def _operation_of(node: Node) -> ops.Operation:
    """TensorFlow may dilate a convolution by moving blocks into the batch before it."""
    before = node.inputs[0].node if node.inputs else None
    match node.operation, before and before.operation:
        case ops.Conv() as conv, ops.Blocks("space_to_batch", block_size=blocks):
            return replace(conv, dilation=(*conv.dilation[: -len(blocks) or None], *blocks))
    return node.operation


def _contradictions(module: Any, operation: ops.Operation) -> Iterator[str]:
    pairs: dict[str, tuple[object, object]] = {}
    if isinstance(operation, ops.Norm) and operation.eps is not None:
        for key in _EPS_NAMES:
            own = getattr(module, key, None)
            if isinstance(own, float) and not math.isclose(own, operation.eps, rel_tol=_SAME_EPS):
                pairs[key] = f"{own:g}", f"{operation.eps:g}"
    elif isinstance(operation, ops.Window) and isinstance(getattr(module, "stride", 0), tuple):
        pairs = dict(_window_settings(module, operation))
    for key, (own, wanted) in pairs.items():
        if own != wanted:
            yield f"{key}={own}, and the source has {key}={wanted}"


def _window_settings(
    module: Any, window: ops.Window
) -> Iterator[tuple[str, tuple[object, object]]]:
    """Each as the module and as the source have it."""
    ours, theirs = _axes(module), _axes(window)
    if ours and len(ours) == len(theirs):
        for at, key in enumerate(("stride", "dilation")):
            own, wanted = (one_or_all([axis[at] for axis in axes]) for axes in (ours, theirs))
            yield key, (own, wanted)
    elif ours or theirs:
        yield "stride", (one_or_all(module.stride), one_or_all(window.stride))
    # Until a graph has told a depthwise layer its channels, it does not know its groups.
    if isinstance(window, ops.Conv) and (window.groups or 1) > bool(window.depth_multiplier):
        yield "groups", (getattr(module, "groups", window.groups), window.groups)


def _axes(window: Any) -> list[tuple[int, int]]:
    """The stride and the dilation along each axis on which they matter. TFLite adds others."""
    sizes = getattr(window, "kernel_size", None) or [2] * len(window.stride)
    axes = zip(sizes, window.stride, window.dilation, strict=False)
    return [(step, gap if size > 1 else 1) for size, step, gap in axes if size > 1 or step > 1]
