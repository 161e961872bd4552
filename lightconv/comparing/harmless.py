"""Pairs that differ in a right module, as where it has a bias or a scale in another layer."""

from __future__ import annotations

import math
from collections.abc import Iterable, Set
from dataclasses import replace

import torch

from lightconv.comparing import weights
from lightconv.comparing.pairing import LayerPair
from lightconv.comparing.survey import Survey
from lightconv.comparing.tape import Op, Slot, ancestors, value_of

_MOST_RUNS = 6


def harmless_pairs(first: Survey) -> dict[LayerPair, bool]:
    """Those from which each way leads to a pair that agrees, each with whether its inputs do.

    After a true mistake everything differs, so those are mended in turn to see the pairs beyond.
    """
    if not first.differing:
        return {}
    by_values = [pair.by_values() for pair in first.pairs.pairs]
    start = replace(first, pairs=replace(first.pairs, pairs=by_values))
    survey = first if start.pairs == first.pairs else start.run()
    unlike = {pair for pair in by_values if not _is_same(pair)}
    mended: set[Slot] = set()
    harmless: dict[LayerPair, bool] = {}
    for _ in range(_MOST_RUNS):
        felt, mistaken = _felt(survey, mended), []
        for pair in survey.differing:
            if pair.is_output or pair in harmless or pair.module.outputs[0] in mended:
                continue
            if pair.module.ops[-1] not in felt and _may_be_right(pair, survey, unlike):
                harmless[pair] = survey.gaps[pair][0].agrees or pair.module.inputs[0] in mended
            else:
                mistaken.append(pair)
        if unlike.isdisjoint(mistaken):
            break
        layer, (before, _) = mistaken[0].module, survey.gaps[mistaken[0]]
        lies_before = not before.agrees and layer.inputs[0] not in mended
        mended.add(layer.inputs[0] if lies_before else layer.outputs[0])
        mended.update(pair.module.outputs[0] for pair in mistaken[1:] if pair not in unlike)
        survey = start.run(mended)
    return {pair: harmless[pair] for pair in first.pairs.pairs if pair in harmless}


def _felt(survey: Survey, mended: Iterable[Slot]) -> set[Op]:
    """The module's ops from which a difference reaches an end, or a value that is replaced."""
    module = survey.module
    replaced = survey.unchecked.union(mended)
    ends = [*module.outputs.values(), *replaced]
    if module.failure:
        ends += [slot for op in module.ops[-1:] for slot in op.results]
    return set(ancestors(ends, survey.settled - replaced))


def _may_be_right(pair: LayerPair, survey: Survey, unlike: Set[LayerPair]) -> bool:
    """Whether anything could make up for its difference. If not, these inputs merely hide it."""
    (before, after), pairs = survey.gaps[pair], survey.pairs
    has_other_form = not before.agrees or after.largest == math.inf
    lacks_bias = len(pair.module.weights) != len(pair.source.weights)
    has_unlike_later = not unlike.isdisjoint(pairs.pairs[pairs.pairs.index(pair) + 1 :])
    has_unpaired = bool(pairs.only_in_module or pairs.only_in_source)
    return has_other_form or lacks_bias or has_unlike_later or has_unpaired or _is_scaled(pair)


def _is_same(pair: LayerPair) -> bool:
    """Whether the two have the same weights, and in the same order."""
    if not (pair.is_equal and pair.module.kernel and pair.source.kernel):
        return pair.is_equal
    one, other = (weights.directions(layer).nan_to_num() for layer in (pair.module, pair.source))
    return one.shape == other.shape and bool(torch.allclose(one, other))


def _is_scaled(pair: LayerPair) -> bool:
    """Whether the one's kernel is a multiple of the other's, and not the same."""
    kernels = filter(None, [pair.module.kernel, pair.source.kernel])
    return pair.is_own and len({weights.fingerprint(value_of(one)) for one in kernels}) > 1
