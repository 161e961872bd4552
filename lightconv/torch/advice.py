"""What `torch` says beside its outputs: what a twin must do, and how to settle what is left."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from lightconv.core.spelling import graph_listing, option, verb
from lightconv.core.text import examples, printable
from lightconv.recipes.mapper import Question
from lightconv.recipes.quoting import as_pattern, as_template, toml_string
from lightconv.torch.flatten import Converted
from lightconv.torch.layouts import kernel_axes
from lightconv.torch.model import NONE, Left, SourceLayer


def remarks(written: Converted) -> Iterator[str]:
    """Each distinct remark once, with the layers that it is about."""
    if any(parameter.weights[0].role.operation for _, parameter in written):
        yield (
            "Your model must also match the strides, padding, epsilons and layers without weights, "
            f"which {graph_listing()} lists and {verb('compare')} checks."
        )
    subjects: dict[str, dict[str, None]] = defaultdict(dict)
    for layer, parameter in written:
        for remark in parameter.remarks:
            subjects[remark][layer.name or parameter.weights[0].name] = None
    for remark, names in subjects.items():
        yield printable(remark).replace("{layers}", examples(list(names)), 1)


def questions(written: Converted) -> Iterator[Question]:
    """One question for each option that some of these parameters need."""
    for needed, wording in _QUESTIONS.items():
        layers = {
            parameter.weights[0].key: layer.name
            for layer, parameter in written
            if parameter.needs == needed
        }
        if layers:
            yield Question(needed, wording(examples(list(layers.values()))), keys=tuple(layers))


def _on_forget_bias(cells: str) -> str:
    return (
        f"TF1 does not store the forget_bias of {cells}, and no graph tells it. Pass "
        f"{option(forget_bias=1)}, the usual value, unless the model's code gives another, as in "
        f"{option(forget_bias=0)}. Or put the .meta file beside the checkpoint."
    )


def _on_transpose_kernel(layers: str) -> str:
    return (
        f"Flax does not store the transpose_kernel of {layers}, and no bias shows it. Pass "
        f"{option(transpose_kernel='false')}, which is Flax's default, unless the model's code "
        f"sets it: {option(transpose_kernel='true')}."
    )


_QUESTIONS = {"forget_bias": _on_forget_bias, "transpose_kernel": _on_transpose_kernel}


def port_remedy() -> str:
    return (
        f"From a file with the network, {verb('port')} writes the PyTorch module too, with a "
        "class for each of Keras's layers that torch.nn lacks."
    )


def depthwise_remedy(left: Sequence[tuple[SourceLayer, Left]], given: Sequence[str]) -> str:
    """The flag that settles the kernels in `left` that may be depthwise, beside those `given`."""
    likely = [layer.name or entry.weight.name for layer, entry in left if entry.depthwise]
    plain = _depthwise_flag([*given, NONE])
    if not likely:
        return (
            f"If none of these kernels is depthwise, as is usual, pass {plain}. "
            f"Otherwise name their layers, as in {option(depthwise='NAME,NAME')}."
        )
    return (
        f"If the kernels that look depthwise are so, as is usual, pass "
        f"{_depthwise_flag([*given, *likely])}. If none is, pass {plain}."
    )


def _depthwise_flag(names: Sequence[str]) -> str:
    return option(depthwise=",".join(names))


def suggested_rule(left: Left, match: str, target: str) -> str:
    """A rule to start from, which permutes what may be a plain kernel."""
    pattern, template = toml_string(as_pattern(match)), toml_string(as_template(target))
    lines = ["[[rule]]", f"match = {pattern}", f"to = {template}"]
    rank = left.weight.rank
    if left.may_be_kernel and 2 <= rank <= 5:
        kind = "a dense layer" if rank == 2 else "a plain or transposed convolution"
        axes = list(kernel_axes(rank))
        lines.append(f"permute = {axes}  # Only for TensorFlow's kernel of {kind}.")
    elif left.leaf == "weight" and rank == 2:
        axes = list(kernel_axes(rank))
        lines.append(f"# That is for an embedding table. A dense kernel needs permute = {axes}.")
    return "\n".join(lines)
