"""The normalisation layers, and PReLU, which like them has one value for each channel."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from lightconv.core.dtypes import FLOAT32, has_arithmetic
from lightconv.core.expression import Expr, fill, reshape
from lightconv.graph import operations as ops
from lightconv.torch.call import Call, broadcast, second, stated
from lightconv.torch.code import Variable, constructor, invoke, literal, one_or_several
from lightconv.torch.layouts import NORM_LEAVES
from lightconv.torch.model import (
    Choices,
    NoTwin,
    Parameter,
    SourceLayer,
    SourceWeight,
    require_module,
)

_TWINS = {"GroupNormalization": "GroupNorm", "LayerNormalization": "LayerNorm"}
_GROUP_NORM = re.compile(
    r"(?:group_norm(?:alization)?|GroupNorm|InstanceNorm|instance_norm)(?:_\d+)?"
)
_LAYER_NORM = re.compile(r"(?:layer_norm(?:alization)?|LayerNorm)(?:_\d+)?")
_OF_RENORMALISATION = ("moving_stddev", "renorm_mean", "renorm_stddev", "renorm_variance")


def batch_norm(call: Call, norm: ops.BatchNorm) -> Variable:
    if len(norm.dims) != 1:
        raise NoTwin("its statistics run along several axes")
    rank = call.node.inputs[0].rank or (norm.dims[0] + 1 if norm.dims[0] > 0 else call.rank())
    if not 2 <= rank <= 5:
        raise NoTwin(f"its input has {rank} axes")
    call.ignore(*_OF_RENORMALISATION)
    if call.count > 1:
        return _batch_norm_of_inputs(call, norm, rank)
    parts = ("moving_mean", "moving_variance")
    if norm.training:
        call.ignore(*parts)
    statistics = {part: call.weight(part) for part in parts if not norm.training}
    vector = call.optional_weight("gamma") or statistics.get("moving_mean")
    channels = vector.size if vector else call.size(norm.dims[0])
    tensors = _scale_and_shift(call, (channels,), needs_both=True)
    made_by = constructor(
        f"nn.BatchNorm{max(rank - 2, 1)}d",
        {"num_features": channels},
        eps=norm.eps,
        momentum=norm.momentum,
        affine=bool(tensors),
        track_running_stats=not norm.training,
    )
    for part, statistic in statistics.items():
        tensors[NORM_LEAVES[part]] = reshape(statistic, (channels,))
    x = _with_second(call, norm.dims[0], rank)
    return call.apply(made_by, x, tensors)


def _batch_norm_of_inputs(call: Call, norm: ops.BatchNorm, rank: int) -> Variable:
    """TensorFlow's operator also takes vectors that the graph computes."""
    positions = iter(range(1, call.count))
    vectors: dict[str, object] = {}
    for part in ("gamma", "beta", "moving_mean", "moving_variance"):
        weight = call.optional_weight(part)
        position = 0 if weight else next(positions, call.count)
        if not (norm.training and part.startswith("moving")):
            is_trained = not part.startswith("moving")
            held = weight and call.parameter(weight, f"_{part}", is_trained=is_trained)
            vectors[part] = held or call.floats(position)
    x = _with_second(call, norm.dims[0], rank)
    given = map(vectors.get, ("moving_mean", "moving_variance", "gamma", "beta"))
    code = invoke("F.batch_norm", x, *given, training=norm.training or None, eps=norm.eps)
    return call.let(code, x)


def layer_norm(call: Call, norm: ops.LayerNorm) -> Variable:
    if norm.rms_scaling:
        x = call.floats(axes=None)
        dims = one_or_several(x.dims(norm.dims))
        variance = call.let(invoke(f"{x}.var", dims, correction=0, keepdim=True), x)
        x = call.let(f"{x} * torch.rsqrt({variance} + {literal(norm.eps)})", x)
        gamma = _along(call, call.weight("gamma"), norm.dims, x)
        return call.let(f"{x} * {call.parameter(gamma, '_weight')}", x)
    x, shape = _with_last(call, norm.dims, call.optional_weight("gamma"))
    tensors = _scale_and_shift(call, shape, needs_both=False)
    made_by = constructor(
        "nn.LayerNorm",
        {"normalized_shape": one_or_several(shape)},
        eps=norm.eps,
        elementwise_affine=bool(tensors),
        bias="bias" in tensors or not tensors,
    )
    return call.apply(made_by, x, tensors)


def rms_norm(call: Call, norm: ops.RmsNorm) -> Variable:
    scale = call.weight("scale")
    x, shape = _with_last(call, norm.dims, scale)
    made_by = constructor("nn.RMSNorm", {"normalized_shape": one_or_several(shape)}, eps=norm.eps)
    return call.apply(made_by, x, {"weight": reshape(scale, shape)})


def group_norm(call: Call, norm: ops.GroupNorm) -> Variable:
    (dim,) = norm.dims
    channels = call.size(dim)
    tensors = _scale_and_shift(call, (channels,), needs_both=True)
    sizes = {"num_groups": norm.num_groups, "num_channels": channels}
    made_by = constructor("nn.GroupNorm", sizes, eps=norm.eps, affine=bool(tensors))
    x = _with_second(call, dim, call.rank())
    return call.apply(made_by, x, tensors)


def standardize(call: Call, norm: ops.Standardize) -> Variable:
    call.ignore("count")
    x, tensors = call.floats(axes=None), {}
    for part, numbers in (("mean", norm.mean), ("variance", norm.variance)):
        if numbers is None:
            tensor = call.weight(part)
        else:
            listed = numbers if isinstance(numbers, tuple) else (numbers,)
            tensor = stated(listed, [len(listed)])
        tensors[part] = _along(call, tensor, norm.dims, x)
    shape, other = (tensor.shape for tensor in tensors.values())
    made_by = constructor(
        "Normalization",
        {"shape": shape},
        variance_shape=None if other == shape else other,
        invert=norm.invert or None,
    )
    return call.apply(made_by, x, tensors)


def normalize(call: Call, norm: ops.Normalize) -> Variable:
    x = call.floats(axes=None)
    return call.let(
        invoke("F.normalize", x, dim=one_or_several(x.dims(norm.dims)), eps=norm.eps), x
    )


def local_response_norm(call: Call, norm: ops.LocalResponseNorm) -> Variable:
    x = call.feature_map(2, channels_first=False)
    settings = {"alpha": float(norm.alpha), "beta": float(norm.beta), "k": float(norm.k)}
    return call.let(invoke("F.local_response_norm", x, norm.size, **settings), x)


def prelu(call: Call, operation: ops.Prelu) -> Variable:
    if call.count > 1:
        x = call.floats()
        return call.let(f"torch.where({x} < 0, {x} * {call.floats(1)}, {x})")
    slope = call.weight("alpha")
    long_axes = [dim for dim in range(-len(slope.shape), 0) if slope.shape[dim] > 1]
    if len(long_axes) > 1:
        x = call.floats(axes=None)
        slope = broadcast(slope, x.axes)
        sizes = {f"size_{axis}": size for axis, size in enumerate(slope.shape)}
        return call.apply(constructor("PReLUOfEach", sizes), x, {"weight": slope})
    x = _with_second(call, long_axes[0], call.rank()) if long_axes else call.floats(axes=None)
    made_by = constructor("nn.PReLU", {"num_parameters": slope.size})
    return call.apply(made_by, x, {"weight": reshape(slope, (slope.size,))})


def _with_second(call: Call, dim: int, rank: int) -> Variable:
    """The input with this axis after its batch."""
    x = call.floats(axes=None)
    is_there = x.axes[:2] == (0, range(rank)[dim])
    return x if is_there else call.trace.moved(x, second(dim, rank))


def _with_last(call: Call, dims: ops.Sizes, scale: Expr | None) -> tuple[Variable, tuple[int, ...]]:
    """The input with these axes last, and their sizes."""
    if call.node.inputs[0].shape is None and scale and len(dims) == 1:
        return call.floats(), scale.shape  # If that is not its last axis, PyTorch will say so.
    own = sorted(range(call.rank())[dim] for dim in dims)
    others = [axis for axis in range(call.rank()) if axis not in own]
    if scale and len(own) == 1:
        return call.floats(0, (*others, *own)), (scale.size,)
    return call.floats(0, (*others, *own)), tuple(map(call.size, own))


def _along(call: Call, tensor: Expr, dims: ops.Sizes, x: Variable) -> Expr:
    """A tensor that runs along these axes of the input, laid out to be broadcast against `x`."""
    if tensor.size == 1:
        return reshape(tensor, (1,))
    own = sorted(range(call.rank())[dim] for dim in dims)
    sizes = dict(zip(own, map(call.size, own) if len(own) > 1 else [tensor.size], strict=True))
    shape = [sizes.get(axis, 1) for axis in range(own[0], call.rank())]
    return broadcast(reshape(tensor, shape), x.axes)


def _scale_and_shift(call: Call, shape: tuple[int, ...], *, needs_both: bool) -> dict[str, Expr]:
    """By leaf. Ones or zeros stand for what the source lacks and the twin cannot do without."""
    gamma, beta = call.optional_weight("gamma"), call.optional_weight("beta")
    present = gamma or beta
    if present is None:
        return {}
    tensors = {"weight": reshape(gamma, shape) if gamma else fill(1, present.dtype, shape)}
    if beta or needs_both:
        tensors["bias"] = reshape(beta, shape) if beta else fill(0, present.dtype, shape)
    return tensors


def convert(weight: SourceWeight, layer: SourceLayer, choices: Choices) -> Parameter | None:
    """The parameter for this weight of a normalisation or a PReLU, or None if it is no such.

    Raises NoTwin if `torch.nn` has no module that computes the layer.
    """
    if weight.part in NORM_LEAVES:
        twin = _twin(layer)
        told = layer.operation(ops.LayerNorm)
        differences = ["rms_scaling"] if told and told.rms_scaling else []
        remarks = require_module(twin, differences, choices)
        return _parameter(NORM_LEAVES[weight.part], weight, twin=twin, remarks=remarks)
    if layer.kind == "Normalization" and weight.part in ("mean", "variance") and weight.rank == 1:
        return _parameter(weight.part, weight, twin="as stored")
    if _is_scale(weight, layer):
        return _parameter("weight", weight, twin="LayerNorm")
    if weight.part == "alpha" and len(layer.weights) == 1 and layer.name and weight.rank:
        # Keras keeps an axis of size 1 for each one along which the slope is shared.
        is_vector = weight.value.size in (weight.shape[0], weight.shape[-1])
        differences = [] if is_vector else ["a slope for each position"]
        remarks = require_module("PReLU", differences, choices)
        slope = _parameter("weight", weight, twin="PReLU", remarks=remarks)
        return (
            replace(slope, value=reshape(slope.value, (slope.value.size,))) if is_vector else slope
        )
    return None


def constants(layer: SourceLayer) -> Iterator[Parameter]:
    """Ones for a scale, or zeros for a shift, where the twin has both or neither."""
    gamma, beta = layer.weights.get("gamma"), layer.weights.get("beta")
    present = gamma or beta
    if present is None or (gamma and beta):
        return
    is_group_norm = _is_of_class(layer, "GroupNormalization", _GROUP_NORM)
    needs_both = is_group_norm or (beta and _is_of_class(layer, "LayerNormalization", _LAYER_NORM))
    if "moving_mean" in layer.weights or needs_both:
        dtype = present.value.dtype if has_arithmetic(present.value.dtype) else FLOAT32
        yield Parameter(
            leaf="bias" if gamma else "weight",
            value=fill(0 if gamma else 1, dtype, present.shape),
            weights=(present,),
            twin=_twin(layer),
            is_constant=True,
        )


def _is_of_class(layer: SourceLayer, kind: str, default_name: re.Pattern[str]) -> bool:
    """Where the file holds no classes, the name that Keras made up for a layer tells its class."""
    return layer.kind == kind if layer.kind else layer.is_called(default_name)


def _is_scale(weight: SourceWeight, layer: SourceLayer) -> bool:
    """Whether it is what Flax's normalisations, and Keras's RMSNormalization, call `scale`."""
    has_usual_parts = len(layer.weights) <= 2 and layer.weights.keys() <= {"scale", "bias"}
    return weight.part == "scale" and weight.rank == 1 and has_usual_parts and bool(layer.name)


def _parameter(
    leaf: str, weight: SourceWeight, *, twin: str, remarks: tuple[str, ...] = ()
) -> Parameter:
    return Parameter(
        leaf=leaf,
        value=weight.value,
        weights=(weight,),
        twin=twin,
        spans_inputs=weight.rank == 1,
        remarks=remarks,
    )


def _twin(layer: SourceLayer) -> str:
    if "moving_mean" in layer.weights:
        return "BatchNorm"
    return _TWINS.get(layer.kind, "normalisation")
