"""Random arguments for a tiny model, which suit its class in each framework."""

import inspect

import numpy as np
from settings import IMAGE_SIZE, VOCABULARY

BATCH = 2
LENGTH = 8
CHOICES = 3


def inputs_for(model, call, rng):
    """Returns NumPy arrays by the names of the arguments of `call`, which runs the model."""
    config = model.config
    name = type(model).__name__
    accepted = inspect.signature(call).parameters

    def tokens(*shape):
        return rng.integers(5, VOCABULARY, shape)

    def floats(*shape):
        return rng.normal(size=shape).astype(np.float32)

    inputs = {}
    if "input_values" in accepted:
        inputs["input_values"] = floats(BATCH, 100)
    elif config.model_type == "whisper":
        inputs["input_features"] = floats(BATCH, 6, 20)
    elif "input_features" in accepted:
        inputs["input_features"] = floats(BATCH, 20, 6)
    elif "MultipleChoice" in name or "DoubleHeads" in name:
        inputs["input_ids"] = tokens(BATCH, CHOICES, LENGTH)
    elif "input_ids" in accepted:
        inputs["input_ids"] = tokens(BATCH, LENGTH)

    if "pixel_values" in accepted:
        size = getattr(config, "image_size", IMAGE_SIZE)
        inputs["pixel_values"] = floats(BATCH, 3, size, size)
    if "decoder_input_ids" in accepted:
        inputs["decoder_input_ids"] = tokens(BATCH, LENGTH - 3)
    if "bbox" in accepted:
        inputs["bbox"] = np.sort(rng.integers(0, 30, (BATCH, LENGTH, 4)))
    if "visual_feats" in accepted:
        inputs["visual_feats"] = floats(BATCH, 5, config.visual_feat_dim)
        inputs["visual_pos"] = floats(BATCH, 5, config.visual_pos_dim)
    if "langs" in accepted and config.n_langs > 1:
        inputs["langs"] = rng.integers(0, config.n_langs, inputs["input_ids"].shape)
    if "global_attention_mask" in accepted:
        inputs["global_attention_mask"] = np.zeros_like(inputs["input_ids"])
        inputs["global_attention_mask"][..., 0] = 1
    if "noise" in accepted:
        inputs["noise"] = floats(BATCH, 16)
    if "input_points" in accepted:
        inputs["input_points"] = np.abs(floats(BATCH, 1, 2, 2)) * 8
        inputs["input_boxes"] = np.abs(floats(BATCH, 1, 4)) * 8
    if getattr(config, "add_cross_attention", False) and "encoder_hidden_states" in accepted:
        inputs["encoder_hidden_states"] = floats(BATCH, 5, config.hidden_size)
    if config.model_type == "idefics":
        inputs["pixel_values"] = inputs["pixel_values"][:, None]
        inputs["attention_mask"] = np.ones((BATCH, LENGTH), np.int64)
        inputs["image_attention_mask"] = np.ones((BATCH, LENGTH, 1), np.int64)
    if name.endswith("BartForSequenceClassification"):
        del inputs["decoder_input_ids"]
        inputs["input_ids"][:, -1] = config.eos_token_id
    return inputs
