"""Fixed steps that bring a network nearer to how one writes it in PyTorch. Each is exact."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from lightconv.graph import operations as ops
from lightconv.graph.builder import in_running_order
from lightconv.graph.model import Graph, ModelCall, Node, Value, lineage
from lightconv.graph.shapes import product
from lightconv.porting.network import Network

_INDIFFERENT_TO_TIME = (ops.Linear, ops.Embedding, ops.Identity)


def rewrite(network: Network) -> None:
    """Change the network in place."""
    _TimeMerger(network).run()
    _fold_dilations(network)
    _fold_padding(network)
    results = [output.value for output in network.outputs]
    needed = Graph(network.nodes, results).needed()
    # A mask that several layers share comes first, or the first of them would differ from the rest.
    masks = Counter(mask for node in needed for mask in {*node.inputs} - {*node.positional})
    shared = [value for node in needed for value in node.outputs if masks[value] > 1]
    last = [value.node for value in (*shared, *results)]
    network.nodes = list(_chain_by_chain(needed, last, depth=0))


class _TimeMerger:
    """Runs each layer of a TimeDistributed on a batch that has the steps merged into it."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._nodes: list[Node] = []
        self._merged: dict[tuple[Value, int], Value] = {}
        self._pending: dict[Value, tuple[Value, int, Value]] = {}
        """A value that so far exists only merged: that form, its time axes, and one as long."""

    def run(self) -> None:
        for node in self._network.nodes:
            if node.time_dims and isinstance(node.operation, ops.Size):
                node.operation = ops.Unknown("a shape within a TimeDistributed")
            if node.time_dims and node.inputs and not self._can_stay(node):
                self._merge_around(node)
            else:
                node.inputs = [self._whole(value, node.model) for value in node.inputs]
            self._nodes.append(node)
        for output in self._network.outputs:
            self._whole(output.value, None)
        self._network.nodes = self._nodes

    def _can_stay(self, node: Node) -> bool:
        operation = node.operation
        is_last_axis = isinstance(operation, ops.Activation) and operation.dim in (None, -1)
        is_plain = isinstance(operation, ops.Dropout) and not operation.drops_channels
        is_indifferent = is_last_axis or isinstance(operation, _INDIFFERENT_TO_TIME)
        is_indifferent |= is_plain and not getattr(operation, "noise_shape", None)
        return is_indifferent and node.inputs[0] not in self._pending

    def _merge_around(self, node: Node) -> None:
        dims, first = node.time_dims, node.inputs[0]
        as_long = self._pending[first][2] if first in self._pending else first
        node.inputs = [self._in_batch(value, dims, node) for value in node.inputs]
        wholes, node.outputs = node.outputs, [_merged(value, dims) for value in node.outputs]
        for whole, merged in zip(wholes, node.outputs, strict=True):
            merged.node = node
            self._merged[whole, dims] = merged
            self._pending[whole] = merged, dims, as_long

    def _in_batch(self, value: Value, dims: int, reader: Node) -> Value:
        if value.constant:
            return value
        if (value, dims) not in self._merged:
            source = self._whole(value, reader.model)
            model = _common(reader.model, source.node.model if source.node else None)
            merged = self._merged[value, dims] = _merged(value, dims)
            self._add(Node(reader.name, ops.MergeTime(dims=dims), [source], [merged], {}), model)
        return self._merged[value, dims]

    def _whole(self, value: Value, model: ModelCall | None) -> Value:
        if value in self._pending:
            merged, dims, as_long = self._pending.pop(value)
            steps = (value.shape or ())[1 : 1 + dims]
            inputs = [merged] if len(steps) == dims and all(steps) else [merged, as_long]
            name, own = (merged.node.name, merged.node.model) if merged.node else ("", None)
            self._add(
                Node(name, ops.SplitTime(dims=dims), inputs, [value], {}), _common(model, own)
            )
        return value

    def _add(self, node: Node, model: ModelCall | None) -> None:
        node.model, node.output.node = model, node
        self._nodes.append(node)


def _merged(value: Value, dims: int) -> Value:
    shape = value.shape
    return Value(shape and (product(shape[: dims + 1]), *shape[dims + 1 :]))


def _common(one: ModelCall | None, other: ModelCall | None) -> ModelCall | None:
    """The innermost model that holds both."""
    shared = [model for model in lineage(one) if model in lineage(other)]
    return shared[-1] if shared else None


def _fold_dilations(network: Network) -> None:
    """TensorFlow dilates by moving blocks into the batch, and back after the convolution."""
    readers = network.readers()
    for last in network.nodes:
        conv = last.inputs[0].node if last.inputs else None
        first = conv.inputs[0].node if conv and conv.inputs else None
        if not (first and conv and len(readers[first.output]) == len(readers[conv.output]) == 1):
            continue
        added, cut = (getattr(one.operation, "padding", None) or () for one in (first, last))
        pairs = zip(chain(*added), chain(*cut), strict=False)
        if window := dilated(first, conv, last, (more - less for more, less in pairs)):
            conv.operation, conv.inputs = window, [first.inputs[0], *conv.inputs[1:]]
            conv.output.shape = last.output.shape
            last.operation, last.inputs = ops.Identity(), last.inputs[:1]


def dilated(first: Node, conv: Node, last: Node, kept: Iterable[int | None]) -> ops.Conv | None:
    """The one convolution that these three nodes are, if they are one.

    `kept` has each margin that the first adds, less that which the last cuts off.
    """
    match first.operation, conv.operation, last.operation:
        case (
            ops.Blocks("space_to_batch", block_size=blocks),
            ops.Conv(channels_first=False) as window,
            ops.Blocks("batch_to_space") as back,
        ) if back.block_size == blocks and _is_plain(window, len(blocks)):
            sizes = [size for size in kept if size is not None and size >= 0]
            if len(sizes) == 2 * len(blocks):
                margins = tuple(zip(sizes[::2], sizes[1::2], strict=True))
                return replace(window, dilation=blocks, padding=margins)
    return None


def _is_plain(window: ops.Window, rank: int) -> bool:
    return window.stride == window.dilation == (1,) * rank and window.padding == ((0, 0),) * rank


def _fold_padding(network: Network) -> None:
    """Zeros around a map that a convolution reads become that one's padding."""
    for node in network.nodes:
        window, source = node.operation, node.inputs[0].node if node.inputs else None
        if source is None or not isinstance(window, ops.Conv | ops.SeparableConv):
            continue
        pad = source.operation
        if not isinstance(pad, ops.Pad) or not pad.padding or isinstance(window.padding, str):
            continue
        if pad.mode != "constant" or len(source.inputs) > 1 or source.unread or source.activation:
            continue
        added = dict(enumerate(pad.padding, start=pad.first_dim))
        own = enumerate(window.padding, start=2 if window.channels_first else 1)
        pairs = [(added.pop(dim, (0, 0)), margin) for dim, margin in own]
        if min(map(min, pad.padding)) >= 0 and not any(map(any, added.values())):
            margins = tuple(
                (start + more, end + further) for (start, end), (more, further) in pairs
            )
            node.operation = replace(window, padding=margins)
            node.inputs = [source.inputs[0], *node.inputs[1:]]


def _chain_by_chain(nodes: list[Node], last: Sequence[Node | None], depth: int) -> Iterator[Node]:
    """The nodes of one model, each branch whole before the next, up to each of `last` in turn.

    Keras lists the layers of parallel branches by turns. A nested model's nodes stay together.
    """
    unit_of: dict[Node | None, Node | ModelCall] = {}
    members: dict[Node | ModelCall, list[Node]] = defaultdict(list)
    for node in nodes:
        unit_of[node] = next(iter(lineage(node.model)[depth:]), node)
        members[unit_of[node]].append(node)

    def needs(unit: Node | ModelCall) -> list[Node | ModelCall]:
        sources = (value.node for node in members[unit] for value in node.inputs)
        return [unit_of[source] for source in sources if source in unit_of]

    first = [unit_of[node] for node in last if node in unit_of]
    for unit in in_running_order([*first, *members], needs):
        if isinstance(unit, Node):
            yield unit
        else:
            ends = [value.node for value in unit.outputs]
            yield from _chain_by_chain(members[unit], [*ends, members[unit][-1]], depth + 1)
