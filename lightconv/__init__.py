"""Convert TensorFlow, Keras and Caffe2 weights to safetensors, without any framework.

The names listed in `__all__` are the public interface. Submodules are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from lightconv.errors import (
    CastError,
    DamagedError,
    Difference,
    LightconvError,
    LimitError,
    MismatchError,
    OutputError,
    PlanError,
    RecipeError,
    SourceError,
    UsageError,
)
from lightconv.version import VERSION as __version__

if TYPE_CHECKING:
    from lightconv.api.checkpoint import Checkpoint, Tensor, open
    from lightconv.api.comparing import compare
    from lightconv.api.conversion import convert
    from lightconv.api.differences import diff
    from lightconv.api.drafting import Draft, Pairing, draft
    from lightconv.api.loading import load
    from lightconv.api.porting import port
    from lightconv.api.recipes import describe_recipe, list_recipes
    from lightconv.api.reports import (
        Changed,
        Diff,
        Dropped,
        Input,
        NotCompared,
        RecipeInfo,
        Report,
        Step,
        Verification,
        Written,
    )
    from lightconv.api.verification import verify
    from lightconv.comparing.result import ComparedLayer, Comparison, Divergence
    from lightconv.graph.listing import ListedGraph, ListedNode

__all__ = [
    "CastError",
    "Changed",
    "Checkpoint",
    "ComparedLayer",
    "Comparison",
    "DamagedError",
    "Diff",
    "Difference",
    "Divergence",
    "Draft",
    "Dropped",
    "Input",
    "LightconvError",
    "LimitError",
    "ListedGraph",
    "ListedNode",
    "MismatchError",
    "NotCompared",
    "OutputError",
    "Pairing",
    "PlanError",
    "RecipeError",
    "RecipeInfo",
    "Report",
    "SourceError",
    "Step",
    "Tensor",
    "UsageError",
    "Verification",
    "Written",
    "__version__",
    "compare",
    "convert",
    "describe_recipe",
    "diff",
    "draft",
    "list_recipes",
    "load",
    "open",
    "port",
    "verify",
]

# Loaded on first use, so that `--help` and `inspect` do not wait for NumPy.
_HOMES = {
    "api.checkpoint": ("Checkpoint", "Tensor", "open"),
    "api.comparing": ("compare",),
    "api.conversion": ("convert",),
    "api.drafting": ("Draft", "Pairing", "draft"),
    "api.porting": ("port",),
    "api.recipes": ("describe_recipe", "list_recipes"),
    "api.reports": (
        "Changed",
        "Diff",
        "Dropped",
        "Input",
        "NotCompared",
        "RecipeInfo",
        "Report",
        "Step",
        "Verification",
        "Written",
    ),
    "api.differences": ("diff",),
    "api.loading": ("load",),
    "api.verification": ("verify",),
    "comparing.result": ("ComparedLayer", "Comparison", "Divergence"),
    "graph.listing": ("ListedGraph", "ListedNode"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"lightconv.{module}"), name)
        raise AttributeError(f"module 'lightconv' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
