"""Saved copies of the released families, and recipes that extend them, keep their results."""

import json
import sys
from pathlib import Path

import pytest
from support import manifests

import lightconv
from lightconv.families.family import families

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

SAVED = Path(__file__).parents[1] / "data" / "release-0.1.0" / "recipes"
RELEASED = {path.stem: tomllib.loads(path.read_text("utf-8")) for path in SAVED.iterdir()}

# The cases that the release converted, each family's first among them.
CASES = {
    name: case
    for name, case in manifests.cases().items()
    if case.recipe in RELEASED and case.is_released
}
FIRST_CASES = {case.recipe: case for case in reversed(CASES.values())}


def test_auto_applies_only_the_released_families():
    assert {name for name, family in families().items() if family.auto} == RELEASED.keys()


@pytest.mark.parametrize("name", CASES)
def test_a_saved_copy_converts_as_the_manifest_says(tmp_path, convert, name):
    case = CASES[name]
    copy = SAVED / f"{case.recipe}.toml"
    found = convert(case.write(tmp_path / "model"), **case.settings, recipe=copy)
    assert manifests.digest(found) == case.digest


@pytest.mark.parametrize("family", RELEASED)
def test_released_names_can_still_be_used(recipe, family):
    released = RELEASED[family]
    uses = [f'[[rule]]\nmatch = "x/"\nuse = "{layer}"' for layer in released["layers"]]
    uses += [f'[[rule]]\nmatch = "{{x:{table}}}"\nto = "x"' for table in released.get("tables", ())]
    options = lightconv.describe_recipe(recipe("\n".join(uses), family)).options
    assert options.keys() >= released.get("options", {}).keys()


def has_changed(family, layer):
    """Whether the layer has other rules than it was released with, or other rules use it."""
    texts = [
        (SAVED / f"{family}.toml").read_text("utf-8"),
        families()[family].recipe_file.read_text("utf-8"),
    ]
    before, now = (
        (tomllib.loads(text)["layers"].get(layer), text.count(f'use = "{layer}"')) for text in texts
    )
    return before != now


def replacements(family):
    """Recipe texts that replace a layer, replace the tables, or add layers with everyday names."""
    released = RELEASED[family]
    renaming = '[{ match = "{rest:**}", to = "replaced.{rest}", required = false }]'
    for layer in released["layers"]:
        if has_changed(family, layer):
            yield f"[layers]\n{layer} = {renaming}"
    lines = []
    for name, table in released.get("tables", {}).items():
        lines.append(f"[tables.{name}]")
        lines += [f'{json.dumps(key)} = "{name}.{value}"' for key, value in table.items()]
    yield "\n".join(lines)
    everyday = {layer for other in RELEASED.values() for layer in other["layers"]}
    inherited = RELEASED.get(released["extends"], released)["layers"]
    new = sorted(everyday - released["layers"].keys() - inherited.keys())
    yield "\n".join(["[layers]", *(f"{layer} = {renaming}" for layer in new)])


@pytest.mark.parametrize("family", RELEASED)
def test_replacing_a_released_name_has_its_released_effect(tmp_path, recipe, family):
    case = FIRST_CASES[family]
    source = case.write(tmp_path / "model")

    def outcome(text, parent):
        try:
            report = lightconv.convert(
                source, recipe=recipe(text, parent), dry_run=True, **case.settings
            )
        except lightconv.PlanError:
            return "refused"
        return {tensor.target: (tensor.sources, tensor.shape) for tensor in report.tensors}

    copy = (SAVED / f"{family}.toml").as_posix()
    for text in replacements(family):
        assert outcome(text, family) == outcome(text, copy), text
