"""Planning for quantized tensors, with --dequantize and without it."""

import pytest

from lightconv import PlanError
from lightconv.core.catalog import Catalog
from lightconv.core.dtypes import BY_NAME
from lightconv.core.quantization import HalfPrecision, Mode, Range, ZeroPoint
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
    return build(catalog, library.builtin(recipe), Settings(**settings))


def dtypes(plan):
    return {output.name: output.dtype.name for output in plan.outputs}


@pytest.mark.parametrize("recipe", ["raw", "weights"])
def test_stored_values_are_written_with_a_notice(recipe):
    planned = plan([KERNEL, HALF], recipe)
    assert dtypes(planned) == {"fc/kernel": "int8", "fc/bias": "float16"}
    assert "Pass --dequantize" in planned.notices[0]


def test_torch_refuses_integers_and_not_halves():
    with pytest.raises(PlanError, match="Pass --dequantize") as error:
        plan([KERNEL, HALF], "torch")
    assert error.value.problems == {"quantized": ["fc/kernel"]}


def test_integers_that_are_filtered_out_are_not_refused():
    assert dtypes(plan([KERNEL, HALF], "torch", exclude="*/kernel")) == {"fc.bias": "float16"}


def test_a_frozen_graph_is_not_refused():
    assert dtypes(plan(GRAPH, "torch", "graphdef"))["w_quantized"] == "uint8"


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
