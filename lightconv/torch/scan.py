"""Layers that JAX's `scan` has stacked along an axis: finding such stacks, and dividing them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from lightconv.core import limits
from lightconv.core.layout import Shape, View
from lightconv.core.names import scopes
from lightconv.core.spelling import option
from lightconv.core.tensor import Tensor
from lightconv.core.text import quote
from lightconv.errors import PlanError
from lightconv.recipes.mapper import Options, single
from lightconv.recipes.pattern import Glob
from lightconv.torch.model import NONE

Leaves = Mapping[str, Shape]

_AXES = (0, 1)
"""Flax stacks along the first axis by default, and T5X and MaxText along the second."""
_LEAST_RANKS = {
    **dict.fromkeys(("kernel", "w"), 3),
    **dict.fromkeys(("bias", "b", "scale", "offset", "mean", "var"), 2),
}
"""Of a stack of these leaves."""
_LIFTED = re.compile(r"(?:^|/)(?:(?:Checkpoint|Remat)?(?:Scan|Vmap)[A-Z]|__layer_stack_)")
_DENSE = re.compile(r"Dense_\d+|linear(?:_\d+)?")
_CONVOLUTION = re.compile(r"conv", re.IGNORECASE)
_PROJECTION = re.compile(r"query|key|value|out|DenseGeneral_\d+|Einsum_\d+")
_FEED_FORWARD = re.compile(r"w[io](?:_\d)?|fc\d?|dense(?:_?\d)?|(?:gate|up|down)_proj")


@dataclass(frozen=True)
class Stacks:
    """The scopes of a model in which each tensor holds that of several layers."""

    scopes: Collection[str]
    axis: int

    @property
    def options(self) -> dict[str, str]:
        """Those that divide them."""
        return {"scan": ",".join(self.scopes)} | ({"scan_axis": "1"} if self.axis else {})

    def remedy(self) -> str:
        return (
            f"If scan or vmap stacked these layers, pass {option(**self.options)}, which numbers "
            f"them after that scope. If nothing is stacked, pass {option(scan=NONE)}."
        )

    def hold(self, name: str) -> bool:
        return any(scope in self.scopes for scope in scopes(name))


def find(shapes: Mapping[str, Shape]) -> Stacks | None:
    """The stacks that these names and shapes show, on the axis that explains the most."""
    layers: dict[str, dict[str, Shape]] = defaultdict(dict)
    for name, shape in shapes.items():
        scope, _, leaf = name.rpartition("/")
        layers[scope][leaf] = shape
    suspects = [scope for scope, leaves in layers.items() if scope and _is_stacked(scope, leaves)]
    if not suspects:
        return None
    found = [Stacks(_around(suspects, layers, axis), axis) for axis in _AXES]

    def merit(stacks: Stacks) -> tuple[int, int]:
        """Where both axes fit, the longer one is more likely the model's width."""
        lengths = [shape[stacks.axis] for name, shape in shapes.items() if stacks.hold(name)]
        return len(lengths), -sum(lengths)

    best = max(found, key=merit)
    return best if best.scopes else None


def _kernel_and_bias(leaves: Leaves) -> tuple[Shape, Shape]:
    """Their shapes. One that is absent has no axes."""
    return leaves.get("kernel") or leaves.get("w", ()), leaves.get("bias") or leaves.get("b", ())


def _is_stacked(scope: str, leaves: Leaves) -> bool:
    """Whether a layer's tensors have an axis more than its kind of layer gives them."""
    own_name = scope.rpartition("/")[2]
    kernel, bias = _kernel_and_bias(leaves)
    if _LIFTED.search(scope):
        return True
    if not kernel:
        return sum(size > 1 for size in leaves.get("scale", ())) == 2
    if _PROJECTION.fullmatch(own_name):
        return len(kernel) == 4 or (len(kernel) == 3 and len(bias) == 2 and kernel[1:] != bias)
    if _DENSE.fullmatch(own_name) or _FEED_FORWARD.fullmatch(own_name):
        return len(kernel) == 3 and len(bias) != 1
    return len(bias) == 2 and (kernel[-2:] != bias or bool(_CONVOLUTION.search(own_name)))


def _around(suspects: list[str], layers: Mapping[str, Leaves], axis: int) -> Collection[str]:
    """For each suspect, the widest scope whose layers agree on the length of the stack."""
    lengths: dict[str, set[int]] = defaultdict(set)
    members: dict[str, int] = defaultdict(int)
    for layer, leaves in layers.items():
        length = _length(leaves, axis)
        for scope in scopes(f"{layer}/"):
            lengths[scope].add(length)
            members[scope] += 1

    def agrees(scope: str) -> bool:
        return len(lengths[scope]) == 1 and 0 not in lengths[scope]

    # Of scopes with the same tensors, the innermost comes first.
    candidates = (list(filter(agrees, scopes(f"{suspect}/"))) for suspect in suspects)
    return dict.fromkeys(max(way, key=members.__getitem__) for way in candidates if way)


def _length(leaves: Leaves, axis: int) -> int:
    """How many layers these tensors would be if they were stacked along this axis, or else 0."""
    if any(len(shape) < _LEAST_RANKS.get(leaf, axis + 1) for leaf, shape in leaves.items()):
        return 0
    kernel, bias = _kernel_and_bias({leaf: _without(axis, shape) for leaf, shape in leaves.items()})
    is_dense = len(kernel) == 2
    lengths = {shape[axis] for shape in leaves.values()}
    return 0 if len(lengths) > 1 or (is_dense and bias and bias != kernel[1:]) else lengths.pop()


def _without(axis: int, shape: Shape) -> Shape:
    return shape[:axis] + shape[axis + 1 :]


def divided(
    tensors: Mapping[str, Tensor], options: Options, *, leaving: Collection[str]
) -> Mapping[str, Tensor]:
    """`tensors`, with one for each layer in place of those in the scopes of the option `scan`.

    The keys in `leaving` stay whole. Raises PlanError if a scope is not there, or is no stack.
    """
    globs = [Glob(text) for text in options.get("scan", ()) if text != NONE]
    if not globs:
        return tensors
    axis = int(single(options, "scan_axis") or 0)
    stacks: dict[str, list[str]] = defaultdict(list)
    idle = set(globs)
    for key in tensors.keys() - leaving:
        for scope in scopes(tensors[key].model_name or key):
            if matching := [glob for glob in globs if glob.matches(scope)]:
                idle.difference_update(matching)
                stacks[scope].append(key)
                break
    if idle:
        text = min(glob.text for glob in idle)
        raise PlanError(
            f"{option(scan=text)} names no scope of the model. Give it without the keys that "
            "hold the model, such as params/."
        )

    scope_of = {key: scope for scope, keys in stacks.items() for key in keys}
    counts = {scope: _count_layers(scope, keys, tensors, axis) for scope, keys in stacks.items()}
    limits.TENSORS.check(sum(map(counts.__getitem__, scope_of.values())), option(scan_axis=axis))
    result: dict[str, Tensor] = {}
    for key, tensor in tensors.items():
        result.update(
            _layers(key, tensor, scope_of[key], axis) if key in scope_of else {key: tensor}
        )
    return result


def _count_layers(scope: str, keys: list[str], tensors: Mapping[str, Tensor], axis: int) -> int:
    keys = sorted(keys)
    length = tensors[keys[0]].shape[axis : axis + 1]
    for key in keys:
        tensor = tensors[key]
        is_cut = tensor.order is None or tensor.order.result == tensor.shape
        if not (length and tensor.shape[axis : axis + 1] == length and is_cut):
            raise PlanError(
                f"{quote(scope)} is no stack of layers along axis {axis}: {quote(keys[0])} is "
                f"{list(tensors[keys[0]].shape)}, and {quote(key)} is {list(tensor.shape)}. "
                f"Name a scope further in, or pass {option(scan_axis=1 - axis)}."
            )
    return length[0]


def _layers(key: str, tensor: Tensor, scope: str, axis: int) -> Iterator[tuple[str, Tensor]]:
    """Each is a view of the stored tensor, and has its number after `scope` in the model."""
    view = tensor.order or View.whole(tensor.shape)
    shape = _without(axis, tensor.shape)
    rest = (tensor.model_name or key).removeprefix(scope)
    for number in range(tensor.shape[axis]):
        layer = tensor._replace(
            name=f"{tensor.name}[{number}]",
            shape=shape,
            order=view.cut(axis, number, number + 1),
            model_name=f"{scope}/{number}{rest}",
            aliases=(key,),
        )
        yield f"{key}[{number}]", layer
