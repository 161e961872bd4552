"""The settings under which today's converter gives the outputs of earlier versions."""

from __future__ import annotations

from lightconv.core.catalog import Catalog
from lightconv.families import library
from lightconv.plan.quantized import SCALES
from lightconv.plan.settings import Settings
from lightconv.recipes.mapper import Output
from lightconv.recipes.model import Recipe

_VERSIONS = ("0.1.0", "0.2.0")
"""They assumed what is now asked, and recorded only what the user gave."""


def is_earlier(stored: Catalog) -> bool:
    """Whether one of those versions wrote this output."""
    return stored.metadata.get("lightconv.version") in _VERSIONS


def migrated(settings: Settings, stored: Catalog, recipe: Recipe | None) -> Settings:
    """The settings in an earlier output, with the defaults of its day."""
    is_cityscapes = any("pixel_decoder._stages.4." in name for name in stored.tensors)
    defaults = {
        ("torch", "flatten"): "channels_last",
        ("torch", "forget_bias"): "default",
        ("torch", "twin"): "custom",
        ("torch", "depthwise"): ",".join([*_depthwise_layers(stored), "none"]),
        ("kmax-deeplab", "dataset"): "cityscapes" if is_cityscapes else "ade20k",
    }
    options = dict(settings.options)
    for (home, key), value in defaults.items():
        # A user's recipe may have an option of that name with a meaning of its own.
        if recipe and recipe.options.get(key) == library.builtin(home).options[key]:
            is_list = recipe.options[key].many and key in options
            options[key] = f"{options[key]},{value}" if is_list else options.get(key, value)
    dequantize = bool(settings.dequantize)
    return settings.overridden(options=options, dequantize=dequantize, allow_doubts=True)


def had(output: Output) -> bool:
    """Whether they wrote such a tensor. They left out the scales of quantized ones."""
    return output.origin != SCALES


def _depthwise_layers(stored: Catalog) -> list[str]:
    """They took some layers for depthwise ones by name, as the shapes that they wrote show."""
    return [
        name.removesuffix(".weight")
        for name, tensor in stored.tensors.items()
        if name.endswith(".weight") and len(tensor.shape) > 2 and tensor.shape[1] == 1
    ]
