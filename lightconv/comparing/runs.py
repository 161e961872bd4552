"""Finding inputs on which both networks run, and the layout in which the module takes them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import torch
from torch import Tensor, nn

from lightconv.comparing.differences import Allowance
from lightconv.comparing.recording import StandIns, recorded
from lightconv.comparing.samples import Inputs, Samples
from lightconv.comparing.source import SourceNetwork
from lightconv.comparing.survey import Survey, surveyed
from lightconv.comparing.tape import Tape
from lightconv.comparing.windows import gather_padding
from lightconv.comparing.wording import failure_text
from lightconv.core.spelling import flag
from lightconv.errors import UsageError

_MOST_STAND_INS = 8


def best_survey(
    network: SourceNetwork, module: nn.Module, values: Sequence[Tensor] | None, allowance: Allowance
) -> Survey:
    """That of the layout with which the module comes closest. Without `values`, they are seeded.

    Raises UsageError if the source does not run, or the module does not get as far as a layer.
    """
    samples = Samples(network.attempt, network.label)
    survey_of = partial(surveyed, allowance=allowance, orders=network.output_orders)
    tried: list[tuple[Survey, Inputs]] = []
    for inputs, source in _source_runs(network, samples, values):
        for arguments in samples.for_module(inputs, values):
            survey = survey_of(_tape_of(module, arguments, {}), source)
            if survey.agrees_at_both_ends:
                return survey
            tried.append((survey, arguments))
    survey, arguments = max(tried, key=lambda one: one[0].score)
    if survey.module.failure and not survey.gaps:
        shapes = ", ".join(str(list(value.shape)) for value in inputs.values())
        raise UsageError(
            f"the module does not run on the source's inputs ({shapes}), with their channels first "
            f"or last: {failure_text(survey.module.failure)}. Give it a forward() that takes them, "
            f"or name the layers whose outputs it takes with {flag('inputs')}."
        )

    # A wrong shape makes the module raise, which must not hide the layers after that.
    stand_ins: StandIns = {}
    while survey.module.failure and len(stand_ins) < _MOST_STAND_INS:
        further = survey.first_misshapen()
        if further.keys() <= stand_ins.keys():
            break
        stand_ins = {**stand_ins, **further}
        tape = _tape_of(module, arguments, stand_ins)
        survey = replace(survey_of(tape, survey.source), has_stand_ins=True)
    return survey


def float_like(module: nn.Module) -> Tensor:
    """A tensor of the type and on the device that the module computes with."""
    tensors = chain(module.parameters(), module.buffers())
    return next((tensor for tensor in tensors if tensor.is_floating_point()), torch.zeros(()))


def _source_runs(
    network: SourceNetwork, samples: Samples, values: Sequence[Tensor] | None
) -> Iterator[tuple[Inputs, Tape]]:
    """Each layout of the user's values that it runs on, or else the first seeded inputs."""
    problems: dict[int, str] = {}  # By how far the run got.
    has_run = False
    for inputs in samples.seeded() if values is None else samples.fitted(values):
        tape = network.tape(inputs)
        if tape.failure:
            problems.setdefault(len(tape.ops), failure_text(tape.failure))
        elif any(result.isnan().any() for result in tape.known_results().values()):
            problems[len(tape.ops)] = "it gives NaN"
        else:
            has_run = True
            gather_padding(tape.ops)
            yield inputs, tape
            if values is None:
                return
    if not has_run:
        raise UsageError(
            f"{network.label} does not run on {'made-up' if values is None else 'these'} inputs: "
            f"{problems[max(problems)]}. Give values that it was made for with {flag('inputs')}."
        )


def _tape_of(module: nn.Module, inputs: Inputs, stand_ins: StandIns) -> Tape:
    like = float_like(module)
    own = {
        name: value.to(like if value.is_floating_point() else like.device, copy=True)
        for name, value in inputs.items()
    }
    tape = recorded(
        module, own, lambda _: module(*own.values()), partial(_owner, module), stand_ins
    )
    gather_padding(tape.ops)
    return tape


def _owner(root: nn.Module, key: str) -> str:
    """The module that computes with a weight. One of the root's own goes by its key."""
    name = key.rpartition(".")[0].partition(".parametrizations.")[0]
    outer = name.rpartition(".")[0]
    is_only_held = isinstance(root.get_submodule(outer), nn.MultiheadAttention)
    return (outer if is_only_held else name) or key
