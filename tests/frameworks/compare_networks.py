"""Compare each ported module with its source, as it is and with a mistake in a random layer.

Usage: compare_networks.py CASES [--seeds N] [PATTERN...]

Each folder in CASES has a model, a `case.json` with its `input` and the `flags` for `port`, and an
`io.npz` with inputs called `input_0` and so on.
"""

import argparse
import copy
import importlib.util
import json
import random
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import torch
from torch import nn

import lightconv

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def other_values(layer):
    for weight in layer.parameters(recurse=False):
        weight.add_(torch.randn_like(weight) * weight.abs().mean().clamp(min=0.01))


def other_bias(layer):
    layer.bias.add_(torch.rand_like(layer.bias) + 0.5)


def other_eps(layer):
    layer.eps += max(float(layer.running_var.median()), 0.1)


def flipped(layer):
    layer.weight.copy_(layer.weight.flip(-1))


def transposed(layer):
    layer.weight.copy_(layer.weight.T.clone())


def reflecting(layer):
    layer.padding_mode = "reflect"


def mistakes(layer):
    """Those that can be made in it, each with a word that its cause must have."""
    yield other_values, "differs"
    if torch.is_tensor(getattr(layer, "bias", None)):
        yield other_bias, "bias"
    if isinstance(layer, BATCH_NORMS) and layer.track_running_stats:
        yield other_eps, "eps"
        yield nn.Module.train, "training"
    if isinstance(layer, CONVOLUTIONS) and layer.kernel_size[-1] > 1:
        yield flipped, ""
    if isinstance(layer, CONVOLUTIONS) and set(layer.padding) == {1}:
        yield reflecting, ""
    if isinstance(layer, nn.Linear) and layer.in_features == layer.out_features > 1:
        yield transposed, "transposed"


def loader(folder):
    specification = importlib.util.spec_from_file_location("ported", folder / "model.py")
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module.load


def outputs_of(model, inputs):
    with torch.no_grad():
        outputs = model(*inputs)
    return [one.double() for one in (outputs if isinstance(outputs, tuple) else [outputs])]


def with_mistake(load, inputs, seed):
    """A module with one mistake that changes its outputs, and what `compare` must say of it."""
    chooser, expected = random.Random(seed), outputs_of(load(), inputs)
    torch.manual_seed(chooser.getrandbits(32))
    for _ in range(100):
        model = load()
        layers = [one for one in model.named_modules() if [*one[1].parameters(recurse=False)]]
        name, layer = chooser.choice(layers)
        mistake, word = chooser.choice(list(mistakes(layer)))
        with torch.no_grad():
            mistake(layer)
        found = outputs_of(copy.deepcopy(model), inputs)
        pairs = zip(found, expected, strict=True)
        if any((one - other).abs().max() > 1e-4 * other.abs().max() for one, other in pairs):
            # The root's parameters go by their names, and attention's projection by its holder.
            own = dict(layer.named_parameters(recurse=False))
            return model, {name, name.removesuffix(".out_proj")} if name else set(own), word
    raise AssertionError("no mistake changes the outputs")


def problems(case, source, settings, load, seeds):
    right = lightconv.compare(source, load(), **settings)
    if not right.agrees or right.notices or not all(layer.agrees for layer in right.layers):
        yield f"the port is faulted: {right}"
    with np.load(case / "io.npz") as stored:
        names = sorted((name for name in stored if "input" in name), key=lambda name: int(name[6:]))
        inputs = [torch.from_numpy(stored[name]) for name in names]
    for seed in range(seeds):
        model, places, word = with_mistake(load, inputs, f"{case.name} {seed}")
        result = lightconv.compare(source, model, **settings)
        found = [(one.module in places, word in one.cause) for one in result.divergences[:1]]
        if found != [(True, True)] or {one.module for one in result.divergences} - places:
            yield f"seed {seed}, {word!r} in {places}: {result}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_intermixed_args()
    torch.set_num_threads(1)  # Its threads spin, which is very slow beside another process.
    compared = failed = 0
    for path in sorted(arguments.cases.glob("*/case.json")):
        if not any(fnmatch(path.parent.name, pattern) for pattern in arguments.patterns):
            continue
        case = json.loads(path.read_text())
        flags, source = case.get("flags", []), path.parent / case["input"]
        settings = {flag[2:]: value for flag, value in zip(flags[::2], flags[1::2], strict=True)}
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "ported")
            try:
                lightconv.port(source, folder, **settings)
            except lightconv.LightconvError:
                if "may_refuse" not in case:
                    raise
                print("refused", path.parent.name)
                continue
            try:
                found = list(
                    problems(path.parent, source, settings, loader(folder), arguments.seeds)
                )
            except lightconv.LightconvError as error:
                found = [str(error)]
        print("FAIL   " if found else "ok     ", path.parent.name, *found, flush=True)
        compared, failed = compared + 1, failed + bool(found)
    print(f"{compared - failed} passed, {failed} failed")
    return int(failed > 0 or not compared)


if __name__ == "__main__":
    sys.exit(main())
