"""Folders as `save_pretrained` wrote them for TensorFlow classes, made without TensorFlow."""

import json
from dataclasses import dataclass

import h5py
import numpy as np
from safetensors.numpy import load_file, save_file

import lightconv

WIDTH, INNER, TOKENS = 4, 6, 9


def dense(name, inputs=WIDTH, outputs=WIDTH):
    return {f"{name}/kernel": (inputs, outputs), f"{name}/bias": (outputs,)}


def norm(name):
    return {f"{name}/gamma": (WIDTH,), f"{name}/beta": (WIDTH,)}


def random_values(shapes):
    rng = np.random.default_rng(0)
    return {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


@dataclass
class Saved:
    """A model's variables, by their names below its scope, and its config."""

    scope: str
    variables: dict
    config: dict

    def write(self, folder, *, also=None):
        """Write `tf_model.h5`. `also` holds further datasets, by their whole paths."""
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(self.config))
        with h5py.File(folder / "tf_model.h5", "w") as file:
            for name, values in self.variables.items():
                levels = [name.split("/")[0], self.scope, f"{name}:0"]
                file["/".join(filter(None, levels))] = values
            file.update(also or {})
        return folder

    def write_shards(self, folder):
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(self.config))
        weight_map = {}
        for number, (name, values) in enumerate(self.variables.items()):
            shard = f"tf_model-0000{number % 2 + 1}-of-00002.h5"
            weight_map[f"{self.scope}/{name}:0"] = shard
            with h5py.File(folder / shard, "a") as file:
                file[f"{name}:0"] = values
        index = {"metadata": {"total_size": 0}, "weight_map": weight_map}
        (folder / "tf_model.h5.index.json").write_text(json.dumps(index))
        return folder

    def write_safetensors(self, folder):
        """As with `safe_serialization=True`, which keeps TensorFlow's names and layouts."""
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(self.config))
        tensors = {f"{name}:0": values for name, values in self.variables.items()}
        save_file(tensors, folder / "model.safetensors", metadata={"format": "tf"})
        return folder


@dataclass
class Converted:
    tensors: dict
    config: dict
    notices: str


def convert(source, **settings):
    output = source.with_name(f"{source.name}-converted")
    report = lightconv.convert(source, output, recipe="transformers", **settings)
    return Converted(
        tensors=load_file(output / "model.safetensors"),
        config=json.loads((output / "config.json").read_text()),
        notices="\n".join(report.notices),
    )


def bert_classifier():
    shapes = {
        "bert/embeddings/word_embeddings/weight": (TOKENS, WIDTH),
        "bert/embeddings/position_embeddings/embeddings": (WIDTH, WIDTH),
        "bert/embeddings/token_type_embeddings/embeddings": (2, WIDTH),
        **norm("bert/embeddings/LayerNorm"),
        **dense("bert/pooler/dense"),
        **dense("classifier", outputs=3),
    }
    for block in ("bert/encoder/layer_._0", "bert/encoder/layer_._1"):
        for layer in ("self/query", "self/key", "self/value", "output/dense"):
            shapes |= dense(f"{block}/attention/{layer}")
        shapes |= norm(f"{block}/attention/output/LayerNorm")
        shapes |= dense(f"{block}/intermediate/dense", outputs=INNER)
        shapes |= dense(f"{block}/output/dense", inputs=INNER)
        shapes |= norm(f"{block}/output/LayerNorm")
    config = {
        "model_type": "bert",
        "architectures": ["BertForSequenceClassification"],
        "num_hidden_layers": 2,
    }
    return Saved("tf_bert_for_sequence_classification", random_values(shapes), config)


def t5(model_type="t5"):
    """T5ForConditionalGeneration without its shared table, which lies outside the scope."""
    shapes = {}
    attention = {
        "encoder": ["SelfAttention"],
        "decoder": ["SelfAttention", "EncDecAttention"],
    }
    for stack, kinds in attention.items():
        layer = f"{stack}/block_._0/layer_._"
        for place, kind in enumerate(kinds):
            shapes |= {f"{layer}{place}/{kind}/{part}/kernel": (WIDTH, WIDTH) for part in "qkvo"}
        shapes[f"{layer}{len(kinds)}/DenseReluDense/wi/kernel"] = (WIDTH, INNER)
        shapes[f"{layer}{len(kinds)}/DenseReluDense/wo/kernel"] = (INNER, WIDTH)
        shapes |= {f"{layer}{place}/layer_norm/weight": (WIDTH,) for place in range(len(kinds) + 1)}
        shapes[f"{stack}/final_layer_norm/weight"] = (WIDTH,)
    config = {"model_type": model_type, "num_layers": 1, "vocab_size": TOKENS}
    return Saved(f"tf{model_type}_for_conditional_generation", random_values(shapes), config)
