"""Finding the feature map that a Flatten hands to a dense layer.

Newer configs record the shape of each layer's input. Older ones hold only the model's, which is
followed through the usual image layers. After any other layer the shape is unknown.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from lightconv.formats.keras.entries import Entry, joined

Shape = tuple[int, ...]

_ELEMENTWISE = re.compile(
    r"Activation|ActivityRegularization|\w*Dropout(\dD)?|GaussianNoise|\w*ReLU|ELU|Identity"
    r"|Rescaling|(Batch|Layer|Group)?Normalization(V\d)?"
)
_SAME_SHAPE = re.compile(
    r"Add|Subtract|Average|Maximum|Minimum|Multiply|Softmax"
    r"|Random(Flip|Rotation|Zoom|Contrast|Brightness|Translation)"
)
_WINDOWED = re.compile(r"(Separable|Depthwise)?Conv\dD(Transpose)?|(Max|Average)Pooling\dD")
_MALFORMED = (ArithmeticError, LookupError, TypeError, ValueError, RecursionError)
_LARGEST_AXIS = 1 << 48


@dataclass(frozen=True)
class _Activation:
    """What is known of a layer's output."""

    shape: Shape = ()
    """Without the batch axis, and empty if unknown."""
    flattened: Shape = ()
    """The feature map that it is a flat copy of, if it is one."""


def flattened_inputs(model: Entry) -> dict[str, Shape]:
    """The layers that take a flattened feature map, each with that map's shape, channels last.

    Layers that work element by element, such as a dropout or a batch norm, pass the map on.
    """
    flow = _Flow()
    with suppress(RecursionError):
        flow.through_model(model, "", _Activation())
    return flow.takers


class _Flow:
    def __init__(self) -> None:
        self.takers: dict[str, Shape] = {}
        self._has_seen_channels_first = False

    def through_model(self, model: Entry, model_name: str, given: _Activation) -> _Activation:
        outputs: dict[str, _Activation] = {}
        last = given
        for step in model.members:
            output = _Activation()
            with suppress(*_MALFORMED):  # The output then stays unknown.
                nodes = step.fields.get("inbound_nodes")
                inputs = [outputs.get(source, _Activation()) for source in _source_names(nodes)]
                implied = last if nodes is None else given
                output = self._through(step, joined(model_name, step.name), inputs or [implied])
            last = outputs[step.name] = output
        has_several_outputs = len(list(_source_names(model.settings.get("output_layers")))) > 1
        return _Activation() if has_several_outputs else last

    def _through(self, step: Entry, name: str, inputs: list[_Activation]) -> _Activation:
        given = inputs[0] if len(set(inputs)) == 1 else _Activation()
        if "layers" in step.settings:
            return self.through_model(step, name, given)
        if given.flattened:
            self.takers[name] = given.flattened
            passes_on = step.class_name in ("Flatten", "InputLayer")
            return given if passes_on or _ELEMENTWISE.fullmatch(step.class_name) else _Activation()

        shapes = _recorded_inputs(step) or [source.shape for source in inputs]
        is_channels_first = step.settings.get("data_format") == "channels_first"
        if _flattens(step):
            shape = shapes[0] if len(set(shapes)) == 1 else ()
            if is_channels_first:  # Such a Flatten moves the channels to the end first.
                shape = (*shape[1:], shape[0])
            is_channels_last = is_channels_first or not self._has_seen_channels_first
            return _Activation(flattened=shape if len(shape) > 1 and is_channels_last else ())
        self._has_seen_channels_first |= is_channels_first
        if is_channels_first or not all(shapes):
            return _Activation()
        return _Activation(shape=_checked(_output_shape(step, shapes)))


def _flattens(step: Entry) -> bool:
    if step.class_name == "Reshape":
        return len(step.settings["target_shape"]) == 1
    return step.class_name == "Flatten"


def _source_names(nodes: object) -> Iterator[str]:
    """The layers named in `inbound_nodes`, where each stands as `[name, node, output, …]`."""
    match nodes:
        case [str(name), int(), int(), *_]:
            yield name
        case list() | dict():
            for item in nodes.values() if isinstance(nodes, dict) else nodes:
                yield from _source_names(item)


def _recorded_inputs(step: Entry) -> list[Shape]:
    match step.fields:
        case {"inbound_nodes": [{"args": [{"config": {"shape": shape}}]}]}:
            pass
        case {"build_config": {"input_shape": shape}} | {"build_input_shape": {"items": shape}}:
            pass
        case _:
            shape = step.settings.get("batch_input_shape") or step.settings.get("batch_shape")
    known = _checked(shape[1:]) if isinstance(shape, list) else ()
    return [known] if known else []


def _checked(sizes: Sequence[object]) -> Shape:
    """The shape, or an empty one unless every size is known."""
    known = tuple(size for size in sizes if isinstance(size, int) and 0 < size < _LARGEST_AXIS)
    return known if len(known) == len(sizes) else ()


def _output_shape(step: Entry, inputs: list[Shape]) -> Sequence[object]:
    kind, settings = step.class_name, step.settings
    *space, channels = inputs[0]
    if kind == "Concatenate":
        joined = list(inputs[0])
        axis = settings["axis"] - 1 if settings["axis"] > 0 else settings["axis"]
        joined[axis] = sum(shape[axis] for shape in inputs)
        return joined
    if len(set(inputs)) > 1:
        return ()
    if kind == "InputLayer" or _ELEMENTWISE.fullmatch(kind) or _SAME_SHAPE.fullmatch(kind):
        return inputs[0]
    if _WINDOWED.fullmatch(kind):
        if kind.startswith("Depthwise"):
            channels *= int(settings["depth_multiplier"])
        elif "Conv" in kind:
            channels = settings["filters"]
        return [*(_windowed(step, axis, size) for axis, size in enumerate(space)), channels]
    if kind.startswith(("ZeroPadding", "Cropping")):
        sign, key = (-1, "cropping") if kind.startswith("Cropping") else (1, "padding")
        margins = [settings[key]] if len(space) == 1 else settings[key]
        sizes = [size + sign * sum(margin) for size, margin in zip(space, margins, strict=True)]
        return [*sizes, channels]
    if kind.startswith("UpSampling"):
        sizes = [size * _along(settings["size"], axis) for axis, size in enumerate(space)]
        return [*sizes, channels]
    if kind in ("Resizing", "CenterCrop", "RandomCrop"):
        return [settings["height"], settings["width"], channels]
    if kind == "Dense":
        return [*space, settings["units"]]
    if kind == "Embedding":
        return [*inputs[0], settings["output_dim"]]
    return list(settings["target_shape"]) if kind == "Reshape" else ()


def _windowed(step: Entry, axis: int, size: int) -> int | None:
    """The size of one axis after a convolution or a pooling."""
    settings = step.settings
    window = settings.get("kernel_size") or settings["pool_size"]
    stride = _along(settings.get("strides") or window, axis)
    reach = (_along(window, axis) - 1) * _along(settings.get("dilation_rate", 1), axis) + 1
    is_padded = {"same": True, "causal": True, "valid": False}[settings["padding"]]
    if not step.class_name.endswith("Transpose"):
        return (size - (1 if is_padded else reach)) // stride + 1
    if settings.get("output_padding") is not None:
        return None
    return size * stride + (0 if is_padded else max(reach - stride, 0))


def _along(setting: Any, axis: int) -> int:
    return int(setting[axis] if isinstance(setting, list) else setting)
