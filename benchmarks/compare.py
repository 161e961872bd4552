"""What `compare` costs where the two agree, in forward passes. Keras writes the sources."""

import runpy
import tempfile
import time
import warnings
from itertools import pairwise
from pathlib import Path

import keras
import torch
from torch.nn.utils import fuse_conv_bn_eval

import lightconv

RUNS = 5


def seconds(job, *arguments, **keywords):
    times = []
    for _ in range(RUNS):
        started = time.perf_counter()
        job(*arguments, **keywords)
        times.append(time.perf_counter() - started)
    return min(times)


def fold_norms(model):
    """Then no call is the same as the source's, and each has to be run on both sides."""
    for holder in list(model.modules()):
        parts = list(holder.named_children())
        for (name, conv), (next_name, norm) in pairwise(parts):
            if isinstance(conv, torch.nn.Conv2d) and isinstance(norm, torch.nn.BatchNorm2d):
                setattr(holder, name, fuse_conv_bn_eval(conv, norm))
                setattr(holder, next_name, torch.nn.Identity())
    return model


def agreeing(source, model, images):
    assert lightconv.compare(source, model, inputs=images).agrees


def main():
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore")
    print("| Source | Module | Batch | Forward | `compare` | `load` | Passes beyond `load` |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name in ("ResNet50", "MobileNetV2"):
        with tempfile.TemporaryDirectory() as folder:
            source, ported = Path(folder, "model.keras"), Path(folder, "ported")
            getattr(keras.applications, name)(weights=None).save(source)
            lightconv.port(source, ported, channels_first=True)
            load = runpy.run_path(str(ported / "model.py"))["load"]
            reading = seconds(lightconv.load, source, recipe="torch")
            for kind, model in (("as ported", load()), ("norms folded", fold_norms(load()))):
                for batch in (2, 16):
                    images = torch.randn(batch, 3, 224, 224)
                    forward = seconds(model, images)
                    whole = seconds(agreeing, source, model, images)
                    times = " | ".join(f"{one:.2f} s" for one in (forward, whole, reading))
                    passes = (whole - reading) / forward
                    print(f"| {name} | {kind} | {batch} | {times} | {passes:.1f} |", flush=True)


if __name__ == "__main__":
    main()
