"""A whole draft: the recipe's text, and the account of what it pairs and what it leaves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lightconv.core import limits
from lightconv.core.folding import fold as fold_names
from lightconv.core.spelling import flag
from lightconv.core.text import count
from lightconv.drafting import text
from lightconv.drafting.folding import fold
from lightconv.drafting.layers import Weight
from lightconv.drafting.mapping import ModelMapping, map_models
from lightconv.drafting.rules import RuleBook
from lightconv.drafting.sides import SourceSide, TargetSide
from lightconv.drafting.skeleton import sketch
from lightconv.drafting.supply import Port, Supply
from lightconv.errors import LimitError, PlanError

_UNPAIRED = "no tensor of the model takes it"
_ON_DOUBT = "Check each rule that has a `doubt`, and then delete that line."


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
    spellings: Sequence[SourceSide], target: TargetSide, *, preface: Sequence[str]
) -> Draft:
    """Draft a recipe that fills `target`. Raises PlanError if it is another network."""
    source, mapping = _best_mapping(spellings, target)
    if mapping.is_unrelated:
        raise PlanError(
            f"the source and the model are not the same network: {_describe_overlap(mapping)}. "
            "Check the model's size and variant, or pick a part of the source with "
            f"{flag('include')}."
        )
    by_name = {weight.name: weight for weight in target.weights}
    ports = [_completed(port, target, by_name) for port in mapping.ports]
    written = {supply.target for port in ports for supply in port.supplies}
    unfilled = [weight.name for weight in target.weights if weight not in written]

    notices = []
    if not mapping.is_same_network:
        notices.append(
            f"These may not be the same network: {_describe_overlap(mapping)}. No pair is sure."
        )
    return _write(ports, source, unfilled, [*preface, *notices], notices)


def draft_alone(source: SourceSide, *, preface: Sequence[str]) -> Draft:
    """Draft a skeleton, which has a rule for each series of layers and names to replace."""
    advice = "Replace each `to` by the name in your model, or draft again with --like."
    draft = _write(sketch(source.model), source, [], [*preface, advice], [])
    return replace(draft, pairs=[replace(pair, sure=False) for pair in draft.pairs])


def _best_mapping(
    spellings: Sequence[SourceSide], target: TargetSide
) -> tuple[SourceSide, ModelMapping]:
    """Use the first spelling of the source's names, unless another says more.

    A key such as `attention/query_dense` can tell what the layer name `dense_7` does not.
    """
    first, *others = spellings
    missed = target.model.words - first.model.words
    promising = [first, *(other for other in others if other.model.words & missed)]
    mappings = [(source, map_models(source.model, target.model)) for source in promising]
    return max(mappings, key=lambda found: found[1].merit)


def _describe_overlap(mapping: ModelMapping) -> str:
    overlap = mapping.overlap
    return (
        f"the source has {count(overlap.sources, 'kernel')} and the model {overlap.targets:,}, "
        f"and {overlap.paired:,} of them fit"
    )


def _completed(port: Port, target: TargetSide, by_name: dict[str, Weight]) -> Port:
    """Add the further names of tied weights, and a batch norm's counter."""
    supplies = list(port.supplies)
    for supply in port.supplies:
        name = supply.target.name
        supplies += [replace(supply, target=twin) for twin in target.twins.get(name, ())]
        if supply.target.leaf == "running_mean":
            counter = by_name.get(name.removesuffix("running_mean") + "num_batches_tracked")
            supplies += [Supply(counter)] if counter else []
    return replace(port, supplies=supplies)


def _doubted(port: Port, source: SourceSide) -> Port:
    """Mark each supply that answers what `torch` would ask, unless it is in doubt already."""
    supplies = []
    for supply in port.supplies:
        reasons = [supply.doubt, *map(source.doubts.get, supply.sources)]
        supplies.append(replace(supply, doubt=next(filter(None, reasons), None)))
    return replace(port, supplies=supplies)


def _write(
    ports: Sequence[Port],
    source: SourceSide,
    unfilled: list[str],
    preface: list[str],
    notices: list[str],
) -> Draft:
    ports = [_doubted(port, source) for port in ports]
    used = {weight for port in ports for supply in port.supplies for weight in supply.sources}
    unused = [weight for weight in source.keys if weight not in used]
    book = RuleBook()
    for port in ports:
        book.add_port(port)
    book.add_drop(unused, _UNPAIRED)
    rules = fold(book.rules, [weight.name for weight in source.keys])

    doubtful = sum("doubt" in rule.body for rule in rules)
    recipe = text.render(
        preface=[*preface, _ON_DOUBT] if doubtful else preface,
        parent="torch" if source.needs_torch else "weights",
        layers=book.layers,
        rules=rules,
        unfilled=fold_names(unfilled),
    )
    if len(recipe) > limits.RECIPE_SIZE.most:
        raise LimitError(
            f"the draft would have {len(recipe):,} bytes, past the limit of "
            f"{limits.RECIPE_SIZE.most:,} for a recipe. Draft one part at a time, with "
            f"{flag('include')}."
        )
    pairs = [
        Pairing(
            target=supply.target.name,
            sources=tuple(source.keys[weight] for weight in supply.sources),
            sure=not (port.doubt or supply.doubt),
        )
        for port in ports
        for supply in port.supplies
    ]
    return Draft(
        recipe=recipe,
        pairs=pairs,
        unpaired_sources=[source.keys[weight] for weight in unused],
        unpaired_targets=unfilled,
        rules=len(rules),
        doubtful_rules=doubtful,
        notices=notices,
    )
