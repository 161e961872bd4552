"""What the recipe decides before the source is read."""

import pytest
from support import formats
from support.arrays import filled
from support.tf_models import bert_classifier

import lightconv


def test_a_family_chooses_its_own_file_among_a_folders_weights(tmp_path, out):
    folder = bert_classifier().write(tmp_path / "saved")
    formats.safetensors(folder / "model.safetensors", filled({"stale": 1}))
    assert lightconv.convert(folder, out, recipe="transformers").format == "hdf5"
    assert lightconv.verify(folder, out).format == "hdf5"
    assert lightconv.convert(folder, dry_run=True).format == "safetensors"


def test_a_recipe_is_no_url_and_its_query_is_not_shown(checkpoint, out):
    with pytest.raises(lightconv.UsageError, match="not a URL") as raised:
        lightconv.convert(checkpoint(filled({"w": 1})), out, recipe="memory://r.toml?token=secret")
    assert "secret" not in str(raised.value)
