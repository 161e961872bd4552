"""Activations, and small functions of tensors."""

import torch
import torch.nn.functional as F
from torch import Tensor


def hard_sigmoid(x: Tensor) -> Tensor:
    """As before Keras 3, with a slope of 0.2. F.hardsigmoid has 1/6."""
    return torch.clamp(0.2 * x + 0.5, 0, 1)


def general_relu(
    x: Tensor, negative_slope: float, threshold: float, bound: float | None = None
) -> Tensor:
    above = F.threshold(x, threshold, 0.0)
    if bound is not None:
        above = torch.clamp(above, 0, bound)
    return above - negative_slope * F.relu(threshold - x)


def sparse_plus(x: Tensor) -> Tensor:
    return torch.where(x < 1, F.relu(x + 1).square() / 4, x)


def sparse_sigmoid(x: Tensor) -> Tensor:
    return torch.clamp((x + 1) / 2, 0, 1)


def squareplus(x: Tensor) -> Tensor:
    return (x + torch.sqrt(x.square() + 4)) / 2


def sparsemax(x: Tensor, dim: int) -> Tensor:
    """The nearest probabilities, some of which are exactly zero."""
    ordered = x.sort(dim, descending=True).values
    counts = torch.ones_like(x).cumsum(dim)
    threshold = ((ordered.cumsum(dim) - 1) / counts).amax(dim, keepdim=True)
    return F.relu(x - threshold)


def one_hot(x: Tensor, classes: int) -> Tensor:
    """Unlike F.one_hot, it gives no class to an index that is out of range."""
    return x.unsqueeze(-1) == torch.arange(classes, device=x.device)


def shifted(x: Tensor, dim: int, first: float) -> Tensor:
    """Each element one place later along `dim`."""
    start = torch.full_like(x.narrow(dim, 0, 1), first)
    return torch.cat([start, x.narrow(dim, 0, x.shape[dim] - 1)], dim)


def flip_sequences(x: Tensor, lengths: Tensor) -> Tensor:
    """Reverse the first `lengths` steps of each sample, and leave the rest."""
    steps = torch.arange(x.shape[1], device=x.device)
    mirrored = lengths[:, None] - 1 - steps
    samples = torch.arange(len(x), device=x.device)[:, None]
    return x[samples, mirrored.where(mirrored >= 0, steps)]


def fake_quantize(
    x: Tensor, low: Tensor | float, high: Tensor | float, steps: int = 255
) -> Tensor:
    """Round to so many steps, of which one ends at zero. Gradients pass through."""
    low, high = torch.as_tensor(low).to(x), torch.as_tensor(high).to(x)
    span = torch.clamp(high - low, min=1e-30)
    step = span / steps
    zero = torch.clamp(torch.floor(0.5 - low / step), 0, steps)
    x = torch.clamp(x, -zero * step, (steps - zero) * step)
    codes = torch.floor(
        (x + zero * step) * (span.new_tensor(steps) / span) - zero + 0.5
    )
    return (codes * step).detach() + (x - x.detach())
