"""A whole draft: the recipe's text, and the account of what it pairs and what it leaves."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from lightconv.core import limits
from lightconv.core.dtypes import BY_NAME
from lightconv.core.expression import fill
from lightconv.core.folding import fold as fold_names
from lightconv.core.names import join
from lightconv.core.spelling import flag
from lightconv.core.text import count, examples, printable
from lightconv.drafting.biases import IDENTITY_SCALE
from lightconv.drafting.fitting import Assignment
from lightconv.drafting.mapping import ModelMapping, Transfer, map_models
from lightconv.drafting.modules import MEAN, Item, Listing, group, keys_of
from lightconv.drafting.operations import Body
from lightconv.drafting.rules import Rule, RuleBook
from lightconv.drafting.series import Folded, fold
from lightconv.drafting.source import ANSWERS, Source
from lightconv.errors import LimitError, PlanError
from lightconv.families import library
from lightconv.plan.problems import RESERVED_NAME
from lightconv.plan.target import Target
from lightconv.recipes.quoting import toml_string
from lightconv.torch.model import Left

_COUNTER = "num_batches_tracked"
_BUFFERS = (_COUNTER, "_ids", "_index")
"""How the names end of the integers that PyTorch's modules keep beside their weights."""
_ON_DOUBT = "Check each rule that has a `doubt`, and then delete that line."
_WIDTH = 100
_LONGEST_COMMENT = 500


@dataclass(frozen=True)
class Pairing:
    """A target that a draft writes."""

    target: str
    sources: tuple[str, ...]
    """Stored names. Empty for a constant."""
    sure: bool
    """Whether the evidence leaves no other reading."""


@dataclass(frozen=True)
class Draft:
    """A recipe that was worked out from two models, and how far it can be trusted."""

    recipe: str
    """The TOML text."""
    pairs: list[Pairing]
    unpaired_sources: list[str]
    """The stored names of the weights that no target takes. The recipe drops them."""
    unpaired_targets: list[str]
    rules: int
    """How many `[[rule]]` tables the recipe has."""
    doubtful_rules: int
    notices: list[str]


def draft_like(
    source: Source, target: Target, *, is_safetensors: bool, preface: list[str]
) -> Draft:
    """Draft a recipe that fills `target`. Raises PlanError if it is another network."""
    tied = {first: others for first, *others in target.tied}
    repeated = {name for others in tied.values() for name in others}
    learnt = [
        Item.of_model(name, shape)
        for name, shape in target.shapes.items()
        if all(shape) and not name.endswith(_BUFFERS) and name not in repeated
    ]
    is_sorted = is_safetensors or list(target.shapes) == sorted(target.shapes)
    model = group(learnt, Listing.ARBITRARY if is_sorted else Listing.DEFINITION)
    if is_safetensors:
        # What loads such a file refuses the second name of a tied weight.
        shapes = {name: shape for name, shape in target.shapes.items() if name not in repeated}
        target, tied = replace(target, shapes=shapes), {}

    by_names, *others = source.state_dicts()
    missed = model.words - by_names.words
    promising = [by_names, *(other for other in others if other.words & missed)]
    mapping = max((map_models(ours, model) for ours in promising), key=lambda found: found.merit)
    if not mapping.is_related:
        raise PlanError(
            f"the source and the model are not the same network: {_overlap(mapping)}. Check the "
            f"model's size and variant, or pick a part of the source with {flag('include')}."
        )
    transfers = [_completed(transfer, target, tied) for transfer in mapping.transfers]
    written = {assignment.target for transfer in transfers for assignment in transfer.assignments}
    unfilled = [name for name in target.shapes if name not in written]
    notices = list(_notices(mapping))
    draft = _write(source, transfers, mapping.losses, unfilled, [*preface, *notices])
    return replace(draft, notices=notices)


def _overlap(mapping: ModelMapping) -> str:
    return (
        f"the source has {count(len(mapping.source.kernels), 'kernel')} and the model "
        f"{len(mapping.target.kernels):,}, and {mapping.paired_kernels:,} of them fit"
    )


def _notices(mapping: ModelMapping) -> Iterator[str]:
    if not mapping.is_same_network:
        yield f"These may not be the same network: {_overlap(mapping)}. No pair is sure."
    if mapping.without_bias:
        yield (
            f"The model needs biases in {examples(mapping.without_bias)}. The source has them, and "
            "no batch norm that directly follows can take them, so no mapping is right unless they "
            "are zero. Give these layers a bias, and draft again."
        )
    if mapping.identities:
        yield (
            f"The source lacks {count(len(mapping.identities), 'batch norm')} of the model, as "
            "when they were folded into the kernels. Each is filled so that in eval() it only adds "
            f"its layer's bias. Their weight is {IDENTITY_SCALE} and their variance its square, so "
            "that eps does not matter. Keep them in eval() if you train the model."
        )


def _completed(transfer: Transfer, target: Target, tied: Mapping[str, Sequence[str]]) -> Transfer:
    """Add the further names of tied weights, and a batch norm's counter."""
    assignments = list(transfer.assignments)
    for assignment in transfer.assignments:
        name = assignment.target
        assignments += [replace(assignment, target=other) for other in tied.get(name, ())]
        counter = name.removesuffix(MEAN) + _COUNTER
        if name.endswith(MEAN) and counter in target.shapes:
            zero = fill(0, BY_NAME["int64"], target.shapes[counter])
            assignments.append(Assignment(counter, zero))
    return replace(transfer, assignments=assignments)


def draft_alone(source: Source, *, preface: list[str]) -> Draft:
    """Draft a skeleton, which writes what `torch` would, with names to replace."""
    transfers = list(_by_torch(source))
    for separator in "./":
        names = [found.target for transfer in transfers for found in transfer.assignments]
        if RESERVED_NAME in names or len(set(names)) < len(names):
            transfers = list(_as_stored(source, separator))
    advice = "Replace each `to` by the name in your model, or draft again with --like."
    draft = _write(source, transfers, {}, [], [*preface, advice])
    return replace(draft, pairs=[replace(pair, sure=False) for pair in draft.pairs])


def _by_torch(source: Source) -> Iterator[Transfer]:
    for layer, outcomes in groupby(source.outcomes, lambda found: found[0]):
        assignments = []
        for _, outcome in outcomes:
            if isinstance(outcome, Left):
                name, value = outcome.weight.name, outcome.weight.value
            else:
                name, value = join(layer.name, outcome.leaf), outcome.value
            doubt = next(map(source.undecided.get, keys_of(value)), None)
            assignments.append(Assignment(name.replace("/", "."), value, doubt))
        # Tensors without a scope are no layer.
        for found in [assignments] if layer.name else [[each] for each in assignments]:
            largest = max(found, key=lambda assignment: assignment.value.size)
            yield Transfer(found, note=f"{largest.target} is {list(largest.value.shape)}.")


def _as_stored(source: Source, separator: str) -> Iterator[Transfer]:
    """For a source whose names would collide as PyTorch's."""
    for key in source.stored_names:
        name, value = source.names[key].replace("/", separator), source.value(key)
        target = f"{name}.value" if name == RESERVED_NAME else name
        doubt = "it is left as stored, since names would collide" if len(value.shape) > 1 else None
        yield Transfer([Assignment(target, value, doubt)])


def _write(
    source: Source,
    transfers: Sequence[Transfer],
    losses: Mapping[str, str],
    unfilled: list[str],
    preface: list[str],
) -> Draft:
    book = RuleBook(source, transfers)
    drop = {"drop": "no tensor of the model takes it"}
    drops = [
        Rule(source.names[key], drop | ({"doubt": losses[key]} if key in losses else {}))
        for key in book.unused
    ]
    rules = fold([*book.rules, *drops], book.names)
    doubtful = sum("doubt" in rule.body for rule in rules)
    defaults = {name: ANSWERS[name] for name in book.options} | source.given
    recipe = _text([*preface, _ON_DOUBT] if doubtful else preface, defaults, book, rules, unfilled)
    if len(recipe) > limits.RECIPE_SIZE.most:
        raise LimitError(
            f"the draft would have {len(recipe):,} bytes, past the limit of "
            f"{limits.RECIPE_SIZE.most:,} for a recipe. Draft one part at a time, with "
            f"{flag('include')}."
        )
    pairs = [
        Pairing(
            target=assignment.target,
            sources=tuple(source.stored_names[key] for key in assignment.keys),
            sure=not book.doubts(assignment),
        )
        for transfer in transfers
        for assignment in transfer.assignments
    ]
    return Draft(
        recipe=recipe,
        pairs=pairs,
        unpaired_sources=[source.stored_names[key] for key in book.unused],
        unpaired_targets=unfilled,
        rules=len(rules),
        doubtful_rules=doubtful,
        notices=[],
    )


def _text(
    preface: list[str],
    defaults: Mapping[str, str],
    book: RuleBook,
    rules: list[Folded],
    unfilled: list[str],
) -> str:
    """A whole recipe file, in ASCII. `preface` and the `unfilled` targets become comments."""
    sections = [[*_comments(preface), _entry("format", 1), _entry("extends", "torch")]]
    for name, default in sorted(defaults.items()):
        option = library.builtin("torch").options[name]
        keys = {
            "help": option.help,
            "choices": list(option.choices),
            "many": option.many,
            "default": default,
        }
        sections.append([f"[options.{name}]", *(_entry(key, v) for key, v in keys.items() if v)])
    if book.layers:
        sections.append(["[layers]"])
        for name, definition in book.layers.items():
            sections[-1] += [f"{name} = [", *map(_layer_rule, definition), "]"]
    for rule in rules:
        needs_match = rule.match or rule.body.keys().isdisjoint({"fill", "use"})
        body = ({"match": rule.match} if needs_match else {}) | rule.body
        entries = [_entry(key, value) for key, value in body.items()]
        sections.append([*_comments([rule.note]), "[[rule]]", *entries])
    if unfilled:
        names = [f"#   {_plain(name)}" for name in fold_names(unfilled)]
        listed = [line for name in names for line in _short_lines(name)]
        sections.append(["# No source was found for these tensors of the model:", *listed])
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def _comments(paragraphs: Iterable[str]) -> list[str]:
    wrapper = textwrap.TextWrapper(
        _WIDTH, "# ", "# ", break_long_words=False, break_on_hyphens=False
    )
    wrapped = [line for paragraph in paragraphs for line in wrapper.wrap(_plain(paragraph))]
    return [part for line in wrapped for part in _short_lines(line)]


def _plain(text: str) -> str:
    return printable(text).encode("ascii", "backslashreplace").decode()


def _short_lines(comment: str) -> list[str]:
    """A line of comment as it is, unless a name in it is too long for a recipe's line."""
    starts = range(len("# "), len(comment), _LONGEST_COMMENT)
    return [f"# {comment[start : start + _LONGEST_COMMENT]}" for start in starts]


def _layer_rule(rule: Body) -> str:
    """An inline table may break its line only within an array."""
    line = f"  {_inline(rule)},"
    if len(line) <= _WIDTH:
        return line
    entries = [_entry(key, value, width=_WIDTH // 2) for key, value in rule.items()]
    return textwrap.indent(f"{{ {', '.join(entries)} }},", "  ")


def _entry(key: str, value: Any, width: int = _WIDTH) -> str:
    line = f"{key} = {_inline(value)}"
    if isinstance(value, list) and len(line) > width:
        return "\n".join([f"{key} = [", *(f"  {_inline(item)}," for item in value), "]"])
    return line


def _inline(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{key} = {_inline(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    if isinstance(value, bool):
        return str(value).lower()
    return toml_string(value) if isinstance(value, str) else repr(value)
