"""What a layer's names and parts say of its kind, where a leaf such as `kernel` would mislead."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from lightconv.core.layout import Shape

KERNELS = ("kernel", "weights")
BIASES = ("bias", "biases")

_CELL = re.compile(r"(?:^|[/_])(?P<kind>lstm|gru|rnn)_cell(?:_\d+)?/")
# The scopes in which TF1's dynamic_rnn and MultiRNNCell build a cell, whatever its own name.
_AROUND_CELL = re.compile(r"(?:rnn|fw|bw)(?:_\d+)?|cell_\d+")
_LSTM = re.compile(r"(?:.*_)?(?:bi)?lstm_?\d*", re.IGNORECASE)
_DENSE = re.compile(r"dense|fc|fully|linear|proj|logit|output|softmax|mapping", re.IGNORECASE)
_TABLE = re.compile(r"embed|(?:^|_)emb(?:_|$)|lookup", re.IGNORECASE)
_ATTENTION = re.compile(r"query|key|value|attention_output|_(?:query|key|value|output)_dense")
_EINSUM = re.compile(r"einsum_dense(?:_\d+)?")
_LOCALLY_CONNECTED = re.compile(r"locally_connected[12]d(?:_\d+)?")
_DEPTHWISE = re.compile(r"depthwise|(?:^|_)dw(?:conv)?\d*(?:_|$)", re.IGNORECASE)
_NOT_DEPTHWISE = re.compile(r"^conv[123]d(?:_\d+)?$|transpose|deconv|pointwise", re.IGNORECASE)

_LSTM_GATES, _GRU_GATES = 4, 3
_KERAS_LSTM = "part of a Keras LSTM: its gates are in PyTorch's order, but it has only one bias"
_KERAS_GRU = "part of a Keras GRU, whose first two gates PyTorch has the other way round"
_TF1_LSTM = "a TF1 LSTM cell, which joins both kernels and has gates i, g, f, o, not i, f, g, o"
_TF1_GRU = "part of a TF1 GRU cell, which applies its reset gate earlier than PyTorch does"
_OTHER_CELL = "part of a recurrent cell"
MAYBE_TABLE = "probably an embedding table, which unlike a dense kernel must not be transposed"
MAYBE_DEPTHWISE = "may be a depthwise kernel; if it is, name its layer in --option depthwise=NAME"


class Origin(Enum):
    """Which kinds of convolution could have stored a kernel in the way that it is stored."""

    PLAIN = auto()
    """Keras's plain or transposed convolution, and not its depthwise one."""
    TF1 = auto()
    """Any code at all, for it is known only by its name."""
    KERAS = auto()
    """Keras 2 or 3. Only the latter calls a depthwise kernel `kernel`."""
    KERAS_3 = auto()
    """Any convolution of Keras 3."""


@dataclass(frozen=True, kw_only=True)
class Layer:
    """The variables that share a scope, and what else the source tells of them."""

    scope: str
    shapes: Mapping[str, Shape]
    """By leaf."""
    spellings: tuple[str, ...]
    """Its scope by attribute names and, if the source has them, by Keras's layer names."""
    is_name_based: bool
    is_einsum: bool
    all_scopes: Mapping[str, Mapping[str, str]]
    """The leaves of every layer of the source."""

    @property
    def names(self) -> list[str]:
        return [spelling.rpartition("/")[2] for spelling in self.spellings]

    @property
    def kernel(self) -> Shape:
        """The shape of its kernel, which is empty if it has none."""
        return next((self.shapes[leaf] for leaf in KERNELS if leaf in self.shapes), ())

    @property
    def bias(self) -> Shape | None:
        return next((self.shapes[leaf] for leaf in BIASES if leaf in self.shapes), None)

    def is_called(self, pattern: re.Pattern[str]) -> bool:
        return any(pattern.fullmatch(name) for name in self.names)

    def mentions(self, pattern: re.Pattern[str]) -> bool:
        return any(pattern.search(name) for name in self.names)


def why_unknown(layer: Layer) -> str | None:
    """Why this layer cannot be taken for the dense layer or convolution that its leaves suggest."""
    return _recurrent(layer) or _tf1_cell_by_another_name(layer) or _other_kernel(layer)


def _recurrent(layer: Layer) -> str | None:
    if "opaque_kernel" in layer.shapes:
        return "cuDNN's flat buffer of all the kernels and biases of a recurrent network"
    if "recurrent_kernel" in layer.shapes:
        shape = layer.shapes["recurrent_kernel"]
        if len(shape) == 2 and shape[1] == _LSTM_GATES * shape[0]:
            return _KERAS_LSTM
        if len(shape) == 2 and shape[1] == _GRU_GATES * shape[0]:
            return _KERAS_GRU
        return _OTHER_CELL
    for spelling in layer.spellings:
        if cell := _CELL.search(f"{spelling}/"):
            reasons = {"lstm": f"part of {_TF1_LSTM}", "gru": _TF1_GRU}
            return reasons.get(cell["kind"], _OTHER_CELL)
    return None


def _tf1_cell_by_another_name(layer: Layer) -> str | None:
    if not layer.is_name_based or len(layer.kernel) != 2:
        return None
    parent, _, name = layer.scope.rpartition("/")
    gru_parts = ("gates", "candidate")
    if name in gru_parts and all(f"{parent}/{part}" in layer.all_scopes for part in gru_parts):
        return _TF1_GRU
    has_peepholes = "w_f_diag" in layer.shapes
    if has_peepholes or (name == "projection" and "w_f_diag" in layer.all_scopes.get(parent, ())):
        return f"part of {_TF1_LSTM}"
    if layer.bias is None or layer.mentions(_DENSE):
        return None
    # A cell's kernel has a row for each input and each unit, and a column for each gate's units.
    rows, columns = layer.kernel
    fits_lstm = columns % _LSTM_GATES == 0 and rows > columns // _LSTM_GATES
    fits_simple_cell = rows > columns
    is_in_rnn = bool(_AROUND_CELL.fullmatch(parent.rpartition("/")[2]))
    if fits_lstm and (is_in_rnn or layer.is_called(_LSTM)):
        return f"probably part of {_TF1_LSTM}"
    if fits_simple_cell and is_in_rnn:
        return f"probably {_OTHER_CELL}"
    return None


def _other_kernel(layer: Layer) -> str | None:
    kernel, bias = layer.kernel, layer.bias
    if kernel and layer.is_called(_LOCALLY_CONNECTED):
        return "part of a locally connected layer, which PyTorch does not have"
    is_einsum = layer.is_einsum or layer.is_called(_EINSUM)
    if len(kernel) > 2 and "kernel" in layer.shapes:
        if len(kernel) == 3 and layer.is_called(_ATTENTION):
            return "part of an attention layer"
        if is_einsum or (bias is not None and len(bias) > 1):
            return "part of an einsum layer"
    if len(kernel) != 2:
        return None
    rows, columns = kernel
    if bias == (rows,) and rows != columns:
        return "its bias fits the first axis of its kernel, where a dense layer has its inputs"
    if bias is None and is_einsum:
        return "part of an einsum layer, whose equation decides which axis holds the outputs"
    # Slim's dense layers also say `weights`, and have a bias or a batch norm.
    is_bare = "weights" in layer.shapes and bias is None
    has_norm = f"{layer.scope}/BatchNorm" in layer.all_scopes
    if is_bare and not has_norm and layer.mentions(_TABLE) and not layer.mentions(_DENSE):
        return MAYBE_TABLE
    return None


class Convolution(Enum):
    PLAIN = auto()
    """Plain or transposed, which are laid out alike."""
    DEPTHWISE = auto()
    PROBABLY_PLAIN = auto()
    """Nothing speaks for a depthwise one, but nothing rules it out."""
    UNKNOWN = auto()


def convolution_kind(layer: Layer, origin: Origin) -> Convolution:
    """What kind of convolution has this `kernel` or `weights` of rank 3 to 5.

    A depthwise kernel is [k…, channels, multiplier], and its bias has channels * multiplier values.
    A plain one's bias fits its last axis, and a transposed one's the last but one.
    """
    *window, channels, multiplier = layer.kernel
    # Keras has no three-dimensional depthwise layer, and with one channel the layouts are equal.
    if origin is Origin.PLAIN or len(window) > 2 or channels == 1:
        return Convolution.PLAIN
    if layer.bias is not None:
        if layer.bias != (channels * multiplier,):
            return Convolution.PLAIN
        if multiplier > 1:
            return Convolution.DEPTHWISE
    if layer.mentions(_NOT_DEPTHWISE):
        return Convolution.PLAIN
    is_pointwise = set(window) == {1}
    if layer.mentions(_DEPTHWISE) and not is_pointwise:
        return Convolution.DEPTHWISE if multiplier == 1 else Convolution.UNKNOWN
    if origin is Origin.TF1:
        return Convolution.PLAIN
    # A multiplier of 1 is the rule for depthwise layers, and one filter is rare among the others.
    if multiplier == 1 and (origin is Origin.KERAS_3 or layer.bias is not None):
        return Convolution.UNKNOWN
    return Convolution.PROBABLY_PLAIN


def may_not_be_conv1d(layer: Layer) -> bool:
    """Whether only its rank makes it a Conv1D. Without a bias, other layers look just the same."""
    says_conv = any("conv" in name.lower() for name in layer.names)
    return len(layer.kernel) == 3 and layer.bias is None and not says_conv
