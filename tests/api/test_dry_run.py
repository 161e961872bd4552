import pytest
from support.arrays import filled

import lightconv


def test_a_dry_run_leaves_an_existing_output_alone(checkpoint, out):
    out.write_text("old")
    report = lightconv.convert(checkpoint(filled({"w": 2})), out, dry_run=True)
    assert "a real run needs force=True" in report.notices[-1]
    assert out.read_text() == "old"


def test_only_a_dry_run_needs_no_output(checkpoint):
    source = checkpoint(filled({"w": 2}))
    assert lightconv.convert(source, None, dry_run=True).files == []
    with pytest.raises(lightconv.UsageError, match="OUTPUT is missing"):
        lightconv.convert(source, None)


def test_a_recipe_is_a_name_a_path_or_none(checkpoint):
    source = checkpoint(filled({"w": 2}))
    assert lightconv.convert(source, recipe=None, dry_run=True).recipe == "raw"
    with pytest.raises(lightconv.UsageError, match="of type dict"):
        lightconv.convert(source, recipe={"format": 1}, dry_run=True)
