"""The order of a flattened feature map: channels last in TensorFlow, channels first in PyTorch.

Weights load whichever order they expect, and only the user knows how their model flattens.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from math import prod

from lightconv.core.expression import concat, cut, permute, reshape
from lightconv.core.spelling import option
from lightconv.core.text import examples
from lightconv.graph.model import Segment
from lightconv.recipes.mapper import Question
from lightconv.torch.model import CONVOLUTION, DENSE, Choices, Parameter, SourceLayer

Converted = Sequence[tuple[SourceLayer, Parameter]]

Step = tuple[int, int]
"""The features or channels into a layer, and out of it."""


def segments(parameter: Parameter) -> tuple[Segment, ...] | None:
    """What the parameter's inputs are made of: empty if order cannot matter, None if unknown."""
    told = parameter.weights[0].role.flattened if parameter.spans_inputs else ()
    if not told:
        return told
    # The joined kernel of a TF1 cell goes on to the cell's state.
    ends = accumulate(map(prod, told))
    own = tuple(
        part for part, end in zip(told, ends, strict=True) if end <= parameter.value.shape[-1]
    )
    return own if sum(map(prod, own)) == parameter.value.shape[-1] else None


def in_chosen_order(parameter: Parameter, choices: Choices) -> Parameter:
    """The parameter for a twin that flattens as the user said."""
    parts = segments(parameter)
    if not parts or choices.flatten != "channels_first":
        return parameter
    *leading, _ = parameter.value.shape
    pieces, start = [], 0
    for positions, channels in parts:
        length = positions * channels
        piece = cut(parameter.value, len(leading), start, start + length)
        moved = permute(
            reshape(piece, (*leading, positions, channels)), (*range(len(leading)), -1, -2)
        )
        pieces.append(reshape(moved, (*leading, length)))
        start += length
    return replace(parameter, value=concat(pieces, len(leading)))


def questions(model: Converted, written: Converted, choices: Choices) -> Iterator[Question]:
    """What must be settled before these parameters of the `model` are written."""
    known = [(layer, parameter) for layer, parameter in written if segments(parameter)]
    sizes = _likely_map_sizes([parameter for _, parameter in model])
    suspects = [
        (layer, parameter)
        for layer, parameter in written
        if parameter.features and parameter.features[0] in sizes and segments(parameter) is None
    ]
    first, last = option(flatten="channels_first"), option(flatten="channels_last")
    if suspects and choices.flatten != "channels_last":
        yield Question(
            "flatten",
            f"A Flatten may feed {_names(suspects)}, and TensorFlow flattens with channels last. "
            f"Pass {last}, the usual answer for such a file, and if there is a Flatten, call "
            f"x.movedim(1, -1) before yours. For x.flatten(1) alone, {first} needs a config or a "
            "graph that shows the feature map.",
            keys=_keys(suspects),
        )
    elif known and not choices.flatten:
        yield Question(
            "flatten",
            f"A Flatten feeds {_names(known)}, and TensorFlow flattens with channels last. Pass "
            f"{first} if your model calls x.flatten(1), as is usual, or {last} if it calls "
            "x.movedim(1, -1) before that.",
            keys=_keys(known),
        )


def _likely_map_sizes(model: Sequence[Parameter]) -> set[int]:
    """The numbers of inputs that could be two or more positions of the last feature map."""
    layers = [(parameter.twin, parameter.features) for parameter in model if parameter.features]
    channels = _last_channels([step for twin, step in layers if twin == CONVOLUTION]) - {1}
    if not channels:
        return set()
    steps = [step for twin, step in layers if twin != CONVOLUTION]
    taken = Counter(inputs for inputs, _ in steps)
    # A recurrent layer gives twice as much if it has two directions.
    recurrent = [step for twin, step in layers if twin not in (CONVOLUTION, DENSE)]
    steps += [(inputs, 2 * outputs) for inputs, outputs in recurrent]
    given = Counter(outputs for _, outputs in steps)

    large = {size for size in taken if size >= 2 * min(channels)} - channels
    # What a wider layer gives may be an autoencoder's code, though it has the channels' size.
    pooled = channels - {outputs for inputs, outputs in steps if inputs >= 2 * outputs}
    large -= _reached(pooled, steps)
    unfed = {size for size in large if taken[size] > given[size]}
    return unfed | (large - _reached(unfed, steps))


def _last_channels(convolutions: Sequence[Step]) -> set[int]:
    """The numbers of channels that more convolutions give than take. A file may have no order."""
    given = Counter(outputs for _, outputs in convolutions)
    taken = Counter(inputs for inputs, _ in convolutions)
    # None is left over if the last has as many channels as the model's input.
    return set(given - taken) or set(sorted(given)[:1])


def _reached(starts: Collection[int], steps: Sequence[Step]) -> set[int]:
    """The numbers of features that a run of layers leads to from any of `starts`."""
    following = defaultdict(set)
    for inputs, outputs in steps:
        following[inputs].add(outputs)
    reached, pending = set(starts), list(starts)
    while pending:
        fresh = following[pending.pop()] - reached
        reached |= fresh
        pending += fresh
    return reached


def _names(pairs: Converted) -> str:
    names = [layer.name or parameter.weights[0].name for layer, parameter in pairs]
    return examples(list(dict.fromkeys(names)))


def _keys(pairs: Iterable[tuple[SourceLayer, Parameter]]) -> tuple[str, ...]:
    return tuple(parameter.weights[0].key for _, parameter in pairs)
