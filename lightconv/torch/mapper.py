"""The `torch` recipe: PyTorch's names and layouts, for every layer that has a twin there."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from lightconv.core.names import join, without_suffix
from lightconv.core.text import quote
from lightconv.recipes.mapper import Decision, Notice, Output, Rename, Unmatched, Weights, single
from lightconv.recipes.pattern import Glob
from lightconv.torch import advice, flatten, layers, native, options, scan
from lightconv.torch.model import NONE, Left, Outcome, Parameter, SourceLayer, SourceWeight
from lightconv.torch.names import Naming


class TorchMapper:
    """Converts each layer whole, and writes the parameters whose weights no rule has taken."""

    def __init__(self, weights: Weights) -> None:
        self._naming = Naming(weights)
        prefix = single(weights.options, "strip_prefix")
        self._prefix = prefix.replace("/", ".").rstrip(".") + "."
        self._named = {
            option: {
                text: self._keys_named(Glob(text))
                for text in weights.options.get(option, ())
                if text != NONE
            }
            for option in options.GLOB_OPTIONS
        }
        self._choices = options.choices(weights.options, self._named)
        self._native_keys = native.native_keys(weights)
        self._stacks = None if self._choices.rest_is_not_stacked else scan.find(self._naming.tree)
        self.outcomes: dict[SourceLayer, Sequence[Outcome]] = {
            layer: self._convert(layer) for layer in self._naming.layers
        }
        """Every layer of the source, with what would become of it if there were no rules."""

    @property
    def names(self) -> Mapping[str, str]:
        """By key, the layer name of every tensor, such as `stem/kernel`. Rules match these."""
        return self._naming.names

    def map(self, left: Sequence[str], renames: Mapping[str, Rename]) -> Iterator[Decision]:
        """Decide on the keys in `left`. Those in `renames` get another name for their layer."""
        available = set(left)
        model: list[tuple[SourceLayer, Parameter]] = []
        written: list[tuple[SourceLayer, Parameter]] = []
        unwritten: list[tuple[SourceLayer, Left]] = []
        for layer, outcomes in self.outcomes.items():
            renamed = _of_whole_layer(layer, renames) if renames else {}
            for outcome in outcomes:
                if isinstance(outcome, Left):
                    unwritten.append((layer, outcome))
                    continue
                model.append((layer, outcome))
                if reason := _obstacle(outcome, available):
                    unwritten += [(layer, Left(weight=w, reason=reason)) for w in outcome.weights]
                else:
                    written.append((layer, outcome))
                    yield self._output(layer, outcome, renamed.get(outcome.weights[0].key))

        yield from self._unmatched([pair for pair in unwritten if pair[1].weight.key in available])
        yield from flatten.questions(model, written, self._choices)
        yield from advice.questions(written)
        yield from map(Notice, self._notices(written))

    def _convert(self, layer: SourceLayer) -> Sequence[Outcome]:
        weights = layer.weights.values()
        if self._stacks and any(self._stacks.hold(weight.name) for weight in weights):
            reason, remedy = "seems to hold the weights of several layers", self._stacks.remedy()
            return [Left(weight=weight, reason=reason, remedy=remedy) for weight in weights]
        return native.as_stored(layer, self._native_keys) or layers.convert(layer, self._choices)

    def _output(self, layer: SourceLayer, parameter: Parameter, rename: Rename | None) -> Output:
        origin = f"torch: {layer.kind or parameter.twin}"
        if rename is None:
            return Output(self._target(layer, parameter.leaf), parameter.value, origin)
        path = join(layer.name, parameter.leaf)
        if path.startswith(rename.start):
            rest = path.removeprefix(rename.start)
        elif rename.start == parameter.weights[0].name and not rename.to.endswith("."):
            rest = ""  # The rule names one tensor, and gives its whole target.
        else:
            rest = parameter.leaf
        name = rename.to + rest.replace("/", ".")
        return Output(name, parameter.value, f"{rename.origin}; {origin}")

    def _target(self, layer: SourceLayer, leaf: str) -> str:
        return join(layer.name, leaf).replace("/", ".").removeprefix(self._prefix)

    def _unmatched(self, unwritten: Sequence[tuple[SourceLayer, Left]]) -> Iterator[Unmatched]:
        given = [text for text, keys in self._named["depthwise"].items() if keys]
        depthwise_remedy = advice.depthwise_remedy(unwritten, given)
        for layer, left in unwritten:
            key = left.weight.key
            remedy = left.remedy if left.depthwise is None else depthwise_remedy
            port = advice.port_remedy() if left.has_no_twin else ""
            if remedy:  # The option gives the right layout, which a rule to start from may not.
                yield Unmatched(key, left.reason, remedy=f"{remedy}\n{port}")
                continue
            target = self._target(layer, left.leaf or left.weight.part)
            # Two variables of a TF2 checkpoint may share a layer name, but never a key.
            match = without_suffix(key) if left.weight.role.variable else left.weight.name
            yield Unmatched(key, left.reason, advice.suggested_rule(left, match, target), port)

    def _keys_named(self, glob: Glob) -> set[str]:
        """The tensors that a glob names, by any name of theirs or of their layer."""
        return {
            weight.key
            for layer in self._naming.layers
            for weight in layer.weights.values()
            if any(map(glob.matches, self._every_name(layer, weight)))
        }

    def _every_name(self, layer: SourceLayer, weight: SourceWeight) -> list[str]:
        of_layer = [layer.name, layer.name.rpartition("/")[2], self._target(layer, "").rstrip(".")]
        return [weight.key, without_suffix(weight.key), weight.name, *of_layer]

    def _notices(self, written: flatten.Converted) -> Iterator[str]:
        if self._naming.has_collisions:
            yield "The layers' own names collide, so tensors are named by their paths instead."
        for option, globs in self._named.items():
            idle = [text for text, keys in globs.items() if not keys]
            yield from (f"The option {option}={quote(text)} names no layer." for text in idle)
        yield from advice.remarks(written)


def _obstacle(parameter: Parameter, available: Collection[str]) -> str | None:
    """Why this parameter is not written, if it is not."""
    for weight in parameter.weights:
        if weight.key not in available:
            return f"{parameter.leaf} also needs {weight.name}, which a rule or filter took"
    return None


def _of_whole_layer(layer: SourceLayer, renames: Mapping[str, Rename]) -> Mapping[str, Rename]:
    """The layer's renames, less any scope within it that a placeholder has copied into `to`.

    `{p:**}/` takes `attention/query/`, and that must not make `attention.query.in_proj_weight`.
    """
    given = {w.key: renames[w.key] for w in layer.weights.values() if w.key in renames}
    scope, own_name = f"{layer.name}/", layer.name.rpartition("/")[2]
    whole = {}
    is_copied = len({rename.to for rename in given.values()}) > 1
    for key, rename in given.items():
        if not rename.start.startswith(scope) or rename.start == scope:
            whole[key] = rename
            continue
        inner, to = rename.start.removeprefix(layer.name).rstrip("/"), rename.to
        if inner not in to:
            inner = inner.replace("/", ".")
        is_copied |= own_name + inner in to
        before, _, after = to.rpartition(inner)
        whole[key] = replace(rename, start=scope, to=before + after) if inner in to else rename
    is_one_name = len({rename.to for rename in whole.values()}) == 1
    return whole if is_copied and is_one_name else given
