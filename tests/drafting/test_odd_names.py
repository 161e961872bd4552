"""Whatever a file calls its tensors, a draft loads and does what it says."""

import os
import random
import subprocess
from dataclasses import replace

import pytest
from numpy.testing import assert_array_equal
from support import formats, process
from support.arrays import filled
from support.networks import batch_norm, dense, join, torch_linear

import lightconv
from lightconv.core import limits

ODD = [
    *("a{b}", "{n:int}", "{*}", "a*", "**", "a|b", 'a"b', '"""', "a\\b", "a\\", "#", " ", " a "),
    *("a\nb", "\r", "\0", "a\x1b[0m", "\x7f", "a\x9bb", "\xa0", "\u2028", "größe", "层", "😀"),
    *("x" * 2500, " " * 2500, "😀" * 900),
]


@pytest.mark.parametrize("odd", ODD, ids=lambda odd: ascii(odd[:8]) + str(len(odd)))
@pytest.mark.parametrize("has_model", [True, False], ids=["like", "skeleton"])
def test_odd_names_are_taken_literally(drafted, odd, has_model):
    source = join(dense(f"{odd}1", 2, 3), dense(f"{odd}2", 2, 3), dense(f"{odd}_old", 7, 9))
    target = join(torch_linear(f"{odd}.0", 2, 3), torch_linear(f"{odd}.1", 2, 3))
    result = drafted(source, target | {f"{odd}.new": (11,)} if has_model else None)
    written = f"{odd}.1.bias" if has_model else f"{odd}2.bias"
    assert_array_equal(result.output[written], result.source[f"{odd}2/bias"])
    assert result.draft.recipe.isascii()
    assert result.draft.recipe.replace("\n", "").isprintable()


def require_true_account(folder, shapes, like=None):
    """Through a pickle, which can hold any name. Returns the targets."""
    source = formats.pickled(folder / "m", filled(shapes))
    draft = lightconv.draft(source, folder / "draft.toml", like=like, force=True)
    report = lightconv.convert(
        source, recipe=folder / "draft.toml", dry_run=True, allow_doubts=True
    )
    written = {tensor.target: set(tensor.sources) for tensor in report.tensors}
    assert written == {pair.target: set(pair.sources) for pair in draft.pairs}
    return set(written)


@pytest.mark.parametrize(
    "names",
    [
        [""],
        ["a/b", "a.b"],
        ["__metadata__"],
        ["a\0/w", "a1/w", "a2/w"],
        ["1/1/w", "2/2/w", "9876543210/0/w"],
    ],
    ids=["empty", "one target", "reserved", "nul", "long number"],
)
def test_a_skeleton_writes_each_tensor(tmp_path, names):
    assert len(require_true_account(tmp_path, dict.fromkeys(names, (2,)))) == len(names)


def test_a_constant_does_not_take_a_tensor_that_is_named_as_its_scope(tmp_path):
    like = {"fc.weight": (3, 2), "fc.bias": (3,), "lone": (5,)}
    assert require_true_account(tmp_path, {"fc/": (5,), "fc/kernel": (2, 3)}, like) == like.keys()
    assert require_true_account(tmp_path, {"": (5,), "fckernel": (2, 3)}, like) == like.keys()


@pytest.mark.parametrize("seed", range(60))
def test_series_of_odd_names(tmp_path, seed):
    rng = random.Random(seed)
    before, between, after = rng.choices([*ODD[:-3], "", "/", "_", "dense"], k=3)
    numbers = rng.sample(["", "0", "1", "2", "01", "02", "_1", "_2", "a", "1234567890"], 5)
    source, target = {}, {}
    for width in range(3, 11):
        name = before + rng.choice(numbers) + between + rng.choice(numbers[:2]) + after
        source |= dense(name, 2, width) | batch_norm(f"{name}/bn", width)
        target |= torch_linear(name.replace("/", "."), 2, width)
    require_true_account(tmp_path, source)
    require_true_account(tmp_path, source, target)


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "utf-8"])
def test_stdout_of_any_encoding_gives_a_recipe(tmp_path, convert, encoding):
    source = formats.pickled(tmp_path / "café", filled(dense("é\x9b层", 2, 3)))
    with open(tmp_path / "draft.toml", "wb") as file:
        command = [*process.COMMAND, "draft", source]
        environment = os.environ | {"PYTHONIOENCODING": encoding}
        subprocess.run(command, stdout=file, env=environment, check=True)
    found = convert(source, recipe=tmp_path / "draft.toml", allow_doubts=True)
    assert sorted(found) == ["é\x9b层.bias", "é\x9b层.weight"]


def test_a_draft_that_would_be_too_large_to_load_is_refused(checkpoint, monkeypatch):
    monkeypatch.setattr(limits, "RECIPE_SIZE", replace(limits.RECIPE_SIZE, most=3000))
    with pytest.raises(lightconv.LimitError, match="one part at a time"):
        lightconv.draft(checkpoint(filled(dense("x" * 2000, 2, 3))))
