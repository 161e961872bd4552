"""The one giver of identifiers. It takes any text, and gives only ASCII names that are free."""

from __future__ import annotations

import builtins
import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lightconv.formats.keras.parts import kind_named
from lightconv.torch import snippets

_OF_MODULES = """
T_destination add_module apply bfloat16 buffers call_super_init children compile cpu cuda double
dump_patches eval extra_repr float forward get_buffer get_extra_state get_parameter get_submodule
half ipu load_state_dict modules mtia named_buffers named_children named_modules named_parameters
parameters register_backward_hook register_buffer register_forward_hook register_forward_pre_hook
register_full_backward_hook register_full_backward_pre_hook register_load_state_dict_post_hook
register_load_state_dict_pre_hook register_module register_parameter register_state_dict_post_hook
register_state_dict_pre_hook requires_grad_ set_extra_state set_submodule share_memory state_dict
to to_empty train training type xpu zero_grad clear items keys pop update values settings
"""
"""The attributes of `nn.Module` and `nn.ModuleDict`, and of a stub."""
_OF_THE_FILE = "F Model Path Tensor Callable Sequence WEIGHTS block l load load_file nn self torch"
_KEYWORDS = {*keyword.kwlist, "match", "case", "type"}
# The same on every machine, whatever `site` or a notebook has added.
_BUILTINS = {name for name in vars(builtins) if not name.startswith("_")} | {"exit", "quit", "help"}
_BUILTINS |= {"copyright", "credits", "license", "display", "get_ipython", "WindowsError"}
_SHORT_NAMES = {
    **{name: name for name in ("conv", "conv_transpose", "separable_conv")},
    "depthwise_conv": "depthwise",
    "batch_normalization": "bn",
    "layer_normalization": "norm",
    "multi_head_attention": "attention",
    "p_re_lu": "prelu",
}
"""For what Keras calls a layer that has no name, less any rank."""
_WORD = re.compile(r"[A-Za-z0-9]+")
_NUMBERED = re.compile(r"(?:_\d+)+$")


class Names:
    """The identifiers of one namespace."""

    def __init__(self, reserved: Iterable[str], longest: int) -> None:
        self._taken = {*_KEYWORDS, *reserved}
        self._longest = longest
        self._repeats: Counter[str] = Counter()

    def give(self, text: str, fallback: str, joint: str = "_") -> str:
        """An identifier as like `text` as can be. It is numbered if that one is taken."""
        name = stem = self._spelt(text) or fallback
        while name in self._taken:
            self._repeats[stem] += 1
            name = f"{stem}{joint}{self._repeats[stem] + (not joint)}"
        self._taken.add(name)
        return name

    def _spelt(self, text: str) -> str:
        """Outer scopes go first if it is too long, and a leading number goes to the end."""
        scopes = [scope for scope in map(words, text.split("/")) if scope]
        while (
            len(scopes) > 1 and sum(len(word) + 1 for one in scopes for word in one) > self._longest
        ):
            del scopes[0]
        listed = [word for scope in scopes for word in scope]
        first = next((at for at, word in enumerate(listed) if word[0].isalpha()), None)
        listed = ["layer", *listed] if first is None else [*listed[first:], *listed[:first]]
        return "_".join(listed)[: self._longest].rstrip("_") if scopes else ""


def attributes() -> Names:
    """For the members of one class."""
    return Names(_OF_MODULES.split(), longest=40)


def variables() -> Names:
    """For the inputs, outputs and parameters of one function."""
    return Names(_in_the_file(), longest=24)


def classes() -> Names:
    return Names(_in_the_file(), longest=24)


def words(text: str) -> list[str]:
    """Its runs of ASCII letters and digits, without accents."""
    letters = unicodedata.normalize("NFKD", text)
    return _WORD.findall("".join(char for char in letters if not unicodedata.combining(char)))


def camel_case(text: str) -> str:
    joined = "".join(word[0].upper() + word[1:] for word in words(text))
    return joined.lstrip("0123456789")


def unnumbered(name: str) -> str:
    """Without the number by which Keras made it unique."""
    return _NUMBERED.sub("", name)


def renumbered(layers: Sequence[str]) -> list[str]:
    """Names for the layers of a class whose instances numbered theirs through: `conv1`, `bn1`."""
    stems = [unnumbered(name.rpartition("/")[2]).rstrip("0123456789") for name in layers]
    stems = [_SHORT_NAMES.get(re.sub("[123]d", "", stem), stem) for stem in stems]
    totals, seen = Counter(stems), Counter[str]()
    numbered = []
    for stem in stems:
        seen[stem] += 1
        numbered.append(f"{stem}{seen[stem]}" if totals[stem] > 1 else stem)
    return numbered


def labels_and_leaves(blocks: Sequence[Sequence[str]]) -> tuple[list[list[str]], list[str]]:
    """Divide the names of alike blocks' layers into each block's words and each layer's own name.

    `block1_conv` and `block1_bn`, and the same with `block2`, have the leaves `conv` and `bn`.
    Blocks have no words if their layers' names share none, as with `conv_3` and `bn_7`.
    """
    divided = [_divided(alike) for alike in zip(*blocks, strict=True)]
    labels = divided[0].words_at(divided[0].varying)
    is_regular = all(one.leaf and one.words_at(one.varying) == labels for one in divided)
    is_default = all(_is_default(name) for name in blocks[0])
    if not is_regular or is_default or len(set(map(tuple, labels))) < len(blocks):
        return [[] for _ in blocks], renumbered(blocks[0])

    # Words that all the layers begin with belong to the block.
    leaves = [one.words_at(one.leaf)[0] for one in divided]
    shared = 0
    while all(len(leaf) > shared + 1 and leaf[shared] == leaves[0][shared] for leaf in leaves):
        shared += 1
    labels = divided[0].words_at(sorted([*divided[0].varying, *divided[0].leaf[:shared]]))
    return labels, ["_".join(leaf[shared:]) for leaf in leaves]


class _Divided(NamedTuple):
    """The names that one layer has in several blocks, as words."""

    spellings: list[list[str]]
    varying: list[int]
    """The places of the words that differ between blocks."""
    leaf: list[int]
    """Those of the others."""

    def words_at(self, places: Sequence[int]) -> list[list[str]]:
        return [[spelling[at] for at in places] for spelling in self.spellings]


def _divided(alike: Sequence[str]) -> _Divided:
    spellings = [words(name) for name in alike]
    columns = zip(*spellings, strict=True) if len(set(map(len, spellings))) == 1 else ()
    agree = [len(set(column)) == 1 for column in columns]
    varying = [at for at, is_same in enumerate(agree) if not is_same]
    return _Divided(spellings, varying, [at for at, is_same in enumerate(agree) if is_same])


def _is_default(name: str) -> bool:
    """Whether Keras made it up from the layer's class."""
    return bool(kind_named(name.rpartition("/")[2]))


def _in_the_file() -> set[str]:
    return {*_BUILTINS, *_OF_THE_FILE.split(), *snippets.definitions()}
