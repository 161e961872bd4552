"""The order of a flattened feature map: channels last in TensorFlow, channels first in PyTorch.

Weights load whichever order they expect, and only the user knows how their model flattens.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from math import prod

from lightconv.core.expression import Unfit, permute, reshape
from lightconv.core.layout import Shape
from lightconv.core.text import examples
from lightconv.recipes.mapper import Question
from lightconv.torch.model import CONVOLUTION, DENSE, Choices, Parameter, SourceLayer

Converted = Sequence[tuple[SourceLayer, Parameter]]

_CHANNELS_LAST = "--option flatten=channels_last if it calls x.movedim(1, -1) before flattening"


def feature_map(layer: SourceLayer, parameter: Parameter) -> Shape | None:
    """The flattened map that the parameter runs over, empty if order cannot matter, or None."""
    if not parameter.spans_inputs:
        return ()
    told = [layer.flattened, parameter.weights[0].role.flattened]
    if shape := next(filter(None, told), None):
        *positions, channels = shape
        return shape if prod(positions) > 1 and channels > 1 else ()
    return () if () in told else None


def in_chosen_order(layer: SourceLayer, parameter: Parameter, choices: Choices) -> Parameter:
    """The parameter for a twin that flattens as the user said. Raises Unfit."""
    shape = feature_map(layer, parameter)
    if not shape or choices.flatten != "channels_first":
        return parameter
    *positions, channels = shape
    *leading, inputs = parameter.value.shape
    if prod(shape) != inputs:
        raise Unfit(f"it has {inputs:,} inputs, but a Flatten of {list(shape)} feeds it")
    unflattened = reshape(parameter.value, (*leading, prod(positions), channels))
    moved = permute(unflattened, (*range(len(leading)), -1, -2))
    return replace(parameter, value=reshape(moved, parameter.value.shape))


def questions(model: Converted, written: Converted, choices: Choices) -> Iterator[Question]:
    """What must be settled before these parameters of the `model` are written."""
    known = [pair for pair in written if feature_map(*pair)]
    suspects = suspected(model, written)
    if suspects and choices.flatten != "channels_last":
        yield Question(
            "flatten",
            f"A Flatten may feed {_names(suspects)} a feature map, which TensorFlow flattens with "
            f"its channels last. Make your model do so too, and pass {_CHANNELS_LAST}, or has no "
            "such Flatten. The usual x.flatten(1) needs --option flatten=channels_first, and that "
            "needs a file whose config or graph shows the map, which this one does not.",
            keys=_keys(suspects),
        )
    elif known and not choices.flatten:
        yield Question(
            "flatten",
            f"A Flatten feeds {_names(known)} a feature map, which TensorFlow flattens with its "
            "channels last. Pass --option flatten=channels_first if your model calls x.flatten(1), "
            f"as is usual, or {_CHANNELS_LAST}.",
            keys=_keys(known),
        )


def suspected(model: Converted, written: Converted) -> Converted:
    """Those whose inputs no graph tells of, and could be two or more positions of a map."""
    convolutions = [p.features for _, p in model if p.features and p.twin == CONVOLUTION]
    last = _last_channels(convolutions)
    if max(last, default=1) == 1:
        return []
    smallest_map = 2 * min(channels for channels in last if channels > 1)
    steps = {step for _, parameter in model for step in _steps(parameter)}
    explained = last | _sizes_after_pooling(last, steps)
    found = [
        (layer, parameter)
        for layer, parameter in written
        if parameter.features
        and feature_map(layer, parameter) is None
        and parameter.features[0] >= smallest_map
        and parameter.features[0] not in explained
    ]
    # Of a run of such layers, the first is the one to name.
    fed = {outputs for inputs, outputs in steps if inputs != outputs}
    return sorted(found, key=lambda pair: pair[1].value.shape[-1] in fed)


def _last_channels(convolutions: Sequence[tuple[int, int]]) -> set[int]:
    """The numbers of channels that more convolutions give than take. A file may have no order."""
    given = Counter(outputs for _, outputs in convolutions)
    taken = Counter(inputs for inputs, _ in convolutions)
    # None is left over if the last has as many channels as the model's input.
    return set(given - taken) or set(sorted(given)[:1])


def _steps(parameter: Parameter) -> Iterator[tuple[int, int]]:
    """The features into and out of a dense or recurrent layer, which may have two directions."""
    if parameter.features and parameter.twin != CONVOLUTION:
        inputs, outputs = parameter.features
        yield inputs, outputs
        if parameter.twin != DENSE:
            yield inputs, 2 * outputs


def _sizes_after_pooling(channels: Collection[int], steps: Collection[tuple[int, int]]) -> set[int]:
    """The numbers of features that layers lead to from one position of the last feature map."""
    following: dict[int, list[int]] = {}
    for inputs, outputs in steps:
        following.setdefault(inputs, []).append(outputs)
    # A size that a larger layer gives may be an autoencoder's code, and no pooled map.
    codes = {outputs for inputs, outputs in steps if inputs >= 2 * outputs}
    pending = [size for size in channels if size not in codes]
    reached = set(pending)
    while pending:
        fresh = set(following.get(pending.pop(), ())) - reached
        reached |= fresh
        pending += fresh
    return reached


def _names(pairs: Converted) -> str:
    names = [layer.name or parameter.weights[0].name for layer, parameter in pairs]
    return examples(list(dict.fromkeys(names)))


def _keys(pairs: Iterable[tuple[SourceLayer, Parameter]]) -> tuple[str, ...]:
    return tuple(parameter.weights[0].key for _, parameter in pairs)
