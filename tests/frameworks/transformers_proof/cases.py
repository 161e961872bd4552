"""Which tiny models are built for the classes of either framework.

Each case is a folder, CASES/MODEL_TYPE.CLASS[.VARIANT], which holds the model saved `whole/`,
`sharded/` and as `safetensors/`, and `expected.npz`. A case that is there is not built again.
"""

import copy
import inspect
import zlib
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import transformers
from settings import INERT_SWITCHES, MAIN_HEADS, OTHER_VALUES, SETTINGS, SIZES, STRAY, VARIANTS

# transformers 5 has no EfficientFormer or Transformer-XL, RAG needs a retriever, and the rest are
# parts of models.
LEFT_OUT = ("Auto", "PreTrained", "Pretrained", "EfficientFormer", "TransfoXL", "Rag", "DecodeHead")


def model_classes(framework):
    """Yields the classes whose names begin with `framework`, which is "TF" or "Flax"."""
    base = getattr(transformers, f"{framework}PreTrainedModel")
    for name in dir(transformers):
        if name.startswith(framework) and not any(word in name for word in LEFT_OUT):
            found = getattr(transformers, name)
            if inspect.isclass(found) and issubclass(found, base):
                yield found


def head_of(model_class):
    """The name of its twin in PyTorch."""
    name = model_class.__name__.removeprefix("TF").removeprefix("Flax")
    return "BertLMHeadModel" if name == "BertForCausalLM" else name


def cases(classes):
    """Yields each case's name, class, and the settings of its variant."""
    for model_class in classes:
        head = head_of(model_class)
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


def build_case(folder, model_class, variant, build):
    rng = np.random.default_rng(zlib.crc32(folder.name.encode()))
    config = tiny_config(model_class.config_class, variant)
    head = head_of(model_class)
    if "Classification" in head or "Segmentation" in head:
        config.num_labels = 5
    inputs, outputs = build(folder, model_class, config, rng)
    expected = {f"input.{name}": array for name, array in inputs.items()}
    expected |= {f"output.{name}": array for name, array in outputs.items()}
    np.savez(folder / "expected.npz", **{"class": head}, **expected)


def build_all(every_case, build, root, *patterns):
    """`build` saves one model in a case's folder, and returns its inputs and outputs."""
    transformers.logging.set_verbosity_error()
    for pattern in patterns or ["*"]:
        for name, model_class, variant in every_case:
            folder = Path(root, name)
            if not fnmatch(name, pattern) or (folder / "expected.npz").exists():
                continue
            try:
                build_case(folder, model_class, variant, build)
                print(f"built {name}", flush=True)
            except Exception as error:
                print(f"FAILED {name}: {error!r:.300}", flush=True)
