"""Finding a place for a spare bias: one whose kernel goes to a module that has none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from lightconv.core.dtypes import FLOAT32, has_arithmetic
from lightconv.core.expression import Expr, combine, fill, reshape
from lightconv.drafting import names
from lightconv.drafting.fitting import Assignment
from lightconv.drafting.modules import BIAS, MEAN, VARIANCE, WEIGHT, Item, Module, StateDict
from lightconv.drafting.pairing import Pair

IDENTITY_SCALE = 128
"""An identity norm's weight, and the root of its variance, which float16 can still hold.

Beside so large a variance, an eps of 1e-3 changes the result by 3e-8 of itself.
"""
_FOLD_DOUBT = "no graph shows whether this norm directly follows a layer whose bias the model lacks"


def adopt_biases(pairs: Collection[Pair], source: StateDict, target: StateDict) -> StateDict:
    """Move each lone `bias` of the target into the one kernel beside it whose source has one spare.

    `block.bias` beside `block.conv.weight` is the convolution's bias, kept by the module above.
    The result is `target` itself if there is no such bias.
    """
    # A spare bias has another reading if a batch norm can absorb it, or it has a lone rival.
    producers = source.producers | target.producers
    absorbed = {kernel for norm, kernel in producers.items() if MEAN in norm.items}
    contested = {(source.home_of(norm), norm.size) for norm in source.norms if norm.is_lone_vector}

    lacking: dict[tuple[names.Path, int], list[Pair]] = defaultdict(list)
    for pair, spare in _spare_biases(pairs).items():
        lacking[names.module_of(pair.target.path), spare.size].append(pair)

    completed: dict[Module, Module] = {}
    adopted = set()
    for bias in target.norms:
        candidates = lacking[names.module_of(bias.path), bias.size]
        if not (bias.is_lone_vector and bias.main.leaf == BIAS and len(candidates) == 1):
            continue
        donor, kernel = candidates[0].source, candidates[0].target
        is_contested = any((scope, bias.size) in contested for scope in donor.scopes)
        if not (is_contested or kernel in completed or donor in absorbed or kernel in absorbed):
            completed[kernel] = replace(kernel, items={**kernel.items, BIAS: bias.main})
            adopted.add(bias)
    if not adopted:
        return target
    modules = [completed.get(module, module) for module in target.modules if module not in adopted]
    return StateDict(modules, target.listing)


def _spare_biases(pairs: Collection[Pair]) -> dict[Pair, Item]:
    return {
        pair: pair.source.items[BIAS]
        for pair in pairs
        if BIAS in pair.source.items and pair.target.items.keys() == {WEIGHT}
        if not (pair.source.is_norm or pair.source.parts or pair.target.parts)
    }


class SpareBiases:
    """Gives each spare bias to the batch norm that follows its kernel, and to no other."""

    def __init__(self, pairs: Collection[Pair], source: StateDict, target: StateDict) -> None:
        self._source, self._target = source, target
        self._pair_of = {module: pair for pair in pairs for module in (pair.source, pair.target)}
        self._spare = {
            pair: reshape(bias.value, (bias.size,))
            for pair, bias in _spare_biases(pairs).items()
            if has_arithmetic(bias.value.dtype)
        }
        self._sizes = {bias.size for bias in self._spare.values()}

    def _take(self, kernel: Module | None, size: int) -> Expr | None:
        pair = self._pair_of.get(kernel) if kernel else None
        return self._spare.pop(pair) if pair in self._spare and pair.source.width == size else None

    def fold(self, norm: Pair, assignments: list[Assignment]) -> list[Assignment]:
        """A pair's assignments, with the bias before it subtracted from any running mean.

        A batch norm subtracts its mean from `conv(x) + bias`, which is `conv(x) - (mean - bias)`.
        """
        mean, wanted = norm.source.items.get(MEAN), norm.target.items.get(MEAN)
        if not (mean and wanted and has_arithmetic(mean.value.dtype)):
            return assignments
        if mean.size not in self._sizes or wanted.shape != (mean.size,):
            return assignments
        kernel, doubt = self._source.producers.get(norm.source), None
        if (told := mean.role.producer) is None:
            kernel, doubt = self._target.producers.get(norm.target, kernel), _FOLD_DOUBT
        elif kernel and told not in kernel.main.keys:
            kernel = None
        value = reshape(mean.value, wanted.shape)
        if bias := self._take(kernel, mean.size):
            value = combine("subtract", value, bias)
        folded = Assignment(wanted.name, value, doubt)
        return [folded if found.target == wanted.name else found for found in assignments]

    def identities(self) -> Iterator[tuple[Pair, list[Assignment], str | None]]:
        """Fill the batch norms that the source has folded into its kernels.

        Yields the pair of the kernel before each, the norm's assignments, and any doubt.
        """
        target = self._target
        # What is left of the source may be such a norm in another form.
        unpaired = {norm.size for norm in self._source.norms if norm not in self._pair_of}
        norms = [
            norm
            for norm in target.norms
            if MEAN in norm.items and norm not in self._pair_of and norm.size not in unpaired
        ]
        by_order = target.producers_by_order
        kernels = {norm: target.producers.get(norm) or by_order.get(norm) for norm in norms}
        is_sure = target.is_ordered and all(
            kernel and kernel is by_order.get(norm) for norm, kernel in kernels.items()
        )
        for norm, kernel in kernels.items():
            if kernel in self._pair_of:
                doubt = None if is_sure else f"this norm is taken to follow {kernel.name} directly"
                values = _identity(norm.items, self._take(kernel, norm.size))
                yield self._pair_of[kernel], values, doubt


def _identity(items: Mapping[str, Item], bias: Expr | None) -> list[Assignment]:
    """The values with which a batch norm adds `bias`, if there is one, and does nothing else."""
    scale = IDENTITY_SCALE if items.keys() >= {WEIGHT, BIAS} else 1
    numbers = {WEIGHT: scale, VARIANCE: scale**2}
    values = {slot: fill(numbers.get(slot, 0), FLOAT32, item.shape) for slot, item in items.items()}
    if bias and BIAS in items:
        values[BIAS] = reshape(bias, items[BIAS].shape)
    elif bias:
        values[MEAN] = reshape(combine("multiply", bias, -1), items[MEAN].shape)
    return [Assignment(items[slot].name, value) for slot, value in values.items()]
