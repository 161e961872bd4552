"""The averages of a Keras optimizer with `use_ema=True`."""

import pytest
from support import formats
from support.arrays import assert_same, filled
from support.formats import SUFFIX

AVERAGE = "optimizer/_variables/2"
LISTED = "optimizer/_model_variables_moving_average/0"
STORED = filled({"a/bias": 2, "frozen/bias": 2, AVERAGE: 2, "optimizer/_iterations": ()})
GRAPHS = {
    "keras2": {"a/bias": ["a/bias", "a/bias"], AVERAGE: ["Adam/average/a/bias", AVERAGE, LISTED]},
    "keras3": {
        "a/bias": ["a/bias", "a/bias", "optimizer/_trainable_variables/0"],
        AVERAGE: ["adam/a_bias_average", AVERAGE, LISTED],
    },
}


@pytest.fixture(params=GRAPHS)
def source(request, checkpoint):
    tensors = {name + SUFFIX: array for name, array in STORED.items()}
    return checkpoint(tensors | formats.object_graph(GRAPHS[request.param]))


def test_dropped_averages_are_mentioned(source, convert):
    convert(source, recipe="weights")
    assert "pass --ema" in convert.notices


def test_ema_writes_the_averages(source, convert):
    expected = {"a/bias": STORED[AVERAGE], "frozen/bias": STORED["frozen/bias"]}
    assert_same(convert(source, recipe="weights", ema=True), expected)
