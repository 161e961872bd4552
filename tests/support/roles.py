"""What a reader says of a source's tensors, before any recipe acts on it."""

import re
from pathlib import Path

import lightconv
from lightconv.api.reading import read_source
from lightconv.graph.model import Use


def described(source):
    """The catalog, with every role."""
    _, catalog = read_source(source, lambda: Path(source).parent)
    catalog.describe()
    return catalog


def roles_of(source, ending):
    """The roles of the tensors that have a name which ends in this pattern."""
    return [
        tensor.role
        for tensor in described(source).tensors.values()
        if any(re.search(f"(?:^|/){ending}$", name) for name in (tensor.name, *tensor.aliases))
    ]


def operations_of(source, ending):
    return [role.operation for role in roles_of(source, ending)]


def graph_of(source):
    with lightconv.open(source) as checkpoint:
        return checkpoint.graph()


def nodes_of(source):
    """By name, as `inspect --graph` lists them."""
    return {node.name: node for node in graph_of(source).nodes}


def maps_of_dense_layers(source):
    """By its number of outputs, the positions and channels of each part of a layer's inputs."""
    return {
        tensor.shape[not tensor.role.outputs_first]: tensor.role.flattened
        for tensor in described(source).tensors.values()
        if tensor.role and tensor.role.use is Use.DENSE
    }
