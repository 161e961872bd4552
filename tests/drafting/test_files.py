"""The evidence that files add to names and shapes: order, layer names, roles and ties."""

import numpy as np
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file
from support import formats, torch_files
from support.arrays import values
from support.networks import join, torch_conv, torch_linear
from support.tflite_files import Model

import lightconv

SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"


def keras_checkpoint(checkpoint, layers):
    """`layers` maps each path in the object graph to a layer's name and its kernel's shape."""
    tensors, variables = {}, {}
    for path, (name, shape) in layers.items():
        for leaf, leaf_shape in (("kernel", shape), ("bias", shape[-1:])):
            tensors[f"{path}/{leaf}{SUFFIX}"] = values(leaf_shape, seed=len(tensors))
            variables[f"{path}/{leaf}"] = [f"{name}/{leaf}", f"{path}/{leaf}"]
    return checkpoint(tensors | formats.object_graph(variables))


def sure_sources(draft):
    return {pair.target: pair.sources[0].split("/")[-4] for pair in draft.pairs if pair.sure}


def test_keras_layers_are_paired_by_position_and_matched_by_name(checkpoint, convert, tmp_path):
    layers = {"layer_with_weights-9": ("red", (4, 6)), "layer_with_weights-10": ("blue", (4, 6))}
    source, recipe = keras_checkpoint(checkpoint, layers), tmp_path / "my.toml"
    like = join(torch_linear("fc2", 4, 6), torch_linear("fc1", 4, 6))
    draft = lightconv.draft(source, recipe, like=like)
    assert sure_sources(draft)["fc1.bias"] == "layer_with_weights-9"
    assert 'match = "red/"\nto = "fc1."' in draft.recipe
    assert convert(source, recipe=recipe).keys() == like.keys()


def test_keys_are_used_where_they_say_more_than_layer_names(checkpoint):
    layers = {
        "layer_with_weights-0/query_dense": ("attention/dense", (4, 6)),
        "layer_with_weights-0/key_dense": ("attention/dense_1", (4, 6)),
    }
    like = join(torch_linear("attn.k_proj", 4, 6), torch_linear("attn.q_proj", 4, 6))
    draft = lightconv.draft(keras_checkpoint(checkpoint, layers), like=like)
    assert sure_sources(draft)["attn.k_proj.bias"] == "key_dense"


def test_a_tflite_file_is_paired_by_its_operators(convert, tmp_path):
    graph = Model().subgraph()
    kernels = [values(shape, seed=seed) for seed, shape in enumerate([(4, 1, 1, 2), (4, 1, 1, 4)])]
    biases = [values(4, seed=seed) for seed in (2, 3)]
    data = graph.value()
    for kernel, bias, names in zip(kernels, biases, ["zy", "ab"], strict=True):
        constants = map(graph.constant, names, (kernel, bias))
        data = graph.apply("CONV_2D", data, *constants)
    source, recipe = graph.model.write(tmp_path / "model.tflite"), tmp_path / "my.toml"

    like = join(torch_conv("0", 1, 2, 4, bias=True), torch_conv("1", 1, 4, 4, bias=True))
    draft = lightconv.draft(source, recipe, like=like)
    output = convert(source, recipe=recipe)
    assert_array_equal(output["1.weight"], kernels[1].transpose(0, 3, 1, 2))
    assert_array_equal(output["1.bias"], biases[1])
    assert all(pair.sure for pair in draft.pairs)


def test_a_state_dict_gets_every_name_of_a_tied_weight(checkpoint, convert, tmp_path):
    table, tied = values((5, 3)), np.zeros((5, 3), "float32")
    source, like, recipe = checkpoint({"wte": table}), tmp_path / "like.pt", tmp_path / "my.toml"
    torch_files.zipped(like, {"embed.weight": tied, "head.weight": tied})
    lightconv.draft(source, recipe, like=like)
    output = convert(source, recipe=recipe, like=like)
    assert_array_equal(output["embed.weight"], table)
    assert_array_equal(output["head.weight"], table)


def test_a_safetensors_model_gets_the_one_name_that_it_keeps(checkpoint, tmp_path):
    like = tmp_path / "like.safetensors"
    save_file({"embed.weight": values((5, 3))}, like, {"head.weight": "embed.weight"})
    draft = lightconv.draft(checkpoint({"wte": values((5, 3))}), like=like)
    assert [pair.target for pair in draft.pairs] == ["embed.weight"]
    assert draft.unpaired_targets == []
