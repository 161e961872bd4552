"""The saved model's config and tokenizer, carried over to the converted one."""

from __future__ import annotations

import json
from dataclasses import replace

from lightconv.errors import PlanError
from lightconv.families.pretrained import carrying
from lightconv.families.pretrained.facts import SINGLE_FILE, Facts
from lightconv.families.pretrained.model import FolderFiles
from lightconv.families.transformers.mapper import map_catalog


def files(facts: Facts) -> FolderFiles:
    """Returns the source's small files, with a config that describes the converted weights.

    Raises PlanError if the config contradicts them, or PyTorch would obey it in another way.
    """
    carried = carrying.carry(facts.source, output=facts.output, dtype=facts.dtype or _dtype(facts))
    stated = json.loads(carried.files["config.json"])
    translation, config = map_catalog(facts.catalog, stated, facts.options)
    if translation.config_problems:
        raise PlanError("\n".join([*translation.config_problems, f"Or {SINGLE_FILE}."]))
    text = json.dumps(config, indent=2) + "\n"
    return replace(carried, files={**carried.files, "config.json": text.encode()})


def _dtype(facts: Facts) -> str | None:
    """The type of the largest weight.

    TensorFlow kept the `torch_dtype` of the PyTorch weights that it started from, whatever its own
    type was, and transformers 5 would cast the model to that.
    """
    floats = [tensor for tensor in facts.catalog.tensors.values() if tensor.dtype.is_float]
    return max(floats, key=lambda tensor: tensor.nbytes).dtype.name if floats else None
