"""Write `proven.toml` from the cases that gave TensorFlow's outputs."""

import json
from collections import defaultdict
from pathlib import Path

import h5py

from lightconv.core.dtypes import FLOAT32
from lightconv.core.expression import fill
from lightconv.families.transformers import Translation, proven
from lightconv.families.transformers.convention import datasets_of
from lightconv.families.transformers.quirks import QUIRKS, Quirks

HEADER = """\
# Written by tests/frameworks/tf_models/judge.py --record. Do not edit.
# Each line gives a layer, with # for an index, and its tensors. proven.py explains the tables.
"""


def names_in(case, model_type):
    """The PyTorch names of a case, without those of any parts that are models themselves."""
    values = {}

    def note(path, node):
        if isinstance(node, h5py.Dataset):
            values[path] = fill(0, FLOAT32, node.shape)

    with h5py.File(case / "whole" / "tf_model.h5") as file:
        file.visititems(note)
    quirks = QUIRKS.get(model_type, Quirks())
    translation = Translation({}, head=None, insist=True)
    translation.apply_convention(datasets_of(values, sharded=False), quirks)
    return set(translation.outputs)


def lacking(templates, models):
    """Those templates that one of the models lacks, in one of its blocks or altogether."""
    absent = (name for names in models for name in proven.absent_from(names, templates))
    return {proven.template_of(name) for name in absent}


def templates_in(models):
    return {proven.template_of(name) for names in models for name in names}


def table(title, templates):
    leaves = defaultdict(list)
    for template in sorted(templates):
        layer, _, leaf = template.rpartition(".")
        leaves[layer].append(leaf)
    rows = [f'{json.dumps(layer)} = "{" ".join(found)}"\n' for layer, found in leaves.items()]
    return f"[{title}]\n" + "".join(rows)


def tables_of(model_type, models_by_head):
    # A file has no second copy of a table if the layer used the very same variable.
    optional = set(QUIRKS.get(model_type, Quirks()).own_copies.values())
    irregular = set()
    for models in models_by_head.values():
        optional |= lacking(templates_in(models), models)
        for names in models:
            irregular |= lacking(templates_in([names]), [names])
    needed = {head: templates_in(models) - optional for head, models in models_by_head.items()}
    body = set.intersection(*needed.values())

    tables = {"body": body, "optional": optional - irregular, "irregular": irregular}
    tables = {title: templates for title, templates in tables.items() if templates}
    tables |= {f"heads.{head}": templates - body for head, templates in sorted(needed.items())}
    return "\n" + "".join(table(f"{model_type}.{title}", rows) for title, rows in tables.items())


def record(cases):
    models = defaultdict(lambda: defaultdict(list))
    for case in sorted(cases):
        model_type, head, *_ = case.name.split(".")
        models[model_type][head].append(names_in(case, model_type))
    text = HEADER + "".join(tables_of(*entry) for entry in sorted(models.items()))
    Path(proven.__file__).with_suffix(".toml").write_text(text)
