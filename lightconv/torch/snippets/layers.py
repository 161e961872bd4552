"""Layers that look at one position, or one window, at a time."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class SeparableConv2d(nn.Module):
    """A convolution of each channel alone, and then one of each position alone."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, ...],
        depth_multiplier: int = 1,
        bias: bool = True,
        **window: int | tuple[int, ...],
    ) -> None:
        super().__init__()
        channels = in_channels * depth_multiplier
        self.depthwise = nn.Conv2d(
            in_channels, channels, kernel_size, groups=in_channels, bias=False, **window
        )
        self.pointwise = nn.Conv2d(channels, out_channels, 1, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.pointwise(self.depthwise(x))


class TernaryLinear(nn.Linear):
    """Rounds its weights to -1, 0 and 1. With no threshold, their mean scales them."""

    def __init__(
        self, *sizes: int, bias: bool = True, threshold: float | None = None
    ) -> None:
        super().__init__(*sizes, bias)
        self.threshold = threshold

    def forward(self, x: Tensor) -> Tensor:
        mean = self.weight.abs().mean()
        is_scaled = self.threshold is None
        counts = self.weight.abs() > (mean / 2 if is_scaled else self.threshold)
        rounded = self.weight + (self.weight.sign() * counts - self.weight).detach()
        return F.linear(x, rounded * mean if is_scaled else rounded, self.bias)


class Normalization(nn.Module):
    """Standardizes with a mean and a variance that training does not change."""

    def __init__(
        self,
        shape: tuple[int, ...],
        variance_shape: tuple[int, ...] = (),  # with variance_shape
        invert: bool = False,  # with invert
    ) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(shape))
        shape = variance_shape or shape  # with variance_shape
        self.variance = nn.Buffer(torch.ones(shape))
        self.invert = invert  # with invert

    def forward(self, x: Tensor) -> Tensor:
        deviation = torch.clamp(self.variance.sqrt(), min=1e-7)
        if self.invert:  # with invert
            return x * deviation + self.mean  # with invert
        return (x - self.mean) / deviation


class PReLUOfEach(nn.PReLU):
    """Has a slope for each position too, and not only for each channel."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(shape))

    def forward(self, x: Tensor) -> Tensor:
        return torch.where(x < 0, x * self.weight, x)


class SharedDropout(nn.Dropout):
    """Keeps or drops all the values along `dims` together."""

    def __init__(self, p: float, dims: tuple[int, ...]) -> None:
        super().__init__(p)
        self.dims = dims

    def forward(self, x: Tensor) -> Tensor:
        shape = [1 if dim in self.dims else size for dim, size in enumerate(x.shape)]
        return x * super().forward(x.new_ones(shape)) if self.training else x
