"""The variables of a TF2 checkpoint that their own names show to be no weights."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from lightconv.core.names import without_suffix
from lightconv.core.tensor import Tensor

RECURRENT_STATE = "state of a stateful layer"
UNNAMED = re.compile(r"(?P<layer>.+)/Variable(?:_\d+)?")
"""What Keras 2 calls such a state."""
EXPORTED = "_all_variables/"
"""An export's list of what its functions read. A key is there only if no layer has the variable."""

_SEEDS = ("seed_generator_state", "StateVar")
_STATES = re.compile(r"(?:^|/)(?P<of_keras>keras_api/)?_?states(?:/\d+)+$")
_CONFUSION = {"true_positives", "true_negatives", "false_positives", "false_negatives"}


def find(tensors: Mapping[str, Tensor], full_names: Mapping[str, str]) -> dict[str, str]:
    """By key, what each such variable is."""
    names = {key: name for key, name in full_names.items() if key in tensors}
    layers = recurrent_layers(names.values())
    state = {}
    for key, name in names.items():
        if name.rpartition("/")[2] in _SEEDS and "int" in tensors[key].dtype.name:
            state[key] = "random seed"
        elif _is_recurrent_state(key, name, layers):
            state[key] = RECURRENT_STATE
    for by_key in (names, {key: without_suffix(key) for key in names}):
        state.update(dict.fromkeys(_metrics(tensors, by_key), "metric"))
    state.update(dict.fromkeys(copies(tensors, names), "second copy of a variable"))
    return state


def recurrent_layers(names: Iterable[str]) -> set[str]:
    """The scope of each `recurrent_kernel`, and the one around it, since that may be a cell's."""
    cells = {name.rpartition("/")[0] for name in names if name.endswith("/recurrent_kernel")}
    return cells | {cell.rpartition("/")[0] for cell in cells}


def _is_recurrent_state(key: str, name: str, layers: set[str]) -> bool:
    listed = _STATES.search(without_suffix(key))
    if name.endswith("/rnn_state") or (listed and listed["of_keras"]):
        return True
    unnamed = UNNAMED.fullmatch(name)
    return bool(unnamed and unnamed["layer"] in layers and (listed or key.startswith(EXPORTED)))


def _metrics(tensors: Mapping[str, Tensor], names: Mapping[str, str]) -> Iterator[str]:
    """The variables of the objects that hold just what one of Keras's metrics does."""
    owned: dict[str, dict[str, str]] = defaultdict(dict)
    for key, name in names.items():
        owner, _, leaf = name.rpartition("/")
        owned[owner][leaf] = key
    for owner, keys in owned.items():
        are_numbers = not any(tensors[key].shape for key in keys.values())
        is_mean = keys.keys() == {"total", "count"} and are_numbers
        if owner and (is_mean or keys.keys() <= _CONFUSION):
            yield from keys.values()


def copies(tensors: Mapping[str, Tensor], names: Mapping[str, str]) -> dict[str, str]:
    """Each second copy of a variable, with the first. Some exports of Keras 3 have both."""

    def identity(key: str) -> tuple[object, ...]:
        tensor = tensors[key]
        checksums = [box.checksum and box.checksum.crc for box in tensor.boxes]
        return names[key], tensor.dtype, tensor.shape, *checksums

    keys = [key for key in names if key in tensors]
    exported = [key for key in keys if key.startswith(EXPORTED)]
    originals = {identity(key): key for key in keys if exported and not key.startswith(EXPORTED)}
    return {key: originals[identity(key)] for key in exported if identity(key) in originals}
