"""Save a tiny random model for each TensorFlow class of transformers, with its outputs.

Usage: build.py CASES [PATTERN...]
Needs TensorFlow, tf-keras, tensorflow-probability and transformers 4.57.

Each case is a folder, CASES/MODEL_TYPE.CLASS[.VARIANT], which holds the model saved `whole/`,
`sharded/` and as `safetensors/`, and `expected.npz`. A case that is there is not built again.
"""

import copy
import inspect
import sys
import tempfile
import zlib
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_probability.python.distributions  # noqa: F401 (TAPAS fails if it comes later)
import transformers
from inputs import BATCH, inputs_for
from settings import INERT_SWITCHES, MAIN_HEADS, OTHER_VALUES, SETTINGS, SIZES, STRAY, VARIANTS

# transformers 5 has no EfficientFormer or Transformer-XL, RAG needs a retriever, and the rest are
# parts of models.
LEFT_OUT = ("Auto", "PreTrained", "Pretrained", "EfficientFormer", "TransfoXL", "Rag", "DecodeHead")


def model_classes():
    for name in dir(transformers):
        if name.startswith("TF") and not any(word in name for word in LEFT_OUT):
            found = getattr(transformers, name)
            if inspect.isclass(found) and issubclass(found, transformers.TFPreTrainedModel):
                yield found


def cases():
    """Yields each case's name, class, and the settings of its variant."""
    classes = list(model_classes())
    for model_class in classes:
        head = model_class.__name__.removeprefix("TF")
        name = f"{model_class.config_class.model_type}.{head}"
        yield name, model_class, {}
        for variant, settings in VARIANTS.get(head, {}).items():
            yield f"{name}.{variant}", model_class, settings
        if model_class is main_class(model_class.config_class, classes):
            for key, value in (flipped_switches(model_class) | other_values(model_class)).items():
                yield f"{name}.{key}={value}", model_class, {key: value}
            yield f"{name}.stray", model_class, STRAY
            yield f"{name}.reloaded", model_class, {}
            if "vocab_size" in inspect.signature(model_class.config_class.__init__).parameters:
                yield f"{name}.resized", model_class, {}


def main_class(config_class, classes):
    siblings = [found for found in classes if found.config_class is config_class]
    ranked = (found for head in MAIN_HEADS for found in siblings if found.__name__.endswith(head))
    return next(ranked, None)


def flipped_switches(model_class):
    """Returns each boolean setting of the config, with the value that the plain case lacks."""
    config = tiny_config(model_class.config_class, {})
    keys = list(inspect.signature(type(config).__init__).parameters)
    if hasattr(config, "vocab_size") and "CTC" not in model_class.__name__:
        keys.append("tie_word_embeddings")
    return {
        key: not getattr(config, key)
        for key in keys
        if isinstance(getattr(config, key, None), bool)
        and not key.startswith(tuple(INERT_SWITCHES.split()))
    }


def other_values(model_class):
    """Returns those of `OTHER_VALUES` that the config has, and that the plain case lacks."""
    config = tiny_config(model_class.config_class, {})
    keys = inspect.signature(type(config).__init__).parameters
    return {
        key: value
        for value, names in OTHER_VALUES.items()
        for key in names.split()
        if key in keys and getattr(config, key, None) != value
    }


def tiny_config(config_class, variant):
    accepted = inspect.signature(config_class.__init__).parameters
    sizes = {key: size for size, keys in SIZES.items() for key in keys.split() if key in accepted}
    settings = sizes | SETTINGS.get(config_class.model_type, {}) | variant
    return config_class(**copy.deepcopy(settings))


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


def build(folder, model_class, variant):
    rng = np.random.default_rng(zlib.crc32(folder.name.encode()))
    config = tiny_config(model_class.config_class, variant)
    head = model_class.__name__.removeprefix("TF")
    if "Classification" in head or "Segmentation" in head:
        config.num_labels = 5
    model = model_class(config)
    inputs = inputs_for(model, rng)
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
    expected = {f"input.{name}": array for name, array in inputs.items()}
    expected |= {
        f"output.{name}": value.numpy() for name, value in outputs.items() if tf.is_tensor(value)
    }
    np.savez(folder / "expected.npz", **{"class": head}, **expected)


def main(root, *patterns):
    transformers.logging.set_verbosity_error()
    every_case = list(cases())
    for pattern in patterns or ["*"]:
        for name, model_class, variant in every_case:
            folder = Path(root, name)
            if not fnmatch(name, pattern) or (folder / "expected.npz").exists():
                continue
            try:
                build(folder, model_class, variant)
                print(f"built {name}", flush=True)
            except Exception as error:
                print(f"FAILED {name}: {error!r:.300}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
