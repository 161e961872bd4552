"""Spectra of sounds, and the contrast of images."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class MelSpectrogram(nn.Module):
    """Gives [batch, mels, frames], with TensorFlow's bands."""

    def __init__(
        self,
        n_fft: int,
        hop_length: int,
        n_mels: int,
        window: Tensor,
        sample_rate: float,
        band: tuple[float, float],
        power: float,
    ) -> None:
        super().__init__()
        self.n_fft, self.hop_length, self.power = n_fft, hop_length, power
        mels = torch.log1p(torch.linspace(0, sample_rate / 2, n_fft // 2 + 1) / 700)
        edges = torch.linspace(*torch.log1p(torch.tensor(band) / 700), n_mels + 2)
        distances = torch.abs(mels - edges[1:-1, None]) / (edges[1] - edges[0])
        self.bands = nn.Buffer(F.relu(1 - distances) * (mels > 0), persistent=False)
        self.window = nn.Buffer(window, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        sizes = self.n_fft, self.hop_length, len(self.window)
        spectrum = torch.stft(x, *sizes, self.window, return_complex=True)
        return self.bands @ spectrum.abs() ** self.power


def decibels(x: Tensor, reference: float, least: float, top_db: float) -> Tensor:
    """As in Keras, `top_db` counts from the loudest value of the whole batch."""
    x = 10 * torch.log10(torch.clamp(x, min=least) / max(abs(reference), least))
    return torch.maximum(x, x.max() - top_db)


def auto_contrast(x: Tensor, low: float, high: float) -> Tensor:
    """Stretch each channel to this range, unless it has only one value."""
    least, greatest = x.amin((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)
    stretched = low + (x - least) * (high - low) / (greatest - least)
    return torch.where(greatest > least, stretched, x)
