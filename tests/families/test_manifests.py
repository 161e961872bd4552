"""Every case of every manifest converts to the names, shapes and values that it states."""

import pytest
from support import manifests

CASES = manifests.cases()


@pytest.mark.parametrize("name", CASES)
def test_a_family_converts_as_its_manifest_says(tmp_path, convert, name):
    case = CASES[name]
    found = convert(case.write(tmp_path / "model"), **case.settings)

    assert convert.report.recipe == case.recipe
    if wrong := manifests.differences(found, case.targets()):
        pytest.fail("\n".join([f"{len(wrong)} tensors differ:", *wrong]), pytrace=False)
    assert manifests.digest(found) == case.digest


FIRST_CASES = {case.recipe: case for case in reversed(CASES.values())}


@pytest.mark.parametrize("family", FIRST_CASES)
def test_the_printed_recipe_converts_alike_when_saved(tmp_path, cli, convert, family):
    case = FIRST_CASES[family]
    copy = tmp_path / "copy.toml"
    copy.write_text(cli("recipes", family).stdout, "utf-8")
    found = convert(case.write(tmp_path / "model"), **case.settings | {"recipe": copy})
    assert manifests.digest(found) == case.digest
