"""What can be compared with a source that has no graph: which values each side has."""

from __future__ import annotations

from collections.abc import Mapping

from torch import Tensor, nn

from lightconv.comparing.result import Comparison
from lightconv.comparing.weights import fingerprint
from lightconv.core.text import count, examples

_MOST_NAMED = 9


def compared_with_weights(
    tensors: Mapping[str, Tensor], module: nn.Module, label: str
) -> Comparison:
    theirs = {name: fingerprint(tensor) for name, tensor in tensors.items()}
    known = set(theirs.values())
    held, strays = set(), []
    for name, tensor in module.state_dict().items():
        if not (isinstance(tensor, Tensor) and tensor.is_floating_point()):
            continue
        # It may join a query, a key and a value.
        whole = fingerprint(tensor)
        found = known & {whole, *map(fingerprint, tensor.chunk(3) if tensor.ndim else ())}
        held |= found
        if whole.is_telling and not found:
            strays.append(name)
    lacking = [name for name, found in theirs.items() if found not in held]

    notices = [
        f"{label} holds weights and no graph, so it cannot be run. A whole model, a SavedModel or "
        "a checkpoint with its .meta file can.",
        f"The module has the values of {len(theirs) - len(lacking):,} of its "
        f"{count(len(theirs), 'tensor')}, in layouts that were not checked.",
    ]
    if lacking:
        notices.append(f"Those of {examples(lacking, _MOST_NAMED)} were not found in it.")
    if strays:
        notices.append(f"Its own {examples(strays, _MOST_NAMED)} were not found in the source.")
    return Comparison(source=label, agrees=None, largest=None, notices=notices)
