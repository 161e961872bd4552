"""Graph nodes with attributes, and the files that hold a graph beside a checkpoint."""

import struct

from support.formats import field, node, shape_message, varint


def operation(name, op, *inputs, **attributes):
    """A node. A dict stands for a function, and a tuple for the shape of the node's output."""
    entries = [field(1, key) + field(2, _value(value)) for key, value in attributes.items()]
    return node(name, op, *inputs) + b"".join(field(5, entry) for entry in entries)


def _value(value):
    match value:
        case bool():
            return field(5, int(value))
        case int():
            return field(3, value)
        case float():
            return varint(4 << 3 | 5) + struct.pack("<f", value)
        case str():
            return field(2, value)
        case list():
            return field(1, field(3, b"".join(map(varint, value))))
        case tuple():
            return field(1, field(7, shape_message(value)))
        case {"function": name}:
            return field(10, field(1, name))
    raise TypeError(value)


def variables(names):
    """TF1's nodes for each variable. Operations read `NAME/read`."""
    holders = [node(name, "VariableV2") for name in names]
    return holders + [node(f"{name}/read", "Identity", name) for name in names]


def graph_def(nodes, functions=None):
    """`functions` has each one's arguments and nodes, by its name."""
    library = b""
    for name, (arguments, body) in (functions or {}).items():
        signature = field(1, name) + b"".join(field(2, field(1, text)) for text in arguments)
        library += field(1, field(1, signature) + b"".join(field(3, member) for member in body))
    return b"".join(field(1, member) for member in nodes) + field(2, library)


def meta_graph(nodes, functions=None, objects=b""):
    """The content of a `.meta` file."""
    return field(2, graph_def(nodes, functions)) + field(7, objects)


def saved_model(nodes, functions=None, objects=b""):
    """The content of a `saved_model.pb`."""
    return field(1, 1) + field(2, meta_graph(nodes, functions, objects))
