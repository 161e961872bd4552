"""A graph model's topology, which is a GraphDef in protobuf's JSON form, as a binary GraphDef.

That lets the code for frozen graphs follow its weights. The values of constants are not in it.
"""

from __future__ import annotations

import base64
from collections.abc import Iterator, Mapping
from typing import Any

from google.protobuf.wrappers_pb2 import BytesValue

from lightconv.core.blob import Blob, Block
from lightconv.formats.tensorflow import graph_pb2 as proto
from lightconv.formats.tensorflow.graph_nodes import GraphFile
from lightconv.formats.tensorflow.wire import Walker, message_at

FUSED_OPS = "fused_ops"
"""The attribute that lists what a fused operation does next. Here it is joined by commas."""

_TENSORFLOW_NAMES = {"FusedDepthwiseConv2dNative": "DepthwiseConv2dNative"}


def graph_of(topology: object, file: Blob) -> GraphFile:
    """Raises DamagedError if `topology` has another form than a GraphDef."""
    try:
        # Like a GraphDef with one node, a BytesValue is just a field numbered 1.
        records = [BytesValue(value=_encoded(node)) for node in _nodes(topology)]
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
        raise file.damaged("a node of its graph does not parse") from None
    encoded = b"".join(record.SerializeToString() for record in records)
    return GraphFile(Walker(Block(file, encoded)), message_at(0, len(encoded)))


def _nodes(topology: Any) -> Iterator[Mapping[str, Any]]:
    """The nodes of functions count too. The converter puts the function's name before theirs."""
    yield from topology["node"]
    for function in (topology.get("library") or {}).get("function", []):
        yield from function.get("nodeDef", [])


def _encoded(node: Mapping[str, Any]) -> bytes:
    head = proto.NodeHead(
        name=node["name"].encode(),
        op=_TENSORFLOW_NAMES.get(node["op"], node["op"]).encode(),
        input=[name.encode() for name in node.get("input", [])],
    )
    attributes = proto.NodeAttributes()
    for key, value in node.get("attr", {}).items():
        attributes.attr.add(key=key.encode(), value=_attribute(value))
    return head.SerializeToString() + attributes.SerializeToString()


def _attribute(value: Any) -> proto.AttributeValue:
    """The kinds of value that bear on a role. Any other comes out empty."""
    attribute = proto.AttributeValue()
    match value:
        case {"s": text}:
            attribute.text = _bytes(text)
        case {"b": flag}:
            attribute.flag = flag
        case {"i": integer}:
            attribute.integer = int(integer)
        case {"f": number}:
            attribute.number = float(number)
        case {"list": {"i": [_, *_] as integers}}:
            attribute.list.integers.extend(map(int, integers))
        case {"list": {"s": [*texts]}}:
            attribute.text = b",".join(map(_bytes, texts))
    return attribute


def _bytes(value: Any) -> bytes:
    """Old converters wrote a list of byte values instead of base64."""
    return bytes(value) if isinstance(value, list) else base64.b64decode(value)
