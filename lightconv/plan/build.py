"""From a catalog and a recipe to a plan, in which every source is written or knowingly dropped."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod

from lightconv.core import limits
from lightconv.core.catalog import Catalog
from lightconv.core.dtypes import BY_NAME, DType
from lightconv.core.layout import Layout
from lightconv.core.tensor import Tensor, repeated, whole
from lightconv.core.text import count, examples, listing, quote
from lightconv.errors import PlanError, SourceError
from lightconv.families import library
from lightconv.families.recognition import recognise
from lightconv.plan import application, resemblance, training_state
from lightconv.plan.ema import Shadows
from lightconv.plan.filters import Filter
from lightconv.plan.model import Output, Plan, Settings
from lightconv.plan.problems import Problems
from lightconv.recipes import options
from lightconv.recipes.advice import IdleRule
from lightconv.recipes.model import (
    Constant,
    Decision,
    Drop,
    Misfit,
    Recipe,
    Refuse,
    Unmatched,
    Write,
)
from lightconv.recipes.pattern import Invalid

_RESERVED_NAME = "__metadata__"
_NO_FAMILY = (
    "No model family fits, so tensors are written as stored (--recipe raw). Try "
    "--recipe weights to drop training state, or --recipe torch for PyTorch's layouts."
)


def build(catalog: Catalog, recipe: Recipe | None, settings: Settings) -> Plan:
    """With no recipe, take the family that fits, or else `raw`."""
    notices = list(catalog.notices)
    if catalog.lacks_weights:
        if recipe is None or recipe.drops_training_state:
            raise SourceError(f"{catalog.lacks_weights} --recipe raw converts just its constants.")
        notices.append(catalog.lacks_weights)
    if recipe is None:
        recipe = library.builtin(_fitting_family(catalog) or "raw")
        if recipe.keeps_unmatched:
            notices.append(" ".join([_NO_FAMILY, *resemblance.near_families(catalog)]))
    return _Builder(catalog, recipe, settings, notices).build()


def _fitting_family(catalog: Catalog) -> str | None:
    families = recognise(catalog.tensors)
    if len(families) > 1:
        raise PlanError(
            f"{catalog.label} fits several families: {', '.join(families)}. Choose one with "
            "--recipe, and leave the rest out with --exclude or --unmatched drop."
        )
    return families[0] if families else None


class _Builder:
    def __init__(
        self, catalog: Catalog, recipe: Recipe, settings: Settings, notices: list[str]
    ) -> None:
        self._catalog, self._recipe, self._settings = catalog, recipe, settings
        self._plan = Plan(recipe, options.resolve(recipe, settings.options), [], {}, notices)
        self._cast = BY_NAME[settings.dtype] if settings.dtype else None
        self._shadows = Shadows(catalog.tensors, catalog.label, settings.ema, catalog.object_graph)
        self._problems = Problems()

    def build(self) -> Plan:
        plan, problems, settings = self._plan, self._problems, self._settings
        tensors, selection = self._shadows.tensors, Filter(settings.include, settings.exclude)
        needs_state = self._recipe.drops_training_state or settings.ema
        state = training_state.find(tensors, self._catalog.object_graph) if needs_state else {}
        candidates = self._drop_before_rules(state, selection)
        verdict = application.apply(
            self._recipe, plan.options, candidates, selection, self._catalog.object_graph
        )
        selected, matched = [], False
        for name, decision in verdict.decisions:
            self._follow(name, candidates[name], decision)
            selected.append(name)
            matched |= not isinstance(decision, Drop | Unmatched)
        written = dict.fromkeys(source for output in plan.outputs for source in output.sources)
        self._add_constants(verdict.constants)
        self._find_collisions()
        problems.missing = list(verdict.missing)
        problems.unaveraged = self._shadows.unaveraged_weights(written, state)

        hints = [*selection.notices(tensors, verdict.waived), *verdict.notices]
        if problems or not written:
            explanation = self._explain(selected, matched, verdict.idle_rules)
            raise PlanError("\n".join([explanation, *hints]))
        plan.notices.extend(self._shadows.notices(written))
        plan.notices.extend(rule.message for rule in verdict.idle_rules)
        plan.notices.extend(hints)
        return plan

    def _drop_before_rules(self, state: dict[str, str], selection: Filter) -> dict[str, Tensor]:
        """Returns what the rules may look at, which includes what a filter leaves unwritten."""
        dropped, candidates = self._plan.dropped, {}
        dropped.update(self._catalog.skipped)
        dropped.update(dict.fromkeys(self._shadows.replaced, "replaced by its EMA shadow"))
        for name, tensor in self._shadows.tensors.items():
            reason = None if tensor.dtype.is_numeric else f"{tensor.dtype.name}, not a number"
            if self._recipe.drops_training_state and not reason:
                reason = "operation constant" if tensor.is_operand else state.get(name)
            if not reason:
                candidates[name] = tensor
            if reason := reason or selection.rejection(name):
                dropped[tensor.name] = reason
        return candidates

    def _follow(self, name: str, tensor: Tensor, decision: Decision) -> None:
        if isinstance(decision, list):
            for write in decision:
                self._write(tensor, write)
        elif isinstance(decision, Drop):
            self._plan.dropped[tensor.name] = decision.reason
        elif isinstance(decision, Refuse):
            self._problems.refused[decision.reason].append(tensor.name)
        elif isinstance(decision, Misfit):
            self._misfit(tensor, decision.problem)
        elif self._settings.unmatched == "keep":
            self._write(tensor, Write(name))
        elif self._settings.unmatched == "drop":
            self._plan.dropped[tensor.name] = "unmatched"
        else:
            self._problems.unmatched[tensor.name] = decision

    def _write(self, tensor: Tensor, write: Write) -> None:
        layout, dtype = tensor.layout, self._output_dtype(tensor.dtype)
        try:
            for operation in write.operations:
                layout = operation.apply(layout)
                limits.RANK.check(len(layout.shape), write.where)
        except Invalid as problem:
            self._misfit(tensor, f"{write.where}: {problem}")
        if dtype.code is None:
            self._problems.unwritable.append(f"{tensor.name}  ({dtype.name})")
        self._plan.outputs.append(Output(write.target, tensor, layout, dtype))

    def _misfit(self, tensor: Tensor, problem: str) -> None:
        self._problems.misfits.append(f"{tensor.name} {list(tensor.shape)}  ({problem})")

    def _output_dtype(self, stored: DType) -> DType:
        return self._cast if self._cast and stored.is_float else stored.widened

    def _add_constants(self, constants: Sequence[Constant]) -> None:
        for target, element, dtype, shape in constants:
            tensor = Tensor(
                target, dtype, shape, whole(shape, partial(repeated, element, prod(shape)))
            )
            self._plan.outputs.append(
                Output(target, tensor, Layout(shape), self._output_dtype(dtype), is_constant=True)
            )
        if constants:
            self._plan.notices.append(
                f"Added {count(len(constants), 'constant')} that the target needs and the source "
                f"does not have: {examples([constant.target for constant in constants], 2)}."
            )

    def _find_collisions(self) -> None:
        uses = Counter(output.name for output in self._plan.outputs)
        sharers: dict[str, list[str]] = defaultdict(list)
        for output in self._plan.outputs:
            if uses[output.name] > 1 or output.name == _RESERVED_NAME:
                sharers[output.name] += output.sources or ["a constant"]
        self._problems.collisions = [
            f"{target}{' (reserved by safetensors)' * (target == _RESERVED_NAME)}"
            f"  <- {', '.join(sources)}"
            for target, sources in sharers.items()
        ]

    def _explain(self, selected: list[str], matched: bool, idle_rules: Sequence[IdleRule]) -> str:
        """Why the plan fails. Rules that matched nothing are the likely cause, so they lead."""
        label, problems = self._catalog.label, self._problems
        lacks_tensors = problems.missing or problems.unmatched
        if self._shadows.are_alone and not self._settings.ema and lacks_tensors:
            return f"{label} holds only the EMA shadows of its weights. Pass --ema to convert them."
        causes = [rule.message for rule in idle_rules]
        stranded = {key for rule in idle_rules for key in rule.stranded}
        heading = f"{label} does not fit the recipe {quote(self._recipe.name)}."
        reasons = Counter(self._plan.dropped.values())
        if not selected or not (problems or "unmatched" in reasons):
            is_numeric = any(tensor.dtype.is_numeric for tensor in self._catalog.tensors.values())
            why = "no tensor is left to write" if is_numeric else "it holds no numeric tensor"
            dropped = [f"{number:,} dropped: {reason}" for reason, number in reasons.items()]
            heading = f"{label}: {why}. Check the source and any filters.{listing(dropped)}"
            return "\n".join([heading, *causes])
        if stranded:
            # What follows from a known slip would bury it, and its missing names are misspelt.
            others = {key: why for key, why in problems.unmatched.items() if key not in stranded}
            problems = replace(problems, unmatched=others, missing=[])
        elif not matched:
            heading = self._explain_no_match(selected)
            if problems.missing:  # A family's whole model is missing, which need not be listed.
                problems = Problems()
        return "\n".join([heading, *causes, *problems.paragraphs()])

    def _explain_no_match(self, selected: list[str]) -> str:
        catalog, recipe = self._catalog, self._recipe
        opening = (
            f"no tensor of {catalog.label} matched the recipe {quote(recipe.name)}. "
            f"Its names are like {examples(selected)}"
        )
        fitting = recognise(catalog.tensors)
        others = [name for name in fitting if name not in recipe.ancestors]
        advice = f"--recipe {others[0]} fits it" if others else "`lightconv inspect` lists them"
        sentences = [f"{opening}; {advice}."]
        if not recipe.rules and "torch" not in recipe.ancestors:
            sentences.append(
                'The recipe has no rules. Add some, or `keep_unmatched = true`, or extend "torch".'
            )
        elif not fitting and (near := resemblance.near_families(catalog)):
            sentences += near
        elif layout := resemblance.other_layout(catalog, recipe):
            sentences.append(layout)
        return "\n".join(sentences)
