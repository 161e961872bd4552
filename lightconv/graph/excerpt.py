"""What a port asks of a graph of TensorFlow's operators, and the part of it that it gets."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lightconv.graph.model import Node, Value


class End(NamedTuple):
    name: str
    value: Value


@dataclass(frozen=True, kw_only=True)
class Request:
    """The ends that the user has named, if any."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    signature: str
    follow: Callable[[Node], None]
    """It sees each new node before the next is made, and may add to what its outputs know."""


@dataclass(kw_only=True)
class Excerpt:
    """All that may lead to the outputs. Nothing in it is assumed, and nothing is lifted yet."""

    nodes: list[Node]
    inputs: list[End]
    outputs: list[End]
    are_inputs_stated: bool
    """If not, they are all that there are, and the outputs may need only some."""
    are_outputs_stated: bool
    """If not, they are the results that nothing reads."""
    is_for_training: bool
    """Whether the file has gradients or an optimizer."""
    names: dict[Value, str]
    """What the user would call each value."""
    decided: Collection[str]
    """The names of all its training flags."""
    flags: Mapping[Value, bool]
    """The inputs among those, with their values at inference.

    No node reads them, since each branch has been decided.
    """
    untaken: Mapping[Node, Value]
    """For the `Identity` that ends a decided branch, the result of the other side."""
    assigned: Mapping[str, str]
    """The stored names of the variables that a call changes, each with the node that does."""
