"""Save a tiny random model for each TensorFlow class of transformers, with its outputs.

Usage: build_tf.py CASES [PATTERN...]
Needs TensorFlow, tf-keras, tensorflow-probability and transformers 4.57.
"""

import sys
import tempfile

import numpy as np
import tensorflow as tf
import tensorflow_probability.python.distributions  # noqa: F401 (TAPAS fails if it comes later)
import transformers
from cases import build_all, cases, model_classes
from inputs import BATCH, inputs_for


def randomize(model, rng):
    """Leave no weight at a value, such as 0 or 1, that would hide its loss."""
    for weight in model.weights:
        if not weight.dtype.is_floating or "inv_freq" in weight.name:
            continue
        shape = tuple(weight.shape)
        starts_at_one = np.all(weight.numpy() == 1)
        if starts_at_one:
            values = rng.uniform(0.6, 1.4, shape)
        elif "kernel" in weight.name:
            values = rng.normal(0, np.prod(shape[:-1]) ** -0.5, shape)
        else:
            values = rng.normal(0, 0.25, shape)
        weight.assign(np.asarray(values, np.float32))


def assembled(model):
    """Returns a model like this composite one, but put together from two saved models."""
    config = model.config
    if config.is_encoder_decoder:
        assemble = model.from_encoder_decoder_pretrained
        first = transformers.TFAutoModel.from_config(config.encoder)
        second = transformers.TFAutoModelForCausalLM.from_config(config.decoder)
    else:
        assemble = model.from_vision_text_pretrained
        first = transformers.TFAutoModel.from_config(config.vision_config)
        second = transformers.TFAutoModel.from_config(config.text_config)
    with tempfile.TemporaryDirectory() as scratch:
        folders = [f"{scratch}/first", f"{scratch}/second"]
        for part, folder in zip((first, second), folders, strict=True):
            part.build_in_name_scope()
            part.save_pretrained(folder)
        return assemble(*folders)


def after_use(model, arguments, variant):
    """Returns the model after one of the things that users do, which change its variables."""
    if variant == "reloaded":
        with tempfile.TemporaryDirectory() as scratch:
            model.save_pretrained(scratch)
            return type(model).from_pretrained(scratch)
    if variant == "assembled":
        model = assembled(model)
        model(**arguments)
    if variant == "resized":
        model.resize_token_embeddings(model.config.vocab_size + 4)
        model(**arguments)
    if variant == "trained":
        model.compile(optimizer="adam", metrics=["accuracy"])
        model.fit(arguments, np.arange(BATCH), verbose=0)
    return model


def build(folder, model_class, config, rng):
    model = model_class(config)
    inputs = inputs_for(model, model.call, rng)
    arguments = {
        name: tf.constant(array, tf.int32 if array.dtype.kind == "i" else None)
        for name, array in inputs.items()
    }
    model(**arguments)
    model = after_use(model, arguments, folder.suffix.removeprefix("."))
    randomize(model, rng)
    outputs = model(**arguments, training=False)

    model.save_pretrained(folder / "whole")
    # transformers cannot shard a scalar, or two weights of one name.
    names = {weight.name for weight in model.weights if weight.shape.rank}
    if len(names) == len(model.weights):
        model.save_pretrained(folder / "sharded", max_shard_size=model.num_parameters() * 2)
        model.save_pretrained(folder / "safetensors", safe_serialization=True)
    return inputs, {name: value.numpy() for name, value in outputs.items() if tf.is_tensor(value)}


if __name__ == "__main__":
    build_all(list(cases(list(model_classes("TF")))), build, *sys.argv[1:])
