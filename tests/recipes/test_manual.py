"""Every example in docs/recipes.md is a recipe that loads."""

import re
from pathlib import Path

import pytest

import lightconv

MANUAL = (Path(__file__).parents[2] / "docs/recipes.md").read_text("utf-8")
EXAMPLES = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_loads(tmp_path, example):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/backbone.toml").write_text("format = 1")
    text = example if example.startswith("format") else f"format = 1\n{example}"
    (tmp_path / "r.toml").write_text(text, "utf-8")
    assert lightconv.describe_recipe(tmp_path / "r.toml").text == text
