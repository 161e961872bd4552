"""The `torch` recipe: PyTorch's names and layouts, for the layers whose kind a name can tell."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from lightconv.core.catalog import ObjectGraph
from lightconv.core.dtypes import ENCODABLE, FLOAT32, encode
from lightconv.core.layout import Shape
from lightconv.core.names import VARIABLE_SUFFIX, without_suffix
from lightconv.core.tensor import Tensor
from lightconv.core.text import count, examples, quote
from lightconv.recipes.globs import Glob
from lightconv.recipes.model import Constant, Options, Unmatched, Write
from lightconv.recipes.operations import Flatten, Operation, Permute, Unsqueeze
from lightconv.torch import layer_signs, variables
from lightconv.torch.layer_signs import (
    BIASES,
    KERNELS,
    Convolution,
    Layer,
    Origin,
    may_not_be_conv1d,
)

_DEPTHWISE = ("depthwise_kernel", "depthwise_weights")
_POINTWISE = ("pointwise_kernel", "pointwise_weights")
_RENAMED = {"embeddings": "weight", "gamma": "weight", "bias": "bias", "biases": "bias"}
_RENAMED |= {"beta": "bias", "moving_mean": "running_mean", "moving_variance": "running_var"}

_DEPTHWISE_LAYER = re.compile(r"depthwise_conv[12]d(?:_\d+)?")


class TorchRules:
    """Names are chosen among all the weights, so no filter or rule changes another's name."""

    def __init__(
        self, tensors: Mapping[str, Tensor], graph: ObjectGraph | None, options: Options
    ) -> None:
        self._tensors = tensors
        self._variables = variables.describe(tensors, graph)
        # Of Keras 2's layers, only EinsumDense has this attribute.
        self._einsum_keys = graph.variables_beside("partial_output_shape") if graph else set()
        self._keras_origin = _keras_origin(graph)
        self._depthwise = [Glob(text) for text in options.get("depthwise", ())]
        self._prefix = "".join(options.get("strip_prefix", ())).replace("/", ".").rstrip(".") + "."
        self._adopt({key: variable.preferred for key, variable in self._variables.items()})
        targets = [d.target for d in self._decisions.values() if isinstance(d, Write)]
        by_path = {key: variable.by_path for key, variable in self._variables.items()}
        self._fell_back = len(set(targets)) < len(targets) and by_path != self.names
        if self._fell_back:
            self._adopt(by_path)

    def _adopt(self, names: dict[str, str]) -> None:
        self.names = names
        self._layers: dict[str, dict[str, str]] = defaultdict(dict)
        self._shapes: dict[str, dict[str, Shape]] = defaultdict(dict)
        for key, name in names.items():
            scope, _, leaf = name.rpartition("/")
            self._layers[scope][leaf] = key
            self._shapes[scope][leaf] = self._tensors[key].shape
        self._decisions = {key: self._decide(key) for key in names}

    def decide(self, key: str) -> list[Write] | Unmatched:
        decision = self._decisions[key]
        return [decision] if isinstance(decision, Write) else decision

    def _decide(self, key: str) -> Write | Unmatched:
        scope, _, leaf = self.names[key].rpartition("/")
        rank = len(self._tensors[key].shape)
        if reason := layer_signs.why_unknown(self._layer(key)):
            return self._unmatched(key, reason, may_be_kernel=False)
        convolution = self._convolution(key)
        if convolution is Convolution.UNKNOWN:
            return self._unmatched(key, layer_signs.MAYBE_DEPTHWISE, may_be_kernel=True)

        leaves = self._layers[scope].keys()
        is_separable = not leaves.isdisjoint(_DEPTHWISE) and not leaves.isdisjoint(_POINTWISE)
        to_torch = Permute(_torch_order(rank))
        if convolution is Convolution.DEPTHWISE:
            # Channels and multiplier merge first, which keeps each channel's filters together.
            target = "depthwise.weight" if is_separable else "weight"
            return self._write(scope, target, [Flatten(-2, -1), Unsqueeze(-2), to_torch])
        if 2 <= rank <= 5 and leaf in KERNELS + _POINTWISE:
            return self._write(scope, "pointwise.weight" if is_separable else "weight", [to_torch])
        if is_separable and leaf in BIASES:
            return self._write(scope, "pointwise.bias", [])
        if leaf in _RENAMED or rank < 2:
            return self._write(scope, _RENAMED.get(leaf, leaf), [])
        return self._unmatched(key, "its name does not tell its layout", may_be_kernel=True)

    def _layer(self, key: str) -> Layer:
        """The layer that this variable belongs to."""
        scope = self.names[key].rpartition("/")[0]
        variable = self._variables[key]
        return Layer(
            scope=scope,
            shapes=self._shapes[scope],
            spellings=(variable.path.rpartition("/")[0], variable.full_name.rpartition("/")[0]),
            is_name_based=not key.endswith(VARIABLE_SUFFIX),
            is_einsum=key in self._einsum_keys,
            all_scopes=self._layers,
        )

    def _convolution(self, key: str) -> Convolution | None:
        """What kind of convolution this variable is the kernel of, or None if it is no such."""
        leaf = self.names[key].rpartition("/")[2]
        shape = self._tensors[key].shape
        if not 3 <= len(shape) <= 5 or leaf not in KERNELS + _DEPTHWISE:
            return None
        if leaf in _DEPTHWISE or self._is_declared_depthwise(key):
            return Convolution.DEPTHWISE
        layer = self._layer(key)
        if layer.kernel != shape:  # The scope has both a `kernel` and a `weights`.
            return Convolution.PLAIN
        return layer_signs.convolution_kind(layer, self._origin(key))

    def _origin(self, key: str) -> Origin:
        if not key.endswith(VARIABLE_SUFFIX) or not self.names[key].endswith("kernel"):
            return Origin.TF1
        # Keras 3 says `_kernel` in a plain convolution. Only Keras 2 says `layer_with_weights`.
        path = self._variables[key].path
        if path.endswith("_kernel") or "layer_with_weights-" in path:
            return Origin.PLAIN
        return self._keras_origin

    def _is_declared_depthwise(self, key: str) -> bool:
        """Whether its layer has Keras's default name for one, or is listed in the option."""
        layer_name = self._variables[key].full_name.rpartition("/")[0].rpartition("/")[2]
        if _DEPTHWISE_LAYER.fullmatch(layer_name):
            return True
        return any(self._is_named(key, glob) for glob in self._depthwise)

    def _is_named(self, key: str, glob: Glob) -> bool:
        scope = self.names[key].rpartition("/")[0]
        spellings = (key, without_suffix(key), self.names[key], scope, scope.rpartition("/")[2])
        return any(map(glob.matches, (*spellings, self._target(scope, "").rstrip("."))))

    def _target(self, scope: str, leaf: str) -> str:
        return (f"{scope}/{leaf}" if scope else leaf).replace("/", ".").removeprefix(self._prefix)

    def _write(self, scope: str, leaf: str, operations: list[Operation]) -> Write:
        return Write(self._target(scope, leaf), operations, "torch")

    def _unmatched(self, key: str, reason: str, *, may_be_kernel: bool) -> Unmatched:
        """No decision, but a rule to start from, which permutes what may be a plain kernel."""
        scope, _, leaf = self.names[key].rpartition("/")
        if reason in (layer_signs.MAYBE_TABLE, layer_signs.MAYBE_DEPTHWISE):
            leaf = "weight"
        lines = [
            "[[rule]]",
            f"match = {_literal_pattern(without_suffix(key))}",
            f"to = {_literal_pattern(self._target(scope, leaf))}",
        ]
        rank = len(self._tensors[key].shape)
        if may_be_kernel and 2 <= rank <= 5:
            kind = "a dense layer" if rank == 2 else "a plain or transposed convolution"
            axes = list(_torch_order(rank))
            lines.append(f"permute = {axes}  # Only for TensorFlow's kernel of {kind}.")
        return Unmatched(reason, "\n".join(lines))

    def constants(self, written: Collection[str]) -> Iterator[Constant]:
        """PyTorch's batch norm has both a scale and a shift, or neither."""
        for scope, layer in self._layers.items():
            if "moving_mean" in layer and ("gamma" in layer) != ("beta" in layer):
                key = layer.get("gamma") or layer["beta"]
                if key in written:
                    leaf, value = ("bias", 0) if "gamma" in layer else ("weight", 1)
                    sibling = self._tensors[key]
                    dtype = sibling.dtype if sibling.dtype.name in ENCODABLE else FLOAT32
                    yield Constant(
                        self._target(scope, leaf), encode(value, dtype), dtype, sibling.shape
                    )

    def notices(self, written: Collection[str]) -> Iterator[str]:
        if self._fell_back:
            yield "The layers' own names collide, so tensors are named by their paths instead."
        stranded = [v.full_name for v in self._variables.values() if v.only_under_optimizer]
        if stranded:
            yield (
                f"{examples(stranded)}: reachable only through the optimizer. Keras 3 leaves "
                "layers held in a list or dict out of a tf.train.Checkpoint, so their moving "
                "statistics are lost. Save with model.export() to keep everything."
            )
        for glob in self._depthwise:
            if not any(self._is_named(key, glob) for key in self.names):
                yield f"The option depthwise={quote(glob.text)} names no layer."
        yield from self._layout_notices(written)

    def _layout_notices(self, written: Collection[str]) -> Iterator[str]:
        """Name the layouts that rest on an assumption."""
        maybe_depthwise, maybe_einsum = [], []
        kernel_ranks = set()
        for key in written:
            decision = self._decisions[key]
            if not isinstance(decision, Write) or not decision.operations:
                continue
            kernel_ranks.add(len(self._tensors[key].shape))
            convolution = self._convolution(key)
            if convolution is Convolution.PROBABLY_PLAIN:
                maybe_depthwise.append(self.names[key])
            elif convolution is Convolution.PLAIN and may_not_be_conv1d(self._layer(key)):
                maybe_einsum.append(self.names[key])
        if maybe_depthwise:
            yield (
                f"Took {count(len(maybe_depthwise), 'kernel')} ({examples(maybe_depthwise)}) as "
                "plain or transposed convolutions. Keras 3 names depthwise ones alike: list any "
                "such layer in --option depthwise=NAME,NAME."
            )
        if maybe_einsum:
            yield (
                f"Took {count(len(maybe_einsum), 'kernel')} ({examples(maybe_einsum)}) as "
                "Conv1D's. Without a bias, an EinsumDense or LocallyConnected1D looks the same, "
                "and needs a rule of its own."
            )
        if 2 in kernel_ranks and max(kernel_ranks) > 2:
            yield (
                "Convolutions and dense layers meet here. If a Flatten joins them, call "
                "x.movedim(1, -1) before flattening: the dense weights expect channels last."
            )


def _keras_origin(graph: ObjectGraph | None) -> Origin:
    """What a `kernel` of this source can be, going by attributes that one Keras version has."""
    if graph is None:
        return Origin.KERAS
    if graph.has_attribute("keras_api"):  # A SavedModel of Keras 2.
        return Origin.PLAIN
    if any(graph.has_attribute(name) for name in ("_kernel", "_operations", "_all_variables")):
        return Origin.KERAS_3
    return Origin.KERAS


def _torch_order(rank: int) -> tuple[int, ...]:
    """A kernel's axes in PyTorch's order: the last, the last but one, then the spatial ones."""
    return (rank - 1, rank - 2, *range(rank - 2))


def _literal_pattern(text: str) -> str:
    """A TOML string that a rule takes as exactly this text."""
    return json.dumps(text.replace("{", "{{").replace("}", "}}"))
