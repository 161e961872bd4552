"""Moving a convolution's bias into the next running mean, where the target has no such bias.

A batch norm subtracts its mean from `conv(x) + bias`, which is `conv(x) - (mean - bias)`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from lightconv.drafting import layouts
from lightconv.drafting.hosts import hosts_by_name, hosts_by_order
from lightconv.drafting.layers import Layer, Model, Slot, Weight
from lightconv.drafting.pairing import Pair
from lightconv.drafting.supply import Supply

_DOUBT = "a bias that the model lacks belongs in some running mean, and it is unclear in which"


def fold_biases(
    supplies: Mapping[Pair, list[Supply]], source: Model, target: Model
) -> dict[Pair, list[Supply]]:
    """The same supplies, with each spare bias subtracted from the mean of the norm after it."""
    spare = {
        pair: pair.source.weights[Slot.BIAS]
        for pair in supplies
        if not pair.source.is_norm
        and Slot.BIAS in pair.source.weights
        and Slot.BIAS not in pair.target.weights
    }
    if not spare:
        return dict(supplies)
    spare_shapes = {bias.shape for bias in spare.values()}
    hosts = _Hosts(list(supplies), source, target)

    folded = dict(supplies)
    for pair in supplies:
        mean = pair.source.weights.get(Slot.MEAN)
        if mean and mean.shape in spare_shapes:
            host, is_sure = hosts.find(pair)
            bias = spare.pop(host, None) if host else None
            folded[pair] = [
                _subtract(supply, bias, is_sure) if supply.source is mean else supply
                for supply in supplies[pair]
            ]
    return folded


def _subtract(supply: Supply, bias: Weight | None, is_sure: bool) -> Supply:
    operations = [{"subtract": bias}, *supply.operations] if bias else supply.operations
    return replace(supply, operations=operations, doubt=None if is_sure else _DOUBT)


class _Hosts:
    """Lets the names and the order of both models vote on which layer a norm follows."""

    def __init__(self, pairs: list[Pair], source: Model, target: Model) -> None:
        self._pair_of = {layer: pair for pair in pairs for layer in (pair.source, pair.target)}
        widths = layouts.widths(target, is_source=False)
        widths |= {pair.source: widths[pair.target] for pair in pairs if pair.target in widths}
        self._by_name = hosts_by_name(source, widths) | hosts_by_name(target, widths)
        self._by_order = hosts_by_order(source, widths) | hosts_by_order(target, widths)

    def find(self, norm: Pair) -> tuple[Pair | None, bool]:
        """The likeliest host, and whether it is beyond doubt."""
        named, ordered = self._votes(self._by_name, norm), self._votes(self._by_order, norm)
        votes = Counter(named + ordered)
        if not votes:
            return None, False
        host, count = votes.most_common(1)[0]
        return host, count > 1 and set(named) == {host} and not host.doubt

    def _votes(self, hosts: Mapping[Layer, Layer], norm: Pair) -> list[Pair]:
        found = [hosts[layer] for layer in (norm.target, norm.source) if layer in hosts]
        return [self._pair_of[host] for host in found if host in self._pair_of]
