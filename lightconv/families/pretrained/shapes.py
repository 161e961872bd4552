"""Checking the tensors against the model that transformers builds from the written config."""

from __future__ import annotations

from lightconv.core.text import count, examples, listing
from lightconv.errors import PlanError
from lightconv.families.pretrained.facts import SINGLE_FILE, Facts
from lightconv.families.pretrained.model import Shapes


def linear(name: str, *, inputs: int, outputs: int) -> Shapes:
    """The tensors of an `nn.Linear` with a bias."""
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


def layer_norm(name: str, width: int) -> Shapes:
    """The tensors of an `nn.LayerNorm`."""
    return {f"{name}.weight": (width,), f"{name}.bias": (width,)}


def check_shapes(facts: Facts, expected: Shapes) -> None:
    """Raise PlanError if a tensor has another shape than the model's, or is absent.

    A tensor that the model does not have is allowed, since `from_pretrained` passes over it.
    """
    wrong = [
        f"{name} is {list(facts.shapes[name])}, and the model has {list(shape)}"
        for name, shape in expected.items()
        if facts.has(name) and facts.shapes[name] != shape
    ]
    if wrong:
        raise PlanError(
            "the folder would not load, because config.json cannot describe "
            f"{count(len(wrong), 'tensor')}. For a model class of your own, {SINGLE_FILE}."
            f"{listing(wrong)}"
        )
    absent = [name for name in expected if not facts.has(name)]
    if absent:
        raise PlanError(
            f"the model in config.json has {count(len(absent), 'tensor')} that the folder would "
            f"lack, and to which transformers would give random values: {examples(absent)}. Keep "
            f"them, or {SINGLE_FILE}."
        )
