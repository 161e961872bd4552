"""What the runs of a source and a module come to: their `Comparison`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn

from lightconv.comparing.diagnosis import Diagnosis
from lightconv.comparing.differences import Allowance, Gap, is_rounding, jittered
from lightconv.comparing.harmless import harmless_pairs
from lightconv.comparing.pairing import LayerPair
from lightconv.comparing.result import ComparedLayer, Comparison, Divergence
from lightconv.comparing.runs import best_survey, float_like
from lightconv.comparing.source import SourceNetwork
from lightconv.comparing.survey import Survey
from lightconv.comparing.tape import evaluate
from lightconv.comparing.wording import failure_text
from lightconv.core.spelling import flag, verb
from lightconv.core.text import examples, listing, quote
from lightconv.porting.plan import by_reason
from lightconv.porting.tracing import causes_among

_RTOL = 2e-5
"""For one layer in float32. Narrower types get a number of their own steps."""
_STEPS_OF_ROUNDING = 8
_END_TO_END = 10
"""How much more the outputs may differ by default, when each network runs by itself."""


def compared_with_network(
    network: SourceNetwork,
    module: nn.Module,
    values: Sequence[Tensor] | None,
    *,
    atol: float | None,
    rtol: float | None,
) -> Comparison:
    """Raises UsageError if either does not run on the inputs, which are seeded without `values`."""
    rounding = max(_RTOL, _STEPS_OF_ROUNDING * torch.finfo(float_like(module).dtype).eps)
    for_layers = Allowance(atol or 0, rounding if rtol is None else rtol)
    for_outputs = Allowance(atol or 0, _END_TO_END * rounding if rtol is None else rtol)

    survey = best_survey(network, module, values, for_layers)
    harmless = harmless_pairs(survey)
    layers, divergences = survey.layers(), []
    if any(pair not in harmless for pair in survey.differing):
        diagnosis = Diagnosis(survey.pairs.pairs, harmless, for_layers)
        layers, divergences = diagnosis.layers, diagnosis.divergences

    gaps = _end_to_end(survey, for_outputs)
    divergences += _missing_outputs(survey, layers)
    divergences = divergences or list(_drifting_outputs(survey, gaps, layers))
    is_whole = len(gaps) == len(survey.source.outputs)
    return Comparison(
        source=network.label,
        agrees=False if divergences else (True if is_whole else None),
        largest=max((gap.largest for gap in gaps.values()), default=None),
        first=divergences[0] if divergences else None,
        divergences=divergences,
        layers=layers,
        notices=list(_notices(network, survey, harmless)),
    )


def _end_to_end(survey: Survey, allowance: Allowance) -> dict[str, Gap]:
    """By the module's keys, those of the outputs when each network runs by itself."""
    expected = {} if survey.has_stand_ins else survey.source.known_results()
    return {
        key: allowance.gap(survey.module.results[key], expected[other])
        for key, other in survey.outputs.items()
        if other in expected
    }


def _missing_outputs(survey: Survey, layers: Sequence[ComparedLayer]) -> Iterator[Divergence]:
    if not survey.module.failure:
        cause = f"The module does not return it. {flag('outputs')} chooses others."
        missing = [key for key in survey.source.outputs if key not in survey.outputs.values()]
        yield from (_at_output(key, cause) for key in missing)
    elif all(layer.agrees for layer in layers):
        after = f" after {quote(layers[-1].module)}" if layers else ""
        cause = f"The module raised{after}: {failure_text(survey.module.failure)}."
        yield _at_output(next(iter(survey.source.outputs)), cause)


def _drifting_outputs(
    survey: Survey, gaps: dict[str, Gap], layers: Sequence[ComparedLayer]
) -> Iterator[Divergence]:
    """Those that differ though no pair does, and by more than the source's own rounding does."""
    cause = "Every layer is within the tolerance, and their differences add up to more."
    if layers:
        furthest = max(layers, key=lambda layer: layer.output_difference or 0)
        cause += f" The largest is at {quote(furthest.module)}."
    for key, gap in gaps.items():
        other, source = survey.outputs[key], survey.source
        if not gap.agrees:
            (disturbed,) = evaluate([source.outputs[other]], disturb=jittered)
            if not is_rounding(survey.module.results[key], gap, source.results[other], disturbed):
                yield _at_output(other, cause, gap.largest)


def _at_output(name: str, cause: str, difference: float = math.inf) -> Divergence:
    return Divergence(layer=name, module="", place="output", difference=difference, cause=cause)


def _notices(
    network: SourceNetwork, survey: Survey, harmless: Iterable[LayerPair]
) -> Iterator[str]:
    if problems := network.attempt.traced.problems:
        causes = causes_among(problems)
        yield (
            f"These layers were not run, since {verb('port')} refuses them. At the next pair, the "
            f"source took the module's values:{listing(list(by_reason(causes)))}"
        )
    if failure := survey.module.failure:
        yield f"The module raised, so no later layer was compared: {failure_text(failure)}."
    elif names := survey.pairs.only_in_source:
        yield f"No module was paired with the source's {examples(names)}."
    if names := survey.pairs.only_in_module:
        yield f"No layer of the source was paired with {examples(names)}."
    if names := list(dict.fromkeys(pair.module.name for pair in harmless)):
        yield f"The values differ at {examples(names)}, and agree again after that on these inputs."
