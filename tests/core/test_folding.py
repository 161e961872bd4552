"""Folded names stand for exactly the names that were folded."""

import re

from hypothesis import given
from hypothesis import strategies as st
from support.properties import examples

from lightconv.core.folding import fold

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
