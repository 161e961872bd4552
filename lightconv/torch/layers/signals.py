"""Spectra of sounds, and the contrast of images."""

from __future__ import annotations

from dataclasses import replace

from lightconv.core.expression import concat
from lightconv.graph import operations as ops
from lightconv.graph.model import Use
from lightconv.torch.call import Call
from lightconv.torch.code import Variable, constructor, invoke
from lightconv.torch.layers import conv, padding

_OF_BOTH_PARTS = {
    "angle": "torch.atan2({imag}, {real})",
    "psd": "{real}.square() + {imag}.square()",
    "magnitude": "torch.clamp({real}.square() + {imag}.square(), min=1e-07).sqrt()",
    "log": "torch.clamp({real}.square() + {imag}.square(), min=1e-07).log() / 2",
}
"""The modes of a spectrogram that join its real and imaginary parts."""


def rfft(call: Call, operation: ops.Rfft) -> Variable:
    return call.let(invoke("torch.fft.rfftn", call.floats(), operation.lengths), dtype="complex64")


def spectrogram(call: Call, layer: ops.Spectrogram) -> Variable:
    """A convolution of each channel alone, whose filters are the real and imaginary waves."""
    window, channels = layer.window, call.size(-1)
    parts = [layer.mode] if layer.mode in ("real", "imag") else ["real", "imag"]
    kernels = [conv.weight_of(call, f"{part}_kernel", Use.CONVOLUTION, window) for part in parts]
    weight = concat(kernels, 0)
    x = call.feature_map(1, channels_first=False)
    x, sides = padding.before_window(call, call.let(f"{x}.flatten(0, 1).unsqueeze(1)"), window)
    sizes = conv.sizes_of(1, weight.shape[0], window)
    made_by = constructor("nn.Conv1d", sizes, **conv.settings_of(window, sides), bias=False)
    x = call.apply(made_by, x, {"weight": weight})
    if layer.mode in _OF_BOTH_PARTS:
        real, imag = call.trace.variable("real"), call.trace.variable("imag")
        call.trace.assign(f"{real}, {imag}", f"{x}.chunk(2, dim=1)")
        x = call.let(_OF_BOTH_PARTS[layer.mode].format(real=real, imag=imag))
    if layer.mode == "psd":  # Each frequency but the first and the last stands for two.
        x = call.let(f"{x} + F.pad({x}[:, 1:-1], (0, 0, 1, 1))")
    x = call.let(invoke(f"{x}.unflatten", 0, (-1, channels)))
    if layer.keeps_channels:
        return replace(x, axes=(0, 3, 2, 1))
    return call.let(f"{x}.flatten(1, 2)", axes=(0, 2, 1))


def mel_spectrogram(call: Call, layer: ops.MelSpectrogram) -> Variable:
    sizes = {"n_fft": layer.n_fft, "hop_length": layer.hop_length, "n_mels": layer.n_mels}
    # TensorFlow's window of an odd length is never periodic.
    is_periodic = layer.win_length % 2 == 0
    made_by = constructor(
        "MelSpectrogram",
        sizes,
        window=invoke(f"torch.{layer.window}_window", layer.win_length, periodic=is_periodic),
        sample_rate=layer.sample_rate,
        band=(layer.f_min, layer.f_max),
        power=layer.power,
    )
    x = call.apply(made_by, call.floats())
    if layer.top_db is None:
        return x
    return call.let(invoke("decibels", x, layer.ref_power, layer.min_power, layer.top_db))


def auto_contrast(call: Call, layer: ops.AutoContrast) -> Variable:
    x = call.feature_map(2, channels_first=False)
    return call.let(invoke("auto_contrast", x, layer.low, layer.high), x)
