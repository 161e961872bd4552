"""The paragraph of an error for each kind of problem: the tensors, and then what to try."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from lightconv.core.folding import fold, natural_key
from lightconv.core.spelling import flag, globs
from lightconv.core.text import count, examples, listing, printable
from lightconv.plan.lists import Entry, paragraph
from lightconv.plan.problems import RESERVED_NAME, Mismatch, Problems
from lightconv.recipes.mapper import Doubt

DRAFT = "`lightconv draft` writes a recipe that fills a target model."
_MOST_DOUBTS = 100
_MOST_FLAGS = 4
_MOST_RULES = 8
_MOST_SHARERS = 20
_MOST_UNFOLDED_SHARERS = 4


def paragraphs(problems: Problems, layer_names: Mapping[str, str]) -> Iterator[str]:
    """Causes come before what may only follow from them. `layer_names` is by stored name."""

    def entry(name: str, remark: str = "") -> Entry:
        return Entry(name, f"  ({remark})" if remark else "", layer_names.get(name, ""))

    # A model of the wrong kind also has hundreds of odd tensors, which would bury this.
    if problems.refused:
        yield from _refusals(problems)
        return

    yield from (printable(misfit.problem) for misfit in problems.misfits if not misfit.tensors)
    exclude = flag("exclude")
    operands = {name: lack.origin for lack in problems.lacking_operands for name in lack.absent}
    sections = [
        (
            [entry(name, reason) for name, reason in problems.unread.items()],
            "absent or unreadable",
            f"To convert the rest, pass {_exclusions(problems.unread)} or "
            f"{flag('unmatched', 'drop')}.",
        ),
        (
            [entry(name, reason) for name, reason in problems.quantized.items()],
            "quantized, whose integers alone would mean nothing",
            f"To convert the rest, pass {_exclusions(problems.quantized)}.",
        ),
        (
            [entry(name, origin) for name, origin in operands.items()],
            "missing (a rule reads them as operands)",
            "Correct the operand's name, or give tensors that have no such operand another rule.",
        ),
        (
            [entry(unmatched.key, unmatched.reason) for unmatched in problems.unmatched],
            "unmatched (no rule covers them)",
            _unmatched_remedy(problems),
        ),
        (
            [entry(lack.name, lack.own_rule) for lack in problems.missing if lack.own_rule],
            "missing (a rule of your recipe requires them)",
            "If this model has no such tensor, give that rule `required = false`, or a `fill` "
            f"to write a constant in its place. To do without them this once, {exclude} them.",
        ),
        (
            [entry(lack.name) for lack in problems.missing if not lack.own_rule],
            "missing (the target model needs them)",
            f"Check that this is the whole checkpoint. To do without them, {exclude} them.",
        ),
        (
            [_misfit(misfit, layer_names) for misfit in problems.misfits if misfit.tensors],
            "of a rank, shape or dtype that their rule does not fit",
            f"Correct the rule, or {exclude} them.",
        ),
        (
            [_collision(target, sources) for target, sources in problems.collisions.items()],
            "with a target name that collides",
            f"Give each its own target, or {exclude} all but one.",
        ),
        (
            [entry(name, dtype) for name, dtype in problems.unwritable.items()],
            "of a dtype that safetensors cannot hold",
            f"Leave them out with {exclude}.",
        ),
        (
            list(map(entry, problems.unaveraged)),
            "without an EMA shadow",
            f"Leave out {flag('ema', True)}, or {exclude} them.",
        ),
    ]
    for entries, what, remedy in sections:
        if entries:
            yield f"{paragraph(entries, what)}\n{remedy}"
    yield from (question.text for question in problems.questions)
    if problems.doubts:
        yield _doubts(problems.doubts)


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


def _refusals(problems: Problems) -> Iterator[str]:
    by_reason = defaultdict(list)
    for refusal in problems.refused:
        by_reason[refusal.reason].append(refusal.key)
    for reason, names in by_reason.items():
        yield f"Refused: {printable(reason)}. Seen in {examples(names, 1)}."
    yield (
        f"{flag('recipe', 'raw')} or {flag('recipe', 'weights')} converts the tensors as they are "
        "stored."
    )


def _unmatched_remedy(problems: Problems) -> str:
    remedy = (
        f"Pass {flag('unmatched', 'keep')} or {flag('unmatched', 'drop')}, {flag('exclude')} them, "
        f"or map them in a recipe file that extends this one. {DRAFT}"
    )
    options = dict.fromkeys(entry.remedy for entry in problems.unmatched if entry.remedy)
    rules = [entry.suggestion for entry in problems.unmatched if entry.suggestion]
    if rules:
        lines = "\n".join(rules[:_MOST_RULES]).splitlines()
        remedy += (
            f" {'Rules' if len(rules) > 1 else 'A rule'} to start from:{listing(lines, len(lines))}"
        )
    if len(rules) > _MOST_RULES:
        remedy += "\n`lightconv draft SOURCE` prints a rule for every tensor."
    return "\n".join([*options, remedy])


def _misfit(misfit: Mismatch, layer_names: Mapping[str, str]) -> Entry:
    """Every tensor that is involved, with its shape, and with its dtype if those differ."""
    first, *others = misfit.tensors
    shows_dtypes = any(tensor.dtype != first.dtype for tensor in others)
    forms = [
        f"{tensor.dtype.name} {list(tensor.shape)}" if shows_dtypes else str(list(tensor.shape))
        for tensor in misfit.tensors
    ]
    remark = f" {forms[0]}"
    for tensor, form in zip(others, forms[1:], strict=True):
        also = f" = {layer_names[tensor.name]}" if tensor.name in layer_names else ""
        remark += f", with {tensor.name}{also} {form}"
    return Entry(first.name, f"{remark}  ({misfit.problem})", layer_names.get(first.name, ""))


def _collision(target: str, sources: Sequence[str]) -> Entry:
    reserved = " (reserved by safetensors)" if target == RESERVED_NAME else ""
    names = sorted(sources, key=natural_key)
    if len(names) > _MOST_UNFOLDED_SHARERS and len(set(names)) == len(names):
        names = fold(names)
    shown = ", ".join(names[:_MOST_SHARERS])
    if len(names) > _MOST_SHARERS:
        shown += f" and {count(len(names) - _MOST_SHARERS, 'other')}"
    return Entry(target, f"{reserved}  <- {shown}")
