"""A `model.json`, or a bare weights manifest, checked and turned into tensors without data."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lightconv.core import limits
from lightconv.core.blob import Blob
from lightconv.core.dtypes import BY_NAME, FLOAT16, DType
from lightconv.core.quantization import HalfPrecision, Quantization, ScaleAndMinimum
from lightconv.core.tensor import Tensor, checked_shape
from lightconv.core.text import quote
from lightconv.errors import SourceError

_DTYPES = ("float32", "int32", "bool", "complex64", "string")


@dataclass(frozen=True, kw_only=True)
class ListedWeight:
    tensor: Tensor
    """With its stored dtype, and no boxes yet."""
    original_dtype: DType
    """What it was before it was quantized."""


@dataclass(frozen=True, kw_only=True)
class Group:
    """Weights whose bytes follow each other through the shards in `paths`."""

    paths: Sequence[str]
    weights: Sequence[ListedWeight]


@dataclass(frozen=True, kw_only=True)
class Manifest:
    groups: Sequence[Group]
    topology: object = None
    """A Keras config or a GraphDef, unchecked."""
    signature: object = None


def parse(file: Blob) -> Manifest:
    """Raises SourceError if the file does not describe its weights as TensorFlow.js requires."""
    try:
        content = json.loads(file.read_all())
    except (ValueError, RecursionError):
        raise file.damaged("its JSON is truncated or does not parse") from None
    model = content if isinstance(content, dict) else {"weightsManifest": content}
    groups = model.get("weightsManifest")
    if not isinstance(groups, list):
        raise SourceError(
            f"{file.label} describes a TensorFlow.js model, but has no weightsManifest. "
            "Pass the file that lists the weights."
        )
    checked = [_group(group, file) for group in groups]
    limits.SHARDS.check(sum(len(group.paths) for group in checked), file.label)
    metadata = model.get("userDefinedMetadata")
    signature = metadata.get("signature") if isinstance(metadata, dict) else None
    return Manifest(
        groups=checked,
        topology=model.get("modelTopology"),
        signature=signature or model.get("signature"),
    )


def _group(value: object, file: Blob) -> Group:
    match value:
        case {"paths": list(paths), "weights": list(weights)} if all(map(_is_text, paths)):
            limits.TENSORS.check(len(weights), file.label)
            if len(set(paths)) < len(paths):
                raise file.damaged("a group of weights lists a shard twice")
            return Group(paths=paths, weights=[_entry(weight, file) for weight in weights])
    raise file.damaged("a group of weights lacks its list of shards or of tensors")


def _entry(value: Any, file: Blob) -> ListedWeight:
    match value:
        case {"name": str(name), "shape": list(sizes), "dtype": str(dtype_name)} if _is_text(name):
            limits.NAME.check(len(name), file.label)
        case _:
            raise file.damaged("a weight lacks its name, shape or dtype")
    if dtype_name not in _DTYPES:
        raise file.damaged(f"{quote(name)} has a dtype that TensorFlow.js does not have")
    if not all(type(size) is int for size in sizes):
        raise file.damaged(f"the shape of {quote(name)} is no list of integers")

    dtype = original_dtype = BY_NAME[dtype_name]
    scheme = None
    if "quantization" in value:
        dtype, scheme = _quantization(value["quantization"], name, file)
    tensor = Tensor(
        name,
        dtype,
        checked_shape(sizes, file),
        state="optimizer state" if value.get("group") == "optimizer" else "",
        quantization=scheme,
    )
    return ListedWeight(tensor=tensor, original_dtype=original_dtype)


def _quantization(value: object, name: str, file: Blob) -> tuple[DType, Quantization]:
    match value:
        case {"dtype": "float16"}:
            return FLOAT16, HalfPrecision()
        case {"dtype": "uint8" | "uint16" as dtype_name, "scale": scale, "min": minimum}:
            if _is_finite(scale) and _is_finite(minimum):
                scheme = ScaleAndMinimum(scale=float(scale), minimum=float(minimum))
                return BY_NAME[str(dtype_name)], scheme
    raise file.damaged(f"the quantization of {quote(name)} is incomplete or of an unknown type")


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) <= sys.float_info.max


def _is_text(value: object) -> bool:
    """JSON's escapes can spell half a surrogate pair, which no file can hold."""
    return isinstance(value, str) and value.encode(errors="ignore").decode() == value
