"""Port each model of `keras.applications`, and time ResNet50's module against a hand-written twin.

    python tests/frameworks/applications.py [NAME...]

The weights are random. It takes about ten minutes, and exits 1 if any model differs.
"""

import inspect
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import torch
import torch.nn.functional as F
from ports import code_of, inputs_for, outputs_of, ported, predicted, randomise
from torch import nn

import lightconv

TOLERANCE = 2e-4


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.body = nn.Sequential(
            *normed(inputs, width, 1, stride),
            nn.ReLU(),
            *normed(width, width, 3),
            nn.ReLU(),
            *normed(width, 4 * width, 1),
        )
        self.shortcut = nn.Sequential(
            *(normed(inputs, 4 * width, 1, stride) if inputs != 4 * width else ())
        )

    def forward(self, x):
        return F.relu(self.body(x) + self.shortcut(x))


def normed(inputs, outputs, size, stride=1):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2), nn.BatchNorm2d(outputs)


def hand_written_resnet50():
    layers, inputs = [*normed(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for number in range(count):
            layers.append(Bottleneck(inputs, width, 2 if number == 0 and width > 64 else 1))
            inputs = 4 * width
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048, 1000), nn.Softmax(-1)
    return nn.Sequential(*layers, *head).eval()


def time_ratio(module, twin, images):
    """Of the best of 15 forward passes each, taken by turns."""
    seconds = {module: [], twin: []}
    with torch.no_grad():
        for _ in range(15):
            for one, taken in seconds.items():
                started = time.perf_counter()
                one(images)
                taken.append(time.perf_counter() - started)
    return min(seconds[module]) / min(seconds[twin])


def with_real_statistics(model, inputs):
    """Random statistics would let the values of a deep network die out or explode."""
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            if layer.gamma is not None:
                layer.gamma.assign(np.abs(layer.gamma) * 0.3 + 0.3)
    model(inputs[0], training=True)


def judged(name, path):
    """One line on the model, and whether it passes."""
    keras.backend.clear_session()
    model = randomise(getattr(keras.applications, name)(weights=None, classifier_activation=None))
    inputs = inputs_for(model, free=(2, 224, 224))
    with_real_statistics(model, inputs)
    model.save(path)
    try:
        module = ported(path)
    except lightconv.PlanError:
        custom = {
            type(one).__name__
            for one in model._flatten_layers()
            if "applications" in type(one).__module__
        }
        return f"refused, with the custom layers {sorted(custom)}", bool(custom)
    (found,), (expected,) = outputs_of(module, inputs), predicted(model, inputs)
    error = np.abs(found - expected).max() / np.abs(expected).max()
    varies = np.abs(expected[0] - expected[1]).max() / np.abs(expected).max()
    length = len(code_of(path).splitlines())
    line = f"off by {error:.0e}, where two inputs differ by {varies:.0e}; {length} lines"
    if name == "ResNet50":
        images = torch.randn(8, 3, 224, 224)
        ratio = time_ratio(ported(path, channels_first=True), hand_written_resnet50(), images)
        line += f"; {ratio:.2f} times the twin's time"
    return line, error < TOLERANCE


def main():
    every = [name for name, one in vars(keras.applications).items() if inspect.isfunction(one)]
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or sorted(every):
            line, passes = judged(name, Path(folder, "model.keras"))
            print("ok  " if passes else "FAIL", f"{name:20}", line, flush=True)
            failures += not passes
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
