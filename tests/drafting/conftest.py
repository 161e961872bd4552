from dataclasses import dataclass

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import formats
from support.arrays import load

import lightconv


@dataclass
class Drafted:
    draft: lightconv.Draft
    source: dict
    output: dict
    report: lightconv.Report

    @property
    def unsure(self):
        return {pair.target for pair in self.draft.pairs if not pair.sure}


@pytest.fixture
def models(tmp_path):
    """Write a checkpoint of random values and a model of zeros, each from names and shapes."""

    def write(source, target):
        random = np.random.default_rng(0)
        values = {name: np.array(random.random(shape), "float32") for name, shape in source.items()}
        zeros = {
            name: np.zeros(shape, "int64" if name.endswith(("tracked", "ids")) else "float32")
            for name, shape in target.items()
        }
        save_file(zeros, tmp_path / "like.safetensors")
        return values, formats.bundle(tmp_path / "ckpt", values), tmp_path / "like.safetensors"

    return write


@pytest.fixture
def drafted(models, tmp_path, out):
    """Draft, convert despite any doubts, and require the draft's account to be true."""

    def run(source, target, **settings):
        values, checkpoint, like = models(source, target or {})
        recipe = tmp_path / "draft.toml"
        draft = lightconv.draft(checkpoint, recipe, like=like if target else None, **settings)
        report = lightconv.convert(checkpoint, out, recipe=recipe, allow_doubts=True, **settings)
        written = {tensor.target: set(tensor.sources) for tensor in report.tensors}
        assert written == {pair.target: set(pair.sources) for pair in draft.pairs}
        if target:
            shapes = {tensor.target: tensor.shape for tensor in report.tensors}
            assert shapes.items() <= target.items()
            assert target.keys() - shapes.keys() == set(draft.unpaired_targets)
        return Drafted(draft=draft, source=values, output=load(out), report=report)

    return run
