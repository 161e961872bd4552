"""The hooks by which a catalog gets its roles. A plain conversion imports none of that code."""

from __future__ import annotations

from lightconv.core.catalog import Catalog, ObjectGraph
from lightconv.locate.source import Source


def describe_lazily(catalog: Catalog, source: Source) -> None:
    """Let the catalog of a checkpoint or a frozen graph describe its tensors when it is asked."""

    def name_variables() -> None:
        from lightconv.formats.tensorflow import variables

        variables.name_variables(catalog)

    def trace() -> None:
        from lightconv.formats.tensorflow import annotation

        if catalog.format == "graphdef":
            annotation.trace_constants(catalog, source.main)
        else:
            annotation.trace_checkpoint(catalog, source)

    def tf1_graph() -> ObjectGraph:
        from lightconv.formats.tensorflow.graph_state import Tf1Graph

        return Tf1Graph(source)

    if catalog.format != "graphdef":
        catalog.object_graph = tf1_graph
    catalog.annotate = name_variables
    catalog.trace = trace
