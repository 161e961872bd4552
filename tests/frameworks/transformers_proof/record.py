"""Write a framework's `proven_*.toml` from the cases that gave its outputs."""

import json
from collections import defaultdict
from pathlib import Path

import lightconv
from lightconv.core.dtypes import FLOAT32
from lightconv.core.expression import fill
from lightconv.families.transformers import Translation, proven
from lightconv.families.transformers.convention import datasets_of, flax_datasets_of
from lightconv.families.transformers.frameworks import FLAX

HEADER = """\
# Written by tests/frameworks/transformers_proof/judge.py --record. Do not edit.
# Each line gives a layer, with # for an index, and its tensors. proven.py explains the tables.
"""


def names_in(case, model_type, framework):
    """The PyTorch names of a case, without those of any parts that are models themselves."""
    with lightconv.open(case / "whole") as saved:
        values = {path: fill(0, FLOAT32, tensor.shape) for path, tensor in saved.items()}
    datasets = flax_datasets_of(values) if framework is FLAX else datasets_of(values, sharded=False)
    translation = Translation(framework, {}, head=None, insist=True)
    translation.apply_convention(datasets, framework.quirks_of(model_type))
    return set(translation.outputs)


def main_layer(models_by_head):
    """The level that a type's other classes have before the names of its base class, if any."""
    base, others = set(), set()
    for head, models in models_by_head.items():
        (base if proven.is_base_class(head) else others).update(templates_in(models))
    splits = (name.partition(".") for name in others - base)
    levels = {top for top, _, rest in splits if rest in base}
    return levels.pop() if len(levels) == 1 else ""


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


def tables_of(model_type, models_by_head, framework):
    heading = "\n"
    if framework is FLAX and (level := main_layer(models_by_head)):
        heading += f'[{model_type}]\nmain_layer = "{level}"\n'
        for head in filter(proven.is_base_class, models_by_head):
            models = models_by_head[head]
            models[:] = [{f"{level}.{name}" for name in names} for names in models]

    # A file has no second copy of a table if the layer used the very same variable.
    optional = set(framework.quirks_of(model_type).own_copies.values())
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
    return heading + "".join(table(f"{model_type}.{title}", rows) for title, rows in tables.items())


def record(cases, framework):
    models = defaultdict(lambda: defaultdict(list))
    for case in sorted(cases):
        model_type, head, *_ = case.name.split(".")
        models[model_type][head].append(names_in(case, model_type, framework))
    text = HEADER + "".join(tables_of(*entry, framework) for entry in sorted(models.items()))
    Path(proven.__file__).with_name(framework.record).write_text(text)
