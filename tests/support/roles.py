"""What a reader says of a source's tensors, before any recipe acts on it."""

import re
from math import prod
from pathlib import Path

from lightconv.api.reading import read_source
from lightconv.core.role import Use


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


def settings_of(source, ending):
    return [role.settings for role in roles_of(source, ending)]


def maps_of_dense_layers(source):
    """By its number of outputs, the positions and channels that each dense layer takes flat."""
    found = {}
    for tensor in described(source).tensors.values():
        role = tensor.role
        if role and role.use is Use.DENSE:
            told = [role.flattened, role.layer and role.layer.flattened]
            shape = next((shape for shape in told if shape is not None), None)
            outputs = tensor.shape[not role.outputs_first]
            found[outputs] = shape and (prod(shape[:-1]), shape[-1])
    return found
