"""From small operations to layers, in fixed steps. Each is exact, or it does not apply."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from lightconv.graph import operations as ops
from lightconv.graph.model import Form, Graph, Node, Use, Value, Weight

HAVE_BIASES = (ops.Linear, ops.Conv, ops.ConvTranspose, ops.SeparableConv)
ADD, MUL = ops.Elementwise("add"), ops.Elementwise("mul")

_LONGEST_DETOUR = 8


def lift(graph: Graph, is_zero: Callable[[str], bool]) -> Graph:
    """Make layers of the products with weights and of the lookups, and give them their biases.

    `is_zero` tells whether a stored tensor holds only zeros. The nodes are changed in place.
    """
    for node in graph.nodes:
        if isinstance(node.operation, ops.Matmul):
            _lift_product(node, node.operation)
        elif isinstance(node.operation, ops.IndexSelect) and not node.operation.dim:
            _lift_lookup(node)

    outputs = set(graph.outputs)
    joined, unused = set(), set()
    for node in graph.nodes:
        if isinstance(node.operation, HAVE_BIASES) and node.activation is None:
            own = node.weights.get("bias")
            joined.add(_join_bias(node, outputs, is_zero))
            if own and node.weights["bias"] is not own:
                unused.add(own.name)
    return replace(graph, nodes=[node for node in graph.nodes if node not in joined], unused=unused)


def weight_of(value: Value, use: Use | None, *, outputs_first: bool = False) -> Weight | None:
    """The stored tensor that `value` is, or None if it is none or its layout is then lost."""
    stored = value.stored
    if stored is None:
        return None
    if stored.form is Form.TRANSPOSED and use is Use.DENSE:
        outputs_first = not outputs_first
    elif stored.form is not Form.SAME and not (use is Use.BIAS and is_vector(value)):
        return None
    return Weight(stored.name, stored.shape, use, outputs_first, stored.is_rounded)


def is_vector(value: Value) -> bool:
    """Whether it is a whole stored tensor that has at most one axis longer than 1."""
    stored = value.stored
    if stored is None or stored.form is Form.CUT or not stored.shape:
        return False
    return sum(size != 1 for size in stored.shape) <= 1


def data_readers(value: Value) -> list[Node]:
    """The nodes that read its elements, and not just its shape."""
    return [node for node in value.readers if not isinstance(node.operation, ops.Size)]


def keeps_channels(node: Node, channels: int | None) -> bool:
    """Whether it only moves the positions of a channels-last map, so that a bias commutes."""
    match node.operation:
        case ops.Identity() | ops.Blocks("batch_to_space"):
            return node.activation is None
        case ops.Reshape() | ops.Squeeze() | ops.Unsqueeze() | ops.Slice():
            sizes = {node.inputs[0].size(-1), node.output.size(-1)}
            return channels is not None and sizes == {channels} and not _may_reorder(node)
    return False


def is_channels_first(node: Node) -> bool:
    return isinstance(node.operation, ops.Window | ops.AddBias) and node.operation.channels_first


def _may_reorder(node: Node) -> bool:
    index = node.operation.index if isinstance(node.operation, ops.Slice) else ()
    return any(isinstance(entry, slice) and (entry.step or 1) < 0 for entry in index)


def _lift_product(node: Node, product: ops.Matmul) -> None:
    if len(node.inputs) != 2:
        return
    left, right = node.inputs
    if kernel := weight_of(right, Use.DENSE, outputs_first=product.transposes_other):
        if len(kernel.shape) == 2 and not product.transposes_input:
            node.operation = ops.Linear(out_features=kernel.shape[not kernel.outputs_first])
            node.inputs = [left]
    elif right.stored and right.stored.form is Form.REARRANGED and len(right.stored.shape) == 3:
        # Keras 3 computes most einsums as a product with the reshaped kernel.
        kernel = Weight(right.stored.name, right.stored.shape, Use.EINSUM)
    elif not right.stored:  # W @ x
        kernel = weight_of(left, Use.DENSE, outputs_first=not product.transposes_input)
    if kernel:
        node.weights = {"kernel": kernel, **node.weights}


def _lift_lookup(node: Node) -> None:
    table = weight_of(node.inputs[0], Use.TABLE) if node.inputs else None
    if table is None:
        return
    node.weights = {"embeddings": table}
    if len(table.shape) == len(node.inputs) == 2:
        rows, width = table.shape
        node.operation = ops.Embedding(num_embeddings=rows, embedding_dim=width)
        node.inputs = node.inputs[1:]


def _join_bias(layer: Node, outputs: set[Value], is_zero: Callable[[str], bool]) -> Node | None:
    """Give `layer` the vector that is added to its result. Returns the addition, if that goes."""
    channels = layer.output.size(1 if is_channels_first(layer) else -1)
    channels = channels or getattr(layer.operation, "out_features", None)
    result = layer.output
    for _ in range(_LONGEST_DETOUR):
        readers = data_readers(result)
        is_rectified = result.bounds is not None and result.bounds[0] == 0
        if result in outputs or len(readers) != 1 or is_rectified:
            return None
        (addition,) = readers
        if is_channels_first(layer) or not keeps_channels(addition, channels):
            break
        result = addition.output

    bias = _added_bias(addition, result, layer, channels)
    own = layer.weights.get("bias")
    # TFLite's convolutions must have a bias, and get zeros if theirs is added later.
    if bias is None or (own and not is_zero(own.name)):
        return None
    layer.weights = {**layer.weights, "bias": bias}
    _forget_bounds(layer, result)
    addition.inputs, addition.weights = [result], {}
    addition.operation, addition.activation = addition.activation or ops.Identity(), None
    if isinstance(addition.operation, ops.Activation) or addition.output in outputs:
        return None
    _bypass(addition)
    return addition


def _forget_bounds(layer: Node, last: Value) -> None:
    """The values from a layer's result to `last` now hold its bias, so their ranges are void."""
    while last.node and last.node is not layer:
        last.bounds, last = None, last.node.inputs[0]
    last.bounds = None


def _added_bias(addition: Node, result: Value, layer: Node, channels: int | None) -> Weight | None:
    if isinstance(addition.operation, ops.AddBias):
        bias = addition.weights.get("bias")
        is_alike = is_channels_first(addition) == is_channels_first(layer)
        return bias if bias and is_alike and channels in (None, *bias.shape) else None
    others = [value for value in addition.inputs if value is not result]
    if addition.operation != ADD or len(others) != 1 or not is_vector(others[0]):
        return None
    (addend,) = others
    dim = 1 - (result.rank or 0) if is_channels_first(layer) else -1
    adds_no_axis = (addend.rank or 0) <= (result.rank or addend.rank or 0)
    fits = channels is not None and addend.size(dim) == channels and adds_no_axis
    return weight_of(addend, Use.BIAS) if fits else None


def _bypass(node: Node) -> None:
    """Let the readers of a node's output read its input."""
    (source,) = node.inputs
    source.readers.remove(node)
    source.readers += node.output.readers
    source.shape, source.bounds = source.shape or node.output.shape, node.output.bounds
    for reader in dict.fromkeys(node.output.readers):
        reader.inputs = [source if value is node.output else value for value in reader.inputs]
