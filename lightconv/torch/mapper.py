"""The `torch` recipe: PyTorch's names and layouts, for every layer that has a twin there."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from lightconv.core.names import without_suffix
from lightconv.core.text import count, examples, quote
from lightconv.errors import PlanError
from lightconv.recipes.globs import Glob
from lightconv.recipes.mapper import Decision, Notice, Output, Rename, Unmatched, Weights
from lightconv.torch import layers, native, notices, options
from lightconv.torch.model import Left, Outcome, Parameter, SourceLayer, Weight
from lightconv.torch.names import Naming

_AS_RELEASED = "left as version 0.1.0 left it; --option layers=all converts it"


class TorchMapper:
    """Converts each layer whole, and writes the parameters whose weights no rule has taken."""

    def __init__(self, weights: Weights) -> None:
        self._label = weights.catalog.label
        self._naming = Naming(weights.tensors, weights.value)
        self._prefix = options.single(weights, "strip_prefix").replace("/", ".").rstrip(".") + "."
        self._leaves_new_layers = options.leaves_new_layers(weights)
        globs = weights.options.get("depthwise", ())
        self._depthwise = {text: self._keys_named(Glob(text)) for text in globs}
        self._choices = options.choices(weights, set[str]().union(*self._depthwise.values()))
        native_keys = native.native_keys(weights)
        self.outcomes: dict[SourceLayer, Sequence[Outcome]] = {
            layer: native.as_stored(layer, native_keys) or layers.convert(layer, self._choices)
            for layer in self._naming.layers
        }
        """Every layer of the source, with what would become of it if there were no rules."""

    @property
    def names(self) -> Mapping[str, str]:
        """By key, the layer name of every tensor, such as `stem/kernel`. Rules match these."""
        return self._naming.names

    def map(self, left: Sequence[str], renames: Mapping[str, Rename]) -> Iterator[Decision]:
        """Decide on the keys in `left`. Those in `renames` get another name for their layer.

        Raises PlanError if a Flatten is to be reordered and the source cannot tell where one is.
        """
        available = set(left)
        written: list[tuple[SourceLayer, Parameter]] = []
        spared: dict[str, None] = {}
        for layer, outcomes in self.outcomes.items():
            for outcome in outcomes:
                if isinstance(outcome, Left):
                    yield from self._unmatched(layer, [outcome], available)
                elif reason := self._obstacle(outcome, available):
                    blocked = [Left(weight=weight, reason=reason) for weight in outcome.weights]
                    yield from self._unmatched(layer, blocked, available)
                    if reason == _AS_RELEASED:
                        spared.update(dict.fromkeys(weight.key for weight in outcome.weights))
                else:
                    written.append((layer, outcome))
                    yield self._output(layer, outcome, renames.get(outcome.weights[0].key))
        yield from map(Notice, self._notices(written, list(spared)))

    def _obstacle(self, parameter: Parameter, available: Collection[str]) -> str | None:
        """Why this parameter is not written, if it is not."""
        for weight in parameter.weights:
            if weight.key not in available:
                return f"{parameter.leaf} also needs {weight.name}, which a rule or filter took"
        is_new = parameter.is_new or parameter.weights[0].key in self._naming.set_apart
        return _AS_RELEASED if is_new and self._leaves_new_layers else None

    def _output(self, layer: SourceLayer, parameter: Parameter, rename: Rename | None) -> Output:
        origin = f"torch: {layer.kind or parameter.twin}"
        if rename is None:
            return Output(self._target(layer, parameter.leaf), parameter.value, origin)
        path = _joined(layer.name, parameter.leaf)
        if path.startswith(rename.start):
            rest = path.removeprefix(rename.start)
        elif rename.start == parameter.weights[0].name and not rename.to.endswith("."):
            rest = ""  # The rule names one tensor, and gives its whole target.
        else:
            rest = parameter.leaf
        name = rename.to + rest.replace("/", ".")
        return Output(name, parameter.value, f"{rename.origin}; {origin}")

    def _target(self, layer: SourceLayer, leaf: str) -> str:
        return _joined(layer.name, leaf).replace("/", ".").removeprefix(self._prefix)

    def _unmatched(
        self, layer: SourceLayer, weights: Sequence[Left], available: Collection[str]
    ) -> Iterator[Unmatched]:
        for left in weights:
            key = left.weight.key
            if key in available:
                target = self._target(layer, left.leaf or left.weight.part)
                # Two variables of a TF2 checkpoint may share a layer name, but never a key.
                match = without_suffix(key) if left.weight.role.variable else left.weight.name
                rule = notices.suggested_rule(left, match, target)
                yield Unmatched(key, left.reason, rule)

    def _keys_named(self, glob: Glob) -> set[str]:
        """The tensors that a glob names, by any name of theirs or of their layer."""
        return {
            weight.key
            for layer in self._naming.layers
            for weight in layer.weights.values()
            if any(map(glob.matches, self._spellings(layer, weight)))
        }

    def _spellings(self, layer: SourceLayer, weight: Weight) -> list[str]:
        of_layer = [layer.name, layer.name.rpartition("/")[2], self._target(layer, "").rstrip(".")]
        return [weight.key, without_suffix(weight.key), weight.name, *of_layer]

    def _notices(self, written: notices.Written, spared: Sequence[str]) -> Iterator[str]:
        is_reordered = self._choices.flattens_channels_first
        is_unplaced = is_reordered and not notices.after_flatten(written)
        if is_unplaced and notices.may_hide_a_flatten(written):
            raise PlanError(
                f"{self._label} does not tell which feature map a Flatten feeds to which dense "
                "layer. Leave out --option flatten=channels_first and call x.movedim(1, -1) "
                "before flattening, or convert a file that holds the model's config."
            )
        if self._naming.has_collisions:
            yield "The layers' own names collide, so tensors are named by their paths instead."
        yield from notices.stranded_variables(self._naming.layers)
        for text, keys in self._depthwise.items():
            if not keys:
                yield f"The option depthwise={quote(text)} names no layer."
        if spared:
            names = examples([self.names[key] for key in spared])
            yield (
                f"Left {count(len(spared), 'tensor')} unmatched, as version 0.1.0 did: {names}. "
                "--option layers=all converts them too."
            )
        yield from notices.remarks(written)
        yield from notices.flatten_order(written, is_reordered=is_reordered)


def _joined(scope: str, leaf: str) -> str:
    return f"{scope}/{leaf}" if scope else leaf
