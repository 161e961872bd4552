"""TensorFlow's conventions for the names in a checkpoint."""

from __future__ import annotations

from collections.abc import Iterator

VARIABLE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
SHADOW_SUFFIX = "/ExponentialMovingAverage"


def without_suffix(name: str) -> str:
    return name.removesuffix(VARIABLE_SUFFIX)


def join(scope: str, name: str) -> str:
    """`name` within `scope`, which may be empty."""
    return f"{scope}/{name}" if scope else name


def with_slash(scope: str) -> str:
    """What the names within `scope` start with. It may be empty, or have its slash already."""
    return scope if scope.endswith("/") else join(scope, "")


def tails(name: str) -> Iterator[str]:
    """`a/b/c`, `b/c`, `c`. TF1 may put the current scope before a slot's variable's name."""
    while name:
        yield name
        name = name.partition("/")[2]


def scopes(name: str) -> Iterator[str]:
    """`a/b`, `a` for `a/b/c`."""
    while name := name.rpartition("/")[0]:
        yield name
