"""How these files were made, with lightconv 0.2.0 installed and its tests/ on the path.

They stand for the files on users' disks, so they are never made again.
"""

from pathlib import Path

import numpy as np
from support import formats, keras_files, models, tfjs_files, tflite_files
from support.arrays import filled, values
from support.keras_files import layer

import lightconv

HERE = Path(__file__).parent
SOURCES, RECIPES = HERE / "sources", HERE / "recipes"
assert lightconv.__version__ == "0.2.0"


def convert(source, output, **settings):
    lightconv.convert(SOURCES / source, HERE / "outputs" / output, **settings)


def recipe(name, text):
    (HERE / "own" / name).write_text(f"format = 1\n{text}\n")
    return HERE / "own" / name


for folder in (SOURCES, RECIPES, HERE / "outputs", HERE / "own"):
    folder.mkdir()
for described in lightconv.list_recipes():
    (RECIPES / f"{described.name}.toml").write_text(described.text)

config = keras_files.model(
    "net",
    layer("InputLayer", "image", batch_input_shape=[None, 2, 2, 1]),
    layer("Conv2D", "conv", filters=3, kernel_size=[1, 1], padding="same", strides=[1, 1]),
    layer("Flatten", "flat"),
    layer("Dense", "fc", units=2),
    layer("RepeatVector", "repeat", n=2),
    layer("LSTM", "lstm", units=2, activation="relu", recurrent_activation="hard_sigmoid"),
)
layers = {
    "conv": {"conv/kernel:0": (1, 1, 1, 3), "conv/bias:0": (3,)},
    "fc": {"fc/kernel:0": (12, 2), "fc/bias:0": (2,)},
    "lstm": {"lstm/kernel:0": (2, 8), "lstm/recurrent_kernel:0": (2, 8), "lstm/bias:0": (8,)},
}
keras_files.legacy(SOURCES / "keras.h5", layers, config)
convert("keras.h5", "assumed.safetensors", recipe="torch")
convert("keras.h5", "chosen.safetensors", recipe="torch", options={"flatten": "channels_first"})

tf1 = {
    "rnn/basic_lstm_cell/kernel": (5, 8),
    "rnn/basic_lstm_cell/bias": 8,
    "cudnn_compatible_lstm_cell/kernel": (4, 8),
    "cudnn_compatible_lstm_cell/bias": 8,
    "block_depthwise/weights": (3, 2, 4, 1),
    "fc/weights": (16, 2),
    "slope/alpha": 2,
}
formats.bundle(SOURCES / "tf1/ckpt", filled(tf1))
convert("tf1", "all-layers.safetensors", recipe="torch", options={"layers": "all"})
convert("tf1", "dropped.safetensors", recipe="torch", unmatched="drop")

recipe(
    "parent.toml",
    'extends = "torch"\n[[rule]]\nmatch = "rnn/basic_lstm_cell/"\nto = "lstm."\nuse = "torch"\n'
    '[[rule]]\nmatch = "slope/alpha"\ndrop = "not used"\nif_option = { layers = "released" }',
)
child = recipe(
    "child.toml",
    'extends = "parent.toml"\n[[rule]]\nmatch = "fc/weights"\nto = "head.weight"\n'
    'permute = [1, 0]\ndoubt = "a guess"',
)
convert("tf1", "doubted.safetensors", recipe=child, exclude="block*")

graph = tflite_files.Model().subgraph()
scheme = tflite_files.quantization([0.5, 0.25], [0, 0])
kernel = graph.constant("fc/MatMul", values((2, 3), "i1"), quantization=scheme)
graph.apply("FULLY_CONNECTED", graph.value(), kernel)
graph.model.write(SOURCES / "int8.tflite")
convert("int8.tflite", "integers.safetensors", recipe="raw")
convert("int8.tflite", "dequantized.safetensors", recipe="torch", dequantize=True)

half = {"dtype": "float32", "quantization": {"dtype": "float16"}}
tfjs_files.model(SOURCES / "web", [tfjs_files.entry("fc/kernel", values((2, 3), "f2"), **half)])
convert("web", "halves.safetensors", recipe="torch")

keras_files.positional(SOURCES / "subclassed.weights.h5", {"embedding": [(3, 3)]})
convert("subclassed.weights.h5", "guessed.safetensors", recipe="torch")

head = "transformer_class_head/*"
shapes = models.kmax(classes=151)
heads = {name: shape for name, shape in shapes.items() if name.startswith(head[:-1])}
formats.bundle(SOURCES / "kmax/ckpt", filled(heads))
convert("kmax", "ade20k.safetensors", recipe="kmax-deeplab", include=head)

(SOURCES / "folder").mkdir()
formats.safetensors(SOURCES / "folder/model.safetensors", {"w": np.arange(4, dtype="f4")})
(SOURCES / "folder/config.json").write_text('{"model_type": "toy"}')
(SOURCES / "folder/labels.txt").write_text("cat\ndog\n")
convert("folder", "folder", dtype="float16")
