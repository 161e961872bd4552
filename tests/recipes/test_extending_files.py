"""A recipe file that extends another file."""

import shutil

import pytest
from safetensors import safe_open
from support.arrays import assert_same, filled
from support.systems import symlink

import lightconv

STORED = filled({"a": 2, "b": 2, "c": 2})
BASE = 'format = 1\nextends = "weights"\nrule = [{ match = "{x}", to = "base.{x}" }]\n'


@pytest.fixture
def source(checkpoint):
    return checkpoint(STORED)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "recipes/shared").mkdir(parents=True)
    (tmp_path / "recipes/shared/base.toml").write_text(BASE)
    return tmp_path / "recipes"


def extending(path, parent, rules=""):
    path.write_text(f'format = 1\nextends = "{parent}"\nrule = [{rules}]\n')
    return path


def test_a_chain_is_relative_to_each_file_and_verifies_without_them(source, folder, convert, out):
    extending(folder / "shared/middle.toml", "base.toml", '{ match = "{x:a|b}", to = "mid.{x}" }')
    top = extending(folder / "top.toml", "shared/middle.toml", '{ match = "a", to = "top.a" }')
    assert sorted(convert(source, recipe=top)) == ["base.c", "mid.b", "top.a"]
    shutil.rmtree(folder)
    assert lightconv.verify(source, out).compared == 3


def test_the_parent_does_not_write_an_operand_again(source, folder, convert):
    rule = '{ match = "a", to = "sum", ops = [{ add = "b" }] }'
    found = convert(source, recipe=extending(folder / "top.toml", "shared/base.toml", rule))
    assert_same(found, {"sum": STORED["a"] + STORED["b"], "base.c": STORED["c"]})


def test_a_single_file_records_no_parents(source, folder, convert, out):
    convert(source, recipe=folder / "shared/base.toml")
    with safe_open(out, "numpy") as opened:
        assert "lightconv.recipe_parents" not in opened.metadata()


def test_a_cycle_names_its_files(source, folder, refused):
    extending(folder / "shared/b.toml", "../a.toml")
    message = refused(source, "--recipe", extending(folder / "a.toml", "shared/b.toml"))
    assert "cycle" in message
    assert "b.toml' extends" in message


def test_an_absent_parent_gets_the_nearest_file(source, folder, refused):
    message = refused(source, "--recipe", extending(folder / "a.toml", "shared/bsae.toml"))
    assert "a.toml, line 2" in message
    assert "base.toml'?" in message


def test_a_mistake_in_the_parent_names_the_parent(source, folder, refused):
    (folder / "shared/base.toml").write_text(BASE.replace("to =", "too ="))
    message = refused(source, "--recipe", extending(folder / "a.toml", "shared/base.toml"))
    assert "base.toml, rule 1, line 3" in message


def test_an_outputs_recipe_never_reads_a_file(source, folder, convert, out, monkeypatch):
    convert(source, recipe=extending(folder / "top.toml", "shared/base.toml"))
    out.write_bytes(out.read_bytes().replace(b"recipe_parents", b"recipe_unknown"))
    monkeypatch.chdir(folder)
    with pytest.raises(lightconv.RecipeError, match="no recipe 'shared/base"):
        lightconv.verify(source, out)


def test_a_link_extends_what_lies_beside_its_file(tmp_path):
    home = tmp_path / "recipes"
    home.mkdir()
    (home / "base.toml").write_text('format = 1\n[options.head]\ndefault = "keep"\n')
    (home / "top.toml").write_text('format = 1\nextends = "base.toml"\n')
    symlink(tmp_path / "link.toml", home / "top.toml")
    assert "head" in lightconv.describe_recipe(tmp_path / "link.toml").options
