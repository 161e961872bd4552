"""The `torch` recipe: PyTorch's names and layouts, for the layers whose kind a name can tell."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from lightconv.catalog import ObjectGraph, Tensor
from lightconv.dtypes import ENCODABLE, FLOAT32, encode
from lightconv.recipes import variables
from lightconv.recipes.computed import Options
from lightconv.recipes.globs import Glob
from lightconv.recipes.model import Constant, Unmatched, Write
from lightconv.recipes.names import VARIABLE_SUFFIX, without_suffix
from lightconv.recipes.operations import Flatten, Operation, Permute, Unsqueeze
from lightconv.text import count, examples, quote

_KERNELS = ("kernel", "weights")
_DEPTHWISE = ("depthwise_kernel", "depthwise_weights")
_POINTWISE = ("pointwise_kernel", "pointwise_weights")
_RENAMED = {"embeddings": "weight", "gamma": "weight", "bias": "bias", "biases": "bias"}
_RENAMED |= {"beta": "bias", "moving_mean": "running_mean", "moving_variance": "running_var"}

_CELL = re.compile(r"(?:^|[/_])(?:lstm|gru|rnn)_cell(?:_\d+)?/")
_ATTENTION = re.compile(r"query|key|value|attention_output|_(?:query|key|value|output)_dense")
_EINSUM = re.compile(r"einsum_dense(?:_\d+)?")
_DEPTHWISE_LAYER = re.compile(r"depthwise_conv[12]d(?:_\d+)?")


class TorchRules:
    """Names are chosen among all the weights, so no filter or rule changes another's name."""

    def __init__(
        self, tensors: Mapping[str, Tensor], graph: ObjectGraph | None, options: Options
    ) -> None:
        self._tensors = tensors
        self._variables = variables.describe(tensors, graph)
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
        for key, name in names.items():
            scope, _, leaf = name.rpartition("/")
            self._layers[scope][leaf] = key
        self._decisions = {key: self._decide(key) for key in names}

    def decide(self, key: str) -> list[Write] | Unmatched:
        decision = self._decisions[key]
        return [decision] if isinstance(decision, Write) else decision

    def _decide(self, key: str) -> Write | Unmatched:
        scope, _, leaf = self.names[key].rpartition("/")
        layer, rank = self._layers[scope], len(self._tensors[key].shape)
        if reason := self._unknown_layer(key, layer):
            return self._unmatched(key, reason)
        is_separable = any(map(layer.__contains__, _DEPTHWISE)) and any(
            map(layer.__contains__, _POINTWISE)
        )
        # PyTorch wants the last axis, the last but one, then the spatial axes.
        to_torch: list[Operation] = [Permute((rank - 1, rank - 2, *range(rank - 2)))]
        if 3 <= rank <= 5 and (
            leaf in _DEPTHWISE or (leaf in _KERNELS and self._is_depthwise(key))
        ):
            # Channels and multiplier merge first, which keeps each channel's filters together.
            target = "depthwise.weight" if is_separable else "weight"
            return self._write(scope, target, [Flatten(-2, -1), Unsqueeze(-2), *to_torch])
        if 2 <= rank <= 5 and leaf in _KERNELS + _POINTWISE:
            return self._write(scope, "pointwise.weight" if is_separable else "weight", to_torch)
        if is_separable and leaf in ("bias", "biases"):
            return self._write(scope, "pointwise.bias", [])
        if leaf in _RENAMED or rank < 2:
            return self._write(scope, _RENAMED.get(leaf, leaf), [])
        return self._unmatched(key, "its name does not tell its layout")

    def _layer_names(self, key: str) -> list[str]:
        variable = self._variables[key]
        return [name.split("/")[-2] for name in (variable.path, variable.full_name) if "/" in name]

    def _unknown_layer(self, key: str, layer: Mapping[str, str]) -> str | None:
        variable = self._variables[key]
        if "recurrent_kernel" in layer or _CELL.search(f"{variable.path} /{variable.full_name}"):
            return "part of a recurrent cell, whose gates PyTorch orders differently"
        kernel, bias = (self._tensors.get(layer.get(leaf, "")) for leaf in ("kernel", "bias"))
        if kernel and len(kernel.shape) > 2:
            names = self._layer_names(key)
            if len(kernel.shape) == 3 and any(map(_ATTENTION.fullmatch, names)):
                return "part of an attention layer"
            if any(map(_EINSUM.fullmatch, names)) or (bias and len(bias.shape) > 1):
                return "part of an einsum layer"
        return None

    def _is_depthwise(self, key: str) -> bool:
        layer = self._variables[key].full_name.rpartition("/")[0].rpartition("/")[2]
        return bool(_DEPTHWISE_LAYER.fullmatch(layer)) or any(
            self._is_named(key, glob) for glob in self._depthwise
        )

    def _is_named(self, key: str, glob: Glob) -> bool:
        scope = self.names[key].rpartition("/")[0]
        spellings = (key, without_suffix(key), self.names[key], scope, scope.rpartition("/")[2])
        return any(map(glob.matches, (*spellings, self._target(scope, "").rstrip("."))))

    def _target(self, scope: str, leaf: str) -> str:
        return (f"{scope}/{leaf}" if scope else leaf).replace("/", ".").removeprefix(self._prefix)

    def _write(self, scope: str, leaf: str, operations: list[Operation]) -> Write:
        return Write(self._target(scope, leaf), operations, "torch")

    def _unmatched(self, key: str, reason: str) -> Unmatched:
        scope, _, leaf = self.names[key].rpartition("/")
        match, to = (
            json.dumps(text.replace("{", "{{").replace("}", "}}"))
            for text in (without_suffix(key), self._target(scope, leaf))
        )
        axes = list(range(len(self._tensors[key].shape)))[::-1]
        permute = f"\npermute = {axes}  # Only if the target has them reversed." if axes[1:] else ""
        return Unmatched(reason, f"[[rule]]\nmatch = {match}\nto = {to}{permute}")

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
        ranks = {key: len(self._tensors[key].shape) for key in written if self._decisions[key][1]}
        if guessed := [
            self.names[key] for key in ranks if ranks[key] in (3, 4) and self._may_be_depthwise(key)
        ]:
            yield (
                f"Took {count(len(guessed), 'kernel')} ({examples(guessed)}) as plain or "
                "transposed convolutions. Keras 3 names depthwise ones alike: list any such layer "
                "in --option depthwise=NAME,NAME."
            )
        if 2 in ranks.values() and max(ranks.values()) > 2:
            yield (
                "Convolutions and dense layers meet here. If a Flatten joins them, call "
                "x.movedim(1, -1) before flattening: the dense weights expect channels last."
            )

    def _may_be_depthwise(self, key: str) -> bool:
        """Keras 2 says `depthwise_kernel`, and a Keras 3 checkpoint says `_kernel` if plain."""
        path = self._variables[key].path
        is_known = (
            path.endswith("_kernel") or "layer_with_weights-" in path or self._is_depthwise(key)
        )
        return (
            key.endswith(VARIABLE_SUFFIX) and self.names[key].endswith("/kernel") and not is_known
        )
