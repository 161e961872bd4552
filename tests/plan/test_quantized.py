"""Planning for quantized tensors, with --dequantize and without it."""

import pytest
from support.arrays import assert_same, values
from support.tflite_files import Model, quantization

import lightconv
from lightconv import PlanError
from lightconv.core.catalog import Catalog
from lightconv.core.dtypes import BY_NAME
from lightconv.core.quantization import HalfPrecision, Mode, Range, Unknown, ZeroPoint
from lightconv.core.tensor import Tensor
from lightconv.families import library
from lightconv.plan.build import build
from lightconv.plan.settings import Settings
from lightconv.plan.steps import operations

SCALED = ZeroPoint(scales=[0.5], zero_points=[0])
KERNEL = Tensor("fc/kernel", BY_NAME["int8"], (2, 3), quantization=SCALED)
HALF = Tensor("fc/bias", BY_NAME["float16"], (3,), quantization=HalfPrecision())
NODE = Range(mode=Mode.SCALED, minimums=[0], maximums=[1], name="w", inputs=("w_min", "w_max"))
GRAPH = [
    Tensor("w_quantized", BY_NAME["uint8"], (4,), quantization=NODE),
    Tensor("w_min", BY_NAME["float32"], ()),
    Tensor("w_max", BY_NAME["float32"], ()),
]


def plan(tensors, recipe, format="tflite", **settings):
    catalog = Catalog(format, "model")
    catalog.tensors = {tensor.name: tensor for tensor in tensors}
    chosen = library.builtin(recipe) if isinstance(recipe, str) else recipe
    return build(catalog, chosen, Settings(**settings))


def own(rules):
    return library.from_text(f'format = 1\nextends = "weights"\n{rules}', "my.toml")


def dtypes(plan):
    return {output.name: output.dtype.name for output in plan.outputs}


@pytest.mark.parametrize("recipe", ["raw", "weights"])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_scales_stand_beside_the_integers(tmp_path, convert, out, recipe, axis):
    stored, scales, zero_points = values((3, 3), "i1"), [0.1, 1e-9, 7], [1, -2, 3]
    graph = Model().subgraph()
    scheme = quantization(scales, zero_points, axis)
    graph.apply("FULLY_CONNECTED", graph.value(), graph.constant("w", stored, quantization=scheme))
    source = graph.model.write(tmp_path / "model.tflite")

    found = convert(source, recipe=recipe, dtype="float16")
    assert sorted(found) == ["w", "w.scale", "w.zero_point"]
    assert lightconv.verify(source, out).compared == 3
    real = (found["w"] - found["w.zero_point"]).astype("f4") * found["w.scale"]
    assert_same({"w": real}, convert(source, recipe=recipe, dequantize=True))


def test_what_is_filtered_out_gets_no_scales():
    assert dtypes(plan([KERNEL, HALF], "raw", exclude="*/kernel")) == {"fc/bias": "float16"}


def test_scales_never_take_the_place_of_a_tensor():
    with pytest.raises(PlanError, match="collides"):
        plan([KERNEL, Tensor("fc/kernel.scale", BY_NAME["float32"], ())], "raw")


def test_scales_follow_a_new_name():
    renaming = own('[[rule]]\nmatch = "fc/kernel"\nto = "w"')
    assert list(dtypes(plan([KERNEL], renaming))) == ["w", "w.scale", "w.zero_point"]


def test_a_rule_cannot_rearrange_integers_away_from_their_scales():
    transposing = own('[[rule]]\nmatch = "fc/kernel"\nto = "w"\npermute = [1, 0]')
    with pytest.raises(PlanError, match="pass dequantize=True") as error:
        plan([KERNEL], transposing)
    assert error.value.problems == {"quantized": ["fc/kernel"]}


@pytest.mark.parametrize("recipe", ["raw", "torch"])
def test_integers_of_an_unknown_scheme_are_never_written_bare(recipe):
    with pytest.raises(PlanError, match="exclude"):
        plan([KERNEL._replace(quantization=Unknown(scheme="custom"))], recipe)


def test_torch_dequantizes_unasked():
    assert dtypes(plan([KERNEL, HALF], "torch")) == {"fc.weight": "float32", "fc.bias": "float32"}
    assert dtypes(plan(GRAPH, "torch", "graphdef")) == {"w": "float32"}


def test_a_family_dequantizes_unasked():
    table = KERNEL._replace(name="model/wte")
    assert list(dtypes(plan([table], "gpt2", include=table.name)).values()) == ["float32"]


def test_a_tensor_is_dequantized_before_its_layout_and_cast_last():
    planned = plan([KERNEL], "torch", dequantize=True, dtype="bfloat16")
    assert operations(planned.outputs[0]) == ("dequantize", "permute [1, 0]", "cast to bfloat16")


def test_halves_become_float32():
    assert dtypes(plan([HALF], "raw", dequantize=True)) == {"fc/bias": "float32"}


@pytest.mark.parametrize("include", [(), "w", "w_quantized"])
def test_a_graphs_node_gives_the_name_and_uses_its_inputs(include):
    planned = plan(GRAPH, "raw", "graphdef", dequantize=True, include=include)
    assert dtypes(planned) == {"w": "float32"}
    assert planned.outputs[0].sources == ("w_quantized", "w_min", "w_max")
    assert planned.dropped == {}
    assert planned.notices == []


def test_scales_that_do_not_fit_name_the_tensor():
    scheme = ZeroPoint(scales=[1, 2, 3], zero_points=[0], axis=0)
    tensor = Tensor("w", BY_NAME["int8"], (2, 3), quantization=scheme)
    with pytest.raises(PlanError, match="'w' cannot be dequantized"):
        plan([tensor], "raw", dequantize=True)
