"""The options of the `torch` recipe."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

from lightconv.core.text import quote
from lightconv.errors import RecipeError
from lightconv.recipes.mapper import Options, single
from lightconv.torch.model import NONE, Choices

GLOB_OPTIONS = ("depthwise", "transposed")
"""Those that name layers."""
_DEFAULT = "default"


def choices(options: Options, named: Mapping[str, Mapping[str, Collection[str]]]) -> Choices:
    """What the user chose. Raises RecipeError if `forget_bias` is no number.

    `named` has, for each of the `GLOB_OPTIONS`, the keys that each of its globs names.
    """
    depthwise = named["depthwise"]
    assumes_forget_bias = single(options, "forget_bias") == _DEFAULT
    return Choices(
        splits_attention=single(options, "attention") == "linear",
        has_custom_twin=single(options, "twin") == "custom",
        flatten=single(options, "flatten"),
        forget_bias=None if assumes_forget_bias else _number(options, "forget_bias"),
        assumes_forget_bias=assumes_forget_bias,
        reset_after=_switch(options, "reset_after"),
        depthwise_keys=set[str]().union(*depthwise.values()),
        # A mistyped glob must not make the layer that it was meant for a plain one.
        lists_depthwise=bool(depthwise) and all(depthwise.values()),
        rest_is_plain=NONE in options.get("depthwise", ()),
        transposed_keys=set[str]().union(*named["transposed"].values()),
        rest_is_not_transposed=NONE in options.get("transposed", ())
        and all(named["transposed"].values()),
        transpose_kernel=_switch(options, "transpose_kernel"),
        rest_is_not_stacked=NONE in options.get("scan", ()),
    )


def _switch(options: Options, option: str) -> bool | None:
    return single(options, option) == "true" if option in options else None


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
