"""What `torch` tells the user beside its outputs."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from lightconv.core.text import count, examples, printable
from lightconv.torch.layers import conv, plain
from lightconv.torch.model import Left, Parameter, SourceLayer

Written = Sequence[tuple[SourceLayer, Parameter]]


def remarks(written: Written) -> Iterator[str]:
    """Each distinct remark once, with the layers or kernels that it is about."""
    subjects: dict[str, dict[str, None]] = defaultdict(dict)
    for layer, parameter in written:
        weight = parameter.weights[0]
        for remark in parameter.remarks:
            names_layer = "{layers}" in remark and layer.name
            subjects[remark][layer.name if names_layer else weight.name] = None
    for remark, names in subjects.items():
        listed = examples(list(names))
        if "{layers}" in remark:
            yield printable(remark).replace("{layers}", listed, 1)
        else:
            yield remark.replace("{kernels}", f"{count(len(names), 'kernel')} ({listed})")


def stranded_variables(layers: Iterable[SourceLayer]) -> Iterator[str]:
    variables = [weight.role.variable for layer in layers for weight in layer.weights.values()]
    stranded = [variable.full_name for variable in variables if variable and variable.is_stranded]
    if stranded:
        yield (
            f"{examples(stranded)}: reachable only through the optimizer. Keras 3 leaves "
            "layers held in a list or dict out of a tf.train.Checkpoint, so their moving "
            "statistics are lost. Save with model.export() to keep everything."
        )


def after_flatten(written: Written) -> list[str]:
    """The dense layers that are known to follow a Flatten."""
    return [
        layer.name or parameter.weights[0].name
        for layer, parameter in written
        if parameter.twin == plain.DENSE
        and (layer.flattened or parameter.weights[0].role.flattened)
    ]


def may_hide_a_flatten(written: Written) -> bool:
    """Whether there are convolutions, and dense layers of which no config tells the inputs."""
    has_convolution = any(parameter.twin == plain.CONVOLUTION for _, parameter in written)
    return has_convolution and any(
        parameter.twin == plain.DENSE and "units" not in layer.settings
        for layer, parameter in written
    )


def flatten_order(written: Written, *, is_reordered: bool) -> Iterator[str]:
    known = after_flatten(written)
    if known and is_reordered:
        yield f"Reordered the inputs of {examples(known)} for a channels-first x.flatten(1)."
    elif known:
        yield (
            f"A Flatten feeds {examples(known)}, whose weights expect channels last. Call "
            "x.movedim(1, -1) before flattening, or pass --option flatten=channels_first."
        )
    elif is_reordered:
        yield (
            "The option flatten=channels_first changed nothing: no dense layer follows a Flatten "
            "of a known feature map. If one does, call x.movedim(1, -1) before flattening."
        )
    elif {plain.DENSE, plain.CONVOLUTION} <= {parameter.twin for _, parameter in written}:
        yield (
            "Convolutions and dense layers meet here. If a Flatten joins them, call "
            "x.movedim(1, -1) before flattening: the dense weights expect channels last."
        )


def suggested_rule(left: Left, match: str, target: str) -> str:
    """A rule to start from, which permutes what may be a plain kernel."""
    lines = ["[[rule]]", f"match = {_literal(match)}", f"to = {_literal(target)}"]
    rank = left.weight.rank
    if left.may_be_kernel and 2 <= rank <= 5:
        kind = "a dense layer" if rank == 2 else "a plain or transposed convolution"
        axes = list(conv.torch_order(rank))
        lines.append(f"permute = {axes}  # Only for TensorFlow's kernel of {kind}.")
    return "\n".join(lines)


def _literal(text: str) -> str:
    """A TOML string that a rule takes as exactly this text."""
    return json.dumps(text.replace("{", "{{").replace("}", "}}"))
