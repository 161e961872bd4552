"""Which runs of layers become a class, and what it and its layers are called."""

import pytest
from support import keras_files
from support.keras_files import layer, model

import lightconv
from lightconv.porting import names


def keys_and_code(tmp_path, blocks):
    """Each block is a width, and the names of a dense layer and a norm."""
    layers, variables, width = [layer("InputLayer", "x", batch_input_shape=[None, 3])], {}, 3
    for units, dense, norm in blocks:
        layers += [layer("Dense", dense, units=units), layer("LayerNormalization", norm, axis=-1)]
        variables[dense] = {f"{dense}/kernel:0": (width, units)}
        variables[norm] = {f"{norm}/gamma:0": (units,)}
        width = units
    source = keras_files.legacy(tmp_path / "model.h5", variables, model("net", *layers))
    report = lightconv.port(source, tmp_path / "ported")
    keys = {tensor.sources[0].split("/")[1]: tensor.target for tensor in report.tensors}
    return keys, (tmp_path / "ported" / "model.py").read_text()


def test_blocks_keep_the_names_of_their_layers(tmp_path):
    blocks = [(4 + at, f"stage_unit{at}_fc", f"stage_unit{at}_norm") for at in range(3)]
    keys, code = keys_and_code(tmp_path, blocks)
    assert keys["stage_unit2_norm"] == "stage.unit2.norm.weight"
    assert '"unit1": Block(4, 5)' in code


def test_layers_that_keras_numbered_are_numbered_within_their_block(tmp_path):
    blocks = [(3, f"dense_{at}", f"layer_normalization_{at + 4}") for at in range(3)]
    keys, code = keys_and_code(tmp_path, blocks)
    assert keys["layer_normalization_5"] == "blocks.1.norm.weight"
    assert "# dense_0 to layer_normalization_6\n" in code
    assert "nn.ModuleList(Block() for _ in range(3))" in code


def test_two_short_blocks_stay_inline(tmp_path):
    keys, code = keys_and_code(tmp_path, [(3, f"fc{at}", f"norm{at}") for at in range(2)])
    assert (keys["fc1"], "Block" in code) == ("fc1.weight", False)


@pytest.mark.parametrize(
    ("text", "identifier"),
    [
        ("conv1/bn", "conv1_bn"),
        ("1_conv", "conv_1"),
        ("7", "layer_7"),
        ("forward", "forward_1"),
        ("lambda", "lambda_1"),
        ("Größe é", "Gro_e_e"),
        ("層", "layer"),
        (
            "FeatureExtractor/MobilenetV2/expanded_conv_1/depthwise",
            "MobilenetV2_expanded_conv_1_depthwise",
        ),
    ],
)
def test_an_identifier_is_as_like_the_name_as_it_can_be(text, identifier):
    assert names.attributes().give(text, "layer") == identifier
