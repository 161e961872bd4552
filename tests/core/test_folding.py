"""Folded names stand for exactly the names that were folded."""

import re

from hypothesis import given
from hypothesis import strategies as st
from support.properties import examples

from lightconv.core.folding import abridged, fold

NUMBERS = st.integers(0, 11).map(str) | st.sampled_from(["00", "01", "007", "008", "009"])
NAMES = st.builds("{}_{}/{}".format, st.sampled_from("ab"), NUMBERS, NUMBERS | st.just("bias"))


def expand(pattern):
    """As a shell would."""
    braces = re.search(r"\{(.*?)\}", pattern)
    if not braces:
        return [pattern]
    numbers = []
    for item in braces[1].split(","):
        first, _, last = item.partition("..")
        numbers += [f"{n:0{len(first)}}" for n in range(int(first), int(last or first) + 1)]
    rests = expand(pattern[braces.end() :])
    return [pattern[: braces.start()] + number + rest for number in numbers for rest in rests]


@examples(200)
@given(st.sets(NAMES, max_size=40))
def test_nothing_is_lost_or_invented(names):
    assert sorted(name for pattern in fold(names) for name in expand(pattern)) == sorted(names)


def test_a_grid_is_one_pattern():
    names = [f"stage_{s}/block_{b}" for s in (1, 2) for b in (0, 1, 2, 10)]
    assert fold(names) == ["stage_{1,2}/block_{0..2,10}"]


def test_a_few_messages_stay_as_they_are():
    assert abridged(["s2 is missing", "s1 is missing"]) == ["s2 is missing", "s1 is missing"]


def test_many_messages_are_folded():
    assert abridged([f"s{n} is missing" for n in range(500)]) == ["s{0..499} is missing"]


def test_messages_that_do_not_fold_are_counted():
    lines = abridged(["x" * length for length in range(1, 501)])
    assert lines[19:] == ["x" * 20, "and 480 more like these"]
