"""From a source and a module to their `Comparison`: which inputs to use, and what the runs mean."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import torch
from torch import Tensor, nn

from lightconv.comparing import weights
from lightconv.comparing.diagnosis import Diagnosis
from lightconv.comparing.differences import Allowance, is_rounding, jittered
from lightconv.comparing.recording import recorded
from lightconv.comparing.result import ComparedLayer, Comparison, Divergence
from lightconv.comparing.samples import Inputs, Samples
from lightconv.comparing.source import SourceNetwork
from lightconv.comparing.survey import Survey, surveyed
from lightconv.comparing.tape import Tape, ancestors, evaluate
from lightconv.comparing.windows import gather_padding
from lightconv.core.spelling import flag
from lightconv.core.text import count, examples, listing, printable, quote
from lightconv.errors import UsageError
from lightconv.porting.plan import by_reason

_RTOL = 2e-5
"""For one layer in float32, whose rounding is mostly under a tenth of this."""
_STEPS_OF_ROUNDING = 8
_END_TO_END = 10
"""How much more the outputs may differ by default, when each network runs by itself."""


def compared_with_network(
    network: SourceNetwork,
    module: nn.Module,
    label: str,
    values: Sequence[Tensor] | None,
    *,
    atol: float | None,
    rtol: float | None,
) -> Comparison:
    """Raises UsageError if either does not run on the inputs, which are seeded without `values`."""
    rounding = max(_RTOL, _STEPS_OF_ROUNDING * torch.finfo(_float_like(module).dtype).eps)
    allowance = Allowance(atol or 0, rounding if rtol is None else rtol)
    overall = Allowance(atol or 0, _END_TO_END * rounding if rtol is None else rtol)

    survey = _best_survey(network, module, label, values, allowance)
    harmless = survey.harmless()
    layers, divergences = survey.layers(), []
    if not set(survey.differing) <= set(harmless):
        diagnosis = Diagnosis(
            [pair for pair in survey.pairs.pairs if pair not in harmless], allowance
        )
        layers, divergences = diagnosis.layers, diagnosis.divergences

    largest, drifting = _end_to_end(survey, overall, explains=not divergences)
    divergences += _of_ends(survey, layers, drifting if not divergences else {})
    notices = list(_notices(network, survey, [pair.module.name for pair in harmless]))
    is_whole = len(survey.source.outputs) == len(_known_outputs(survey.source))
    return Comparison(
        source=label,
        agrees=False if divergences else (True if is_whole else None),
        largest=largest,
        first=next(iter(divergences), None),
        divergences=divergences,
        layers=layers,
        notices=notices,
    )


def compared_with_weights(
    tensors: Mapping[str, Tensor], module: nn.Module, label: str
) -> Comparison:
    """For a source that has no network: which values each side has and the other lacks."""
    ours = {name: one for name, one in module.state_dict().items() if _is_float_tensor(one)}
    theirs = {name: weights.fingerprint(tensor) for name, tensor in tensors.items()}
    known, held, strays = set(theirs.values()), set(), []
    for name, tensor in ours.items():
        # It may be several of the source's, as attention's projections are.
        parts = [tensor, *(tensor.chunk(3) if tensor.ndim else ())]
        found = known.intersection(map(weights.fingerprint, parts))
        held |= found
        if not found and weights.fingerprint(tensor).is_telling:
            strays.append(name)
    unheld = [name for name, found in theirs.items() if found not in held]
    notices = [
        f"{label} holds weights and no graph, so it cannot be run. A whole model, a SavedModel or "
        "a checkpoint with its .meta file can.",
        f"The module has the values of {len(theirs) - len(unheld):,} of its "
        f"{count(len(theirs), 'tensor')}, in layouts that were not checked.",
        *[f"It lacks those of {examples(unheld, 9)}."] * bool(unheld),
        *[f"Its own {examples(strays, 9)} are not in the source."] * bool(strays),
    ]
    return Comparison(source=label, agrees=None, largest=None, notices=notices)


def _is_float_tensor(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _float_like(module: nn.Module) -> Tensor:
    """A tensor of the type and on the device that the module computes with."""
    return next(
        filter(_is_float_tensor, chain(module.parameters(), module.buffers())), torch.zeros(())
    )


def _best_survey(
    network: SourceNetwork,
    module: nn.Module,
    label: str,
    values: Sequence[Tensor] | None,
    allowance: Allowance,
) -> Survey:
    """That of the layout of the inputs with which the module comes closest."""
    samples = Samples(network.attempt, label)
    surveys = []
    for inputs, source in _source_runs(network, samples, values, label):
        for arguments in samples.for_module(inputs):
            tape = _tape_of(module, arguments)
            surveys.append(surveyed(tape, source, allowance, network.output_orders))
            if not tape.failure and surveys[-1].do_outputs_agree:
                return surveys[-1]
    best = max(surveys, key=lambda survey: survey.score)
    if best.module.failure and not best.gaps:
        shapes = ", ".join(str(list(value.shape)) for value in inputs.values())
        raise UsageError(
            f"the module does not run on the source's inputs ({shapes}), with their channels first "
            f"or last: {_described(best.module.failure)}. Give it a forward() that takes them, or "
            f"name the layers that it takes with {flag('inputs')}."
        )
    return best


def _source_runs(
    network: SourceNetwork, samples: Samples, values: Sequence[Tensor] | None, label: str
) -> Iterator[tuple[Inputs, Tape]]:
    """Each layout of the user's values that it runs on, or else the first seeded inputs."""
    problem = ""
    has_run = False
    for inputs in samples.seeded() if values is None else samples.fitted(values):
        tape = network.tape(inputs)
        results = dict(zip(tape.outputs, tape.results, strict=True))
        if tape.failure:
            problem = _described(tape.failure)
        elif any(results[key].isnan().any() for key in _known_outputs(tape)) and values is None:
            problem = "it gives NaN"
        else:
            has_run = True
            gather_padding(tape.ops)
            yield inputs, tape
            if values is None:
                return
    if not has_run:
        kind = "made-up" if values is None else "these"
        raise UsageError(
            f"{label} does not run on {kind} inputs: {problem}. Give values that it was made for "
            f"with {flag('inputs')}."
        )


def _tape_of(module: nn.Module, inputs: Inputs) -> Tape:
    like = _float_like(module)
    inputs = {
        name: value.to(like if value.is_floating_point() else like.device).clone()
        for name, value in inputs.items()
    }

    def owner(key: str) -> str:
        """The module that has a weight. One that only holds it for another does not count."""
        name = key.rpartition(".")[0].partition(".parametrizations.")[0]
        outer, _, leaf = name.rpartition(".")
        is_held = leaf == "out_proj" and isinstance(
            module.get_submodule(outer), nn.MultiheadAttention
        )
        return (outer if is_held else name) or key

    tape = recorded(module, inputs, lambda _: module(*inputs.values()), owner)
    gather_padding(tape.ops)
    return tape


def _known_outputs(source: Tape) -> list[str]:
    """Those that depend on no layer without a twin."""
    return [
        key for key, slot in source.outputs.items() if all(op.function for op in ancestors([slot]))
    ]


def _end_to_end(
    survey: Survey, allowance: Allowance, *, explains: bool
) -> tuple[float | None, dict[str, float]]:
    """The largest difference of the plain runs, and the outputs for which rounding is no excuse."""
    module, source = survey.module, survey.source
    found = dict(zip(module.outputs, module.results, strict=True))
    expected = dict(zip(source.outputs, source.results, strict=True))
    known = _known_outputs(source)
    differences, drifting = [], {}
    for key, other in survey.outputs.items():
        if other not in known:
            continue
        gap = allowance.gap(found[key], expected[other])
        differences.append(gap.largest)
        if explains and not gap.agrees:
            (disturbed,) = evaluate([source.outputs[other]], disturb=jittered)
            if not is_rounding(found[key], gap, expected[other], disturbed):
                drifting[other] = gap.largest
    return max(differences, default=None), drifting


def _of_ends(
    survey: Survey, layers: Sequence[ComparedLayer], drifting: Mapping[str, float]
) -> Iterator[Divergence]:
    """What no pair shows."""

    def at_output(name: str, cause: str, difference: float = math.inf) -> Divergence:
        return Divergence(layer=name, module="", place="output", difference=difference, cause=cause)

    if survey.module.failure:
        if all(layer.agrees for layer in layers):
            after = f" after {quote(layers[-1].module)}" if layers else ""
            cause = f"The module raised{after}: {_described(survey.module.failure)}."
            yield at_output(next(iter(survey.source.outputs)), cause)
        return
    for name in survey.source.outputs:
        if name not in survey.outputs.values():
            yield at_output(
                name, f"The module does not return it. {flag('outputs')} chooses others."
            )
    for name, difference in drifting.items():
        cause = "Every layer is within the tolerance, and their differences add up to more."
        if layers:
            furthest = max(layers, key=lambda layer: layer.output_difference or 0)
            cause += f" The largest is at {quote(furthest.module)}."
        yield at_output(name, cause, difference)


def _notices(network: SourceNetwork, survey: Survey, harmless: Sequence[str]) -> Iterator[str]:
    if problems := network.attempt.traced.problems:
        causes = [problem for problem in problems if not problem.is_consequence] or problems
        yield (
            "These layers cannot be run, since `port` refuses them. At the next pair, the source "
            f"took the module's values:{listing(list(by_reason(causes)))}"
        )
    if survey.module.failure:
        failure = _described(survey.module.failure)
        yield f"The module raised, so no later layer was compared: {failure}."
    elif names := survey.pairs.only_in_source:
        yield f"No module was paired with the source's {examples(names)}."
    if names := survey.pairs.only_in_module:
        yield f"No layer of the source was paired with {examples(names)}."
    if harmless:
        names = list(dict.fromkeys(harmless))
        yield f"The values differ at {examples(names)}, and agree again after that on these inputs."


def _described(failure: Exception) -> str:
    return printable(f"{type(failure).__name__}: {failure}".partition("\n")[0].rstrip("."))
