"""What the proven classes consist of, and whether a set of tensors amounts to one of them.

Each `proven_*.toml` is written by tests/frameworks/transformers_proof/judge.py, from the models
whose outputs equalled their framework's. It holds templates: names with `#` for each index.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from lightconv.families.family import read_toml

_INDEX = re.compile(r"(?<=\.)\d+(?=\.)")

OUTPUT_MATRICES = {
    "cls.predictions.decoder.weight",
    "generator_lm_head.weight",
    "lm_head.decoder.weight",
    "lm_head.weight",
    "predictions.decoder.weight",
    "proj_out.weight",
    "vocab_projector.weight",
}
"""What a language model multiplies by last. A tied one is not stored."""

# A layer that has the first of these leaves has the second too.
_COMPANIONS = {"bias": "weight", "running_mean": "running_var", "running_var": "running_mean"}

# The lists of blocks whose length a config states, and the settings that may state it.
_MAIN_STACK = re.compile(r"(?!.*vision_model).*\b(layers?|h|block|attentions)")
_DEPTHS = ("num_hidden_layers", "num_layers", "n_layer", "n_layers")
_ENCODER_DEPTHS = ("encoder_layers", *_DEPTHS)
_DECODER_DEPTHS = ("decoder_layers", "num_decoder_layers", *_DEPTHS)


@dataclass(frozen=True)
class Inventory:
    """The templates of one model type."""

    body: frozenset[str]
    """What all of its classes need."""
    heads: Mapping[str, frozenset[str]]
    """What each proven class needs besides."""
    optional: frozenset[str]
    """What only some configs have, but then in every block."""
    irregular: frozenset[str]
    """What only some blocks of a model have."""
    main_layer: str = ""
    """What holds the base model in the other classes, where the base class lacks that level."""

    @property
    def tied_matrices(self) -> frozenset[str]:
        """The output matrices that are stored only if the config unties them."""
        return self.optional & OUTPUT_MATRICES

    def templates(self) -> frozenset[str]:
        return self.body.union(self.optional, self.irregular, *self.heads.values())

    def strangers(self, names: Collection[str], head: str | None) -> list[str]:
        """Returns the names for which the class has no place.

        Early releases gave every class the whole base model, so its pooler is never a stranger.
        """
        pooler = {template for template in self.templates() if ".pooler." in template}
        known = self.body.union(self.optional, self.irregular, pooler, self._head(head))
        return [name for name in names if template_of(name) not in known]

    def missing(self, names: Collection[str], head: str | None) -> list[str]:
        """Returns the names, or else the templates, that the class needs and does not find."""
        chosen = self.optional.intersection(map(template_of, names))
        needed = self.body | chosen | self._head(head)
        missing = set(absent_from(names, needed))

        known = self.templates() - self.tied_matrices
        for name in names:
            layer, _, leaf = name.rpartition(".")
            companion = f"{layer}.{_COMPANIONS.get(leaf, leaf)}"
            if companion not in names and template_of(companion) in known:
                missing.add(companion)
        return sorted(missing)

    def start_of(self, head: str | None) -> str:
        """What the templates have before the names of this class."""
        return f"{self.main_layer}." if self.main_layer and is_base_class(head) else ""

    def fits(self, names: Collection[str], head: str) -> bool:
        return not (self.missing(names, head) or self.strangers(names, head))

    def _head(self, head: str | None) -> frozenset[str]:
        return self.heads.get(head or "", frozenset())


@cache
def inventories(record: str) -> Mapping[str, Inventory]:
    """Returns the inventory of each model type in the file of this name."""
    return {
        model_type: Inventory(
            body=_templates(tables.get("body", {})),
            heads={head: _templates(layers) for head, layers in tables["heads"].items()},
            optional=_templates(tables.get("optional", {})),
            irregular=_templates(tables.get("irregular", {})),
            main_layer=tables.get("main_layer", ""),
        )
        for model_type, tables in read_toml(Path(__file__).with_name(record)).items()
    }


def is_language_model(head: str) -> bool:
    return head.endswith(("ForCausalLM", "LMHeadModel"))


def is_base_class(head: str | None) -> bool:
    return (
        head is not None
        and head.endswith("Model")
        and not head.endswith(("LMHeadModel", "MTModel"))
    )


def absent_from(names: Collection[str], templates: Collection[str]) -> Iterator[str]:
    """Yields each template that no name fits. One of a block is looked for in every block."""
    found = {_split_at_block(name) for name in names}
    blocks = _blocks_by_stack(names)
    for template in templates:
        stack, _, rest = template.partition(".#.")
        if stack in blocks:
            lacking = (index for index in blocks[stack] if (stack, index, rest) not in found)
            yield from (f"{stack}.{index}.{rest}" for index in lacking)
        elif template not in names:
            yield template


def template_of(name: str) -> str:
    return _INDEX.sub("#", name)


def _split_at_block(name: str) -> tuple[str, str | None, str]:
    """Returns `("h", "3", "mlp.#.bias")` for `h.3.mlp.0.bias`, and no index outside a block."""
    index = _INDEX.search(name)
    if index is None:
        return name, None, ""
    rest = template_of(name[index.end() :])
    return name[: index.start() - 1], index[0], rest.removeprefix(".")


def wrong_depths(names: Collection[str], config: Mapping[str, Any]) -> Iterator[str]:
    """Yields a sentence for each list of blocks that is not as long as the config says."""
    for stack, indexes in _blocks_by_stack(names).items():
        if not _MAIN_STACK.fullmatch(stack):
            continue
        keys = _DECODER_DEPTHS if "decoder" in stack else _ENCODER_DEPTHS
        key = next((key for key in keys if isinstance(config.get(key), int)), None)
        if key and indexes != {str(index) for index in range(len(indexes))}:
            yield f"The blocks of {stack} are not numbered without a gap, so one is missing."
        elif key and config[key] != len(indexes):
            yield f"config.json has {key} = {config[key]}, but {stack} has {len(indexes)} blocks."


def _blocks_by_stack(names: Collection[str]) -> dict[str, set[str]]:
    blocks: dict[str, set[str]] = {}
    for name in sorted(names):
        stack, index, _ = _split_at_block(name)
        if index is not None:
            blocks.setdefault(stack, set()).add(index)
    return blocks


def _templates(layers: Mapping[str, str]) -> frozenset[str]:
    """A table gives each layer's leaves, with spaces between them."""
    return frozenset(
        f"{layer}.{leaf}" if layer else leaf
        for layer, leaves in layers.items()
        for leaf in leaves.split()
    )
