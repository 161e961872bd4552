"""A family is one new folder, and its code is loaded only when it is used."""

import importlib
import json
import subprocess
import sys

import numpy as np
import pytest
from support import models
from support.arrays import assert_same, filled

import lightconv
import lightconv.families
from lightconv.families import family, library

TOY = {
    "family.toml": """
marks = ["toy/block_a/kernel"]
shipped = ["toy.txt"]
code = ["computed_tables", "files"]
""",
    "recipe.toml": """
format = 1
extends = "weights"
imports = ["common"]
description = "A toy"
computed_tables = "toy-net"
model_type = "toy-net"

[tables]
block = {}

[[rule]]
match = "toy/block_{n:block}/"
to = "blocks.{n}."
use = "common.dense"
""",
    "__init__.py": """
import json

from lightconv.families.pretrained.facts import FolderFiles
from lightconv.families.pretrained.shipped import read_text

def computed_tables(names, options):
    letters = sorted({name.split("/")[1][-1] for name in names})
    return {"block": {letter: str(number) for number, letter in enumerate(letters)}}

def files(facts):
    config = {"blocks": facts.count("blocks."), "note": read_text(facts.file("toy.txt"))}
    return FolderFiles(files={"config.json": json.dumps(config).encode()})
""",
}
LEAVES = {"kernel": (2, 3), "bias": 3}
TENSORS = filled({f"toy/block_{n}/{leaf}": size for n in "ac" for leaf, size in LEAVES.items()})


@pytest.fixture
def toy(tmp_path_factory, monkeypatch):
    root = tmp_path_factory.mktemp("families")
    (root / "toy_net").mkdir()
    for name, text in TOY.items():
        (root / "toy_net" / name).write_text(text)
    monkeypatch.setattr(lightconv.families, "__path__", [*lightconv.families.__path__, str(root)])
    family.families.cache_clear()
    yield
    family.families.cache_clear()
    library.builtin.cache_clear()
    for name in [name for name in sys.modules if ".toy_net" in name]:
        del sys.modules[name]


def test_it_is_listed(toy, cli):
    assert "toy-net" in cli("recipes").stdout


def test_auto_applies_it(toy, checkpoint, convert):
    convert(checkpoint(TENSORS))
    assert convert.report.recipe == "toy-net"


def test_it_converts_with_its_tables(toy, checkpoint, convert):
    found = convert(checkpoint(TENSORS), recipe="toy-net")
    assert np.array_equal(found["blocks.1.weight"], TENSORS["toy/block_c/kernel"].T)


def test_its_printed_recipe_converts_alike(toy, tmp_path, checkpoint, cli, convert):
    (tmp_path / "copy.toml").write_text(cli("recipes", "toy-net").stdout)
    expected = convert(checkpoint(TENSORS), recipe="toy-net")
    assert_same(convert(checkpoint(TENSORS), recipe=tmp_path / "copy.toml"), expected)


def test_it_writes_its_folder(toy, tmp_path, checkpoint, out):
    (tmp_path / "toy.txt").write_text("shipped")
    folder = out.with_name("model")
    lightconv.convert(checkpoint(TENSORS), folder, recipe="toy-net")
    assert json.loads((folder / "config.json").read_text()) == {"blocks": 2, "note": "shipped"}


@pytest.mark.parametrize("name", family.families())
def test_a_family_lists_the_functions_that_it_has(name):
    known = family.families()[name]
    module = importlib.import_module(f"lightconv.families.{known.folder.name}")
    functions = {"fits", "computed_tables", "mapper", "files"}
    assert set(known.code) == functions.intersection(vars(module))


def test_recognition_parses_no_recipe_and_imports_no_family(checkpoint):
    script = f"""
import sys, lightconv
from lightconv.families import family, library
assert lightconv.open({str(checkpoint(filled(models.bert())))!r}).recipe == "bert"
assert library.builtin.cache_info().currsize == 0
packages = {{f"lightconv.families.{{known.folder.name}}" for known in family.families().values()}}
assert packages.isdisjoint(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
