"""From a pair of layers to a supply for each of the target's tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lightconv.drafting import layouts
from lightconv.drafting.conventions import Conventions
from lightconv.drafting.layers import Layer, Slot, Weight
from lightconv.drafting.layouts import Operation
from lightconv.drafting.pairing import Pair
from lightconv.drafting.recurrent import supply_recurrent
from lightconv.drafting.supply import Supply

_FUSED_DOUBT = "query, key and value are taken to lie one after another, and not head by head"


def learn_conventions(pairs: Sequence[Pair]) -> Conventions:
    """Collect what the pairs show about the layouts of kernels."""
    kernels = []
    for pair in pairs:
        if not pair.target.is_norm and Slot.RECURRENT not in pair.target.weights:
            kernels += _kernel_pairs(pair.source, pair.target)
    return Conventions(kernels)


def supply_layer(source: Layer, target: Layer, conventions: Conventions) -> list[Supply]:
    """Supply the tensors that both layers have. The list is empty if no layout fits."""
    if Slot.RECURRENT in target.weights:
        return supply_recurrent(source, target)
    if Slot.RECURRENT in source.weights:
        return []
    if source.is_norm and target.is_norm:
        if len(source.weights) == len(target.weights) == 1:
            return _copy(source.main, target.main)
        shared = [slot for slot in target.weights if slot in source.weights]
        return [
            supply
            for slot in shared
            for supply in _copy(source.weights[slot], target.weights[slot])
        ]

    kernels = _kernel_pairs(source, target)
    if not all(layouts.readings(layer.main.shape, wanted.shape) for layer, wanted in kernels):
        return []
    laid_out = [
        Supply(wanted, layer.main, operations, doubt=doubt)
        for layer, wanted in kernels
        for operations, doubt in [conventions.choose(layer, wanted)]
    ]
    if source.parts:
        return _join(laid_out, source, target)
    if target.parts:
        return _divide(laid_out[0], source, target)
    if Slot.BIAS in source.weights and Slot.BIAS in target.weights:
        return laid_out + _copy(source.weights[Slot.BIAS], target.weights[Slot.BIAS])
    return laid_out


def _copy(source: Weight, target: Weight) -> list[Supply]:
    if source.size != target.size:
        return []
    return [Supply(target, source, layouts.reshaping(source.shape, target.shape))]


def _kernel_pairs(source: Layer, target: Layer) -> list[tuple[Layer, Weight]]:
    """Each source kernel with the shape that it must take before any joining or dividing."""
    wanted = target.main
    if source.parts:
        axis = _fused_axis(wanted)
        return [
            (part, _resized(wanted, axis, wanted.shape[axis] * part.size // source.size))
            for part in source.parts
        ]
    if target.parts:
        return [(source, _resized(wanted, 0, sum(part.main.shape[0] for part in target.parts)))]
    return [(source, wanted)]


def _fused_axis(fused: Weight) -> int:
    """The outputs' axis, which is the long one."""
    return fused.shape.index(max(fused.shape))


def _resized(weight: Weight, axis: int, size: int) -> Weight:
    return replace(weight, shape=(*weight.shape[:axis], size, *weight.shape[axis + 1 :]))


def _join(kernels: list[Supply], source: Layer, target: Layer) -> list[Supply]:
    # PyTorch documents the order within `in_proj_weight`. Other modules choose their own.
    doubt = None if target.main.leaf == "in_proj_weight" else _FUSED_DOUBT
    supplies = [_concatenated(kernels, target.main, _fused_axis(target.main), doubt)]

    biases = [part.weights[Slot.BIAS] for part in source.parts if Slot.BIAS in part.weights]
    wanted = target.weights.get(Slot.BIAS)
    if wanted and wanted.shape == (sum(bias.size for bias in biases),):
        flat = [
            Supply(wanted, bias, layouts.reshaping(bias.shape, (bias.size,))) for bias in biases
        ]
        supplies.append(_concatenated(flat, wanted, 0, doubt))
    return supplies


def _concatenated(parts: list[Supply], target: Weight, axis: int, doubt: str | None) -> Supply:
    first, *others = parts
    doubt = first.doubt or doubt
    source = first.sources[0]
    outermost = layouts.leading_axis(source.shape, first.operations) if axis == 0 else None
    if outermost is not None and all(_is_alike(part, first) for part in others):
        # Joining first spells the operations once.
        join = {"concat": {"axis": outermost, "with": [part.source for part in others]}}
        return Supply(target, source, [join, *first.operations], doubt=doubt)

    operands = [
        {"from": part.source, "ops": list(part.operations)} if part.operations else part.source
        for part in others
    ]
    operations = [*first.operations, {"concat": {"axis": axis, "with": operands}}]
    return Supply(target, source, operations, doubt=doubt)


def _is_alike(part: Supply, other: Supply) -> bool:
    return part.operations == other.operations and part.sources[0].shape == other.sources[0].shape


def _divide(kernel: Supply, source: Layer, target: Layer) -> list[Supply]:
    total = kernel.target.shape[0]
    bias = source.weights.get(Slot.BIAS)
    supplies, start = [], 0
    for part in target.parts:
        stop = start + part.main.shape[0]
        cut: Operation = {"cut": {"axis": 0, "start": start, "stop": stop}}
        supplies.append(Supply(part.main, source.main, [*kernel.operations, cut]))
        if bias and bias.size == total and Slot.BIAS in part.weights:
            flatten = layouts.reshaping(bias.shape, (total,))
            supplies.append(Supply(part.weights[Slot.BIAS], bias, [*flatten, cut]))
        start = stop
    return [replace(supply, doubt=_FUSED_DOUBT) for supply in supplies]
