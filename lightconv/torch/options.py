"""The options of the `torch` recipe."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

from lightconv.core.text import quote
from lightconv.errors import RecipeError
from lightconv.recipes.mapper import Options
from lightconv.torch.model import Choices

NO_DEPTHWISE = "none"
_DEFAULT = "default"


def choices(options: Options, depthwise: Mapping[str, Collection[str]]) -> Choices:
    """What the user chose. Raises RecipeError if `forget_bias` is no number.

    `depthwise` has the keys that each glob of that option names.
    """
    reset_after = single(options, "reset_after")
    assumes_forget_bias = single(options, "forget_bias") == _DEFAULT
    return Choices(
        splits_attention=single(options, "attention") == "linear",
        has_custom_twin=single(options, "twin") == "custom",
        flatten=single(options, "flatten"),
        forget_bias=None if assumes_forget_bias else _number(options, "forget_bias"),
        assumes_forget_bias=assumes_forget_bias,
        reset_after=reset_after == "true" if reset_after else None,
        depthwise_keys=set[str]().union(*depthwise.values()),
        # A mistyped glob must not make the layer that it was meant for a plain one.
        lists_depthwise=bool(depthwise) and all(depthwise.values()),
        rest_is_plain=NO_DEPTHWISE in options.get("depthwise", ()),
    )


def single(options: Options, option: str) -> str:
    """The value of an option that takes one, or an empty string."""
    return "".join(options.get(option, ()))


def _number(options: Options, option: str) -> float | None:
    if option not in options:
        return None
    text = single(options, option)
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise RecipeError(f"the option {quote(option)} takes a number, not {quote(text)}.")
