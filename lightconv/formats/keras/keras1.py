"""Roles in files of Keras 1, whose variables have names such as `dense_1_W` and `dense_1_b`.

A kernel's axes depended on a setting, and Theano's convolutions flip their kernels. So `W` is
called a kernel only where the file shows it to be what later versions mean by one.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping

from lightconv.core.role import Layer, Role
from lightconv.core.tensor import Tensor
from lightconv.formats.keras.config import Config

_NAME = re.compile(
    r"(?P<layer>[^/]+?)_(?P<part>[WUb](_[icfozrh])?|gamma|beta|running_mean|running_std|alphas)"
    r"(_\d+)?(?P<output>:\d+)?"
)
_PARTS = {
    "b": "bias",
    "U": "recurrent_kernel",
    "alphas": "alpha",
    "running_mean": "moving_mean",
    "running_std": "moving_variance",  # Despite its name. Keras 2 loads it as the variance too.
}


def roles(
    weights: Mapping[str, Tensor], owner: Config | None, owner_name: str
) -> dict[str, Role] | None:
    """The role of each variable of a layer or nested model, or None if they are not Keras 1's."""
    by_layer: dict[str, dict[str, str]] = defaultdict(dict)
    for name in weights:
        match = _NAME.fullmatch(name)
        if match is None or match["part"] in by_layer[match["layer"]]:
            return None
        by_layer[match["layer"]][match["part"]] = name

    members = {node.name: node.layer for node in owner.descendants()} if owner else {}
    found = {}
    for layer_name, names in by_layer.items():
        if len(by_layer) == 1 and not members:
            layer = owner.layer if owner else Layer(name=owner_name)
        else:
            layer = members.get(layer_name) or Layer(name=f"{owner_name}/{layer_name}")
        shapes = {part: weights[name].shape for part, name in names.items()}
        for part, name in names.items():
            modern = _meaning_of_w(layer, shapes, name) if part == "W" else _PARTS.get(part, part)
            found[name] = Role(layer=layer, part=modern)
    return found


def _meaning_of_w(layer: Layer, shapes: Mapping[str, tuple[int, ...]], name: str) -> str:
    shape, bias = shapes["W"], shapes.get("b")
    if layer.kind == "Embedding":
        return "embeddings"
    if layer.kind in ("Dense", "SimpleRNN"):
        return "kernel"
    has_outputs_last = not layer.kind and bias == shape[-1:]
    if len(shape) == 2:
        return "kernel" if has_outputs_last else "W"
    is_from_tensorflow = ":" in name
    if layer.kind in ("Conv2D", "Conv3D"):
        is_modern = layer.settings.get("dim_ordering") == "tf"
    elif "deconv" in name.lower():
        is_modern = False  # It has a plain convolution's axes, and a transposed one's meaning.
    else:
        # A 1-D convolution's kernel had a second axis of size 1.
        is_modern = has_outputs_last and bias != shape[:1] and (shape[1] > 1 or shape[0] == 1)
    return "kernel" if is_modern and is_from_tensorflow else "W"
