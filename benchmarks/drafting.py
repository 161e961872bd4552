"""Times `lightconv.draft` on a transformer, and on one with ten times the blocks.

python benchmarks/drafting.py
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import lightconv

WIDTH = 8
LINEAR = {
    **{f"attention/{part}": f"attn.{part[0]}_proj" for part in ("query", "key", "value", "output")},
    "mlp/dense": "fc1",
    "mlp/dense_1": "fc2",
}
# Neither shapes nor words tell these two apart, so they are guessed.
NORMS = {"attention_norm": "norm1", "mlp_norm": "norm2"}


def models(blocks):
    source, target = {}, {}
    for block in range(blocks):
        for ours, theirs in LINEAR.items():
            source[f"layer_{block}/{ours}/kernel"] = (WIDTH, WIDTH)
            target[f"blocks.{block}.{theirs}.weight"] = (WIDTH, WIDTH)
        for ours, theirs in NORMS.items():
            source[f"layer_{block}/{ours}/gamma"] = (WIDTH,)
            target[f"blocks.{block}.{theirs}.weight"] = (WIDTH,)
        for ours, theirs in (LINEAR | NORMS).items():
            source[f"layer_{block}/{ours}/bias"] = (WIDTH,)
            target[f"blocks.{block}.{theirs}.bias"] = (WIDTH,)
    return source, target


def seconds(blocks, folder):
    source, target = models(blocks)
    path = Path(folder, f"{blocks}.safetensors")
    save_file({name: np.zeros(shape, "float32") for name, shape in source.items()}, path)
    start = time.process_time()
    draft = lightconv.draft(path, like=target)
    assert len(draft.pairs) == len(target)
    return time.process_time() - start


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        seconds(1, folder)  # Imports are paid for here.
        small, large = seconds(48, folder), seconds(480, folder)
    print(f"48 blocks {small:.2f} s, 480 blocks {large:.2f} s of CPU: {large / small:.1f} times")
