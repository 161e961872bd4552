"""The whole mapping from a source to a model, and the doubts that show only in the whole."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from lightconv.core.dtypes import FLOAT32
from lightconv.core.expression import Stored, cut, fill
from lightconv.core.text import examples
from lightconv.drafting import names
from lightconv.drafting.biases import SpareBiases, adopt_biases
from lightconv.drafting.fitting import Assignment, Conventions, assign, resized
from lightconv.drafting.modules import (
    BIAS,
    MEAN,
    RECURRENT_BIAS,
    WEIGHT,
    Item,
    Layout,
    Module,
    StateDict,
    fuse_like,
    group,
    state_dict_of,
)
from lightconv.drafting.pairing import Pair, pair_modules
from lightconv.drafting.source import QUESTIONS

_SAME_NETWORK = 0.75
"""With a smaller share of kernels paired, nothing is sure."""
_RELATED_NETWORKS = 0.3
"""With a smaller share, there is no draft."""
_FEW = 2
"""A new head leaves this many kernels unpaired, which is much of a small model."""
_FEWEST_CLASSES = 100
"""With fewer, one more class is as likely to mean another task."""

Assigned = dict[Pair, list[Assignment]]


@dataclass(frozen=True)
class Transfer:
    """The assignments of one module, which become one rule where they can."""

    assignments: Sequence[Assignment]
    doubt: str | None = None
    """Why the source may be the wrong one."""
    note: str = ""
    """A comment for its rule."""


def map_models(source: StateDict, target: StateDict) -> ModelMapping:
    """A model may keep a bias apart from its kernel, as the source's names do and its graph not."""
    mapping = ModelMapping(source, target)
    items = [item for module in source.modules for item in module.all_items]
    if any(item.role.producer and item.keys[0] in mapping.losses for item in items):
        apart = ModelMapping(group(items, source.listing, by_graph=False), target)
        if apart.used.issuperset(mapping.losses):
            return apart
    return mapping


class ModelMapping:
    """A value for every tensor of the target that the source can fill."""

    def __init__(self, source: StateDict, target: StateDict) -> None:
        source, target = fuse_like(source, target), fuse_like(target, source)
        pairs = pair_modules(source, target)
        if (regrouped := adopt_biases(pairs, source, target)) is not target:
            target, pairs = regrouped, pair_modules(source, regrouped)
        self.source, self.target = source, target

        assigned = _assign_pairs(pairs)
        assigned |= _pair_classifiers(assigned, source, target)
        spare = SpareBiases(assigned, source, target)
        assigned = {pair: spare.fold(pair, found) for pair, found in assigned.items()}
        assigned |= _doubt_flattening(assigned, target)
        self.paired_kernels = sum(not pair.target.is_norm for pair in assigned)

        identities = defaultdict(list)
        for kernel, assignments, doubt in spare.identities():
            identities[kernel].append(Transfer(assignments, kernel.doubt or doubt))
        self.identities = [norm for norms in identities.values() for norm in norms]
        """The batch norms that only the model has."""

        self._filled: set[str] = set()
        self.used: set[str] = set()
        """The keys that some value is made from."""
        self._record([*assigned.values(), *(norm.assignments for norm in self.identities)])
        strays = self._pair_strays()
        self._record(stray.assignments for stray in strays)
        self._dropped = {
            item
            for module in source.modules
            for item in module.all_items
            if self.used.isdisjoint(item.keys)
        }
        self._dropped_sizes = {item.size for item in self._dropped}
        self.losses: dict[str, str] = {}
        """By key, the doubt about each weight that is dropped though its module is paired."""
        self.without_bias: list[str] = []
        """The target's modules that need a bias."""

        doubts = self._doubt_vectors(assigned) | self._doubt_heads(assigned)
        self.transfers = []
        """In the order of the network."""
        for pair in self._in_reading_order(assigned):
            loss = self._note_losses(pair)
            doubt = loss or pair.doubt or doubts.get(pair)
            assignments = [*assigned[pair], *self._constants(pair)]
            self.transfers += [Transfer(assignments, doubt, _note(pair)), *identities[pair]]
        self.transfers += strays
        if not self.is_same_network:
            doubt = "much of the two models does not match"
            self.transfers = [replace(t, doubt=t.doubt or doubt) for t in self.transfers]

    @property
    def merit(self) -> tuple[int, int]:
        """For comparing mappings of the same two models: kernels paired, then modules sure."""
        return self.paired_kernels, sum(not transfer.doubt for transfer in self.transfers)

    @property
    def is_same_network(self) -> bool:
        return self._pairs_at_least(_SAME_NETWORK)

    @property
    def is_related(self) -> bool:
        return bool(self.transfers) and self._pairs_at_least(_RELATED_NETWORKS)

    def _pairs_at_least(self, share: float) -> bool:
        """Of the smaller model, which may be a part of the other."""
        paired = self.paired_kernels
        smaller = min(len(self.source.kernels), len(self.target.kernels))
        return paired >= share * smaller or (paired > 0 and smaller - paired <= _FEW)

    def _record(self, groups: Iterable[Sequence[Assignment]]) -> None:
        for assignments in groups:
            for assignment in assignments:
                self._filled.add(assignment.target)
                self.used.update(assignment.keys)

    def _in_reading_order(self, pairs: Iterable[Pair]) -> list[Pair]:
        """In the target's order, unless only the source has one."""
        leader = self.source if self.source.is_ordered > self.target.is_ordered else self.target
        pair_of = {module: pair for pair in pairs for module in (pair.source, pair.target)}
        return [pair_of[module] for module in leader.modules if module in pair_of]

    def _pair_strays(self) -> list[Transfer]:
        """Match what is left item by item, where a name such as `Variable_3` hid its module."""

        def singly(items: list[Item], whole: StateDict) -> StateDict:
            return state_dict_of([(item.name, {WEIGHT: item}) for item in items], whole.listing)

        alone = [module.main for module in self.source.modules if len(module.all_items) == 1]
        wanted = [item for module in self.target.modules for item in module.all_items]
        pairs = pair_modules(
            singly([item for item in alone if self.used.isdisjoint(item.keys)], self.source),
            singly([item for item in wanted if item.name not in self._filled], self.target),
        )
        doubt = "its name does not tell which layer it belongs to"
        return [Transfer(found, doubt, _note(pair)) for pair, found in _assign_pairs(pairs).items()]

    def _constants(self, pair: Pair) -> Iterator[Assignment]:
        """A scale of one and a bias of zero, which change nothing, where the source has none."""
        has_loss = not self._dropped.isdisjoint(pair.source.all_items)
        for part in pair.target.parts or [pair.target]:
            for slot, item in part.items.items():
                is_scale = slot == WEIGHT and part.is_norm
                if item.name not in self._filled and (is_scale or slot in (BIAS, RECURRENT_BIAS)):
                    has_rival = has_loss or item.size in self._dropped_sizes
                    doubt = "a dropped source may belong here" if has_rival else None
                    yield Assignment(item.name, fill(int(is_scale), FLOAT32, item.shape), doubt)

    def _note_losses(self, pair: Pair) -> str | None:
        """Note what is dropped of a pair. Returns a doubt if a graph shows that it is needed."""
        lost = [item for item in pair.source.all_items if item in self._dropped]
        reason = "the model's layer has no place for this weight"
        if lost and not pair.source.is_norm:
            self.without_bias.append(pair.target.name)
            reason = "the model needs a bias in this layer, and computes something else without"
        self.losses |= {key: reason for item in lost for key in item.keys}
        return reason if any(item.role.producer for item in lost) else None

    def _doubt_heads(self, pairs: Collection[Pair]) -> dict[Pair, str]:
        """The pairs that may be two unrelated layers of one shape, such as an old head and a new.

        Being the last of a shape proves a pair only if every module has a partner. Otherwise it
        takes a word in common, or a name that is one of a series. Heads, which are what people
        replace, seldom have a window or a batch norm.
        """
        if (
            len(pairs)
            == len(self.source.modules)
            == len(self.target.modules) - len(self.identities)
        ):
            return {}
        ours = Counter(pair.source.template for pair in pairs)
        theirs = Counter(pair.target.template for pair in pairs)
        return {
            pair: "only the shapes agree, and other layers have no partner"
            for pair in pairs
            if not pair.source.words & pair.target.words
            and ours[pair.source.template] == theirs[pair.target.template] == 1
            and len(pair.target.main.long_axes) <= 2
            and MEAN not in pair.target.items
        }

    def _doubt_vectors(self, pairs: Collection[Pair]) -> dict[Pair, str]:
        """The pairs of vectors that the kernels around them speak against.

        A vector's shape says little, and pools compare only whole modules. So a lone vector may
        get any module of its size, while its true source is a part of one and was no candidate.
        """
        kernels = [pair for pair in pairs if not pair.target.is_norm]
        homes = {pair: self.target.home_of(pair.target) for pair in pairs if pair.target.is_norm}
        paired_scopes = {scope for pair in kernels for scope in pair.source.scopes}
        inhabited = set(homes.values())
        origins: dict[names.Scope, set[names.Scope]] = defaultdict(set)
        for pair in kernels:
            for scope in inhabited.intersection(pair.target.scopes):
                origins[scope].update(pair.source.scopes)
        spare = {
            (scope, item.size)
            for module in self.source.modules
            for item in self._dropped.intersection(module.items.values())
            for scope in (module.scopes if len(item.long_axes) <= 1 else ())
        }

        doubts = {}
        rival_depths: dict[tuple[names.Scope, int], int] = {}
        for pair, home in homes.items():
            if (self.source.home_of(pair.source) in paired_scopes) != (home in origins):
                doubts[pair] = "the layers around it have partners in only one of the two models"
            elif pair.target.is_lone_vector and home in origins:
                size = pair.target.size
                if (home, size) not in rival_depths:
                    shared = (scope for scope in origins[home] if (scope, size) in spare)
                    rival_depths[home, size] = max((scope.depth for scope in shared), default=-1)
                depth = max(scope.depth for scope in pair.source.scopes if scope in origins[home])
                rival_depth = rival_depths[home, size]
                if rival_depth > depth or (rival_depth == depth and not _are_namesakes(pair)):
                    doubts[pair] = "a dropped source of this size lies as near to its siblings"
        return doubts


def _are_namesakes(pair: Pair) -> bool:
    """Whether both stand alone and end in a common word, as `cls` and `cls_token` do."""
    ours, theirs = (
        names.words_of(module.path[len(names.module_of(module.path)) :])
        for module in (pair.source, pair.target)
    )
    return pair.source.is_lone_vector and bool(ours & theirs - {BIAS})


def _note(pair: Pair) -> str:
    rivals = [rival.name for rival in pair.rivals]
    return f"{pair.target.name} could also come from {examples(rivals)}." if rivals else ""


def _assign_pairs(pairs: list[Pair]) -> Assigned:
    """Modules of one size may still fit under no layout, and are then no pair."""
    conventions = Conventions(pairs)
    assigned = {pair: assign(pair.source, pair.target, conventions) for pair in pairs}
    return {pair: found for pair, found in assigned.items() if found}


def _pair_classifiers(pairs: Collection[Pair], source: StateDict, target: StateDict) -> Assigned:
    """Pair the modules that would fit but for one class. TF-Slim puts a background class first."""
    paired = {module for pair in pairs for module in (pair.source, pair.target)}

    def classifiers(state_dict: StateDict) -> Iterator[tuple[int, int, Module]]:
        for module in state_dict.kernels:
            is_dense = module.items.keys() == {WEIGHT, BIAS} and len(module.main.long_axes) == 2
            classes = module.width or 0
            if is_dense and classes >= _FEWEST_CLASSES and module not in paired:
                yield classes, module.size // classes, module

    spare = {(classes, inputs): module for classes, inputs, module in classifiers(source)}
    doubt = "the source has one more class, which is taken to be a background class at the start"
    found = {}
    for classes, inputs, module in classifiers(target):
        if larger := spare.pop((classes + 1, inputs), None):
            items = {slot: resized(item, 0, classes + 1) for slot, item in module.items.items()}
            widened = Pair(larger, replace(module, items=items))
            for assignments in _assign_pairs([widened]).values():
                found[Pair(larger, module, doubt)] = [
                    replace(whole, value=cut(whole.value, 0, 1, classes + 1))
                    for whole in assignments
                ]
    return found


def _doubt_flattening(assigned: Assigned, target: StateDict) -> Assigned:
    """The dense layers that the model's shapes put after a Flatten, where no graph tells.

    Each gets a doubt with the operations for PyTorch's order, which has the channels first.
    """
    kernels = [pair for pair in assigned if not pair.target.is_norm and pair.target.width]
    convolutions = [pair for pair in kernels if _is_convolution(pair.target)]
    if all(isinstance(assigned[pair][0].value, Stored) for pair in convolutions):
        return {}
    channels = {pair.target.width or 0 for pair in convolutions}
    explained = {module.width for module in target.kernels} | {n.size for n in target.norms}

    doubted = {}
    for previous, pair in pairwise([*kernels[-1:], *kernels]):
        main = pair.source.main
        is_told = main.layout is Layout.KNOWN and _shows_flatten(main)
        if len(pair.target.main.shape) != 2 or pair.target.is_table or is_told:
            continue
        outputs = pair.target.width or 1
        inputs = pair.target.size // outputs
        if _is_convolution(previous.target) and target.is_ordered:
            candidates = {previous.target.width or 0} - {inputs}
        else:
            candidates = set() if inputs in explained else channels
        if dividing := [width for width in candidates if width > 1 and inputs % width == 0]:
            kernel, *others = assigned[pair]
            doubt = (
                f"{QUESTIONS['flatten']}; or else add reshape [{outputs}, -1, {max(dividing)}], "
                f"permute [0, 2, 1], reshape [{outputs}, {inputs}]"
            )
            doubted[pair] = [replace(kernel, doubt=kernel.doubt or doubt), *others]
    return doubted


def _shows_flatten(item: Item) -> bool:
    """Whether a graph tells what Flatten feeds a kernel, if any."""
    return item.role.flattened is not None


def _is_convolution(module: Module) -> bool:
    return len(module.main.shape) > 2 and module.main.leaf == WEIGHT
