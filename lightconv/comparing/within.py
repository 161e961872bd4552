"""Causes that lie within a layer: its settings, its mode and its weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from lightconv.comparing import functions, weights
from lightconv.comparing.layers import kernel_of
from lightconv.comparing.pairing import LayerPair
from lightconv.comparing.tape import Changes, Op, Slot, value_of
from lightconv.comparing.trial import Cause, Trial
from lightconv.comparing.windows import Padding
from lightconv.comparing.wording import op_text, value_text
from lightconv.core.text import quote

_Weights = dict[str | int, Tensor | None]
_MOST_AT_ONCE = 3
_SETTINGS = ("padding", "stride", "dilation", "groups", "eps", "num_groups", "batch_first")
_USUAL_EPS = (1e-3, 1e-5, 1e-4, 1e-6, 1e-2, 2e-5, 1e-7, 1e-8, 1e-12, 1e-1)


@dataclass(frozen=True)
class Remedy:
    """Other arguments for one op, and the cause that is shown if they are needed to agree."""

    op: Op
    arguments: Changes
    cause: Cause


def remedies_within(trial: Trial) -> Sequence[Remedy]:
    """The fewest with which the two layers agree, or none if no such are found."""
    remedies = list(_remedies(trial.moment.pair))
    for count in range(1, _MOST_AT_ONCE + 1):
        for chosen in combinations(remedies, count):
            touched = [(remedy.op, key) for remedy in chosen for key in remedy.arguments]
            if len(set(touched)) == len(touched) and with_remedies(trial, chosen).gap().agrees:
                return chosen
    return ()


def with_remedies(trial: Trial, remedies: Sequence[Remedy]) -> Trial:
    return trial.changed([(remedy.op, remedy.arguments) for remedy in remedies])


def unexplained_within(pair: LayerPair) -> Cause:
    """What both sides do. A folded pair with its own kernel is named by its last module."""
    theirs, ours = (
        ", then ".join(op_text(op) for op in layer.ops if not functions.only_moves(op))
        for layer in (pair.source, pair.module)
    )
    sentence = f"No cause was shown. The source does {theirs}, and the module does {ours}."
    if not (pair.is_own or pair.is_equal):
        return Cause(f"{_whose_weights(pair)} {sentence}")
    return Cause(sentence, module=pair.module.weights[-1].name)


def _remedies(pair: LayerPair) -> Iterator[Remedy]:
    """In the order of the ops. For each, the simplest come first."""
    ours, theirs = (
        {_role(op): op for op in reversed(layer.ops) if op.weights}
        for layer in (pair.module, pair.source)
    )
    for role, op in sorted(ours.items(), key=lambda item: item[1].place):
        other = theirs.get(role)
        remedies = list(_for_layout(op))
        if other:
            remedies += [*_for_mode(op), *_for_settings(op, other), *_for_weights(op, other, pair)]
        elif role == "batch_norm":
            remedies += for_lone_norm(op)
        module, layer = op.weights[0].name, other.layer if other else ""
        for remedy in remedies:
            yield replace(remedy, cause=replace(remedy.cause, module=module, layer=layer))
    if "batch_norm" in theirs.keys() - ours.keys():
        yield from _for_folded_eps(theirs["batch_norm"], "The module has a norm folded in with")


def _role(op: Op) -> str:
    """Ops of one role have arguments of the same names. TFLite has no 1-D convolution."""
    return op.name.rstrip("123d") if op.name.startswith("conv") else op.name


def _for_mode(op: Op) -> Iterator[Remedy]:
    if functions.is_training(op):
        yield Remedy(
            op, {"training": False}, Cause("It is in training mode. Call eval() on the model.")
        )


def for_lone_norm(op: Op) -> Iterator[Remedy]:
    """For a batch norm of the module that the source has folded."""
    yield from _for_mode(op)
    yield from _for_folded_eps(op, "The source has this norm folded, and agrees with")


def _for_folded_eps(op: Op, opening: str) -> Iterator[Remedy]:
    for eps in _USUAL_EPS:
        sentence = f"{opening} eps={eps:g}, in place of eps={op.kwargs['eps']:g}."
        yield Remedy(op, {"eps": eps}, Cause(sentence))


def _for_settings(op: Op, other: Op) -> Iterator[Remedy]:
    for key in (*_SETTINGS, "cell", *functions.USUAL_CELL):
        if key in op.kwargs and key in other.kwargs:
            found = op.kwargs[key]
            wanted = _for_axes_of(found, other.kwargs[key])
            if found != wanted:
                yield Remedy(op, {key: wanted}, Cause(_setting_text(op, key, wanted)))
    if op.name != functions.RECURRENT:
        return
    if "batch_first" not in other.kwargs and op.kwargs.get("batch_first") is False:
        yield Remedy(op, {"batch_first": True}, Cause(_setting_text(op, "batch_first", True)))
    for key, usual in {**functions.USUAL_CELL, "mask": None}.items():
        if key not in op.kwargs and (own := other.kwargs.get(key, usual)) != usual:
            has = "skips the steps that a mask hides" if key == "mask" else _has(key, own)
            lacks = "does not" if key == "mask" else _has(key, usual)
            yield Remedy(other, {key: usual}, Cause(f"The source {has}, and the module {lacks}."))


def _has(key: str, value: object) -> str:
    return f"has {key}={value_text(value)}"


def _for_axes_of(found: Any, wanted: Any) -> Any:
    """The source's setting for as many axes as the module's has."""
    if isinstance(found, Padding):
        return wanted._replace(margins=wanted.margins[-len(found.margins) :])
    return wanted[-len(found) :] if isinstance(found, tuple) else wanted


def _setting_text(op: Op, key: str, wanted: object) -> str:
    found = op.kwargs[key]
    if key != "padding":
        return f"The source {_has(key, wanted)}, and the module {_has(key, found)}."
    if op.name in functions.CONVOLUTIONS:
        return f"The source pads {wanted}, and the module pads {found}."
    return f"The padding differs: the source cuts {wanted} off its result, and the module {found}."


def _for_layout(op: Op) -> Iterator[Remedy]:
    """Other layouts of the module's own kernel that have the same shape."""
    slot = kernel_of(op)
    keys = [key for key, value in op.arguments.items() if slot and value is slot]
    if not (slot and keys):
        return
    kernel, space = value_of(slot), list(range(2, len(slot.shape)))
    layouts = {}
    if kernel.shape[0] == kernel.shape[1] > 1:
        layouts[weights.TRANSPOSED.format("weight")] = kernel.transpose(0, 1)
    if len(space) == 2 and kernel.shape[2] == kernel.shape[3] > 1:
        sentence = "Its kernel is transposed: height and width have changed places."
        layouts[sentence] = kernel.transpose(2, 3)
    if any(size > 1 for size in kernel.shape[2:]):
        layouts["Its kernel is flipped in space."] = kernel.flip(space)
    for sentence, layout in layouts.items():
        yield Remedy(op, {keys[0]: layout}, Cause(sentence))


def _for_weights(op: Op, other: Op, pair: LayerPair) -> Iterator[Remedy]:
    """The source's weights in place of those that differ: the biases alone, and then all."""
    found, wanted = _weights_of(op), _weights_of(other)
    differing: _Weights = {}
    for key in filter(wanted.__contains__, found):
        own, theirs = found[key], wanted[key]
        if own is None or theirs is None:
            differing |= {key: theirs} if own is not theirs else {}
        elif own.numel() == theirs.numel():
            theirs = theirs.to(own).reshape(own.shape)
            differing |= {} if torch.equal(own, theirs) else {key: theirs}
    biases = {key: value for key, value in differing.items() if str(key).startswith("bias")}
    if biases and len(biases) < len(differing):
        yield Remedy(op, biases, Cause(_weights_text(found, biases)))
    if differing:
        is_anothers = op is pair.module.ops[0] and pair.holds and not pair.is_own
        sentence = _whose_weights(pair) if is_anothers else _weights_text(found, differing)
        yield Remedy(op, differing, Cause(sentence))


def _weights_of(op: Op) -> _Weights:
    return {
        key: value and value_of(value)
        for key, value in op.arguments.items()
        if (isinstance(value, Slot) and value.is_weight) or (key == "bias" and value is None)
    }


def _whose_weights(pair: LayerPair) -> str:
    if pair.holds:
        names = quote(pair.holds[0].name), quote(pair.source.name)
        return "It holds another layer's weights: those of {}, in the place of {}.".format(*names)
    return f"It stands in the place of {quote(pair.source.name)}, and has other weights."


def _weights_text(found: _Weights, wanted: _Weights) -> str:
    """How the first of the `wanted` weights relates to what the module has."""
    names = {key: key if isinstance(key, str) else "weight" for key in found}
    (key, theirs), *others = wanted.items()
    own = found[key]
    if own is None or theirs is None:
        has, lacks = ("source", "module") if own is None else ("module", "source")
        return f"The {has} has a bias, and the {lacks} has none."
    for other_key, other in found.items():
        if other is not None and torch.equal(other, theirs):
            return f"Its {names[key]} and its {names[other_key]} have changed places."
    also = f" Also unequal: {', '.join(names[other] for other, _ in others)}." if others else ""
    return weights.relation(names[key], own, theirs) + also
