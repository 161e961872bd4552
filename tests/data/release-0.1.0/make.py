"""How these files were made, with lightconv 0.1.0 installed and its tests/ on the path.

They stand for the files on users' disks, so they are never made again.
"""

import json
from pathlib import Path

import numpy as np
from support import formats, models
from support.arrays import filled

import lightconv

HERE = Path(__file__).parent
assert lightconv.__version__ == "0.1.0"


def keras_checkpoint(folder, layers):
    tensors, variables = {}, {}
    for number, (layer, weights) in enumerate(layers.items()):
        for leaf, shape in weights.items():
            key = f"layer_with_weights-{number}/{leaf}"
            tensors[key + formats.SUFFIX] = shape
            variables[key] = [f"{layer}/{leaf}", key]
    formats.bundle(HERE / folder / "ckpt", filled(tensors) | formats.object_graph(variables))


def convert(source, output, **settings):
    lightconv.convert(HERE / "sources" / source, HERE / output, **settings)


(HERE / "right").mkdir()

trained = filled({"fc/kernel": (3, 4), "fc/kernel/Adam": (3, 4), "fc/bias": 4, "beta1_power": ()})
formats.bundle(HERE / "sources/trained/ckpt", trained | {"global_step": np.int64(7)})
convert("trained", "right/weights.safetensors", recipe="weights")

plain = {
    "stem": {"kernel": (3, 2, 4, 5), "bias": 5},
    "norm": dict.fromkeys(["beta", "moving_mean", "moving_variance"], 5),
    "slope": {"alpha": 5},
    "spread": {"depthwise_kernel": (3, 2, 5, 2)},
    "top": {"kernel": (6, 6), "bias": 6},
}
keras_checkpoint("sources/plain", plain)
convert("plain", "right/torch.safetensors", recipe="torch")

recurrent = {"cell/kernel": (6, 8), "cell/recurrent_kernel": (2, 8), "cell/bias": 8}
keras_checkpoint("sources/recurrent", plain | {"lstm": recurrent})
convert("recurrent", "right/torch-keep.safetensors", recipe="torch", unmatched="keep")
convert("recurrent", "right/torch-drop.safetensors", recipe="torch", unmatched="drop")

formats.bundle(HERE / "sources/gpt2/ckpt", filled(models.gpt2()))
convert("gpt2", "right/gpt2.safetensors", dtype="float16")

formats.bundle(HERE / "sources/bert/ckpt", filled(models.bert(layers=1) | models.masked_lm()))
config = {"num_attention_heads": 2, "hidden_act": "gelu"}
(HERE / "sources/bert/bert_config.json").write_text(json.dumps(config))
(HERE / "sources/bert/vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nhello\n")
convert("bert", "right/bert", max_shard_size=3000)
