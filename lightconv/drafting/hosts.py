"""Finding the layer whose output a norm takes: its host."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from itertools import pairwise, product

from lightconv.drafting import layouts, names
from lightconv.drafting.layers import Layer, Model


def hosts_of(source: Model, target: Model) -> dict[Layer, Layer]:
    """The likeliest host of each norm of both models, where there is one."""
    hosts: dict[Layer, Layer] = {}
    for model in (source, target):
        widths = layouts.widths(model, is_source=model is source)
        hosts |= hosts_by_order(model, widths) | hosts_by_name(model, widths)
    return hosts


def hosts_by_name(model: Model, width_of: Mapping[Layer, int]) -> dict[Layer, Layer]:
    """For each norm, the one layer of its width that is named most like it, if there is one.

    That is the only one in the smallest scope that has any, as with `stem/conv` for `stem/bn`,
    or else the only one there with the same numbers, as with `conv2` for `bn2`.
    """
    candidates: dict[Hashable, list[Layer]] = defaultdict(list)
    for layer in model.layers:
        if layer.is_norm:
            continue
        # In any layout, the outputs are the first axis or the last.
        shape = layer.main.shape
        widths = {width_of[layer]} if layer in width_of else {shape[0], shape[-1]}
        numbers = _numbers(layer)
        for width, scope in product(widths, layer.starts):
            candidates[width, scope].append(layer)
            candidates[width, scope, numbers].append(layer)

    hosts = {}
    for norm in model.layers:
        if not norm.is_norm:
            continue
        shared = [scope for scope in norm.starts if (norm.size, scope) in candidates]
        scope = shared[-1] if shared else names.WHOLE_MODEL
        found = candidates.get((norm.size, scope), [])
        if len(found) > 1:
            found = candidates.get((norm.size, scope, _numbers(norm)), [])
        if len(found) == 1 and not _is_numbered_later(found[0], norm):
            hosts[norm] = found[0]
    return hosts


def hosts_by_order(model: Model, width_of: Mapping[Layer, int]) -> dict[Layer, Layer]:
    """For each norm that comes right after a layer of its width, that layer."""
    if not model.is_ordered:
        return {}
    return {
        layer: previous
        for previous, layer in pairwise(model.layers)
        if layer.is_norm and not previous.is_norm and width_of.get(previous) == layer.size
    }


def _numbers(layer: Layer) -> str:
    """As text, which is hashed once however many scopes it is filed under."""
    return str(names.numbers_of(layer.path))


def _is_numbered_later(layer: Layer, norm: Layer) -> bool:
    """In a block that begins with its norm, `conv3` has the width of `norm1` but is no host."""
    depth = names.shared_depth(layer.path, norm.path)
    theirs = names.numbers_of(norm.path[depth:])
    return bool(theirs) and names.numbers_of(layer.path[depth:]) > theirs
