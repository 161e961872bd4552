"""What a training checkpoint holds, and the words that scripts of either framework use for it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from lightconv.core.dtypes import is_integer
from lightconv.core.tensor import Tensor

Named = Mapping[str, Tensor]
"""Tensors by names that need not be their stored ones."""

OPTIMIZER = "optimizer state"
RANDOM = "state of a random generator"
RECORD = "record of the training"
OUTSIDE = "outside the wrapper"

AVERAGE = r"(?i:(?:[a-z0-9]+_){0,4}(?:ema|swa|averaged|avg)(?:_[a-z0-9]+){0,4}\d*)"
"""A key under which the moving averages of weights are saved, such as `model_ema`."""

_GENERATOR_STATES = (("uint32", (624,)), ("uint8", (5056,)))
"""The Mersenne Twister, as NumPy and PyTorch save it."""
_RECORD = re.compile(
    r"(?<![a-z])(?:best|loss(?:es)?|acc(?:s|uracy)?|prec|top|score|metrics?|errors?|m?iou|map|psnr"
    r"|history|val|epochs?|steps?|iter(?:s|ations?)?|lr|learning_rate|scaler|dynamic_scale)(?![a-z])",
    re.IGNORECASE,
)


@dataclass(kw_only=True)
class Contents:
    """By stored name, what the tensors are. One that is in no table stays as it is."""

    names: dict[str, str] = field(default_factory=dict)
    """The model's tensors, each with its name in the model."""
    state: dict[str, str] = field(default_factory=dict)
    """Training state, with its kind."""
    averages: dict[str, str | None] = field(default_factory=dict)
    """Each moving average with its weight, or None if the file does not tell which that is."""
    notices: list[str] = field(default_factory=list)


def is_record(tensor: Tensor) -> bool:
    """Whether a tensor beside the model counts steps, keeps a score or is a generator's state."""
    if len(tensor.shape) > 1 or "weight" in tensor.name or "bias" in tensor.name:
        return False
    is_counter = not tensor.shape and is_integer(tensor.dtype)
    is_random = (tensor.dtype.name, tensor.shape) in _GENERATOR_STATES
    return is_counter or is_random or bool(_RECORD.search(tensor.name))


def below(tensors: Named, start: str) -> Named:
    """The tensors whose names begin with `start`, by the rest of those."""
    return {name.removeprefix(start): t for name, t in tensors.items() if name.startswith(start)}


def renamed(tensors: Named, names: Mapping[str, str]) -> Named:
    """The tensors by other names, unless two of them would get the same."""
    result = {names[name]: tensor for name, tensor in tensors.items()}
    return result if len(result) == len(tensors) else tensors
