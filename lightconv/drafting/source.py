"""The source as `torch` sees it: what it would write, what it would ask, and what it refuses."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from lightconv.core.catalog import Catalog, ObjectGraph
from lightconv.core.dtypes import FLOAT32
from lightconv.core.expression import Expr, stored
from lightconv.core.layout import Shape
from lightconv.core.names import join, without_suffix
from lightconv.core.role import Role
from lightconv.core.tensor import Tensor
from lightconv.drafting.modules import Item, Layout, Listing, StateDict, group, state_dict_of
from lightconv.graph.model import Use
from lightconv.plan.selection import Selection
from lightconv.recipes.mapper import Question, Weights
from lightconv.torch import scan
from lightconv.torch.mapper import TorchMapper
from lightconv.torch.model import Left, Outcome, Parameter, SourceLayer
from lightconv.torch.names import tree_shapes

ANSWERS = {"flatten": "channels_last", "forget_bias": "default", "transpose_kernel": "false"}
"""What a draft presumes for each option that `torch` may ask for."""
QUESTIONS = {
    "flatten": "if this follows a Flatten, the model must flatten with channels last",
    "forget_bias": "the file does not hold this TF1 cell's forget_bias, which is taken to be 1",
    "transpose_kernel": "the file does not hold this layer's transpose_kernel, taken to be False",
}
"""The doubt that goes with each answer."""

_LISTINGS = {
    **dict.fromkeys(("graphdef", "hdf5", "keras", "tfjs", "tflite"), Listing.FLOW),
    "pytorch": Listing.DEFINITION,
}
"""What the order of a format's tensors means, unless a writer has sorted them."""
_NUMBERED = re.compile(r"(?:layer_with_weights-|layer-)?([0-9]{1,9})")
_IN_NUMBERED_LAYER = re.compile(r"(?:layer_with_weights-|_operations/)[0-9]+/[^/]+$")

_Layers = Mapping[SourceLayer, Sequence[Outcome]]
_Kind = TypeVar("_Kind", Parameter, Left)


class Source:
    """The weights that a conversion with this selection would hand to a recipe.

    `like` has the model's shapes, and is empty if there is no model. Everything is by key.
    """

    def __init__(
        self,
        catalog: Catalog,
        selection: Selection,
        like: Mapping[str, Shape],
        options: Mapping[str, str],
    ) -> None:
        self._catalog = catalog
        self._tensors = _stand_ins(selection.weights)
        keys, self._listing = _order(catalog, list(filter(selection.filter.admits, self._tensors)))
        self.stored_names = {key: selection.weights[key].name for key in keys}
        """Of the weights that the filters admit, in the best order that the file has."""

        self.given = dict(options)
        """The options with which the selection has divided stacks of layers."""

        answered = self._torch(**ANSWERS)
        self.layers = answered.outcomes
        """What `use = "torch"` writes, given the `ANSWERS`."""
        self.names = answered.names
        """What rules match."""
        if len(set(self.names.values())) < len(self.names):
            self.layers, self.names = {}, {key: without_suffix(key) for key in self.names}

        self.doubts: dict[str, str] = {}
        """Why `torch` would not write a weight unasked, where no shape can settle that."""
        self.undecided: dict[str, str] = {}
        """Why it would not, where the model's shape may show the layout."""
        self.options: dict[str, str] = {}
        """The option with which `torch` writes a weight that is in doubt."""
        is_packed = not like or any(name.endswith("_proj_weight") for name in like)
        attention = "packed" if is_packed else "linear"
        asked = self._torch(attention=attention, flatten="channels_first")
        self._note_questions(asked, answered)
        self._note_refusals(asked)
        self._guess_cells(asked, like)
        self.outcomes = self._admitted(self._insist(attention))
        """What `torch` writes when it is pressed, and what it still leaves, in order."""

    def _torch(self, **options: str) -> TorchMapper:
        chosen = {option: [value] for option, value in options.items()}
        return TorchMapper(Weights(catalog=self._catalog, tensors=self._tensors, options=chosen))

    def _note_questions(self, asked: TorchMapper, answered: TorchMapper) -> None:
        """`asked` flattens with channels first. Where it can do that, its values differ."""
        questions = {
            key: decision.option
            for decision in asked.map(list(self.stored_names), {})
            if isinstance(decision, Question)
            for key in decision.keys
        }
        values = {(_key(p), p.leaf): p.value for _, p in _of_kind(Parameter, answered.outcomes)}
        for _, parameter in _of_kind(Parameter, asked.outcomes):
            key = _key(parameter)
            if values.get((key, parameter.leaf), parameter.value) != parameter.value:
                self.options[key] = questions.setdefault(key, "flatten")
        self.doubts |= {key: QUESTIONS[option] for key, option in questions.items()}

    def _note_refusals(self, asked: TorchMapper) -> None:
        for layer, left in _of_kind(Left, asked.outcomes):
            reason = left.reason.partition("; ")[0]  # The rest is on options that a draft lacks.
            notes = self.undecided if _is_undecided(layer, left) else self.doubts
            notes[left.weight.key] = f"`torch` does not convert this: {reason}"

    def _guess_cells(self, asked: TorchMapper, like: Mapping[str, Shape]) -> None:
        """A TF1 cell with a name of its own looks like a dense layer, but fits only an LSTM."""
        joined = _joined_kernels(like) - {shape[::-1] for shape in like.values()}
        parameters = _of_kind(Parameter, asked.outcomes)
        cells = {layer for layer, parameter in parameters if parameter.twin == "LSTM"}
        for layer in asked.outcomes.keys() - cells:
            kernels = [weight for weight in layer.weights.values() if weight.shape in joined]
            if len(kernels) == 1 and layer.name and not layer.kind:
                self._presume(kernels[0].key, replace(kernels[0].role, use=Use.LSTM))
                doubt = "only the model's shapes suggest that this is a TF1 LSTM cell"
                self.doubts |= {weight.key: doubt for weight in layer.weights.values()}

    def _insist(self, attention: str) -> _Layers:
        """Ask again with what the signs suggest, until they suggest nothing new."""
        options = {"twin": "custom", "reset_after": "true", **ANSWERS}
        layers = dict(self._torch(attention=attention, **options).outcomes)
        if attention == "packed":
            # An attention layer that cannot be packed still has four projections.
            linear = self._torch(attention="linear", **options).outcomes
            for layer, outcomes in zip(list(layers), linear.values(), strict=True):
                if isinstance(layers[layer][0], Left):
                    layers[layer] = outcomes
        roles = [(left.weight, _likely_role(left)) for _, left in _of_kind(Left, layers)]
        fresh = {weight.key: role for weight, role in roles if role is not weight.role}
        for key, role in fresh.items():
            self._presume(key, role)
        return self._insist(attention) if fresh else layers

    def _admitted(self, layers: _Layers) -> list[tuple[SourceLayer, Outcome]]:
        places = {key: place for place, key in enumerate(self.stored_names)}
        admitted = [
            (layer, outcome)
            for layer, outcomes in layers.items()
            for outcome in outcomes
            if isinstance(outcome, Left) or all(w.key in places for w in outcome.weights)
            if _key(outcome) in places
        ]
        return sorted(admitted, key=lambda found: places[_key(found[1])])

    def value(self, key: str) -> Expr:
        """A weight as rules get it."""
        return stored(self._tensors[key])

    def _presume(self, key: str, role: Role) -> None:
        self._tensors[key] = self._tensors[key]._replace(role=role)

    def state_dicts(self) -> Iterator[StateDict]:
        """The learnt weights by their layers' names, and then by their keys if those differ.

        A key such as `attention/query_dense` can tell what the layer name `dense_7` does not.
        """
        items = [self._item(layer, outcome) for layer, outcome in self.outcomes]
        learnt = [item for item in items if item.keys and item.size and item.value.dtype.is_float]
        by_names = group(learnt, self._listing)
        yield by_names
        renamed = (key for key, name in self.names.items() if name != without_suffix(key))
        if any(not self._tensors[key].model_name for key in renamed):
            found = [
                (without_suffix(module.main.keys[0]).rpartition("/")[0], module.items)
                for module in by_names.modules
            ]
            yield state_dict_of(found, self._listing)

    def _item(self, layer: SourceLayer, outcome: Outcome) -> Item:
        if isinstance(outcome, Left):
            return Item(outcome.weight.name, outcome.weight.value, Layout.UNKNOWN)
        weight = outcome.weights[0]
        # PyTorch's leaf hides what a lone vector is, and tells no norm from a kernel beside it.
        is_beside_kernel = outcome.twin != "bias" and bool(layer.kernel) and weight.rank == 1
        is_lone = len(layer.weights) == 1 and weight.rank < 2
        is_plain = not outcome.leaf.startswith(("weight_", "bias_"))
        name = join(layer.name, outcome.leaf)
        return Item(
            weight.name if is_plain and (is_lone or is_beside_kernel) else name,
            outcome.value,
            Layout.LIKELY if weight.key in self.undecided else Layout.KNOWN,
            is_table=outcome.twin == "Embedding",
        )


def stack_options(
    catalog: Catalog, selection: Selection, like: Mapping[str, Shape]
) -> dict[str, str]:
    """The options that divide the layers which JAX's `scan` seems to have stacked, if any.

    A model that has tensors of those sizes keeps them stacked too, as it does its experts.
    """
    shapes = tree_shapes(Weights(catalog=catalog, tensors=selection.weights))
    stacks = scan.find(shapes)
    if stacks is None:
        return {}
    in_model = {tuple(sorted(shape)) for shape in like.values()}
    stacked = {tuple(sorted(shape)) for name, shape in shapes.items() if stacks.hold(name)}
    return {} if stacked <= in_model else stacks.options


def _stand_ins(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors as rules get them, dequantized and in row-major order, named by their keys."""
    keys = {tensor.name: key for key, tensor in tensors.items()}
    stand_ins = {}
    for key, tensor in tensors.items():
        role = tensor.role
        if role and role.producer in keys:
            role = replace(role, producer=keys[role.producer])
        dtype = FLOAT32 if tensor.quantization else tensor.dtype
        stand_ins[key] = Tensor(key, dtype, tensor.shape, role=role, model_name=tensor.model_name)
    return stand_ins


def _key(outcome: Outcome) -> str:
    return outcome.weight.key if isinstance(outcome, Left) else outcome.weights[0].key


def _of_kind(kind: type[_Kind], layers: _Layers) -> Iterator[tuple[SourceLayer, _Kind]]:
    for layer, outcomes in layers.items():
        yield from ((layer, outcome) for outcome in outcomes if isinstance(outcome, kind))


def _is_undecided(layer: SourceLayer, left: Left) -> bool:
    """Whether `torch` lacks only the order of a kernel's axes, and has nothing against it."""
    if left.weight.role.has_only_a_position:
        return False
    if left.may_be_kernel and left.leaf:
        return not layer.may_be_flax  # Its transposed convolutions fit, and need a flip as well.
    return left.may_be_kernel or bool(left.leaf) or left.depthwise is not None


def _likely_role(left: Left) -> Role:
    """The role that `torch` suspects, or the weight's own if it suspects none."""
    role = left.weight.role
    if role.has_only_a_position:
        return replace(role, part=role.likely_part, likely_part="") if role.likely_part else role
    if role.use or not (left.leaf or left.depthwise is not None):
        return role
    if left.depthwise:
        return replace(role, use=Use.DEPTHWISE)
    return replace(role, use=Use.TABLE if left.weight.rank == 2 else Use.CONVOLUTION)


def _joined_kernels(like: Mapping[str, Shape]) -> set[Shape]:
    """The shape that TF1 would give the one kernel of each of the model's recurrent layers."""
    joined: set[Shape] = set()
    for name, recurrent in like.items():
        kernel = like.get(name.replace("weight_hh", "weight_ih"), ())
        if "weight_hh" in name and len(kernel) == len(recurrent) == 2:
            joined.add((kernel[1] + recurrent[1], kernel[0]))
    return joined


def _order(catalog: Catalog, keys: list[str]) -> tuple[list[str], Listing]:
    """The keys in the best order that the file has, and what that order means."""
    admitted = set(keys)
    if admitted.issubset(catalog.order):
        return [key for key in catalog.order if key in admitted], Listing.FLOW
    if graph := catalog.object_graph():
        return _object_order(graph, keys)
    listed = [key for key in catalog.tensors if key in admitted]
    if len(listed) < len(keys) or listed == sorted(listed) or catalog.order:
        return keys, Listing.ARBITRARY
    return listed, _LISTINGS.get(catalog.format, Listing.ARBITRARY)


def _object_order(graph: ObjectGraph, keys: Collection[str]) -> tuple[list[str], Listing]:
    """Keras numbers a model's layers along the flow. Attributes come as they were assigned."""
    paths = graph.paths(keys, avoiding="_trainable_variables")
    first_seen: dict[tuple[str, ...], int] = {}
    places = {}
    for key in graph.full_names:
        steps = tuple(paths.get(key, key).split("/"))
        places[key] = [
            int(numbered[1])
            if (numbered := _NUMBERED.fullmatch(step))
            else first_seen.setdefault(steps[: depth + 1], len(first_seen))
            for depth, step in enumerate(steps)
        ]
    is_flat = all(_IN_NUMBERED_LAYER.search(paths.get(key, key)) for key in keys)
    ordered = sorted(keys, key=lambda key: places.get(key, []))
    return ordered, Listing.FLOW if is_flat else Listing.DEFINITION
