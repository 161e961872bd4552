"""Choosing the tensors that a recipe gets to see: plain or averaged, quantized or as floats."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from lightconv.core.catalog import Catalog
from lightconv.core.dtypes import BY_NAME, encode
from lightconv.core.expression import Unfit, dequantize, literal, sources, stored
from lightconv.core.quantization import ScaleAndMinimum, ZeroPoint
from lightconv.core.spelling import flag, option
from lightconv.core.tensor import Tensor
from lightconv.core.text import count, examples, quote
from lightconv.errors import PlanError, SourceError
from lightconv.plan import checkpoints, training_state
from lightconv.plan.checkpoints import Opened
from lightconv.plan.filters import Filter
from lightconv.plan.settings import Settings
from lightconv.recipes.mapper import Output, single
from lightconv.recipes.model import Recipe
from lightconv.torch.layouts import NORM_LEAVES

_STATISTICS = tuple(leaf for leaf, name in NORM_LEAVES.items() if name.startswith("running_"))

SCALES = "what a quantized tensor's integers stand for"
"""The origin of the outputs that are written beside one."""


class Selection:
    """Applies `ema`, `dequantize` and the filters, and drops what is no weight."""

    def __init__(self, catalog: Catalog, recipe: Recipe, settings: Settings) -> None:
        self._drops_state = recipe.drops_training_state
        self.filter = Filter(settings.include, settings.exclude)
        if recipe.knows_layers or recipe.mapper:
            catalog.describe()
        elif self.filter.needs_layer_names(catalog.tensors):
            with suppress(SourceError):  # The glob is then reported as matching nothing.
                catalog.name_layers()

        options = recipe.resolve_options(settings.options)
        opened = _opened(catalog, recipe, single(options, "wrapper"), ema=settings.ema)
        self.notices = opened.notices if self._drops_state else ()
        self.shadows = Shadows(
            opened.tensors,
            catalog.label,
            settings.ema,
            catalog.object_graph,
            of_checkpoint=opened.has_averages,
        )
        self.dequantizes = (
            recipe.dequantizes if settings.dequantize is None else settings.dequantize
        )
        self.quantized = Quantized(self.shadows.tensors, wanted=self.dequantizes)
        self.state: dict[str, str] = {}
        """The keys that are training state, each with what kind."""
        if self._drops_state or settings.ema:
            self.state = training_state.find(opened.tensors, catalog.object_graph)
        if settings.ema:
            # A slot's variable may be there only now, and an optimizer's only slots may be gone.
            self.state |= training_state.find(self.shadows.tensors, catalog.object_graph)

        self.tensors = self.quantized.tensors
        """By key, every tensor that filters see."""
        if recipe.knows_layers and "scan" in options:
            from lightconv.torch import scan  # It would cost other recipes 10 ms.

            self.tensors = scan.divided(self.tensors, options, leaving=self.state)
        if self.filter.needs_layer_names(self.tensors):
            self.filter.see_layer_names(self.tensors)

        self.dropped = dict(catalog.skipped)
        """By stored name, with the reason."""
        self.dropped |= dict.fromkeys(self.shadows.replaced, "replaced by its EMA shadow")
        self.unread: dict[str, str] = {}
        """Weights that cannot be written and that the user has not given up, with the reason."""
        for name, unread in catalog.unread.items():
            is_wanted = settings.unmatched != "drop" and self.filter.wants(name, unread)
            if self._drops_state and name in opened.unread_state:
                self.dropped[name] = opened.unread_state[name]
            else:
                (self.unread if is_wanted else self.dropped)[name] = unread.reason
        self.weights = self.quantized.usable(self._weights_only(), self.filter, catalog.label)
        """By key, what the recipe may look at. That includes what a filter leaves unwritten."""

    def _weights_only(self) -> Mapping[str, Tensor]:
        """Also notes the others as dropped, and what a filter leaves out."""
        others = set()
        has_globs = self.filter.has_globs
        for key, tensor in self.tensors.items():
            if reason := self._why_no_weight(key, tensor):
                others.add(key)
            elif has_globs:
                reason = self.filter.rejection(key)
            if reason:
                self.dropped[tensor.name] = reason
        if not others:
            return self.tensors  # A copy would cost memory for each tensor.
        return {key: tensor for key, tensor in self.tensors.items() if key not in others}

    def _why_no_weight(self, key: str, tensor: Tensor) -> str | None:
        if not tensor.dtype.is_numeric:
            return f"{tensor.dtype.name}, not a number"
        if key in self.quantized.ranges:
            return "the range of a quantized tensor"
        if not self._drops_state:
            return None
        if tensor.is_operand:
            return "operation constant"
        return self.state.get(key)


def _opened(catalog: Catalog, recipe: Recipe, wrapper: str, *, ema: bool) -> Opened:
    """The tensors with what a training checkpoint shows of them, unless the recipe is `raw`."""
    if not (recipe.drops_training_state or ema):
        return Opened(tensors=catalog.tensors)
    patterns = [rule.match.text for rule in recipe.rules if recipe.owns(rule) and not rule.drop]
    return checkpoints.opened(
        catalog,
        wrapper,
        names_trees=recipe.knows_layers,
        finds_averages=ema or not any(map(checkpoints.mentions_averages, patterns)),
    )


class Shadows:
    """A source's exponential moving averages (EMA).

    If they are `wanted`, they take their variables' names. That raises PlanError if there are none,
    or they do not pair off with the variables.
    """

    def __init__(
        self,
        tensors: Mapping[str, Tensor],
        label: str,
        wanted: bool,
        object_graph: training_state.LazyGraph,
        *,
        of_checkpoint: bool = False,
    ) -> None:
        """`of_checkpoint` says that they are a training script's, and not a Keras optimizer's."""
        self._wanted = wanted
        self._tf1 = training_state.tf1_shadows(tensors)
        self._stated = training_state.stated_averages(tensors, object_graph)
        self._owners = {**self._tf1, **self._stated}
        self._is_keras = bool(self._stated) and not of_checkpoint
        self.are_alone = bool(self._tf1) and tensors.keys().isdisjoint(self._owners.values())
        self.tensors = tensors
        """By the names that filters and recipes see. Each keeps its stored name inside it."""
        self.replaced: list[str] = []
        """The variables that gave way to their shadows."""
        if wanted:
            self.tensors = self._with_shadows_in_place(tensors, label)
            self.replaced = [owner for owner in self._owners.values() if owner and owner in tensors]

    def _with_shadows_in_place(
        self, tensors: Mapping[str, Tensor], label: str
    ) -> dict[str, Tensor]:
        if not self._owners:
            raise PlanError(
                f"{label} has no ExponentialMovingAverage shadows, and shows no averages of a "
                "Keras optimizer with use_ema=True, or under a key such as model_ema. "
                f"Leave out {flag('ema', True)}."
            )
        renamed = {name: tensor for name, tensor in tensors.items() if name not in self._owners}
        for shadow, owner in self._owners.items():
            if owner is None:
                remedy = f"take the averages as they are named, with {_as_wrapper(shadow)}"
                if self._is_keras:
                    remedy = (
                        "call the optimizer's finalize_variable_values() in Keras and save again"
                    )
                raise PlanError(
                    f"{label} does not tell which variable {quote(shadow)} is the average of. "
                    f"Leave out {flag('ema', True)}, or {remedy}."
                )
            if owner in renamed and renamed[owner].name != owner:
                raise PlanError(
                    f"{quote(owner)} has two shadows, {quote(renamed[owner].name)} and "
                    f"{quote(shadow)}. Leave out {flag('ema', True)}, and choose with a "
                    "recipe of your own."
                )
            renamed[owner] = _standing_in(tensors[shadow], tensors.get(owner))
        return renamed

    def unaveraged_weights(self, written: Iterable[str], state: Collection[str]) -> list[str]:
        """The written weights that lack a shadow, and so would mix two sets in one model."""
        if not self._wanted or self._stated:
            return []  # Only TF1 lets a trained weight go without. The rest does not change.
        return [
            name
            for name in self._plain(written)
            if self.tensors[name].dtype.is_float
            and name not in state
            and not name.endswith(_STATISTICS)
        ]

    def notices(self, written: Collection[str]) -> Iterator[str]:
        """Say which of the two sets was written, if the source has shadows."""
        if not self._owners:
            return
        kind = "ExponentialMovingAverage" if self._tf1 else "moving average"
        kind = "use_ema" if self._is_keras else kind
        shadows = count(len(self._owners), f"{kind} (EMA) shadow")
        if self._wanted:
            yield f"Wrote the {shadows} in place of the plain variables."
            if plain := self._plain(written):
                yield f"These have no EMA shadow and keep their own values: {examples(plain)}."
        elif self.are_alone:
            yield (
                f"The source has only {shadows}. Pass {flag('ema', True)} to give them their "
                "variables' names."
            )
        else:
            why = "Published accuracies are usually the shadows'"
            if self._is_keras:
                why = "The two differ unless the model was saved after fit() had ended"
            yield (
                f"The source has {shadows}; wrote {self._which_set(written)}. {why}: "
                f"pass {flag('ema', True)} to write the shadows under their variables' names."
            )

    def _plain(self, written: Iterable[str]) -> list[str]:
        return [name for name in written if name not in self._owners]

    def _which_set(self, written: Collection[str]) -> str:
        if not any(shadow in written for shadow in self._owners):
            return "the plain variables, not the shadows"
        if any(owner in written for owner in self._owners.values()):
            return "both them and the plain variables"
        return "the shadows"


def _standing_in(shadow: Tensor, owner: Tensor | None) -> Tensor:
    """The shadow as a weight, with its variable's role and layer names."""
    if owner is None:
        return shadow
    return shadow._replace(
        role=owner.role, aliases=owner.aliases, model_name=owner.model_name, state=""
    )


def _as_wrapper(name: str) -> str:
    return option(wrapper=name.rpartition("/")[0])


class Quantized:
    """The quantized ones among `tensors`: floats if `wanted`, or else integers and their scales."""

    def __init__(self, tensors: Mapping[str, Tensor], *, wanted: bool) -> None:
        self._wanted = wanted
        self._tensors = [tensor for tensor in tensors.values() if tensor.quantization]
        self.ranges: set[str] = set()
        """The stored tensors that dequantizing uses up."""
        self.tensors = tensors
        """By key. A graph's dequantized tensor has the name of its `Dequantize` node."""
        if wanted and self._tensors:
            self._rename()

    def _rename(self) -> None:
        renamed = {}
        for key, tensor in self.tensors.items():
            scheme = tensor.quantization
            if scheme:
                self.ranges.update(scheme.inputs)
            renamed[scheme.name if scheme and scheme.name else key] = tensor
        self.tensors = renamed

    def usable(
        self, weights: Mapping[str, Tensor], filter: Filter, label: str
    ) -> Mapping[str, Tensor]:
        """`weights`, without those that are to be dequantized and cannot be.

        Raises PlanError if the filter admits such a one.
        """
        if not (self._wanted and self._tensors):
            return weights
        usable = dict(weights)
        for key, tensor in weights.items():
            try:
                if tensor.quantization:
                    dequantize(stored(tensor), tensor.quantization)
            except Unfit as problem:
                if filter.admits(key):
                    raise PlanError(
                        f"{label}: {quote(tensor.name)} cannot be dequantized: {problem}. "
                        f"{flag('exclude')} it to convert the rest."
                    ) from None
                del usable[key]
        return usable

    def scales(self, outputs: Sequence[Output]) -> list[Output]:
        """The outputs that give their meaning to the integers among `outputs`."""
        return [
            scale
            for output, tensor in self._integers(outputs)
            if not _why_bare(output, tensor)
            for scale in _scales(output.name, tensor)
        ]

    def bare(self, outputs: Sequence[Output]) -> dict[str, str]:
        """By stored name, why no scales can be written beside some integers among `outputs`."""
        reasons = {t.name: _why_bare(output, t) for output, t in self._integers(outputs)}
        return {name: reason for name, reason in reasons.items() if reason}

    def _integers(self, outputs: Sequence[Output]) -> Iterator[tuple[Output, Tensor]]:
        """Each output that reads quantized integers whose scales are no tensors of the source."""
        if self._wanted or not self._tensors:
            return
        for output in outputs:
            for tensor in sources(output.expression):
                scheme = tensor.quantization
                if scheme and not scheme.inputs and not tensor.dtype.is_float:
                    yield output, tensor

    def notices(self, written: Collection[str]) -> Iterator[str]:
        """`written` holds stored names."""
        names = [t.name for t in self._tensors if t.name in written and not t.dtype.is_float]
        if names and not self._wanted:
            yield (
                f"Wrote {count(len(names), 'quantized tensor')} as stored, with their scales: "
                f"{examples(names)}. Pass {flag('dequantize', True)} to get their values as "
                "float32."
            )


def _why_bare(output: Output, tensor: Tensor) -> str | None:
    scheme = tensor.quantization
    if not isinstance(scheme, ZeroPoint | ScaleAndMinimum):
        return "its scales cannot be read"
    if output.expression != stored(tensor):
        return (
            f"a rule changes it, so its scales would no longer fit; pass {flag('dequantize', True)}"
        )
    try:
        dequantize(output.expression, scheme)
    except Unfit as problem:
        return str(problem)
    return None


def _scales(name: str, tensor: Tensor) -> Iterator[Output]:
    """Each in the type that its format stores, and in a shape that broadcasts over the tensor."""
    scheme = tensor.quantization
    parts: list[tuple[str, str, Sequence[float]]] = []
    match scheme:
        case ZeroPoint(scales=scales, zero_points=zero_points):
            parts = [("scale", "float32", scales), ("zero_point", "int64", zero_points)]
        case ScaleAndMinimum(scale=scale, minimum=minimum):
            parts = [("scale", "float64", [scale]), ("min", "float64", [minimum])]
    for leaf, dtype_name, numbers in parts:
        shape = []
        if scheme and scheme.axis is not None and len(numbers) > 1:
            shape = [1] * len(tensor.shape)
            shape[scheme.axis] = len(numbers)
        dtype = BY_NAME[dtype_name]
        data = b"".join(encode(number, dtype) for number in numbers)
        yield Output(f"{name}.{leaf}", literal(data, dtype, shape), SCALES)
