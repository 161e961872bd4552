"""A layer's settings as a row of the table reads them, and which of the rest cannot matter."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from lightconv.formats.keras.config import Release, Settings, describe, untupled
from lightconv.graph import operations as ops

_NO_EFFECT = re.compile(
    r"name|trainable|dtype|autocast|seed|sparse|ragged|optional|use_bias|center|scale|fused"
    r"|batch_(?:input_)?shape|input_(?:dim|length|dtype)|dim_ordering|synchronized|training"
    r"|(?:\w+_)?(?:initializer|regularizer|constraint|init)|(?:recurrent_)?dropout(?:_[WU])?"
    r"|implementation|consume_less|unroll|unit_forget_bias|use_cudnn|flash_attention|dynamic"
    r"|(?:query|key|value)_shape|function|layers|renorm(?:_\w+)?|cell|virtual_batch_size"
    r"|lora_(?:rank|alpha)|quantization_config|(?:softmax_)?robust_masking|validate_indices"
    r"|out(?:put)?_type|rng_type"
)
"""Settings that change no result at inference, or that the layer's weights tell, and code."""
_OF_ANY_LAYER = re.compile(
    r"name|trainable|dtype|autocast|training|batch_(?:input_)?shape|layers|function(?:_type)?|module"
    r"|output_shape_(?:type|module)"
)
_OFF_BY_DEFAULT = ("mode", "num_constants", "batch_dims")
"""Settings without a row that are known to change nothing while they are zero."""

_NAMED_ALIKE = """
relu relu6 elu selu celu gelu sigmoid tanh softplus softsign silu mish hard_sigmoid sparse_plus
sparse_sigmoid squareplus
"""
ACTIVATIONS = {
    **{name: ops.Activation(name) for name in _NAMED_ALIKE.split()},
    **{
        name: ops.Activation(name, dim=-1)
        for name in ("softmax", "log_softmax", "sparsemax", "glu")
    },
    "linear": ops.Activation("identity"),
    "swish": ops.Activation("silu"),
    "exponential": ops.Activation("exp"),
    "softmax_v2": ops.Activation("softmax", dim=-1),
    "log_softmax_v2": ops.Activation("log_softmax", dim=-1),
    "leaky_relu": ops.Activation("leaky_relu", negative_slope=0.2),
    "hard_silu": ops.Activation("hardswish"),
    "hard_swish": ops.Activation("hardswish"),
    "hard_tanh": ops.Activation("hardtanh", min_val=-1.0, max_val=1.0),
    "hard_shrink": ops.Activation("hardshrink", threshold=0.5),
    "soft_shrink": ops.Activation("softshrink", threshold=0.5),
    "tanh_shrink": ops.Activation("tanhshrink"),
    "log_sigmoid": ops.Activation("logsigmoid"),
}
"""By the names that a config gives Keras's functions, and TensorFlow's."""
_CUSTOM = ops.Activation("custom")
_HAS_GELU = (2, 4)
"""Before it, a `gelu` was the author's own, which is an approximation as often as not."""


class Arguments:
    """A layer's settings. One that has the wrong type raises, and one that no row takes is left."""

    def __init__(self, settings: Settings, keras: Release) -> None:
        self.left = dict(settings)
        self.keras = keras

    def take(self, *keys: str, default: Any = None) -> Any:
        """The value under the first of these names that has one."""
        values = [untupled(self.left.pop(key, None)) for key in keys]
        return next((value for value in values if value is not None), default)

    def integer(self, *keys: str) -> int | None:
        value = self.take(*keys)
        return None if value is None else whole(value)

    def number(self, *keys: str, default: float | None = None) -> float:
        return float(plain(self.take(*keys, default=default)))

    def optional_number(self, *keys: str) -> float | None:
        value = self.take(*keys)
        return None if value is None else float(plain(value))

    def flag(self, *keys: str) -> bool:
        return bool(self.take(*keys))

    def sizes(self, *keys: str, rank: int = 1, default: Any = None) -> ops.Sizes:
        """A list of whole numbers. One alone stands for `rank` equal ones."""
        value = plain(self.take(*keys, default=default))
        is_list = isinstance(value, list | tuple)
        return tuple(map(whole, value)) if is_list else (whole(value),) * rank

    def free_sizes(self, *keys: str) -> tuple[int | None, ...]:
        """As `sizes`, with None for each that is left open or that the graph computes."""
        return tuple(None if size is None else whole(size) for size in plain(self.take(*keys)))

    def dim(self, default: int | None = None) -> int:
        (dim,) = self.sizes("axis", default=default)
        return dim

    def numbers(self, key: str) -> float | tuple[float, ...] | None:
        """A number, or those of an array in their order."""
        value = plain(self.take(key))
        if isinstance(value, list):
            return tuple(map(float, array(value)[1]))
        return None if value is None else float(value)

    def dtype(self) -> str | None:
        """The type that a function was asked for. A layer's own is an object, in Keras 3."""
        name = self.take("dtype")
        return name if isinstance(name, str) else None

    def activation(self, key: str) -> ops.Activation | None:
        """None if it is not stated. One that is a layer is `custom` here."""
        if key not in self.left:
            return None
        match self.take(key, default="linear"):
            case {"module": str(module), "config": str(name)} if _is_own(module):
                return self.named_activation(name)
            case str(name):
                return self.named_activation(name)
        return _CUSTOM

    def named_activation(self, name: str) -> ops.Activation:
        if name == "hard_sigmoid" and self.keras.is_3:
            return ops.Activation("hardsigmoid")
        if name == "gelu" and self.keras.version < _HAS_GELU:
            return _CUSTOM
        return ACTIVATIONS.get(name, _CUSTOM)

    @property
    def channels_first(self) -> bool:
        return str(self.take("data_format")).startswith(("channels_first", "NC"))

    def of_inner(self, value: object) -> tuple[str, Arguments]:
        """The class and the settings of a layer or a cell that it holds."""
        inner = describe(value, "")
        return inner.kind, Arguments(inner.settings, self.keras)


def unread(settings: Settings) -> dict[str, object]:
    """Those of these settings that may change a result."""
    return {key: value for key, value in settings.items() if _may_matter(key, value)}


def authors_own(settings: Settings) -> dict[str, object]:
    """Those of a layer that has no row, less what every layer has, code, and whole objects."""
    return {
        key: value
        for key, value in settings.items()
        if value not in (None, [], {})
        and not _OF_ANY_LAYER.fullmatch(key)
        and not (isinstance(value, dict) and "class_name" in value)
    }


def _may_matter(key: str, value: object) -> bool:
    is_unset = value in (None, [], {}) or (key in _OFF_BY_DEFAULT and not value)
    return not is_unset and not _has_no_effect(key)


@lru_cache
def _has_no_effect(key: str) -> bool:
    return _NO_EFFECT.fullmatch(key) is not None


def _is_own(module: str) -> bool:
    return module.startswith(("tensorflow.python.ops.", "keras.", "tf_keras."))


def whole(value: object) -> int:
    if not isinstance(value, int) or abs(value) >> 48:
        raise TypeError("it is no size")
    return value


def plain(value: object) -> Any:
    """The numbers of an array or a tuple as Keras serializes them, or else `value` itself."""
    match value:
        case {"class_name": "__numpy__" | "__tensor__", "config": {"value": numbers}}:
            return numbers
    return untupled(value)


def array(value: object) -> tuple[tuple[int, ...], list[int | float]]:
    """The shape and the elements of a number or of nested lists. Raises TypeError for all else."""
    shape: list[int] = []
    elements = [plain(value)]
    while elements and all(isinstance(element, list | tuple) for element in elements):
        if len(set(map(len, elements))) > 1:
            raise TypeError("its rows differ in length")
        shape.append(len(elements[0]))
        elements = [plain(item) for row in elements for item in row]
    if not all(isinstance(element, int | float) for element in elements):
        raise TypeError("it holds more than numbers")
    return tuple(shape), elements
