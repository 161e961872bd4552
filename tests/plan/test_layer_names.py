"""Layer names in filters and errors."""

import pytest
from support import formats
from support.arrays import filled
from support.formats import SUFFIX

import lightconv

NAMES = {"layer_with_weights-0/bias": "stem-1/bias", "layer_with_weights-1/bias": "top/bias"}
FIRST, SECOND = NAMES


@pytest.fixture
def source(checkpoint):
    graph = formats.object_graph({key: [name, key] for key, name in NAMES.items()})
    return checkpoint(filled({key + SUFFIX: 2 for key in NAMES}) | graph)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"include": "stem*"}, [FIRST]),
        ({"exclude": "stem-1/bias"}, [SECOND]),
        ({"include": [f"{SECOND}/*", "stem*"]}, [FIRST, SECOND]),
    ],
)
def test_filters_take_layer_names(source, convert, out, filters, expected):
    assert sorted(convert(source, recipe="weights", **filters)) == expected
    assert "matches nothing" not in convert.notices
    assert lightconv.verify(source, out).compared == len(expected)


def test_a_glob_that_matches_a_key_selects_by_keys_alone(source, convert):
    assert list(convert(source, recipe="weights", exclude="*-1/*")) == [FIRST]


def test_errors_give_the_layer_name(source, recipe, refused):
    message = refused(source, "--recipe", recipe(f'rule = [{{ match = "{SECOND}", to = "b" }}]'))
    assert f"{FIRST}{SUFFIX} = stem-1/bias" in message


def test_a_rule_for_a_layer_name_is_told_to_extend_torch(source, recipe, refused):
    rules = 'rule = [{ match = "top/bias", to = "b" }]'
    assert '`extends = "torch"`' in refused(source, "--recipe", recipe(rules))
