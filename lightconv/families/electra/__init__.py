"""ELECTRA: the heads that fine-tuning puts under `task_specific/TASK/`, and the folder."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lightconv.core.blob import Blob
from lightconv.core.expression import Expr, Unfit, combine, concat, cut, fill, permute, reshape
from lightconv.core.names import join
from lightconv.core.spelling import flag, option
from lightconv.core.text import examples, quote
from lightconv.errors import PlanError
from lightconv.families.pretrained.encoder import Encoder
from lightconv.families.pretrained.facts import Config, OriginalConfig, no_class_error
from lightconv.families.pretrained.language_model import usual_heads
from lightconv.families.pretrained.shapes import Shapes, linear
from lightconv.families.pretrained.shipped import read_json_object
from lightconv.recipes.mapper import Decision, Misfit, Missing, Output, Weights, single
from lightconv.torch.layouts import kernel_axes

_KEPT_HEAD = "task_specific."
"""What the names of a head begin with, if transformers has no class for it."""

_SEQUENCE_TASKS = ("cola", "mnli", "mrpc", "qnli", "qqp", "rte", "sst", "sts")
"""The script's own tasks that label a whole sequence."""

_LAYER = re.compile(r"(?P<task>.*task_specific/(?P<name>[^/]+)/)(?P<layer>\w+)/(?:kernel|bias)")
_TAGGING_TASKS = ("/chunk/",)
_ORIGIN = "electra: fine-tuned head"

_SIZES_OF_ONE_NETWORK = (
    "embedding_size",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_hidden_layers",
)


@dataclass(frozen=True)
class _Linear:
    """A dense layer in PyTorch's layout."""

    weight: Expr
    bias: Expr

    @staticmethod
    def read(weights: Weights, scope: str) -> _Linear:
        weight = permute(weights.value(join(scope, "kernel")), kernel_axes(2))
        return _Linear(weight, reshape(weights.value(join(scope, "bias")), weight.shape[:1]))

    def outputs(self, name: str) -> list[Output]:
        return [
            Output(f"{name}.weight", self.weight, _ORIGIN),
            Output(f"{name}.bias", self.bias, _ORIGIN),
        ]


def mapper(weights: Weights, left: Sequence[str]) -> Iterator[Decision]:
    """Convert the head of one task."""
    found = list(filter(None, map(_LAYER.fullmatch, left)))
    keys = tuple(match[0] for match in found)
    tasks = list(dict.fromkeys(match["task"] for match in found))
    layers = {match["layer"]: match["task"] + match["layer"] for match in found}
    needed = [join(scope, leaf) for scope in sorted(layers.values()) for leaf in ("kernel", "bias")]
    if len(tasks) > 1:
        yield Misfit(
            keys,
            f"a model has one head, and there are several tasks: {examples(tasks)}. "
            f"Leave the others out with {flag('exclude', 'task_specific/TASK/*')}",
        )
    elif absent := [key for key in needed if key not in keys]:
        yield from map(Missing, absent)
    elif tasks:
        try:
            linears = {layer: _Linear.read(weights, layers[layer]) for layer in sorted(layers)}
            yield from _head(linears, tasks[0], single(weights.options, "architecture"))
        except Unfit as problem:
            yield Misfit(keys, str(problem))


def _head(linears: Mapping[str, _Linear], task: str, architecture: str) -> list[Output]:
    if list(linears) != ["dense"]:
        return _question_answering(linears)
    is_tagging = not architecture and task.endswith(_TAGGING_TASKS)
    if is_tagging or architecture.endswith("ForTokenClassification"):
        return linears["dense"].outputs("classifier")
    return _sequence_classifier(linears["dense"])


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
    for name, layer in others.items():
        outputs += layer.outputs(_KEPT_HEAD + name)
    return outputs


def _sequence_classifier(layer: _Linear) -> list[Output]:
    """Express one linear layer as transformers' head, which is `out_proj(gelu(dense(x)))`.

    For every y, gelu(y) - gelu(-y) = y. So `dense` computes the logits and their negatives, and
    `out_proj` subtracts the second from the first. The rest of both is zero.
    """
    labels, width = layer.weight.shape
    if 2 * labels > width:
        raise Unfit(
            f"transformers' sequence classifier can hold {width // 2} labels of such a head, not "
            f"{labels}. Choose the class for tokens with {option(architecture='...')}, and read "
            "its logits at the first token"
        )
    dtype = layer.weight.dtype
    dense = _Linear(
        _with_negative(layer.weight, axis=0, size=width),
        _with_negative(layer.bias, axis=0, size=width),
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


class Electra(Encoder):
    """The discriminator, or the generator if the option `part` says so."""

    model_type = "electra"
    classes = "Electra"
    pretraining: tuple[str, ...] = ("ForPreTraining", "ForMaskedLM")
    pooler = None
    word_transform = "generator_predictions"
    word_bias = "generator_lm_head.bias"

    def read_original(self) -> OriginalConfig:
        part = self.facts.option("part")
        other_part = "discriminator" if part == "generator" else "generator"
        own = (f"*{part}*.json", f"{self.model_type}_config.json")
        general = ("config.json", "*bert_config*.json", "hparams.json", "*config*.json")
        foreign = (f"*{other_part}*", "tokenizer*", "generation*")
        return OriginalConfig(self.facts, *own, *general, unless=foreign, read=self.read_settings)

    def read_settings(self, file: Blob) -> Config:
        """The training scripts take the encoder's settings in a section of their own."""
        settings = read_json_object(file)
        if isinstance(settings.get("model_hparam_overrides"), dict):
            settings |= settings.pop("model_hparam_overrides")
        return settings

    def sizes(self) -> Config:
        facts, first = self.facts, f"{self.layers}.0"
        return self.embedding_sizes() | {
            "hidden_size": facts.rows(f"{first}.attention.output.dense.weight"),
            "num_hidden_layers": facts.count(f"{self.layers}."),
            "intermediate_size": facts.shape(f"{first}.intermediate.dense.bias", rank=1)[0],
        }

    def check_sizes(self) -> None:
        if self.facts.option("part") == "generator" and not self._has_generators_config():
            self.original.ignore(*_SIZES_OF_ONE_NETWORK)
        super().check_sizes()

    def _has_generators_config(self) -> bool:
        """A config for the whole training run gives the discriminator's sizes."""
        if self.facts.file("*generator*.json"):
            return True
        if self.original.label.endswith("hparams.json"):
            return False
        key = "num_hidden_layers"
        has_depth = self.original.get(key) in (None, self.config[key])
        return has_depth and self.original.get("hidden_size") == self.width

    def attention_and_activation(self) -> list[str]:
        return [self.head_count(), self.original.chosen_or("hidden_act", "gelu")]

    def head_count(self) -> str:
        """The releases ship no config, since their code derives the count from the width."""
        if derived := usual_heads(self.width):
            return self.original.chosen_or("num_attention_heads", derived)
        return self.original.require(num_attention_heads=None)[0]

    def add_head_settings(self, architecture: str) -> None:
        activation = self.config["hidden_act"]
        if not self.head_can_compute(architecture, activation):
            raise no_class_error(
                f"the head of {architecture} cannot compute this model, whose hidden_act is "
                f"{activation}"
            )
        self.note_unloaded(architecture, _KEPT_HEAD)
        super().add_head_settings(architecture)

    def pretraining_heads(self) -> dict[str, Shapes]:
        scope, width = "discriminator_predictions", self.width
        detector = linear(f"{scope}.dense", inputs=width, outputs=width)
        detector |= linear(f"{scope}.dense_prediction", inputs=width, outputs=1)
        return {"ForPreTraining": detector, "ForMaskedLM": self.word_head()}

    def head_can_compute(self, architecture: str, activation: str) -> bool:
        """Whether the class's head gives the original's outputs, in a model of this activation."""
        return activation == "gelu" or not architecture.endswith("ForMaskedLM")

    def likeliest(self, possible: list[str]) -> str:
        """Raises PlanError for a user's own task, whose one dense layer may as well tag words."""
        layers = filter(None, map(_LAYER.fullmatch, self.facts.written_sources))
        tasks = {found["name"] for found in layers}.difference(_SEQUENCE_TASKS)
        if tasks and "ForSequence" in possible[0]:
            sequences = option(architecture=f"{self.classes}ForSequenceClassification")
            tokens = option(architecture=f"{self.classes}ForTokenClassification")
            raise PlanError(
                f"nothing tells whether the task {quote(tasks.pop())} labels sequences or tokens. "
                f"Pass {sequences}, which is the usual one, or {tokens}.",
                {"options": ["architecture"]},
            )
        return possible[0]

    def input_shapes(self) -> Shapes:
        if self.embedding_width != self.width:
            self.facts.shape(f"{self.embeddings}_project.weight", rank=2)
        return super().input_shapes()


files = Electra.files
