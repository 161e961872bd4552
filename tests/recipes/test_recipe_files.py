"""Recipe files as people save and mistype them."""

import pytest
from support.arrays import filled

import lightconv

GOOD = """format = 1
extends = "weights"

# Café au lait
[[rule]]
match = "a"
to = "é"

[[rule]]
match = "b{n:int}"
to = "c.{n}"
permute = [1, 0]
"""


@pytest.fixture
def source(checkpoint):
    return checkpoint(filled({"a": 2, "b1": (2, 3)}))


@pytest.mark.parametrize(
    "content",
    [GOOD.replace("\n", "\r\n"), GOOD.replace("\n", "\r"), "\ufeff" + GOOD],
    ids=["crlf", "cr", "bom"],
)
def test_saved_differently(tmp_path, source, convert, out, content):
    (tmp_path / "clean.toml").write_bytes(GOOD.encode())
    (tmp_path / "other.TOML").write_bytes(content.encode())
    assert sorted(convert(source, recipe=tmp_path / "clean.toml")) == ["c.1", "é"]
    clean = out.read_bytes()
    convert(source, recipe=tmp_path / "other.TOML")
    assert out.read_bytes() == clean


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 4), ("utf-16", 1)])
def test_other_encodings(tmp_path, source, refused, encoding, line):
    (tmp_path / "r.toml").write_bytes(GOOD.encode(encoding))
    assert f"r.toml, line {line}: the text is not UTF-8" in refused(
        source, "--recipe", tmp_path / "r.toml"
    )


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ('"a"', "\u201ca\u201d", "line 6: the line has curly quotes"),
        ('to = "é"', 'to\u00a0= "é"', "line 7: the line has an invisible"),
        ("permute", "Permute", "rule 2, line 12: unknown key 'Permute'. Did you mean 'permute'"),
        ('match = "b', 'mtach = "b', "rule 2, line 10: unknown key 'mtach'. Did you mean 'match'"),
        ("[[rule]]", "[[rules]]", "line 5: unknown key 'rules'. Did you mean 'rule'"),
        (
            '"weights"',
            '"Weights"',
            "Weights' to extend. Did you mean 'weights'",
        ),
        ("format = 1", "format = 2", "line 1: this lightconv reads `format = 1` only"),
        ("format = 1", "", "must begin with `format = 1`"),
        ("[1, 0]", "[1, 1]", "rule 2, line 12: `permute` must list each axis"),
        ("[1, 0]", '"1, 0"', "rule 2, line 12: 'permute' must be a list"),
        ("[1, 0]", "[true, false]", "must be a whole number"),
        ("[1, 0]", "[1, 0", "not valid TOML"),
        ("{n:int}", "{n:Int}", "rule 2, line 10: '{n:Int}' names no table"),
        ("{n:int}", "{n:int", "unpaired brace"),
        ("c.{n}", "c.{m}", "rule 2, line 11: `match` has no placeholder 'm'"),
        ("c.{n}", "{__import__('os')}", "cannot stand in a target"),
        ("c.{n}", "c.{n} ", "ends with a space"),
        ('to = "é"', 'to = "é"\ndrop = "x"', "`drop` and `to` cannot stand in one rule"),
        ('to = "é"', "", "rule 1, line 5: a rule needs"),
        ('to = "é"', 'use = "dense"', "there is no layer 'dense'"),
        ("permute = [1, 0]", "ops = [{ squeze = 0 }]", "Did you mean 'squeeze'"),
        ("permute = [1, 0]", '[layers]\nx = [{ use = "x" }]', "leads back to itself"),
        ('match = "a"', 'match = "A"', "'A' matched nothing. Did you mean 'a'"),
    ],
)
def test_mistakes_name_their_cause_and_line(tmp_path, source, refused, right, wrong, message):
    (tmp_path / "r.toml").write_text(GOOD.replace(right, wrong), "utf-8")
    found = refused(source, "--recipe", tmp_path / "r.toml")
    assert "r.toml" in found
    assert message in found


@pytest.mark.parametrize(
    ("typed", "meant"), [("BERT", "bert"), ("kmax_deeplab", "kmax-deeplab"), ("wieghts", "weights")]
)
def test_a_misspelt_recipe(source, refused, typed, meant):
    assert f"Did you mean '{meant}'" in refused(source, "--recipe", typed)


@pytest.mark.parametrize("builtin", lightconv.list_recipes(), ids=lambda recipe: recipe.name)
def test_a_printed_recipe_is_a_valid_file(tmp_path, cli, builtin):
    (tmp_path / "copy.toml").write_text(cli("recipes", builtin.name).stdout, "utf-8")
    assert lightconv.describe_recipe(tmp_path / "copy.toml").options == builtin.options
