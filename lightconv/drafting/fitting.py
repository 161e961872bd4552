"""From a pair of modules to a value for each of the target's items."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from lightconv.core.expression import (
    Expr,
    Reshaped,
    Viewed,
    concat,
    cut,
    permute,
    reshape,
    sources,
    stored,
)
from lightconv.core.layout import Shape
from lightconv.drafting.modules import (
    BIAS,
    RECURRENT,
    RECURRENT_BIAS,
    Item,
    Layout,
    Module,
    keys_of,
    without_ones,
)
from lightconv.drafting.pairing import Pair
from lightconv.torch import layouts

_BY_TORCH, _TRANSPOSED, _KERNEL, _AS_STORED = "by torch", "transposed", "kernel", "as stored"
_FUSED_DOUBT = "query, key and value are taken to lie one after another, and not head by head"


@dataclass(frozen=True)
class Assignment:
    """A tensor of the model, and what it gets."""

    target: str
    value: Expr
    doubt: str | None = None
    """What is uncertain about this tensor even if its module is paired rightly."""

    @cached_property
    def keys(self) -> list[str]:
        return keys_of(self.value)


def _readings(item: Item, wanted: Shape) -> dict[str, Expr]:
    """The values of the wanted shape that a kernel could have, by the name of their layout."""
    candidates, as_stored = {}, stored(sources(item.value)[0])
    if item.layout is not Layout.UNKNOWN:
        candidates[_BY_TORCH] = item.value
    if item.layout is Layout.KNOWN:
        if len(wanted) == 2 and len(item.shape) > 1 and not item.is_table:
            # Some models keep a matrix with its inputs first.
            candidates[_TRANSPOSED] = _swapped(item.value)
        found, role = _fitting(candidates, wanted), item.role
        is_known_by_name = not (role.use or (role.layer and role.layer.kind))
        if found or len(item.keys) > 1:
            return found
        if len(item.shape) < 3 or not is_known_by_name:
            return {_AS_STORED: as_stored} if as_stored.shape == wanted else {}
    return _fitting(candidates | dict(_usual_layouts(as_stored)), wanted)


def _usual_layouts(value: Expr) -> Iterator[tuple[str, Expr]]:
    """A tensor as PyTorch would have it, for each way in which kernels are stored."""
    shape, rank = value.shape, len(value.shape)
    if rank > 1:
        yield _KERNEL, permute(value, layouts.kernel_axes(rank))
    yield _AS_STORED, value
    if rank > 2:
        filters = reshape(value, (*shape[:-2], 1, prod(shape[-2:])))
        yield "depthwise", permute(filters, layouts.kernel_axes(rank))
    if rank > 3:
        outputs_first = permute(value, layouts.outputs_first_axes(rank))
        yield "outputs first", outputs_first
        yield "outputs first, depthwise or transposed", _swapped(outputs_first)
    if rank == 3 and 1 not in shape:
        for name, axes in (("into heads", 1), ("from heads", 2)):
            matrix = reshape(value, (prod(shape[:axes]), prod(shape[axes:])))
            yield name, permute(matrix, layouts.kernel_axes(2))


def _swapped(value: Expr) -> Expr:
    return permute(value, (1, 0, *range(2, len(value.shape))))


def _fitting(candidates: dict[str, Expr], wanted: Shape) -> dict[str, Expr]:
    """Those that have the shape, or else but for axes of size 1, or else with merged axes."""
    exact = {name: value for name, value in candidates.items() if value.shape == wanted}
    loose = {
        name: reshape(value, wanted)
        for name, value in candidates.items()
        if without_ones(value.shape) == without_ones(wanted)
    }
    if exact or loose:
        return exact or loose
    name, value = next(iter(candidates.items()))
    if len(wanted) == 4 and value.shape == (wanted[0], prod(wanted[1:])):
        # A dense layer on flattened patches is a convolution.
        outputs, inputs, *window = wanted
        patches = reshape(value, (outputs, *window, inputs))
        return {name: permute(patches, layouts.outputs_first_axes(4))}
    if _AS_STORED in candidates and wanted == (value.size,):
        return {_AS_STORED: reshape(candidates[_AS_STORED], wanted)}  # A norm over heads.
    return {}


def _element_order(value: Expr) -> Hashable:
    """Readings of one tensor that agree on this have the same values."""
    if isinstance(value, Reshaped):
        value = value.source
    if not isinstance(value, Viewed):
        return None
    view = value.view
    moved = [axis for axis in view.axes if view.base[axis] > 1]
    return tuple((sorted(moved).index(axis), view.base[axis]) for axis in moved)


class Conventions:
    """Which layouts a pair of models uses, as shown by the tensors whose shapes leave no choice.

    A square matrix fits both as stored and transposed. If every other `w` that becomes a `weight`
    can only be transposed, then so is this one.
    """

    def __init__(self, pairs: Iterable[Pair]) -> None:
        self._fits: dict[Hashable, Counter[frozenset[str]]] = defaultdict(Counter)
        for pair in pairs:
            if not pair.target.is_norm and RECURRENT not in pair.target.items:
                for module, target in _kernel_pairs(pair.source, pair.target):
                    fitting = frozenset(_readings(module.main, target.shape))
                    self._fits[_kind(module, target)][fitting] += 1
                    self._fits[len(module.main.shape), module.is_table][fitting] += 1

    def assign(self, module: Module, target: Item) -> Assignment | None:
        """The likeliest reading of a kernel, in doubt if there are others. None if it has none."""
        options = _readings(module.main, target.shape)
        if not options:
            return None
        peers = self._fits[_kind(module, target)]
        others = self._fits[len(module.main.shape), module.is_table]
        expected = (_BY_TORCH, _AS_STORED) if module.is_table else (_BY_TORCH,)
        best = max(
            options, key=lambda name: (_count(peers, name), name in expected, _count(others, name))
        )
        value = options[best]
        rivals = [
            name for name in options if _element_order(options[name]) != _element_order(value)
        ]

        is_known = module.main.layout is Layout.KNOWN
        # What `torch` writes is right for `torch.nn`, unless the model shows other ways.
        is_presumed = is_known and best == _BY_TORCH and target.leaf.endswith("weight")
        verdicts = [_verdicts(peers, best, rival) for rival in rivals]
        doubt = None
        if is_known and best not in (_BY_TORCH, _TRANSPOSED):
            doubt = "the model has this kernel in another layout than `torch` gives it"
        elif not all(found == {True} or (is_presumed and not found) for found in verdicts):
            doubt = "the kernel would also fit with its axes in another order"
            if len(module.main.long_axes) == 2:
                other_way = "without transposing" if _element_order(value) else "transposed"
                doubt = f"the matrix would also fit {other_way}"
        return Assignment(target.name, value, doubt)


def _kind(module: Module, target: Item) -> Hashable:
    """Kernels of one kind are presumed to be stored alike."""
    item = module.main
    leaves = [leaf.rpartition("_")[2] for leaf in (item.leaf, target.leaf)]
    # A `w` with no bias may be a table, whatever the others of its name are.
    is_unexplained = item.layout is Layout.UNKNOWN and len(module.items) == 1
    ranks = len(item.shape), len(target.shape)
    return *leaves, ranks, item.layout, module.is_table, is_unexplained and ranks[0] == 2


def _count(fits: Counter[frozenset[str]], layout: str) -> int:
    return sum(count for fitting, count in fits.items() if layout in fitting)


def _verdicts(fits: Counter[frozenset[str]], layout: str, rival: str) -> set[bool]:
    """True if some kernel fits `layout` and not `rival`, and False if one does the opposite."""
    return {layout in fitting for fitting in fits if (layout in fitting) != (rival in fitting)}


def assign(source: Module, target: Module, conventions: Conventions) -> list[Assignment]:
    """The items that both modules have, the main one first. Empty if no layout fits."""
    shared = [slot for slot in target.items if slot in source.items]
    if RECURRENT in source.items or RECURRENT in target.items:
        if RECURRENT_BIAS not in target.items:
            shared = [slot for slot in shared if slot != BIAS]  # It is only half of the bias.
        fits = all(source.items[slot].shape == target.items[slot].shape for slot in shared)
        return _copy(source, target, shared) if fits and RECURRENT in shared else []
    if source.is_norm and target.is_norm:
        if len(source.items) == len(target.items) == 1:
            return [Assignment(target.main.name, reshape(source.main.value, target.main.shape))]
        return _copy(source, target, shared)

    found = [conventions.assign(*kernels) for kernels in _kernel_pairs(source, target)]
    kernels = list(filter(None, found))
    if len(kernels) < len(found):
        return []
    if source.parts:
        return _join(kernels, source, target)
    if target.parts:
        return _divide(kernels[0], source, target)
    return kernels + _copy(source, target, [BIAS] if BIAS in shared else [])


def _copy(source: Module, target: Module, slots: Iterable[str]) -> list[Assignment]:
    items = [(source.items[slot], target.items[slot]) for slot in slots]
    return [
        Assignment(theirs.name, reshape(ours.value, theirs.shape))
        for ours, theirs in items
        if ours.size == theirs.size
    ]


def _kernel_pairs(source: Module, target: Module) -> list[tuple[Module, Item]]:
    """Each source kernel with the shape that it must take before any joining or dividing."""
    wanted = target.main
    if source.parts:
        axis = _fused_axis(wanted)
        return [
            (part, resized(wanted, axis, wanted.shape[axis] * part.size // source.size))
            for part in source.parts
        ]
    if target.parts:
        return [(source, resized(wanted, 0, sum(part.main.shape[0] for part in target.parts)))]
    return [(source, wanted)]


def _fused_axis(fused: Item) -> int:
    """The outputs' axis, which is the long one."""
    return fused.shape.index(max(fused.shape))


def resized(target: Item, axis: int, size: int) -> Item:
    return Item.of_model(target.name, (*target.shape[:axis], size, *target.shape[axis + 1 :]))


def _fused_doubt(fused: Module) -> str | None:
    """PyTorch documents the order within `in_proj_weight`. Other modules choose their own."""
    return None if fused.main.leaf == "in_proj_weight" else _FUSED_DOUBT


def _join(kernels: list[Assignment], source: Module, target: Module) -> list[Assignment]:
    if len({item.value.dtype for item in source.all_items}) > 1:
        return []
    doubt = _fused_doubt(target)
    value = concat([kernel.value for kernel in kernels], _fused_axis(target.main))
    joined = [Assignment(target.main.name, value, kernels[0].doubt or doubt)]

    biases = [part.items[BIAS] for part in source.parts if BIAS in part.items]
    wanted = target.items.get(BIAS)
    if wanted and wanted.shape == (sum(bias.size for bias in biases),):
        flat = [reshape(bias.value, (bias.size,)) for bias in biases]
        joined.append(Assignment(wanted.name, concat(flat, 0), doubt))
    return joined


def _divide(kernel: Assignment, source: Module, target: Module) -> list[Assignment]:
    total, bias = kernel.value.shape[0], source.items.get(BIAS)
    divided, start = [], 0
    for part in target.parts:
        stop = start + part.main.shape[0]
        divided.append(Assignment(part.main.name, cut(kernel.value, 0, start, stop)))
        wanted = part.items.get(BIAS)
        if bias and bias.size == total and wanted and wanted.shape == (stop - start,):
            rows = cut(reshape(bias.value, (total,)), 0, start, stop)
            divided.append(Assignment(wanted.name, rows))
        start = stop
    return [replace(assignment, doubt=_fused_doubt(source)) for assignment in divided]
