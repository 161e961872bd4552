"""Gathering all that is wrong with a plan into one message."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from lightconv.core.text import count, examples, listing, printable
from lightconv.recipes.model import Unmatched
from lightconv.recipes.shortfall import Missing


@dataclass
class Problems:
    refused: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    unmatched: dict[str, Unmatched] = field(default_factory=dict)
    missing: list[Missing] = field(default_factory=list)
    misfits: list[str] = field(default_factory=list)
    collisions: list[str] = field(default_factory=list)
    unwritable: list[str] = field(default_factory=list)
    unaveraged: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def paragraphs(self) -> Iterator[str]:
        if self.refused:
            # A model of the wrong kind also has hundreds of odd tensors, which would bury this.
            for reason, names in self.refused.items():
                yield f"Refused: {printable(reason)}. Seen in {examples(names, 1)}."
            yield "--recipe raw or --recipe weights converts the tensors as they are stored."
            return
        unmatched = [
            f"{name}  ({why.reason})" if why.reason else name
            for name, why in self.unmatched.items()
        ]
        needed = [missing.name for missing in self.missing if not missing.own_rule]
        asked_for = [
            f"{missing.name}  ({missing.own_rule})" for missing in self.missing if missing.own_rule
        ]
        sections = [
            (unmatched, "unmatched (no rule covers them)", self._unmatched_remedy()),
            (
                asked_for,
                "missing (a rule of your recipe requires them)",
                "If this model has no such tensor, give that rule `required = false`, or a `fill` "
                "to write a constant in its place. To do without them this once, --exclude them.",
            ),
            (
                needed,
                "missing (the target model needs them)",
                "Check that this is the whole checkpoint. To do without them, --exclude them.",
            ),
            (
                self.misfits,
                "of a rank or shape that their rule does not fit",
                "Correct the rule, or --exclude them.",
            ),
            (
                self.collisions,
                "with a target name that collides",
                "Give each its own target, or --exclude all but one.",
            ),
            (
                self.unwritable,
                "of a dtype that safetensors cannot hold",
                "Leave them out with --exclude.",
            ),
            (self.unaveraged, "without an EMA shadow", "Leave out --ema, or --exclude them."),
        ]
        for lines, what, remedy in sections:
            if lines:
                yield f"{count(len(lines), 'tensor')} {what}:{listing(lines)}\n{remedy}"

    def _unmatched_remedy(self) -> str:
        remedy = (
            "Pass --unmatched keep or --unmatched drop, --exclude them, or map them in a recipe "
            "file that extends this one."
        )
        rule = next((why.suggestion for why in self.unmatched.values() if why.suggestion), None)
        return f"{remedy} A rule to start from:{listing(rule.splitlines())}" if rule else remedy
