"""Which layers take a convolution's feature map flat, so that their weights follow its order.

Newer configs record the shape of each layer's input. Older ones hold only the model's, which is
followed through the usual image layers. After any other layer the shape is unknown.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from math import prod
from typing import Any

from lightconv.formats.keras import entries
from lightconv.formats.keras.entries import Entry, joined

Shape = tuple[int, ...]

_MODELS = ("Sequential", "Functional", "Model")
_ELEMENTWISE = re.compile(
    r"InputLayer|Activation|ActivityRegularization|\w*Dropout(\dD)?|GaussianNoise|\w*ReLU|ELU"
    r"|Identity|Masking|Rescaling|Softmax|(Batch|SyncBatch|Layer|RMS|Unit)?Normalization(V\d)?"
)
_MERGING = re.compile(r"Add|Subtract|Average|Maximum|Minimum|Multiply")
_SAME_SHAPE = re.compile(
    r"GroupNormalization|Random(Flip|Rotation|Zoom|Contrast|Brightness|Translation)"
)
_RESIZING = re.compile(
    r"Concatenate|(ZeroPadding|Cropping|UpSampling)\dD|Resizing|CenterCrop|RandomCrop"
)
_WINDOWED = re.compile(r"(Separable|Depthwise)?Conv\dD(Transpose)?|(Max|Average)Pooling\dD")
_MAKES_MAP = re.compile(r"\w*([Cc]onv\w*|Pooling|LocallyConnected)\dD(Transpose)?")
_OVER_FEATURES = re.compile(r"Dense|(CuDNN)?(LSTM|GRU)|(Simple)?RNN|Bidirectional")
_ENDS_MAP = re.compile(r"Global\w+Pooling\dD|Embedding")
_WITHOUT_CONVOLUTION = re.compile(
    r"Reshape|Permute|RepeatVector|Dot|\w*Lambda|TensorFlowOpLayer|EinsumDense|TextVectorization"
    r"|(MultiHead|GroupedQuery|Additive)?Attention"
)
_MALFORMED = (ArithmeticError, LookupError, TypeError, ValueError, RecursionError)
_LARGEST_AXIS = 1 << 48


class _Order(Enum):
    """How the values of a layer's output lie, compared with those of its PyTorch twin."""

    SAME = auto()
    MAP = auto()
    """A feature map, whose channels are last here and first there."""
    FRAMES = auto()
    """A sequence of such maps."""
    FLAT = auto()
    """A flat copy of such a map, or a sequence of those."""
    UNKNOWN = auto()


@dataclass(frozen=True)
class _Activation:
    """What is known of a layer's output."""

    order: _Order = _Order.UNKNOWN
    shape: Shape = ()
    """Without the batch axis, and empty if unknown. An axis of any size has 0."""
    flattened: Shape = ()
    """The map that it is a flat copy of, if it is one."""


def flattened_inputs(model: Entry) -> dict[str, Shape]:
    """`Layer.flattened` by the layer's name, for each layer of which the config tells it.

    Layers that work element by element, such as a dropout or a batch norm, pass a flat map on.
    """
    flow = _Flow()
    with suppress(RecursionError):
        flow.through_model(model, "", _Activation(_Order.SAME))
    return flow.takers


class _Flow:
    def __init__(self) -> None:
        self.takers: dict[str, Shape] = {}

    def through_model(self, model: Entry, model_name: str, given: _Activation) -> _Activation:
        outputs: dict[str, _Activation] = {}
        last = given
        for step in model.members:
            output = _Activation()
            with suppress(*_MALFORMED):  # The output then stays unknown.
                nodes = step.fields.get("inbound_nodes")
                inputs = [outputs.get(source, _Activation()) for source in _source_names(nodes)]
                inputs = inputs or [last if nodes is None else given]
                if recorded := _recorded_input(step):
                    inputs = [replace(source, shape=recorded) for source in inputs]
                output = self._through(step, joined(model_name, step.name), inputs)
            last = outputs[step.name] = output
        names = _source_names(model.settings.get("output_layers"))
        return _common([outputs.get(name, _Activation()) for name in names] or [last])

    def _through(self, step: Entry, name: str, inputs: list[_Activation]) -> _Activation:
        kind, given = step.class_name, _common(inputs)
        if kind in _MODELS or "output_layers" in step.settings:
            return self.through_model(step, name, given)
        if kind == "TimeDistributed" and (inner := entries.read(step.settings["layer"])):
            return self._frame_by_frame(inner, name, given)

        follows_order = _ELEMENTWISE.fullmatch(kind) or _OVER_FEATURES.fullmatch(kind)
        if given.order not in (_Order.FLAT, _Order.UNKNOWN) or (given.flattened and follows_order):
            self.takers[name] = given.flattened
        if _flattens(step):
            return _flat(step, given)
        if given.flattened and (_ELEMENTWISE.fullmatch(kind) or _MERGING.fullmatch(kind)):
            return given
        output = _Activation(_output_order(step, {source.order for source in inputs}))
        shapes = [source.shape for source in inputs]
        if all(shapes) and not _is_channels_first(step):
            with suppress(*_MALFORMED):
                return replace(output, shape=_checked(_output_shape(step, shapes)))
        return output

    def _frame_by_frame(self, step: Entry, name: str, given: _Activation) -> _Activation:
        of_frame = _Order.MAP if given.order is _Order.FRAMES else given.order
        output = self._through(step, name, [replace(given, order=of_frame, shape=given.shape[1:])])
        order = _Order.FRAMES if output.order is _Order.MAP else output.order
        return replace(output, order=order, shape=(0, *output.shape) if output.shape else ())


def _common(inputs: Sequence[_Activation]) -> _Activation:
    """What is true of all of these."""
    if len(set(inputs)) == 1:
        return inputs[0]
    return _Activation(_only({source.order for source in inputs}))


def _only(orders: set[_Order]) -> _Order:
    """The one order of several inputs. Flat copies of different maps have none in common."""
    return next(iter(orders)) if len(orders) == 1 and _Order.FLAT not in orders else _Order.UNKNOWN


def _is_channels_first(step: Entry) -> bool:
    return bool(step.settings.get("data_format") == "channels_first")


def _flattens(step: Entry) -> bool:
    if step.class_name == "Reshape":
        return len(step.settings["target_shape"]) == 1
    return step.class_name == "Flatten"


def _flat(step: Entry, given: _Activation) -> _Activation:
    """The output of a Flatten."""
    shape, order = given.shape, given.order
    if order is _Order.FLAT and len(shape) == 1:
        return given
    if _is_channels_first(step) and len(shape) != 1:
        # Such a Flatten moves the channels to the end first.
        shape = (*shape[1:], *shape[:1])
        order = _Order.MAP if order is _Order.SAME else _Order.UNKNOWN
    size = prod(shape) if shape else 0
    is_map = order is _Order.MAP and size > 0
    if order is _Order.SAME or (is_map and shape[-1] in (1, size)):
        return _Activation(_Order.SAME, (size,))
    return _Activation(_Order.FLAT, (size,), flattened=shape) if is_map else _Activation()


def _output_order(step: Entry, inputs: set[_Order]) -> _Order:
    kind = step.class_name
    if kind == "Bidirectional" and (inner := entries.read(step.settings["layer"])):
        return _output_order(inner, inputs)
    if _OVER_FEATURES.fullmatch(kind) or _ENDS_MAP.fullmatch(kind):
        return _Order.SAME
    if _MAKES_MAP.fullmatch(kind):
        if _is_channels_first(step):
            return _Order.SAME
        return _Order.FRAMES if step.settings.get("return_sequences") else _Order.MAP

    keeps_axes = (_ELEMENTWISE, _MERGING, _SAME_SHAPE, _RESIZING)
    if any(classes.fullmatch(kind) for classes in keeps_axes):
        return _only(inputs - {_Order.SAME} or inputs)  # What meets a map is laid out as one.
    is_built_in = "module" in step.fields and ">" not in kind
    if inputs == {_Order.SAME} and (is_built_in or _WITHOUT_CONVOLUTION.fullmatch(kind)):
        return _Order.SAME
    return _Order.UNKNOWN


def _source_names(nodes: object) -> Iterator[str]:
    """The layers named in `inbound_nodes`, where each stands as `[name, node, output, …]`."""
    match nodes:
        case [str(name), int(), int(), *_]:
            yield name
        case list() | dict():
            for item in nodes.values() if isinstance(nodes, dict) else nodes:
                yield from _source_names(item)


def _recorded_input(step: Entry) -> Shape:
    match step.fields:
        case {"inbound_nodes": [{"args": [{"config": {"shape": shape}}]}]}:
            pass
        case {"build_config": {"input_shape": shape}} | {"build_input_shape": {"items": shape}}:
            pass
        case _:
            shape = step.settings.get("batch_input_shape") or step.settings.get("batch_shape")
    if isinstance(shape, list) and all(isinstance(size, int | None) for size in shape):
        return _checked(shape[1:])
    return ()


def _checked(sizes: Sequence[object]) -> Shape:
    return tuple(
        size if isinstance(size, int) and 0 < size < _LARGEST_AXIS else 0 for size in sizes
    )


def _output_shape(step: Entry, inputs: list[Shape]) -> Sequence[object]:
    kind, settings = step.class_name, step.settings
    *space, channels = inputs[0]
    if kind == "Reshape":
        return list(settings["target_shape"])
    if any(classes.fullmatch(kind) for classes in (_ELEMENTWISE, _MERGING, _SAME_SHAPE)):
        return inputs[0] if len(set(inputs)) == 1 else ()
    if kind in ("Resizing", "CenterCrop", "RandomCrop"):
        return [settings["height"], settings["width"], channels]
    if not all(map(all, inputs)):
        return ()
    if kind == "Concatenate":
        joined = list(inputs[0])
        axis = settings["axis"] - 1 if settings["axis"] > 0 else settings["axis"]
        joined[axis] = sum(shape[axis] for shape in inputs)
        return joined
    if len(set(inputs)) > 1:
        return ()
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
    if kind == "Dense":
        return [*space, settings["units"]]
    return [*inputs[0], settings["output_dim"]] if kind == "Embedding" else ()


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
