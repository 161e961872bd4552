"""What a reader says of a source's tensors, before any recipe acts on it."""

import re
from pathlib import Path

from lightconv.api.reading import read_source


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
