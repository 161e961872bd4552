"""What `lightconv recipes NAME` prints converts, once saved, as NAME does."""

import pytest
from support import models
from support.arrays import assert_same, filled
from support.formats import SUFFIX

GENERAL = {f"fc/kernel{SUFFIX}": (2, 3), "conv/kernel": (1, 2, 3, 4), "global_step": ()}
SCOPED = {f"query/{name}": shape for name, shape in models.albert().items()}


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("raw", GENERAL, {}),
        ("weights", GENERAL, {}),
        ("torch", GENERAL, {"strip_prefix": "conv"}),
        ("bert", models.bert(), {}),
        ("albert", SCOPED, {"scope": "query/"}),
    ],
)
def test_a_saved_copy_converts_alike(tmp_path, checkpoint, cli, convert, name, shapes, options):
    copy = tmp_path / "copy.toml"
    copy.write_text(cli("recipes", name).stdout, "utf-8")
    source = checkpoint(filled(shapes))
    expected = convert(source, recipe=name, options=options)
    assert_same(convert(source, recipe=copy, options=options), expected)


def test_rules_can_be_added_to_a_copy_of_weights(tmp_path, checkpoint, cli, convert):
    copy = tmp_path / "copy.toml"
    rule = '[[rule]]\nmatch = "fc/kernel"\nto = "w"'
    copy.write_text(cli("recipes", "weights").stdout + rule, "utf-8")
    assert sorted(convert(checkpoint(filled(GENERAL)), recipe=copy)) == ["conv/kernel", "w"]
