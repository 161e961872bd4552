"""All that is wrong with a plan. Each kind of problem is a list of tensors, and what to try."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import NamedTuple

from lightconv.core.folding import LONGEST_UNFOLDED, fold, natural_key
from lightconv.core.spelling import flag, full_lists, globs
from lightconv.core.tensor import Tensor
from lightconv.core.text import count, examples, listing, printable
from lightconv.plan.chain import Decisions
from lightconv.plan.selection import Selection
from lightconv.recipes.mapper import (
    Doubt,
    LacksOperands,
    Misfit,
    Output,
    Question,
    Refuse,
    Unmatched,
)

RESERVED_NAME = "__metadata__"

DRAFT = "`lightconv draft` writes a recipe that fills a target model."
_MOST_DOUBTS = 100
_MOST_FLAGS = 4
_MOST_RULES = 8
_MOST_SHARERS = 20
_MOST_UNFOLDED_SHARERS = 4

_MOST_LINES = 100


class Problems:
    """What the mappers reported, and what is wrong with their `outputs` taken together.

    Sources go by their stored names here. It is true if there is any problem.
    """

    def __init__(
        self,
        outputs: Sequence[Output],
        selection: Selection,
        decisions: Decisions,
        *,
        allow_doubts: bool,
    ) -> None:
        self._tensors = tensors = selection.weights
        self.refused = [replace(it, key=tensors[it.key].name) for it in decisions.of(Refuse)]
        self.quantized = selection.quantized.bare(outputs)
        """Integers that would be written without what they stand for, each with the reason."""
        self.unmatched = [replace(it, key=tensors[it.key].name) for it in decisions.unmatched()]
        self.missing = list(decisions.missing.values())
        self.lacking_operands = decisions.of(LacksOperands)
        self.misfits = decisions.of(Misfit)
        self.collisions = _collisions(outputs)
        self.unwritable = {
            name: output.dtype.name
            for output in outputs
            if output.expression.dtype.code is None
            for name in output.sources
        }
        self.unaveraged = selection.shadows.unaveraged_weights(decisions.used, selection.state)
        self.unread = selection.unread
        self.questions = decisions.of(Question)
        self.doubts = [] if allow_doubts else decisions.of(Doubt)

    def __bool__(self) -> bool:
        return bool(self.as_lists() or self.misfits)  # A misfit of the whole model names no tensor.

    def as_lists(self) -> dict[str, list[str]]:
        """The names of each kind that occurs, whole and in natural order."""
        operands = [name for lack in self.lacking_operands for name in lack.absent]
        lists = {
            "refused": [refusal.key for refusal in self.refused],
            "quantized": list(self.quantized),
            "unmatched": [unmatched.key for unmatched in self.unmatched],
            "missing": [*(missing.name for missing in self.missing), *operands],
            "misfits": [self._tensors[key].name for misfit in self.misfits for key in misfit.keys],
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

    def paragraphs(self, layer_names: Mapping[str, str]) -> Iterator[str]:
        """Causes come before what may only follow from them. `layer_names` is by stored name."""

        def entry(name: str, remark: str = "") -> Listed:
            return Listed(name, f"  ({remark})" if remark else "", layer_names.get(name, ""))

        # A model of the wrong kind also has hundreds of odd tensors, which would bury this.
        if self.refused:
            yield from _refusals(self.refused)
            return

        yield from (printable(misfit.problem) for misfit in self.misfits if not misfit.keys)
        exclude = flag("exclude")
        operands = {name: lack.origin for lack in self.lacking_operands for name in lack.absent}
        sections = [
            (
                [entry(name, reason) for name, reason in self.unread.items()],
                "absent or unreadable",
                f"To convert the rest, pass {_exclusions(self.unread)} or "
                f"{flag('unmatched', 'drop')}.",
            ),
            (
                [entry(name, reason) for name, reason in self.quantized.items()],
                "quantized, whose integers alone would mean nothing",
                f"To convert the rest, pass {_exclusions(self.quantized)}.",
            ),
            (
                [entry(name, origin) for name, origin in operands.items()],
                "missing (a rule reads them as operands)",
                "Correct the operand's name, or give tensors that have no such operand another "
                "rule.",
            ),
            (
                [entry(unmatched.key, unmatched.reason) for unmatched in self.unmatched],
                "unmatched (no rule covers them)",
                _unmatched_remedy(self.unmatched),
            ),
            (
                [entry(lack.name, lack.own_rule) for lack in self.missing if lack.own_rule],
                "missing (a rule of your recipe requires them)",
                "If this model has no such tensor, give that rule `required = false`, or a `fill` "
                f"to write a constant in its place. To do without them this once, {exclude} them.",
            ),
            (
                [entry(lack.name) for lack in self.missing if not lack.own_rule],
                "missing (the target model needs them)",
                f"Check that this is the whole checkpoint. To do without them, {exclude} them.",
            ),
            (
                [
                    _misfit(misfit, self._tensors, layer_names)
                    for misfit in self.misfits
                    if misfit.keys
                ],
                "of a rank, shape or dtype that their rule does not fit",
                f"Correct the rule, or {exclude} them.",
            ),
            (
                [_collision(target, sources) for target, sources in self.collisions.items()],
                "with a target name that collides",
                f"Give each its own target, or {exclude} all but one.",
            ),
            (
                [entry(name, dtype) for name, dtype in self.unwritable.items()],
                "of a dtype that safetensors cannot hold",
                f"Leave them out with {exclude}.",
            ),
            (
                list(map(entry, self.unaveraged)),
                "without an EMA shadow",
                f"Leave out {flag('ema', True)}, or {exclude} them.",
            ),
        ]
        for entries, what, remedy in sections:
            if entries:
                yield f"{paragraph(entries, what)}\n{remedy}"
        yield from (question.text for question in self.questions)
        if self.doubts:
            yield _doubts(self.doubts)


def _collisions(outputs: Sequence[Output]) -> dict[str, list[str]]:
    """Each target name that cannot be used, with the sources that are to have it."""
    # Sorting takes a tenth of the memory that a set of all names would.
    names = sorted([RESERVED_NAME, *(output.name for output in outputs)])
    contested = {name for name, following in pairwise(names) if name == following}
    sharers: dict[str, list[str]] = defaultdict(list)
    for output in outputs:
        if output.name in contested:
            sharers[output.name] += output.sources or ["a constant"]
    return sharers


def _exclusions(names: Collection[str]) -> str:
    if len(names) > _MOST_FLAGS or not all(map(_is_its_own_glob, names)):
        return f"{flag('exclude')} with a glob for them"
    return globs("exclude", names)


def _is_its_own_glob(name: str) -> bool:
    """Whether, pasted in single quotes, it is taken for a value and matches only itself."""
    return name.isprintable() and not name.startswith("-") and set(name).isdisjoint("'*?")


def _doubts(doubts: Sequence[Doubt]) -> str:
    return (
        f"{count(len(doubts), 'rule')} still marked `doubt`:{listing(doubts, _MOST_DOUBTS)}\n"
        f"Check each and delete its mark, or pass {flag('allow_doubts', True)} to follow them as "
        "they are."
    )


def _refusals(refused: Sequence[Refuse]) -> Iterator[str]:
    by_reason = defaultdict(list)
    for refusal in refused:
        by_reason[refusal.reason].append(refusal.key)
    for reason, names in by_reason.items():
        yield f"Refused: {printable(reason)}. Seen in {examples(names, 1)}."
    yield (
        f"{flag('recipe', 'raw')} or {flag('recipe', 'weights')} converts the tensors as they are "
        "stored."
    )


def _unmatched_remedy(unmatched: Sequence[Unmatched]) -> str:
    remedy = (
        f"Pass {flag('unmatched', 'keep')} or {flag('unmatched', 'drop')}, {flag('exclude')} them, "
        f"or map them in a recipe file that extends this one. {DRAFT}"
    )
    options = dict.fromkeys(line for entry in unmatched for line in entry.remedy.splitlines())
    rules = [entry.suggestion for entry in unmatched if entry.suggestion]
    if rules:
        lines = "\n".join(rules[:_MOST_RULES]).splitlines()
        remedy += (
            f" {'Rules' if len(rules) > 1 else 'A rule'} to start from:{listing(lines, len(lines))}"
        )
    if len(rules) > _MOST_RULES:
        remedy += "\n`lightconv draft SOURCE` prints a rule for every tensor."
    return "\n".join([*options, remedy])


def _misfit(
    misfit: Misfit, tensors: Mapping[str, Tensor], layer_names: Mapping[str, str]
) -> Listed:
    """Every tensor that is involved, with its shape, and with its dtype if those differ."""
    first, *others = (tensors[key] for key in misfit.keys)
    shows_dtypes = any(tensor.dtype != first.dtype for tensor in others)
    forms = [
        f"{tensor.dtype.name} {list(tensor.shape)}" if shows_dtypes else str(list(tensor.shape))
        for tensor in (first, *others)
    ]
    remark = f" {forms[0]}"
    for tensor, form in zip(others, forms[1:], strict=True):
        also = f" = {layer_names[tensor.name]}" if tensor.name in layer_names else ""
        remark += f", with {tensor.name}{also} {form}"
    return Listed(first.name, f"{remark}  ({misfit.problem})", layer_names.get(first.name, ""))


def _collision(target: str, sources: Sequence[str]) -> Listed:
    reserved = " (reserved by safetensors)" if target == RESERVED_NAME else ""
    names = sorted(sources, key=natural_key)
    if len(names) > _MOST_UNFOLDED_SHARERS and len(set(names)) == len(names):
        names = fold(names)
    shown = ", ".join(names[:_MOST_SHARERS])
    if len(names) > _MOST_SHARERS:
        shown += f" and {count(len(names) - _MOST_SHARERS, 'other')}"
    return Listed(target, f"{reserved}  <- {shown}")


class Listed(NamedTuple):
    """One tensor in an error's list."""

    name: str
    remark: str = ""
    """What follows the name, with its leading spaces. Tensors fold only if this is the same."""
    layer_name: str = ""


def paragraph(entries: Sequence[Listed], what: str) -> str:
    """A heading such as `3 tensors WHAT:`, and the entries below it in natural order.

    A long list is folded.
    """
    lines = _in_full(entries) if len(entries) <= LONGEST_UNFOLDED else _folded(entries)
    text = f"{count(len(entries), 'tensor')} {what}:{listing(lines[:_MOST_LINES], _MOST_LINES)}"
    if len(lines) > _MOST_LINES:
        rest = count(len(lines) - _MOST_LINES, "more line")
        text += f"\n  and {rest}; {full_lists()} lists them all"
    return text


def _in_full(entries: Sequence[Listed]) -> list[str]:
    lines = []
    for entry in sorted(entries, key=lambda entry: natural_key(entry.name)):
        also = f" = {entry.layer_name}" if entry.layer_name else ""
        lines.append(entry.name + also + entry.remark)
    return lines


def _folded(entries: Sequence[Listed]) -> list[str]:
    """By layer names where there are any, since `variables/{0..99}` would say nothing."""
    by_remark: dict[str, list[str]] = defaultdict(list)
    for entry in entries:
        by_remark[entry.remark].append(entry.layer_name or entry.name)
    if len(by_remark) > LONGEST_UNFOLDED and len(remarks := fold(by_remark)) == 1:
        # They differ only in a number, such as that of a missing shard.
        by_remark = {remarks[0]: list(chain(*by_remark.values()))}
    lines = [pattern + remark for remark, names in by_remark.items() for pattern in fold(names)]
    return sorted(lines, key=natural_key)
