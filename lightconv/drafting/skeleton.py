"""Ports for a source alone, whose targets are its own names in PyTorch's spelling."""

from __future__ import annotations

from lightconv.drafting import layouts
from lightconv.drafting.layers import Layer, Model, Slot, Weight
from lightconv.drafting.supply import Port, Supply
from lightconv.plan.problems import RESERVED_NAME

_LEAVES = {
    Slot.MAIN: "weight",
    Slot.BIAS: "bias",
    Slot.MEAN: "running_mean",
    Slot.VARIANCE: "running_var",
}


def sketch(source: Model) -> list[Port]:
    """One port for each layer. A kernel whose layout is unknown stays as stored, in doubt."""
    ports = [_renamed(layer) for layer in source.layers]
    if _collide(ports):
        ports = [_unchanged(layer) for layer in source.layers]
    if _collide(ports):
        ports = [_unchanged(layer, separator="/") for layer in source.layers]
    return ports


def _collide(ports: list[Port]) -> bool:
    names = [supply.target.name for port in ports for supply in port.supplies]
    return len(set(names)) < len(names)


def _renamed(layer: Layer) -> Port:
    if not layer.weights.keys() <= _LEAVES.keys() or layer.name in ("", layer.main.name):
        return _unchanged(layer)
    supplies = []
    for slot, weight in layer.weights.items():
        name = f"{layer.name.replace('/', '.')}.{_LEAVES[slot]}"
        layout = layouts.expected_layout(layer) if weight is layer.main else None
        operations = layouts.to_torch(layout, weight.shape) if layout else None
        if operations is None:
            supplies.append(_as_stored(weight, name))
        else:
            shape = layouts.shape_after(weight.shape, operations)
            supplies.append(Supply(Weight(name, shape), weight, operations))
    return _port(layer, supplies)


def _unchanged(layer: Layer, separator: str = ".") -> Port:
    supplies = []
    for weight in layer.weights.values():
        name = weight.name.replace("/", separator)
        supplies.append(_as_stored(weight, f"{name}.value" if name == RESERVED_NAME else name))
    return _port(layer, supplies)


def _port(layer: Layer, supplies: list[Supply]) -> Port:
    return Port(supplies, note=f"{layer.main.name} is {list(layer.main.shape)}.")


def _as_stored(weight: Weight, name: str) -> Supply:
    doubt = "its layout is unknown, so it is left as stored" if len(weight.long_axes) > 1 else None
    return Supply(Weight(name, weight.shape), weight, doubt=doubt)
