"""The expression of an output, for as long as a plan may still describe it by a layout."""

from __future__ import annotations

from typing import Any

from lightconv.core.expression import Expr, cast, reshape
from lightconv.core.nodes import Stored, Viewed


def expression_of(output: Any) -> Expr:
    if hasattr(output, "expression"):
        planned: Expr = output.expression
        return planned
    expression: Expr = Stored(output.tensor)
    for view in output.layout.views:
        expression = Viewed(reshape(expression, view.base), view)
    return cast(reshape(expression, output.layout.shape), output.dtype)
