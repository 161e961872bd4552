"""A draft's time and memory grow as the length of the names does."""

import cProfile
import pstats
import tracemalloc
from itertools import islice, product

import pytest
from support import formats
from support.arrays import filled

import lightconv


def words(count):
    return map("".join, islice(product("efghijlm", repeat=3), count))


SCOPES = {
    "repeated": lambda depth: [f"{top}/" + "a/" * depth for top in range(3)],
    "words": lambda depth: [f"{top}/" + "/".join(words(depth)) for top in range(3)],
    "queries": lambda depth: [f"{top}/" + "q/" * depth for top in range(3)],
    "counted": lambda depth: [f"e_{top}/" + "e/" * depth for top in range(1, 4)],
    "flat": lambda depth: [f"{top}_" + "e_" * depth for top in range(3)],
}


def cost(folder, scopes):
    """The calls and the peak of memory that drafting takes, for a layer and a norm in each."""
    source, target = {}, {}
    for scope in scopes:
        module = scope.replace("/", ".")
        source |= {f"{scope}x/kernel": (3, 2), f"{scope}x/n/gamma": (2,)}
        target |= {f"{module}x.weight": (2, 3), f"{module}x.n.weight": (2,)}
    path, profile = formats.pickled(folder / "m", filled(source)), cProfile.Profile()
    lightconv.draft(path)  # So that imports do not count.
    tracemalloc.start()
    try:
        draft = profile.runcall(lightconv.draft, path, like=target)
        assert not draft.unpaired_targets
        return pstats.Stats(profile).total_calls, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", SCOPES)
def test_four_times_the_depth(tmp_path, kind):
    calls, memory = cost(tmp_path, SCOPES[kind](100))
    more_calls, more_memory = cost(tmp_path, SCOPES[kind](400))
    assert more_calls < 5 * calls
    assert more_memory < 6 * memory


@pytest.mark.parametrize("numbers", [6, 20])
def test_many_numbers_that_vary(tmp_path, numbers):
    def scopes(count):
        return ["0/" * place + "1/" + "0/" * (count - place) for place in range(count)]

    calls, _ = cost(tmp_path, scopes(numbers))
    more_calls, _ = cost(tmp_path, scopes(2 * numbers))  # Twice the names, each twice as long.
    assert more_calls < 5 * calls
