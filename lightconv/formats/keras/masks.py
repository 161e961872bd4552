"""Keras's masks, which travel beside the tensors unseen, as nodes and edges of the graph.

A mask has its tensor's shape without the last axis, and is false for the steps to pass over.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

from lightconv.formats.keras.config import Release
from lightconv.formats.keras.functions import PREFIX
from lightconv.graph import operations as ops
from lightconv.graph.builder import Builder, literal
from lightconv.graph.model import Node, Value

_KEEP_THEIRS = (
    *(ops.Linear, ops.Activation, ops.Dropout, ops.Prelu, ops.Normalize, ops.BatchNorm),
    *(ops.LayerNorm, ops.GroupNorm, ops.MultiheadAttention, ops.Attention),
)
_KEEP_THEIRS_IN_KERAS_3 = (ops.Rescale, ops.Standardize)
_NOISES = ("GaussianNoise", "GaussianDropout", "AlphaDropout", "ActivityRegularization")

_JOINS_BY_OR = (3, 4)
"""Since then, a merged step counts if it does in any input, and Maximum passes over the others."""
_MULTIPLIES_BY_ONE = (3, 6)
"""Since then, Multiply passes over masked steps too."""
_ENDS_AT_RECURRENCE = (3, 16)
"""In this release, recurrent layers and TimeDistributed hand no mask on."""
_ATTENTION_USES_UP = (3, 16)
"""In this release, MultiHeadAttention takes its inputs' masks away from any layer that runs later.

It did so before too, but then a config stated each layer's masks.
"""


class Masks:
    """The mask of each value that has one."""

    def __init__(self, builder: Builder, keras: Release) -> None:
        self.of: dict[Value, Value] = {}
        self._builder, self._keras = builder, keras

    @property
    def depend_on_order(self) -> bool:
        """Whether a layer's masks can depend on which other layers ran before it."""
        return self._keras.version[:2] == _ATTENTION_USES_UP

    def taken_by(
        self, kind: str, operation: ops.Operation, inputs: Sequence[Value], time_dims: int
    ) -> dict[str, Value]:
        """By keyword, the masks that Keras would hand to this layer, if they change its result."""
        keywords: Sequence[str] = ()
        match operation:
            case ops.MultiheadAttention():
                keywords = ("query_mask", "value_mask", "key_mask")
            case ops.Attention():
                keywords = ("query_mask", "value_mask")
            case ops.Recurrent() if len(inputs) == 1 or not self._keras.is_3:
                keywords = ("mask",)  # Keras 3 hands none to a call that has several tensors.
            case _ if kind in ("GlobalAveragePooling1D", "Softmax"):
                keywords = ("mask",)
            case ops.GroupNorm() if not self._keras.is_3:
                keywords = ("mask",)
        pairs = zip(keywords, map(self.of.get, inputs), strict=False)
        return {key: mask for key, mask in pairs if mask and (mask.rank or 2) > 1 + time_dims}

    def merged(self, name: str, kind: str, inputs: Sequence[Value]) -> list[Value]:
        """The inputs of a merging layer, with neutral values for the steps that it passes over."""
        version, add = self._keras.version, self._adder(name)
        masks = [self.of.get(value) for value in inputs]
        if kind == "Multiply" and version >= _MULTIPLIES_BY_ONE and any(masks):
            neutral = literal((), (1.0,), "float32")
            merged = [self._where(name, *pair, neutral) for pair in zip(masks, inputs, strict=True)]
            if all(masks):  # A step that no input has is zero.
                either = reduce(partial(add, ops.Elementwise("logical_or")), filter(None, masks))
                merged[0] = self._where(name, either, merged[0], literal((), (0.0,), "float32"))
            return merged
        if kind in ("Maximum", "Minimum") and version >= _JOINS_BY_OR and any(masks):
            return self._in_pairs(name, kind.lower(), inputs)
        return list(inputs)

    def _in_pairs(self, name: str, function: str, inputs: Sequence[Value]) -> list[Value]:
        """Each input stands in for the other where that one is masked. Returns the last pair."""
        add = self._adder(name)
        pair, mask = [inputs[0]], self.of.get(inputs[0])
        for value in inputs[1:]:
            result = add(ops.Elementwise(function), *pair) if len(pair) > 1 else pair[0]
            own = self.of.get(value)
            value = self._where(name, own, value, result)
            pair = [self._where(name, mask, result, value), value]
            mask = own and mask and add(ops.Elementwise("logical_or"), mask, own)
        return pair

    def follow(
        self, node: Node, kind: str, inputs: Sequence[Value], given: Mapping[str, Value]
    ) -> None:
        """Give the node's outputs their masks. `given` are those that it took."""
        if kind.startswith(PREFIX) or not inputs:
            return
        mask = self._after(node, kind, inputs, given.get("mask") or self.of.get(inputs[0]))
        if kind == "MultiHeadAttention" and self.depend_on_order:
            for value in inputs:
                self.of.pop(value, None)
        if mask:
            is_split = isinstance(node.operation, ops.Recurrent) and node.operation.merge == "none"
            self.of |= dict.fromkeys(node.outputs[: 1 + is_split], mask)

    def follow_time(self, name: str, given: Value, result: Value) -> None:
        """Give the result of a TimeDistributed its mask."""
        mask = self.of.get(given)
        if self._keras.is_3:
            self.of.pop(result, None)
        if mask is None or result in self.of or self._keras.version[:2] == _ENDS_AT_RECURRENCE:
            return
        if not self._keras.is_3 and (mask.rank or 0) > 2:
            dims = tuple(range(2, mask.rank or 0))
            mask = self._adder(name)(ops.Reduce("any", dims=dims), mask)
        self.of[result] = mask

    def _after(
        self, node: Node, kind: str, inputs: Sequence[Value], mask: Value | None
    ) -> Value | None:
        add, is_3 = self._adder(node.name), self._keras.is_3
        match node.operation:
            case ops.Embedding(mask_zero=True):
                return add(ops.Elementwise("ne"), inputs[0], literal((), (0,), "int32"))
            case ops.Masking(mask_value=value):
                differs = add(ops.Elementwise("ne"), inputs[0], literal((), (value,), "float32"))
                return add(ops.Reduce("any", dims=(-1,)), differs)
            case ops.Recurrent(return_sequences=True):
                return None if self._keras.version[:2] == _ENDS_AT_RECURRENCE else mask
            case ops.Identity(in_training=layer):
                return mask if layer in _NOISES or (layer is None and is_3) else None
            case ops.Elementwise():
                return self._joined(node.name, inputs)
            case ops.Cat(dim=int(dim)):
                return self._concatenated(node, inputs, dim)
        keeps = isinstance(node.operation, _KEEP_THEIRS + _KEEP_THEIRS_IN_KERAS_3 * is_3)
        return mask if keeps else None

    def _joined(self, name: str, inputs: Sequence[Value]) -> Value | None:
        masks = list(dict.fromkeys(map(self.of.get, inputs)))
        by_or = self._keras.version >= _JOINS_BY_OR
        if not any(masks) or (by_or and None in masks):
            return None
        join = ops.Elementwise("logical_or" if by_or else "logical_and")
        return reduce(partial(self._adder(name), join), filter(None, masks))

    def _concatenated(self, node: Node, inputs: Sequence[Value], dim: int) -> Value | None:
        """Where Keras would have a mask that hides nothing, there is none."""
        rank = node.output.rank or 0
        if dim in (-1, rank - 1) or not any(map(self.of.get, inputs)):
            return self._joined(node.name, inputs)
        add = self._adder(node.name)

        def mask_of(value: Value) -> Value:
            if value in self.of:
                return self.of[value]
            steps = add(ops.Slice(index=(..., 0)), value)
            return add(ops.FullLike(value=1, dtype="bool"), steps)

        return add(ops.Cat(dim=dim + (dim < 0)), *map(mask_of, inputs))

    def _where(self, name: str, mask: Value | None, value: Value, other: Value) -> Value:
        if mask is None:
            return value
        add = self._adder(name)
        return add(ops.Elementwise("where"), add(ops.Unsqueeze(dim=-1), mask), value, other)

    def _adder(self, name: str) -> Callable[..., Value]:
        """A function that adds a node for this layer's mask, and returns its result."""
        return lambda operation, *inputs: (
            self._builder.add(f"{name}/mask", operation, inputs).output
        )
