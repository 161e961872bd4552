"""Trains the small Keras 2 model in examples/stripes, which tells upright stripes from flat ones.

Needs tensorflow-cpu and tf-keras. The model's answer for one input is kept beside it. A checkpoint
holds no graph, so the model is also saved as stripes.tflite.
"""

import json
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras as keras

FOLDER = Path(__file__).with_name("stripes")


class Mix(keras.layers.Layer):
    """A layer of one's own: no tool can know which way round its square matrix is."""

    def build(self, shape):
        self.w = self.add_weight("w", (shape[-1], shape[-1]))

    def call(self, x):
        return x @ self.w


class Stripes(keras.Model):
    def __init__(self):
        super().__init__()
        self.conv = keras.layers.Conv2D(4, 3, strides=2, padding="same")
        self.norm = keras.layers.BatchNormalization(momentum=0.8)
        self.hidden = keras.layers.Dense(8, activation="tanh")
        self.mix = Mix()
        self.logits = keras.layers.Dense(2)

    def call(self, x):
        x = tf.nn.relu(self.norm(self.conv(x)))
        return self.logits(self.mix(self.hidden(tf.reshape(x, (-1, 4 * 4 * 4)))))


keras.utils.set_random_seed(0)
labels = np.arange(256) % 2
upright = np.random.rand(256, 1, 8, 1).repeat(8, axis=1).astype("float32")
images = np.where(labels[:, None, None, None], upright, upright.transpose(0, 2, 1, 3))

model = Stripes()
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
model.fit(images, labels, epochs=10, verbose=0)
tf.train.Checkpoint(model).write(str(FOLDER / "ckpt-80"))
sample = {"image": images[1].round(3).tolist()}
sample["logits"] = model(np.float32([sample["image"]]))[0].numpy().tolist()
(FOLDER / "sample.json").write_text(json.dumps(sample) + "\n")

call = tf.function(model).get_concrete_function(tf.TensorSpec((None, 8, 8, 1), name="image"))
converter = tf.lite.TFLiteConverter.from_concrete_functions([call])
FOLDER.with_suffix(".tflite").write_bytes(converter.convert())
