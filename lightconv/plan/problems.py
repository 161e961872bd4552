"""Finding all that is wrong with a plan."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from lightconv.core.folding import natural_key
from lightconv.core.tensor import Tensor
from lightconv.plan.ledger import Ledger
from lightconv.plan.model import Plan
from lightconv.plan.selection import Selection
from lightconv.recipes.mapper import (
    Doubt,
    LacksOperands,
    Missing,
    Output,
    Question,
    Refuse,
    Unmatched,
)

RESERVED_NAME = "__metadata__"


@dataclass(frozen=True)
class Mismatch:
    """Tensors whose shapes or dtypes their rule does not fit. With none, it is about the model."""

    tensors: Sequence[Tensor]
    problem: str


@dataclass(frozen=True, kw_only=True)
class Problems:
    """Sources go by their stored names here. It is true if there is any problem."""

    refused: Sequence[Refuse] = ()
    quantized: Mapping[str, str] = field(default_factory=dict)
    """Integers that would be written without what they stand for, each with the reason."""
    unmatched: Sequence[Unmatched] = ()
    missing: Sequence[Missing] = ()
    lacking_operands: Sequence[LacksOperands] = ()
    misfits: Sequence[Mismatch] = ()
    collisions: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Each target name that cannot be used, with the sources that are to have it."""
    unwritable: Mapping[str, str] = field(default_factory=dict)
    """Each source with the dtype that safetensors lacks."""
    unaveraged: Sequence[str] = ()
    unread: Mapping[str, str] = field(default_factory=dict)
    """Weights that are absent or cannot be read, each with the reason."""
    questions: Sequence[Question] = ()
    doubts: Sequence[Doubt] = ()

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def as_lists(self) -> dict[str, list[str]]:
        """The names of each kind that occurs, whole and in natural order."""
        operands = [name for lack in self.lacking_operands for name in lack.absent]
        lists = {
            "refused": [refusal.key for refusal in self.refused],
            "quantized": list(self.quantized),
            "unmatched": [unmatched.key for unmatched in self.unmatched],
            "missing": [*(missing.name for missing in self.missing), *operands],
            "misfits": [tensor.name for misfit in self.misfits for tensor in misfit.tensors],
            "collisions": list(self.collisions),
            "unwritable": list(self.unwritable),
            "unaveraged": self.unaveraged,
            "unread": list(self.unread),
            "options": [question.option for question in self.questions],
            "doubts": list(map(str, self.doubts)),
        }
        return {
            kind: sorted(dict.fromkeys(names), key=natural_key)
            for kind, names in lists.items()
            if names
        }


def find_problems(plan: Plan, selection: Selection, ledger: Ledger) -> Problems:
    """Gather what the mappers reported, and what is wrong with their outputs taken together."""
    tensors = selection.weights
    unmatched = [replace(entry, key=tensors[entry.key].name) for entry in ledger.unmatched()]
    return Problems(
        refused=[replace(refusal, key=tensors[refusal.key].name) for refusal in ledger.refused],
        quantized=selection.quantized.bare(plan.outputs),
        unmatched=unmatched,
        missing=list(ledger.missing.values()),
        lacking_operands=ledger.lacking_operands,
        misfits=[
            Mismatch([tensors[key] for key in misfit.keys], misfit.problem)
            for misfit in ledger.misfits
        ],
        collisions=_collisions(plan.outputs),
        unwritable={
            name: output.dtype.name
            for output in plan.outputs
            if output.expression.dtype.code is None
            for name in output.sources
        },
        unaveraged=selection.shadows.unaveraged_weights(ledger.used, selection.state),
        unread=selection.unread,
        questions=ledger.questions,
        doubts=() if plan.settings.allow_doubts else ledger.doubts,
    )


def _collisions(outputs: Sequence[Output]) -> dict[str, list[str]]:
    # Sorting takes a tenth of the memory that a set of all names would.
    names = sorted([RESERVED_NAME, *(output.name for output in outputs)])
    contested = {name for name, following in pairwise(names) if name == following}
    sharers: dict[str, list[str]] = defaultdict(list)
    for output in outputs:
        if output.name in contested:
            sharers[output.name] += output.sources or ["a constant"]
    return sharers
