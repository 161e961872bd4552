"""A Python caller reads keywords where the command line reads flags."""

import argparse
import ast
import re
from functools import cache
from itertools import chain
from pathlib import Path

import pytest
from support.arrays import filled

import lightconv
from lightconv.cli.command import Flags
from lightconv.cli.commands import COMMANDS
from lightconv.core.spelling import flag, for_command_line, from_recipe, globs, option, together
from lightconv.families import library

IN_A_DRAFT = re.compile(r"--(in|ex)clude |.*draft again with --like\.")
"""A drafted recipe is a file, whose comments are the same whoever asks for it."""
SOURCE = Path(lightconv.__file__).parent
TENSORS = filled({"a/kernel": (2, 3), "table": (2, 2)})


@cache
def our_flags():
    names = {"--json", "--quiet"}
    for command in COMMANDS.values():
        flags = Flags(argparse.ArgumentParser())
        command.declare(flags)
        names.update(flags.names)
    return names


def flags_in(text):
    """Those of the command line, so that another program's, as in `curl --compressed`, pass."""
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text)) & our_flags()


@pytest.mark.parametrize(
    ("spell", "as_flag", "as_keyword"),
    [
        (lambda: flag("force", True), "--force", "force=True"),
        (lambda: flag("unmatched", "keep"), "--unmatched keep", 'unmatched="keep"'),
        (lambda: flag("threads", 1), "--threads 1", "threads=1"),
        (lambda: flag("max_memory"), "--max-memory", "`max_memory`"),
        (
            lambda: globs("exclude", ["a*", "b"]),
            "--exclude 'a*' --exclude 'b'",
            'exclude=["a*", "b"]',
        ),
        (
            lambda: option(a="...", b="x,y"),
            "--option a=... --option b=x,y",
            'options={"a": "...", "b": "x,y"}',
        ),
        (
            lambda: together(flag("recipe", "bert"), option(scope="q/")),
            "--recipe bert --option scope=q/",
            'recipe="bert", options={"scope": "q/"}',
        ),
        (
            lambda: from_recipe("Pass --option a=b, --exclude '*c' or --ema."),
            "Pass --option a=b, --exclude '*c' or --ema.",
            'Pass options={"a": "b"}, exclude=["*c"] or ema=True.',
        ),
    ],
)
def test_a_setting_is_spelt_as_the_caller_types_it(spell, as_flag, as_keyword):
    with for_command_line():
        assert spell() == as_flag
    assert spell() == as_keyword


def literals_in(path):
    """The strings and parts of f-strings of a module, without its docstrings."""
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = [node for node in nodes if isinstance(node, ast.Constant)]
    return [str(node.value) for node in constants if node not in docstrings]


def test_no_text_outside_the_command_line_has_a_flag():
    found = []
    for path in SOURCE.rglob("*.py"):
        module = path.relative_to(SOURCE).as_posix()
        if module.startswith(("cli/", "core/spelling.py")):
            continue
        for text in filter(flags_in, literals_in(path)):
            if not ("drafting" in module and IN_A_DRAFT.fullmatch(text)):
                found.append((module, text))
    assert found == []


@pytest.mark.parametrize("name", library.names())
def test_no_built_in_recipe_shows_a_flag(name):
    recipe, info = library.builtin(name), lightconv.describe_recipe(name)
    rules = chain(recipe.rules, *recipe.layers.values())
    reasons = [from_recipe(rule.drop or rule.refuse or "") for rule in rules]
    assert not flags_in(" ".join([*reasons, info.description, info.notes, *info.options.values()]))


def test_a_recipes_reasons(checkpoint, out, recipe):
    source = checkpoint(TENSORS)
    keeping = '[[rule]]\nmatch = "a/kernel"\nto = "w"\n[[rule]]\nmatch = "table"\n'
    with pytest.raises(lightconv.PlanError, match=re.escape('Pass options={"a": "b"}')):
        lightconv.convert(source, out, recipe=recipe(f'{keeping}refuse = "Pass --option a=b"'))
    report = lightconv.convert(source, out, recipe=recipe(f'{keeping}drop = "see --ema"'))
    assert report.dropped == [lightconv.Dropped("table", "see ema=True")]


def test_a_name_that_looks_like_a_flag_stays(checkpoint, out):
    with pytest.raises(lightconv.PlanError, match="x --force"):
        lightconv.convert(checkpoint(filled({"x --force": (2, 2)})), out, recipe="torch")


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
