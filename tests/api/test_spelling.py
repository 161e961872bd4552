"""A Python caller reads keywords where the command line reads flags."""

import pytest
from support.arrays import filled

import lightconv

TENSORS = filled({"a/kernel": (2, 3), "table": (2, 2)})


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Pass --force to replace it.", "Pass force=True to replace it."),
        (
            "Pass --unmatched keep or --unmatched drop.",
            'Pass unmatched="keep" or unmatched="drop".',
        ),
        ("Pass --option a=... --option b=x,y.", 'Pass options={"a": "...", "b": "x,y"}.'),
        ("--recipe bert --option scope=q/.", 'recipe="bert", options={"scope": "q/"}.'),
        ("--exclude 'a*' matches nothing", "exclude='a*' matches nothing"),
        ("A lower --max-memory and --threads 1.", "A lower `max_memory` and threads=1."),
        ("--atol must be a number", "`atol` must be a number"),
        ("It's named 'x --force'; see `lightconv --ema`.", None),
    ],
)
def test_flags_become_keywords(written, read):
    from lightconv.api.spelling import respell

    assert respell(written) == (read or written)


def test_errors(checkpoint, out, refused):
    source = checkpoint(TENSORS)
    with pytest.raises(lightconv.PlanError, match='unmatched="keep"') as raised:
        lightconv.convert(source, out, recipe="torch")
    assert "--" not in str(raised.value)
    assert "--unmatched keep" in refused(source, "--recipe", "torch")


def test_notices(checkpoint, out, cli):
    source = checkpoint(TENSORS)
    assert 'recipe="weights"' in lightconv.convert(source, out).notices[0]
    assert "--recipe weights" in cli(source, out, "--force").stderr


@pytest.mark.parametrize("keyword", ["like", "recipe", "options", "include"])
def test_a_value_of_the_wrong_type_is_not_printed(checkpoint, out, keyword):
    with pytest.raises(lightconv.UsageError, match="not of type float") as raised:
        lightconv.convert(checkpoint(TENSORS), out, **{keyword: 123.456})
    assert "123.456" not in str(raised.value)
