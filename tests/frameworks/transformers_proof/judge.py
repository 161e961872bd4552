"""Convert the cases of one framework, load them in transformers 5, and compare the outputs.

Usage: judge.py CASES [PATTERN...]      Needs PyTorch and transformers 5.
       judge.py CASES --record          Try every class, and record those that pass as proven.
"""

import argparse
import re
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import torch
import transformers
from record import record

import lightconv
from lightconv.families.transformers import proven
from lightconv.families.transformers.frameworks import FLAX, TENSORFLOW

TOLERANCE = 5e-5
"""The largest difference allowed, as a share of the largest output or of 1."""

# A loss has another shape in TensorFlow, and PyTorch's Idefics does not return its image states.
NOT_COMPARED = ("loss", "image_hidden_states")

# TensorFlow builds these whether or not the model uses them.
NEVER_CALLED = re.compile(r"\.pooler\.|\.rel_pos_[hw]$")

REFUSED_OF_TENSORFLOW = {
    "data2vec-vision.*Segmentation": "TensorFlow fed each level of the pooling pyramid to the next",
    "deit.*MaskedImageModeling": "transformers 5 reconstructs the image from other tokens",
    "esm.*=relative_key": "transformers 5 has no relative positions",
    "ctrl.*.layer_norm_epsilon=*": "PyTorch has a fixed epsilon in some norms",
    "hubert.*.layer_norm_eps=*": "PyTorch has a fixed epsilon in some norms",
    "lxmert.*.layer_norm_eps=*": "PyTorch has a fixed epsilon in some norms",
    "wav2vec2.*.layer_norm_eps=*": "PyTorch has a fixed epsilon in some norms",
    "resnet.*.hidden_act=*": "TensorFlow pads with zeros before pooling, which shows without ReLU",
    "gptj.*.resized": "TensorFlow did not resize the output layer",
    "openai-gpt.*": "TensorFlow's GELU is exact, and transformers 5 only offers the approximation",
}
REFUSED_OF_FLAX = {
    "distilbert.*.sinusoidal_pos_embds=True": "Flax stores no table, and transformers 5 needs one",
    "electra.*silu": "PyTorch has a fixed GELU in some heads",
    "electra.*.mean": "Flax always took the first token",
}
"""Cases that no conversion can get right, and why."""

CANNOT_RUN = ("flaubert.*.pre_norm=True",)
"""transformers 5 raises a TypeError with any weights, so only the loading is judged."""


def convert(source, output, *, insist):
    options = {"unproven": "convert"} if insist else {}
    lightconv.convert(source, output, recipe="transformers", options=options)


def faults_of(case, output):
    """Yields what is wrong with the folder that was converted from a case."""
    with np.load(case / "expected.npz") as file:
        arrays = dict(file)
    inputs, expected = (
        {key.removeprefix(kind): array for key, array in arrays.items() if key.startswith(kind)}
        for kind in ("input.", "output.")
    )
    model_class = getattr(transformers, str(arrays["class"]))
    model, loading = model_class.from_pretrained(output, output_loading_info=True)
    yield from (f"missing {name}" for name in sorted(loading["missing_keys"]))
    unused = sorted(name for name in loading["unexpected_keys"] if not NEVER_CALLED.search(name))
    yield from (f"unused {name}" for name in unused)
    if any(fnmatch(case.name, pattern) for pattern in CANNOT_RUN):
        return

    model.config.use_cache = False  # BartForCausalLM sizes its cache by the absent encoder.
    with torch.no_grad():
        found = model(**{name: torch.from_numpy(array) for name, array in inputs.items()})
    compared = expected.keys() - NOT_COMPARED
    assert compared
    for name in compared:
        tolerance = TOLERANCE * max(1, np.abs(expected[name]).max())
        if found[name].shape != expected[name].shape:
            yield f"{name} has the shape {found[name].shape}, not {expected[name].shape}"
        elif not np.allclose(found[name], expected[name], rtol=0, atol=tolerance):
            yield f"{name} is off by {np.abs(found[name].numpy() - expected[name]).max():.2g}"


def judge(case, *, insist):
    faults = []
    for saved in sorted(case.glob("*/config.json")):
        with tempfile.TemporaryDirectory() as scratch:
            output = Path(scratch, "model")
            try:
                convert(saved.parent, output, insist=insist)
                found = list(faults_of(case, output))
            except Exception as error:
                found = [repr(error)]
        faults += [f"{saved.parent.name}: {fault}" for fault in found[:3]]
    return faults


def is_refused(case):
    with tempfile.TemporaryDirectory() as scratch:
        try:
            convert(case / "whole", Path(scratch, "model"), insist=False)
        except lightconv.PlanError:
            return True
    return False


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--record", action="store_true")
    arguments = parser.parse_args()
    if arguments.record and arguments.patterns != ["*"]:
        parser.error("--record needs every case")
    if arguments.record:
        proven.inventories = lambda record: {}  # The last record must not hold a new one back.
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()

    framework = FLAX if any(arguments.root.glob("*/whole/flax_model.msgpack")) else TENSORFLOW
    hopeless = REFUSED_OF_FLAX if framework is FLAX else REFUSED_OF_TENSORFLOW
    passed, failed, refused = [], [], []
    for answers in sorted(arguments.root.glob("*/expected.npz")):
        case = answers.parent
        if not any(fnmatch(case.name, pattern) for pattern in arguments.patterns):
            continue
        is_hopeless = any(fnmatch(case.name, pattern) for pattern in hopeless)
        if is_hopeless:
            faults = [] if arguments.record or is_refused(case) else ["it was not refused"]
        else:
            faults = judge(case, insist=arguments.record)
        if faults:
            failed.append(case)
            print(f"FAILED {case.name}: {'; '.join(faults):.500}", flush=True)
        else:
            (refused if is_hopeless else passed).append(case)
    print(f"{len(passed)} passed, {len(refused)} refused as they should be, {len(failed)} failed")
    if arguments.record and not failed:
        record(passed, framework)
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    sys.exit(main())
