"""A state dict's items and modules. The same steps group the source's and the model's."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from itertools import pairwise, product
from math import prod

from lightconv.core.dtypes import FLOAT32
from lightconv.core.expression import Expr, Fill, sources
from lightconv.core.layout import Shape
from lightconv.core.role import Role
from lightconv.drafting import names
from lightconv.graph.model import Use
from lightconv.torch import layouts

WEIGHT, BIAS, MEAN, VARIANCE = "weight", "bias", "running_mean", "running_var"
RECURRENT, RECURRENT_BIAS = "weight_hh", "bias_hh"
_SLOTS = (WEIGHT, BIAS, MEAN, VARIANCE, RECURRENT, RECURRENT_BIAS, "weight_hr")
"""What an item can be to its module. One that stands alone is its `weight`."""

_KERNELS = (*layouts.KERNELS, *layouts.TABLES, "weight", "w", "filter", "filters")
_SLOT_OF = {
    **layouts.NORM_LEAVES,
    **{slot: slot for slot in _SLOTS},
    **dict.fromkeys((*_KERNELS, "weight_ih", "alpha", "scale", "g", "s"), WEIGHT),
    **dict.fromkeys((*layouts.BIASES, "bias_ih", "offset", "b"), BIAS),
    **dict.fromkeys(("mean", "rm"), MEAN),
    **dict.fromkeys(("variance", "var", "riv"), VARIANCE),
}
"""Beside the frameworks' own leaves, those that people make up and `torch` does not act on."""
_NAME = re.compile(
    rf"(?:(?P<scope>.*?)(?<![/._])[/._]+)??(?P<leaf>{'|'.join(_SLOT_OF)})"
    r"(?P<counter>_?[0-9]+|_l[0-9]+(?:_reverse)?)?(?::0)?",
    re.IGNORECASE | re.DOTALL,
)
"""`conv.weight`, `conv_w`, `W1` and `lstm.weight_ih_l0`. A counter belongs to the module."""
_PARTS = ("query", "key", "value")
_MOST_MENTIONS = 8
"""Of these words in one name, the last so many are tried. Each costs a copy of the name."""


class Layout(Enum):
    """How far an item's axes are known to be in PyTorch's order."""

    KNOWN = "as the model has it, or as `torch` writes it"
    LIKELY = "as `torch` would write it if the signs in the file can be trusted"
    UNKNOWN = "as stored"


@dataclass(frozen=True, eq=False)
class Item:
    """One tensor of a state dict."""

    name: str
    value: Expr
    layout: Layout = Layout.KNOWN
    is_table: bool = False
    """Whether `torch` takes it for an embedding."""

    @classmethod
    def of_model(cls, name: str, shape: Shape) -> Item:
        """Its value has nothing but the shape."""
        return cls(name, Fill(b"", FLOAT32, shape))

    @cached_property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def long_axes(self) -> Shape:
        return without_ones(self.shape)

    @property
    def leaf(self) -> str:
        return re.split("[/.]", self.name)[-1]

    @property
    def keys(self) -> list[str]:
        return keys_of(self.value)

    @property
    def role(self) -> Role:
        return next((tensor.role for tensor in sources(self.value) if tensor.role), Role())


def keys_of(value: Expr) -> list[str]:
    """The source's tensors that a value is made from. In a draft, a tensor's name is its key."""
    return [tensor.name for tensor in sources(value)]


def without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


@dataclass(frozen=True, eq=False)
class Module:
    """Items that work together, such as a kernel and its bias."""

    name: str
    path: names.Path
    items: Mapping[str, Item]
    """By slot, in the order of the slots."""
    parts: tuple[Module, ...] = ()
    """The query, key and value, if this module stands for the three of them fused."""

    @cached_property
    def main(self) -> Item:
        return next(iter(self.items.values()))

    @property
    def all_items(self) -> list[Item]:
        return [item for part in self.parts or [self] for item in part.items.values()]

    @cached_property
    def words(self) -> frozenset[str]:
        return names.words_of(self.path)

    @cached_property
    def template(self) -> names.Path:
        return names.template_of(self.path)

    @cached_property
    def prefixes(self) -> list[names.Scope]:
        return names.prefixes_of(self.path)

    @cached_property
    def scopes(self) -> list[names.Scope]:
        """The whole model, and those of its `prefixes` that may name a module around it."""
        return [self.prefixes[depth] for depth in (0, *names.scope_depths(self.path))]

    @cached_property
    def is_norm(self) -> bool:
        """Whether it only scales and shifts. A norm over several axes has a bias as large."""
        bias = self.items.get(BIAS)
        if bias and bias.shape == self.main.shape:
            return True
        return len(self.main.long_axes) <= 1 and not (bias and len(self.main.shape) > 1)

    @property
    def is_lone_vector(self) -> bool:
        return self.is_norm and len(self.items) == 1

    @cached_property
    def is_table(self) -> bool:
        """Whether it is an embedding, as far as `torch` or else its name tells."""
        main = self.main
        if main.keys and main.layout is not Layout.UNKNOWN:
            return main.is_table
        return len(self.items) == 1 and ("embedding" in self.words or main.leaf in layouts.TABLES)

    @cached_property
    def size(self) -> int:
        """The number of elements, biases aside. No change of layout alters it."""
        if self.parts:
            return sum(part.size for part in self.parts)
        recurrent = self.items.get(RECURRENT)
        return self.main.size + (recurrent.size if recurrent else 0)

    @cached_property
    def kernel_shape(self) -> Shape | None:
        """Its outputs, its inputs, and any window. None if it has no kernel or that is unknown."""
        if self.is_norm or self.parts or RECURRENT in self.items:
            return None
        main, bias = self.main, self.items.get(BIAS)
        is_laid_out = main.layout is not Layout.UNKNOWN
        has_window = len(main.shape) > 2 and (len(main.long_axes) > 2 or is_laid_out)
        if bias and not has_window and main.size % bias.size == 0:
            # A bias is as long as the outputs, which settles a matrix on either side.
            return bias.size, main.size // bias.size
        if not is_laid_out:
            return None
        return main.shape if prod(main.shape[2:]) > 1 else main.shape[:2]

    @cached_property
    def width(self) -> int | None:
        """The number of its outputs, if that is known."""
        if BIAS in self.items:
            return self.items[BIAS].size
        return self.kernel_shape[0] if self.kernel_shape else None


class Listing(Enum):
    """What the order of a file's tensors means."""

    ARBITRARY = "sorted, or in no order at all"
    DEFINITION = "as the model's code defines them"
    FLOW = "as data flows through them"


@dataclass(frozen=True)
class StateDict:
    """The modules of the source or of the model. A norm's producer is the module that feeds it."""

    modules: Sequence[Module]
    listing: Listing

    @property
    def is_ordered(self) -> bool:
        return self.listing is not Listing.ARBITRARY

    @property
    def words(self) -> set[str]:
        return {word for module in self.modules for word in module.words}

    @cached_property
    def kernels(self) -> list[Module]:
        return [module for module in self.modules if not module.is_norm]

    @cached_property
    def norms(self) -> list[Module]:
        return [module for module in self.modules if module.is_norm]

    def home_of(self, vector: Module) -> names.Scope:
        """The smallest scope around a vector that holds kernels, which are its siblings."""
        found = (scope for scope in vector.scopes if scope in self._scopes_with_kernels)
        return max(found, default=names.WHOLE_MODEL)

    @cached_property
    def _scopes_with_kernels(self) -> set[names.Scope]:
        return {scope for kernel in self.kernels for scope in kernel.scopes}

    @cached_property
    def producers(self) -> dict[Module, Module]:
        """The likeliest producer of each norm: by the graph, or else by names, or else by order."""
        by_key = {key: kernel for kernel in self.kernels for key in kernel.main.keys}
        told = {norm: norm.main.role.producer for norm in self.norms}
        by_graph = {norm: by_key[key] for norm, key in told.items() if key in by_key}
        by_order = self.producers_by_order if self.is_ordered else {}
        return by_order | self.producers_by_name | by_graph

    @cached_property
    def producers_by_order(self) -> dict[Module, Module]:
        """For each norm that comes right after a kernel of its width, that kernel."""
        return {
            module: previous
            for previous, module in pairwise(self.modules)
            if module.is_norm and not previous.is_norm and previous.width == module.size
        }

    @cached_property
    def producers_by_name(self) -> dict[Module, Module]:
        """For each norm, the one kernel of its width that is named most like it, if there is one.

        That is the only one in the smallest scope that has any, as with `stem/conv` for `stem/bn`,
        or else the only one there with the same numbers, as with `conv2` for `bn2`.
        """
        candidates: dict[Hashable, list[Module]] = defaultdict(list)
        for kernel in self.kernels:
            # In any layout, the outputs are the first axis or the last.
            shape = kernel.main.shape
            widths = {kernel.width} if kernel.width else {shape[0], shape[-1]}
            numbers = _numbers(kernel)
            for width, scope in product(widths, kernel.prefixes):
                candidates[width, scope].append(kernel)
                candidates[width, scope, numbers].append(kernel)

        producers = {}
        for norm in self.norms:
            shared = [scope for scope in norm.prefixes if (norm.size, scope) in candidates]
            scope = shared[-1] if shared else names.WHOLE_MODEL
            found = candidates.get((norm.size, scope), [])
            if len(found) > 1:
                found = candidates.get((norm.size, scope, _numbers(norm)), [])
            if len(found) == 1 and not _is_numbered_later(found[0], norm):
                producers[norm] = found[0]
        return producers


def _numbers(module: Module) -> str:
    """As text, which is hashed once however many scopes it is filed under."""
    return str(names.numbers_of(module.path))


def _is_numbered_later(kernel: Module, norm: Module) -> bool:
    """In a block that begins with its norm, `conv3` has the width of `norm1` but follows it."""
    depth = names.shared_depth(kernel.path, norm.path)
    theirs = names.numbers_of(norm.path[depth:])
    return bool(theirs) and names.numbers_of(kernel.path[depth:]) > theirs


def group(items: Sequence[Item], listing: Listing, *, by_graph: bool = True) -> StateDict:
    """Put each item in exactly one module, by its name or by what a graph adds it to."""
    places = {item: _scope_and_leaf(item.name) for item in items}
    scopes: dict[str, list[tuple[str, Item]]] = {scope: [] for scope, _ in places.values()}
    for kernel, bias in _biases_in_graph(items) if by_graph else ():
        scopes[places[kernel][0]].append((BIAS, bias))
        del places[bias]
    for item, (scope, leaf) in places.items():
        scopes[scope].append((leaf, item))
    found = [module for scope, members in scopes.items() for module in _modules_in(scope, members)]
    return state_dict_of(found, listing)


def state_dict_of(found: Sequence[tuple[str, Mapping[str, Item]]], listing: Listing) -> StateDict:
    """From each module's name and items."""
    counted = names.counted_stems(name for name, _ in found)
    modules = [Module(name, names.path_of(name, counted), items) for name, items in found]
    if listing is Listing.ARBITRARY:
        modules.sort(key=lambda module: names.sort_key(module.path))
    return StateDict(modules, listing)


def _scope_and_leaf(name: str) -> tuple[str, str]:
    parsed = _NAME.fullmatch(name)
    if not parsed:
        return name, ""
    return "/".join(filter(None, (parsed["scope"], parsed["counter"]))), parsed["leaf"].lower()


def _biases_in_graph(items: Sequence[Item]) -> Iterator[tuple[Item, Item]]:
    """Each kernel to whose result a graph adds just one vector, with that vector."""
    added = defaultdict(list)
    for item in items:
        if item.role.use is Use.BIAS and item.role.producer and len(item.long_axes) <= 1:
            added[item.role.producer].append(item)
    for kernel in items:
        if kernel.keys and len(biases := added.pop(kernel.keys[0], [])) == 1:
            yield kernel, biases[0]


def _modules_in(
    scope: str, members: list[tuple[str, Item]]
) -> Iterator[tuple[str, dict[str, Item]]]:
    """Most scopes hold one module, but some hold a kernel and its norm side by side."""
    has_kernel = any(leaf in _KERNELS for leaf, _ in members)
    modules: dict[str, dict[str, Item]] = defaultdict(dict)
    for leaf, item in members:
        slot = _SLOT_OF.get(leaf, WEIGHT)
        name = f"{scope}/norm" if has_kernel and leaf in layouts.NORM_LEAVES else scope
        if slot in modules[name] or (len(members) == 1 and leaf not in _KERNELS):
            # An item that stands alone may be told apart only by its leaf.
            yield item.name, {BIAS if slot == BIAS and len(item.long_axes) <= 1 else WEIGHT: item}
        else:
            modules[name][slot] = item
    for name, items in modules.items():
        if items:
            yield name, {slot: items[slot] for slot in _SLOTS if slot in items}


def fuse_like(ours: StateDict, theirs: StateDict) -> StateDict:
    """Make one module of each query, key and value, if `theirs` has one of their size to spare."""
    spare = Counter(module.size for module in theirs.modules)
    spare.subtract(module.size for module in ours.modules)
    split_there = {fused.size for fused in _triples(theirs)}

    replacements: dict[Module, Module] = {}
    for fused in _triples(ours):
        if spare[fused.size] > 0 and fused.size not in split_there:
            replacements.update(dict.fromkeys(fused.parts, fused))
    modules = dict.fromkeys(replacements.get(module, module) for module in ours.modules)
    return StateDict(list(modules), ours.listing)


def _triples(state_dict: StateDict) -> Iterator[Module]:
    """A fused module for every three kernels whose names differ only in query, key and value."""
    siblings: dict[names.Path, dict[str, Module]] = defaultdict(dict)
    for kernel in state_dict.kernels:
        meanings = [names.meaning_of(str(token)) for token in kernel.path]
        mentions = [depth for depth, meaning in enumerate(meanings) if meaning in _PARTS]
        for depth in mentions[-_MOST_MENTIONS:]:
            path = (*kernel.path[:depth], "qkv", *kernel.path[depth + 1 :])
            siblings[path][meanings[depth]] = kernel
    for path, found in siblings.items():
        if len(found) == len(_PARTS):
            parts = tuple(found[part] for part in _PARTS)
            yield Module(parts[0].name, path, parts[0].items, parts)
