"""A graph model's topology, which is a GraphDef in protobuf's JSON form."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from lightconv.core.blob import Blob
from lightconv.core.tensor import Tensor
from lightconv.formats.operators.attributes import from_json, text
from lightconv.formats.tensorflow.graphdef import (
    Function,
    GraphDef,
    NodeDef,
    Signature,
    few_numbers,
    node_of,
)
from lightconv.graph.model import Numbers


class JsonGraph(GraphDef):
    """Its constants' values are in the shards. `may_read` is whether they are to be had."""

    def __init__(self, topology: Any, file: Blob, integers: set[str], *, may_read: bool) -> None:
        """`integers` are the names of the constants that are such, even if they are quantized."""
        self.label = file.label
        self._topology, self._file = topology, file
        self._integers, self._may_read = integers, may_read

    def nodes(self, function: Function | None = None) -> Iterator[NodeDef]:
        with self._parsing():
            for node in function.record.get("nodeDef", []) if function else self._topology["node"]:
                inputs = map(text, node.get("input", []))
                yield node_of(text(node["name"]), text(node["op"]), inputs, node)
            self.producer = int((self._topology.get("versions") or {}).get("producer", 0))

    def functions(self) -> Iterator[Function]:
        with self._parsing():
            for function in (self._topology.get("library") or {}).get("function", []):
                signature = function["signature"]
                arguments, outputs = (
                    [text(argument["name"]) for argument in signature.get(key, [])]
                    for key in ("inputArg", "outputArg")
                )
                results = {name: text(function["ret"][name]) for name in outputs}
                yield Function(text(signature["name"]), tuple(arguments), results, function)

    def signature(self, stated: Any) -> Signature:
        """The ends that the model's JSON states, in the order of their nodes."""
        places = {node.name: at for at, node in enumerate(self.nodes()) if node.op != "Const"}

        def node_name(reference: str) -> str:
            return reference.partition(":")[0]

        def ends(side: str) -> dict[str, str]:
            listed = (stated or {}).get(side) or {}
            named = [(text(key), text(end.get("name", key))) for key, end in listed.items()]
            return dict(sorted(named, key=lambda pair: places.get(node_name(pair[1]), 0)))

        with self._parsing():
            # Among the inputs, the converter also lists the variables that it has frozen.
            inputs = {key: one for key, one in ends("inputs").items() if node_name(one) in places}
            return Signature(inputs, ends("outputs"))

    def attributes(self, node: NodeDef) -> Mapping[str, Any]:
        with self._parsing():
            return {key: from_json(value) for key, value in node.record.get("attr", {}).items()}

    def constant(
        self, node: NodeDef, tensor: Tensor | None
    ) -> tuple[tuple[int, ...] | None, Numbers | None]:
        if tensor is None:
            return None, None
        is_wanted = tensor.is_operand and tensor.dtype.name != "bool" and 0 not in tensor.shape
        numbers = few_numbers(tensor) if self._may_read and is_wanted else None
        if numbers is None:
            return tensor.shape, None
        is_whole = tensor.name in self._integers and all(abs(number) < 2**63 for number in numbers)
        return tensor.shape, tuple(map(round, numbers)) if is_whole else numbers

    @contextmanager
    def _parsing(self) -> Iterator[None]:
        try:
            yield
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
            raise self._file.damaged("a node of its graph does not parse") from None
