"""Save a tiny random model for each Flax class of transformers, with its outputs.

Usage: build_flax.py CASES [PATTERN...]
Needs JAX, Flax and transformers 4.57.
"""

import sys

import jax
import numpy as np
from cases import build_all, cases, head_of, model_classes
from inputs import inputs_for

MODEL_TYPES = """
    albert bart bert blenderbot blenderbot-small clip clip_text_model clip_vision_model distilbert
    electra gpt2 gptj mbart mt5 opt roberta roberta-prelayernorm t5 vit whisper xlm-roberta
"""
ALSO_UNTIED = (
    "BartModel",
    "BertForPreTraining",
    "BertLMHeadModel",
    "RobertaForCausalLM",
    "T5Model",
)
NOT_IN_FLAX = ("resized", "reloaded", "trained")
"""These variants change only TensorFlow's variables."""


def randomized(path, weight, rng):
    """Leave no weight at a value, such as 0 or 1, that would hide its loss."""
    leaf = path[-1].key
    if leaf == "kernel":
        values = rng.normal(0, np.prod(weight.shape[:-1]) ** -0.5, weight.shape)
    elif leaf in ("scale", "weight"):
        values = rng.uniform(0.6, 1.4, weight.shape)
    else:
        values = rng.normal(0, 0.25, weight.shape)
    return np.asarray(values, np.float32)


def build(folder, model_class, config, rng):
    model = model_class(config, _do_init=False)
    params = jax.tree_util.tree_map_with_path(
        lambda path, weight: randomized(path, weight, rng), model.params_shape_tree
    )
    inputs = inputs_for(model, model.__call__, rng)
    if config.model_type == "electra":  # Flax's default is 1, and PyTorch's 0.
        inputs["token_type_ids"] = rng.integers(0, 2, inputs["input_ids"].shape)
    outputs = jax.jit(model.__call__)(**inputs, params=params)

    size = sum(weight.nbytes for weight in jax.tree_util.tree_leaves(params))
    model.save_pretrained(folder / "whole", params=params)
    model.save_pretrained(folder / "sharded", params=params, max_shard_size=size // 2)
    model.save_pretrained(folder / "safetensors", params=params, safe_serialization=True)
    arrays = {name: value for name, value in outputs.items() if isinstance(value, jax.Array)}
    return inputs, {name: np.asarray(value) for name, value in arrays.items()}


if __name__ == "__main__":
    model_types = MODEL_TYPES.split()
    classes = [
        each for each in model_classes("Flax") if each.config_class.model_type in model_types
    ]
    every_case = [case for case in cases(classes) if not case[0].endswith(NOT_IN_FLAX)]
    untied = [one for one in classes if head_of(one) in ALSO_UNTIED]
    every_case += [
        (
            f"{one.config_class.model_type}.{head_of(one)}.untied",
            one,
            {"tie_word_embeddings": False},
        )
        for one in untied
    ]
    build_all(every_case, build, *sys.argv[1:])
