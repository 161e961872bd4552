"""The heads that ELECTRA's fine-tuning script puts under `task_specific/TASK/`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lightconv.core.expression import Expr, Unfit, combine, concat, cut, fill, permute, reshape
from lightconv.core.spelling import flag, option
from lightconv.core.text import examples
from lightconv.recipes.mapper import Decision, Misfit, Missing, Output, Weights

KEPT_HEAD = "task_specific."
"""What the names of a head begin with, if transformers has no class for it."""

SEQUENCE_TASKS = ("cola", "mnli", "mrpc", "qnli", "qqp", "rte", "sst", "sts")
"""The script's own tasks that label a whole sequence."""

_LAYER = re.compile(r"(?P<task>.*task_specific/(?P<name>[^/]+)/)(?P<layer>\w+)/(?:kernel|bias)")
_TAGGING_TASKS = ("/chunk/",)
_ORIGIN = "electra: fine-tuned head"


def task_of(key: str) -> str | None:
    """The name of the task whose head this tensor belongs to, if it belongs to one."""
    found = _LAYER.fullmatch(key)
    return found["name"] if found else None


@dataclass(frozen=True)
class _Linear:
    """A dense layer in PyTorch's layout."""

    weight: Expr
    bias: Expr

    def outputs(self, name: str) -> list[Output]:
        return [
            Output(f"{name}.weight", self.weight, _ORIGIN),
            Output(f"{name}.bias", self.bias, _ORIGIN),
        ]


class Heads:
    """Converts the head of one task."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights

    def map(self, left: Sequence[str]) -> Iterator[Decision]:
        tasks: dict[str, dict[str, str]] = defaultdict(dict)
        for found in filter(None, map(_LAYER.fullmatch, left)):
            tasks[found["task"]][found[0]] = found["layer"]
        keys = tuple(key for layers in tasks.values() for key in layers)
        if len(tasks) > 1:
            yield Misfit(
                keys,
                f"a model has one head, and there are several tasks: {examples(list(tasks))}. "
                f"Leave the others out with {flag('exclude', 'task_specific/TASK/*')}",
            )
            return
        for task, layers in tasks.items():
            try:
                yield from self._convert(task, sorted(set(layers.values())), keys)
            except Unfit as problem:
                yield Misfit(keys, str(problem))

    def _convert(self, task: str, layers: Sequence[str], keys: Sequence[str]) -> Sequence[Decision]:
        needed = [f"{task}{layer}/{leaf}" for layer in layers for leaf in ("kernel", "bias")]
        if absent := [key for key in needed if key not in keys]:
            return [Missing(key) for key in absent]
        linears = {layer: self._linear(task + layer) for layer in layers}
        if layers != ["dense"]:
            return _question_answering(linears)
        architecture = "".join(self._weights.options.get("architecture", ()))
        if architecture.endswith("ForTokenClassification"):
            return linears["dense"].outputs("classifier")
        if not architecture and task.endswith(_TAGGING_TASKS):
            return linears["dense"].outputs("classifier")
        return _sequence_classifier(linears["dense"])

    def _linear(self, scope: str) -> _Linear:
        weight = permute(self._weights.value(f"{scope}/kernel"), (1, 0))
        return _Linear(weight, reshape(self._weights.value(f"{scope}/bias"), weight.shape[:1]))


def _question_answering(linears: Mapping[str, _Linear]) -> list[Output]:
    """transformers predicts start and end apart. Every other layer keeps its own name."""
    others = dict(linears)
    outputs = []
    predicts_apart = "qa_hidden" not in linears and {"dense", "dense_1"} <= linears.keys()
    if predicts_apart:
        start, end = others.pop("dense"), others.pop("dense_1")
        if start.bias.shape != (1,):
            raise Unfit("this is none of the heads of ELECTRA's fine-tuning script")
        both = _Linear(concat([start.weight, end.weight], 0), concat([start.bias, end.bias], 0))
        outputs += both.outputs("qa_outputs")
    for layer, linear in others.items():
        outputs += linear.outputs(KEPT_HEAD + layer)
    return outputs


def _sequence_classifier(linear: _Linear) -> list[Output]:
    """Express one linear layer as transformers' head, which is `out_proj(gelu(dense(x)))`.

    For every y, gelu(y) - gelu(-y) = y. So `dense` computes the logits and their negatives, and
    `out_proj` subtracts the second from the first. The rest of both is zero.
    """
    labels, width = linear.weight.shape
    if 2 * labels > width:
        raise Unfit(
            f"transformers' sequence classifier can hold {width // 2} labels of such a head, not "
            f"{labels}. Choose the class for tokens with {option(architecture='...')}, and read "
            "its logits at the first token"
        )
    dtype = linear.weight.dtype
    dense = _Linear(
        _with_negative(linear.weight, axis=0, size=width),
        _with_negative(linear.bias, axis=0, size=width),
    )
    # Rows of a one and `labels` zeros, read again in rows of `labels`, move the one along.
    rows = concat([fill(1, dtype, (labels, 1)), fill(0, dtype, (labels, labels))], 1)
    identity = reshape(cut(reshape(rows, (rows.size,)), 0, 0, labels * labels), (labels, labels))
    difference = _Linear(_with_negative(identity, axis=1, size=width), fill(0, dtype, (labels,)))
    return dense.outputs("classifier.dense") + difference.outputs("classifier.out_proj")


def _with_negative(values: Expr, *, axis: int, size: int) -> Expr:
    """The values, their negatives, and zeros up to `size`, along an axis."""
    padding = list(values.shape)
    padding[axis] = size - 2 * values.shape[axis]
    return concat([values, combine("multiply", values, -1), fill(0, values.dtype, padding)], axis)


mapper = Heads
