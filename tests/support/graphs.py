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
    """`functions` has each one's arguments, nodes and perhaps results, by its name."""
    library = b""
    for name, (arguments, body, *results) in (functions or {}).items():
        signature = field(1, name) + b"".join(field(2, field(1, text)) for text in arguments)
        signature += b"".join(field(3, field(1, f"out_{at}")) for at in range(len(results)))
        returns = [field(1, f"out_{at}") + field(2, value) for at, value in enumerate(results)]
        members = [*(field(3, member) for member in body), *(field(4, one) for one in returns)]
        library += field(1, field(1, signature) + b"".join(members))
    return b"".join(field(1, member) for member in nodes) + field(2, library)


def signature(key, inputs, outputs):
    """A field of a meta graph. `inputs` and `outputs` have each value by its key."""
    ends = [
        field(number, field(1, name) + field(2, field(1, value)))
        for number, values in ((1, inputs), (2, outputs))
        for name, value in values.items()
    ]
    return field(5, field(1, key) + field(2, b"".join(ends)))


def meta_graph(nodes, functions=None, objects=b""):
    """The content of a `.meta` file."""
    return field(2, graph_def(nodes, functions)) + field(7, objects)


def saved_model(nodes, functions=None, objects=b"", signatures=b""):
    """The content of a `saved_model.pb`."""
    return field(1, 1) + field(2, meta_graph(nodes, functions, objects) + signatures)
