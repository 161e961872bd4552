"""The options of the `torch` recipe, and what stays as version 0.1.0 had it."""

from __future__ import annotations

import math
from collections.abc import Collection

from lightconv.core.text import quote
from lightconv.errors import RecipeError
from lightconv.recipes.mapper import Weights
from lightconv.torch.model import Choices

_RELEASED_FORMATS = ("bundle", "v1", "graphdef", "pickle", "safetensors")


def choices(weights: Weights, depthwise_keys: Collection[str]) -> Choices:
    """What the user chose. Raises RecipeError if `forget_bias` is no number."""
    reset_after = single(weights, "reset_after")
    return Choices(
        splits_attention=single(weights, "attention") == "linear",
        flattens_channels_first=single(weights, "flatten") == "channels_first",
        forget_bias=_number(weights, "forget_bias"),
        reset_after=reset_after == "true" if reset_after else None,
        keeps_released_names=_keeps_released_names(weights),
        depthwise_keys=depthwise_keys,
    )


def leaves_new_layers(weights: Weights) -> bool:
    """Whether to leave unmatched what version 0.1.0 left.

    A program that passed `--unmatched keep` or `drop` to that version converts such tensors
    itself, and must go on finding them as they were.
    """
    is_asked_for = single(weights, "layers") == "released"
    return is_asked_for or (_keeps_released_names(weights) and weights.unmatched != "error")


def single(weights: Weights, option: str) -> str:
    """The value of an option that takes one, or an empty string."""
    return "".join(weights.options.get(option, ()))


def _keeps_released_names(weights: Weights) -> bool:
    if layers := single(weights, "layers"):
        return layers == "released"
    return weights.catalog.format in _RELEASED_FORMATS and not weights.has_torch_rules


def _number(weights: Weights, option: str) -> float | None:
    if option not in weights.options:
        return None
    text = single(weights, option)
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise RecipeError(f"the option {quote(option)} takes a number, not {quote(text)}.")
