"""What a layer's name says: its path of words and numbers, and the words that carry meaning."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from hashlib import blake2b
from itertools import pairwise, takewhile
from typing import NamedTuple

Path = tuple[str | int, ...]
"""`res2_0/branch2b` is ("res", 2, 0, "/", "branch", 2, 1, END). Letters that count are numbers."""

END = ""
"""Closes every path, so that no path is the start of another."""


class Scope(NamedTuple):
    """A prefix of a path. Its size is fixed, or all the prefixes of a long path would be huge."""

    depth: int
    digest: bytes


WHOLE_MODEL = Scope(0, b"")

_STEP = "/"
_SEPARATOR = re.compile(r"[/.]")
_DIMENSIONS = re.compile(r"(?<=conv)_?[123]d(?![a-z])", re.IGNORECASE)
_COUNTED = re.compile(r"(.+)_[0-9]+")
_TOKEN = re.compile(
    r"""(?P<window>[0-9]+(?:x[0-9]+)+)
      | (?P<number>[0-9]{1,18})
      | (?P<letter>(?:(?<=[0-9])[a-z]|(?<![A-Za-z])[a-d])(?![a-z]))
      | [A-Z]+(?![a-z])
      | [A-Z]?[^\W\d_A-Z]+""",
    re.VERBOSE,
)

_SYNONYMS = {
    "query": "q wq queries",
    "key": "k wk keys",
    "value": "v wv values",
    "attention": "attn att mha",
    "output": "o out outputs",
    "mlp": "ffn ff ffw feedforward",
    "shortcut": "skip downsample",
    "depthwise": "dw dwconv",
    "pointwise": "pw pwconv",
    "project": "proj projection pwl",
    "expand": "expansion",
    "embedding": "embed embeddings emb",
    "position": "pos positional positions",
    "token": "tok tokens",
    "classifier": "logits predictions classification",
    "encoder": "enc",
    "decoder": "dec",
    "backward": "reverse bw",
    "auxiliary": "aux",
}
_MEANING = {word: meaning for meaning, words in _SYNONYMS.items() for word in words.split()}

_FILLERS = frozenset(
    """act batch block blocks bn cell conv convolution convs dense fc features kernel layer
    layernorm layers linear ln model module net norm normalization sequential stage stages
    weight weights with""".split()  # noqa: SIM905
)
"""Any layer may be called this, so two names that share it have nothing in common."""

_RELATIONS = ("pre", "post", "before", "after")
"""`post_attention_norm` is no part of the attention, so these bind to the next word."""

_USUAL_SEQUENCE = """
    embedding stem input encoder down pre before expand depthwise pointwise query key value
    attention se squeeze reduce excite * bn norm intermediate mlp project output shortcut post
    after up decoder final last top head pooler classifier
""".split()  # noqa: SIM905
"""The order in which data tends to meet layers with these words. `*` is any other word."""
_USUAL_PLACE = {word: place for place, word in enumerate(_USUAL_SEQUENCE)}


def counted_stems(names: Iterable[str]) -> set[str]:
    """The parts of names that also occur with a counter, as `dense` does in `dense_1`."""
    parts = {part for name in names for part in _SEPARATOR.split(name)}
    return {counted[1] for counted in map(_COUNTED.fullmatch, parts) if counted}


def path_of(name: str, counted: Collection[str] = ()) -> Path:
    """Split a name. A part that is in `counted` gets the number 0, which Keras leaves out."""
    path: list[str | int] = []
    for part in _SEPARATOR.split(name):
        for token in _TOKEN.finditer(_DIMENSIONS.sub("", part)):
            if token["number"]:
                path.append(int(token[0]))
            elif token["letter"]:
                path.append(ord(token[0]) - ord("a"))
            else:
                path.append(token[0].lower())
        if part in counted:
            path.append(0)
        path.append(_STEP)
    return (*path[:-1], END)


def prefixes_of(path: Path) -> list[Scope]:
    """Every prefix of a path but the whole, from the empty one on."""
    prefixes = [WHOLE_MODEL]
    for depth, token in enumerate(path[:-1], start=1):
        digest = blake2b(prefixes[-1].digest + ascii(token).encode(), digest_size=16).digest()
        prefixes.append(Scope(depth, digest))
    return prefixes


def scope_depths(path: Path) -> list[int]:
    """The lengths of those prefixes of a path that may name a module.

    They end at a separator or a number. The last part is also cut at each word, since a flat name
    such as `block2_expand_conv` has nothing else.
    """
    last_part = len(module_of(path))
    return [
        depth
        for depth, token in enumerate(path[:-1], start=1)
        if token == _STEP or isinstance(token, int) or depth >= last_part
    ]


def module_of(path: Path) -> Path:
    """The path up to its last separator, which is empty for a flat name."""
    ends = [depth for depth, token in enumerate(path, start=1) if token == _STEP]
    return path[: max(ends, default=0)]


def later_numbers(path: Path, depth: int) -> tuple[int, ...]:
    """The numbers after the token at `depth`, as far as the next separator."""
    return numbers_of(tuple(takewhile(lambda token: token != _STEP, path[depth + 1 :])))


def meaning_of(word: str) -> str:
    """One word for all of a word's synonyms."""
    return _MEANING.get(word, word)


def words_of(path: Path) -> frozenset[str]:
    """The meanings in a path that can tell one layer from another."""
    words = set()
    for previous, token in pairwise((END, *path)):
        if isinstance(token, int) or token in (END, _STEP, *_RELATIONS):
            continue
        if previous in _RELATIONS:
            words.add(f"{previous} {meaning_of(token)}")
        elif token not in _FILLERS:
            words.add(meaning_of(token))
    return frozenset(words)


def template_of(path: Path) -> Path:
    """What the paths of a repeated block have in common."""
    return tuple("#" if isinstance(token, int) else token for token in path)


def numbers_of(path: Path) -> tuple[int, ...]:
    return tuple(token for token in path if isinstance(token, int))


def shared_depth(first: Path, second: Path) -> int:
    """How many tokens two paths share before they part."""
    for depth, (ours, theirs) in enumerate(zip(first, second, strict=False)):
        if ours != theirs:
            return depth
    return len(first) - 1


def part_at_number(first: Path, second: Path) -> bool:
    """Whether the names alone say which comes first, as with `block2/x` and `block10/a`."""
    depth = shared_depth(first, second)
    return isinstance(first[depth], int) and isinstance(second[depth], int)


@lru_cache(maxsize=4096)
def usual_place(token: str | int) -> int:
    """How early data tends to meet a layer with this word. Most words, and all numbers, tie."""
    return _USUAL_PLACE.get(meaning_of(str(token)), _USUAL_PLACE["*"])


def sort_key(path: Path) -> tuple[tuple[int, int, str], ...]:
    """Orders numbers by value, and words as data tends to flow through them."""
    return tuple(
        (usual_place(token), token, "")
        if isinstance(token, int)
        else (usual_place(token), -1, token)
        for token in path
    )
