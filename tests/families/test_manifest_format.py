"""The manifests are able to show a mistake, and the comparison names the tensor."""

import numpy as np
import pytest
from support import manifests

QUERY = manifests.values_for("query", (3, 3))
KEY = manifests.values_for("key", (3, 3))


def test_no_two_axes_of_a_tensor_are_equally_long():
    for name, case in manifests.cases().items():
        for source, shape in case.weight_shapes().items():
            sizes = [size for size in shape if size > 1]
            assert len(set(sizes)) == len(sizes), f"{source} in {name}"


def test_no_case_lists_a_name_twice():
    for name, case in manifests.cases().items():
        sources = [(row.source, row.part) for row in case.rows if row.source]
        targets = [row.target for row in case.rows if row.target]
        assert len(set(sources)) == len(sources), name
        assert len(set(targets)) == len(targets), name


@pytest.mark.parametrize(
    ("found", "lines"),
    [
        ({"q": QUERY, "k": KEY}, []),
        ({"q": KEY, "k": QUERY}, ["k: has the values of q", "q: has the values of k"]),
        ({"q": QUERY.T, "k": KEY}, ["q: wrong values"]),
        ({"q": QUERY.ravel(), "k": KEY}, ["q: has shape [9], not [3, 3]"]),
        ({"q": QUERY.astype(np.float64), "k": KEY}, ["q: is float64, not float32"]),
        ({"q": QUERY, "v": KEY}, ["k: missing", "v: unexpected"]),
    ],
    ids=["same", "swapped", "transposed", "reshaped", "cast", "renamed"],
)
def test_a_difference_names_its_tensor(found, lines):
    assert manifests.differences(found, {"q": QUERY, "k": KEY}) == lines
