"""The recipe `transformers`, for a `save_pretrained` folder of TensorFlow or Flax."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar
from weakref import WeakKeyDictionary

from lightconv.core.catalog import Catalog
from lightconv.core.dtypes import BY_NAME
from lightconv.core.expression import Expr, combine, fill, sources
from lightconv.core.spelling import option
from lightconv.core.tensor import Span
from lightconv.core.text import examples, quote
from lightconv.errors import PlanError, SourceError
from lightconv.families.pretrained import carrying
from lightconv.families.pretrained.facts import SINGLE_FILE, Config, Facts, FolderFiles
from lightconv.families.pretrained.shipped import read_json_object
from lightconv.families.transformers import config_json, convention, proven
from lightconv.families.transformers.convention import Dataset
from lightconv.families.transformers.frameworks import FLAX, Framework, framework_of
from lightconv.families.transformers.proven import Inventory, is_base_class, is_language_model
from lightconv.families.transformers.quirks import Quirks
from lightconv.recipes.mapper import (
    Decision,
    Drop,
    Misfit,
    Missing,
    Notice,
    Output,
    Unmatched,
    Weights,
)

Value = TypeVar("Value")

_CONFIG = "config.json"
_ORIGIN = "transformers"
_NO_POOLER = (
    "The model was saved without its pooler. Load it with add_pooling_layer=False, or "
    "`pooler_output` is random."
)

_corrected: WeakKeyDictionary[Catalog, tuple[Config, list[str]]] = WeakKeyDictionary()
"""Each translated model's config and its problems, so that its folder need not translate again."""


def fits(catalog: Catalog) -> bool:
    """Whether a config is there, and the model's type and class are proven."""
    framework = framework_of(catalog)
    if framework is None or _CONFIG not in catalog.side_files:
        return False
    config = _read_config(catalog)
    datasets = _datasets(Weights(catalog=catalog, tensors=catalog.tensors), framework)
    return _is_proven(framework, config, _saved_class(framework, config, datasets))


def mapper(weights: Weights, left: Sequence[str]) -> Iterator[Decision]:
    """Raises SourceError unless `save_pretrained` wrote the weights and a config."""
    translation = _translate(weights)
    keys = set(left)
    for name, value in translation.outputs.items():
        if _path_of(value) in keys:
            yield Output(name, value, _ORIGIN)
            yield from _counter_beside(name)
    for decision in translation.decisions:
        if not isinstance(decision, Drop | Unmatched) or decision.key in keys:
            yield decision


def files(facts: Facts) -> FolderFiles:
    """Returns the source's small files, with a config that describes the converted weights.

    Raises PlanError if the config contradicts them, or PyTorch would obey it in another way.
    """
    catalog = facts.catalog
    carried = carrying.carry(facts.source, output=facts.output, dtype=None)
    if catalog not in _corrected:  # A user's recipe may name the `model_type` and no `mapper`.
        _translate(Weights(catalog=catalog, tensors=catalog.tensors, options=facts.options))
    config, problems = _corrected[catalog]
    if problems:
        raise PlanError("\n".join([*problems, f"Or {SINGLE_FILE}."]))
    content = carrying.config_file(config, facts.dtype or _dtype(facts))
    return replace(carried, files={**carried.files, _CONFIG: content})


def _translate(weights: Weights) -> Translation:
    framework = framework_of(weights.catalog)
    if framework is None:
        raise SourceError(
            "the recipe 'transformers' converts a tf_model.h5 or a flax_model.msgpack, and "
            f"{weights.catalog.label} has the format {weights.catalog.format}. Give the folder "
            "that save_pretrained wrote, or use another recipe."
        )
    config = _read_config(weights.catalog)
    datasets = _datasets(weights, framework)
    stated, head = config_json.stated_class(config), _saved_class(framework, config, datasets)
    insist = "convert" in weights.options.get("unproven", ())
    translation = Translation(framework, config, head, insist)
    translation.run(datasets)
    if stated and head != stated:
        notice = f"config.json named {stated}, but the weights are those of {head}."
        translation.decisions.append(Notice(notice))
    if head:
        config["architectures"] = [head]
    _corrected[weights.catalog] = (config, translation.config_problems)
    return translation


def _datasets(weights: Weights, framework: Framework) -> list[Dataset]:
    values = {key: weights.value(key) for key, found in weights.tensors.items() if not found.state}
    if framework is FLAX:
        return convention.flax_datasets_of(values)
    return convention.datasets_of(values, sharded=_has_names_of_shards(weights.catalog))


def _saved_class(framework: Framework, config: Config, datasets: Sequence[Dataset]) -> str | None:
    """The class that saved the weights.

    A config may describe the PyTorch weights in the same folder. Flax's names have no scope to
    tell their class, so it is the one that they amount to, if the config's is not.
    """
    known = framework.proven_classes(config)
    if framework is not FLAX or not known:
        return config_json.saved_class(config, datasets, known)
    stated = config_json.stated_class(config)
    trial = Translation(framework, config, head=None, insist=True)
    trial.apply_convention(datasets, framework.quirks_of(config["model_type"]))
    inventory = framework.inventories[config["model_type"]]
    fitting = [
        head
        for head in known
        if inventory.fits([inventory.start_of(head) + name for name in trial.outputs], head)
    ]
    return fitting[0] if stated not in fitting and len(fitting) == 1 else stated


def _has_names_of_shards(catalog: Catalog) -> bool:
    if catalog.format == "safetensors":
        return True
    payloads = (box.payload for tensor in catalog.tensors.values() for box in tensor.boxes)
    return len({payload.file.label for payload in payloads if isinstance(payload, Span)}) > 1


def _read_config(catalog: Catalog) -> Config:
    """Returns the saved model's config. Raises SourceError if there is none."""
    if _CONFIG not in catalog.side_files:
        raise SourceError(
            f"no config.json is beside {catalog.label}, and the recipe 'transformers' needs it to "
            "know the model. Put there the one that save_pretrained wrote."
        )
    return read_json_object(catalog.side_files[_CONFIG])


def _counter_beside(name: str) -> Iterator[Output]:
    """PyTorch's batch norm has a counter that Keras's lacks, and transformers asks for it."""
    layer, _, leaf = name.rpartition(".")
    if leaf == "running_mean":
        yield Output(f"{layer}.num_batches_tracked", fill(0, BY_NAME["int64"], ()), _ORIGIN)


def _dtype(facts: Facts) -> str | None:
    """The type of the largest weight.

    The source kept the `torch_dtype` of the PyTorch weights that it started from, whatever its own
    type was, and transformers 5 would cast the model to that.
    """
    floats = [tensor for tensor in facts.catalog.tensors.values() if tensor.dtype.is_float]
    return max(floats, key=lambda tensor: tensor.nbytes).dtype.name if floats else None


@dataclass
class Translation:
    """What becomes of the datasets of one model, which is of the class `head`."""

    framework: Framework
    config: Config
    """`run` corrects it, to suit the outputs."""
    head: str | None
    insist: bool
    """Whether what is not proven causes only a notice."""
    prefix: str = ""
    """Where the model lies, if it is a part of another."""
    outputs: dict[str, Expr] = field(default_factory=dict)
    """By their names in PyTorch. Each reads one dataset."""
    decisions: list[Decision] = field(default_factory=list)
    """All but the outputs."""
    config_problems: list[str] = field(default_factory=list)
    """Those that concern only a folder, since the tensors are right."""

    def run(self, datasets: Sequence[Dataset]) -> None:
        """Decide on each dataset, and on the parts that are models themselves."""
        config, head = self.config, self.head
        model_type = config.get("model_type")
        if not isinstance(model_type, str):
            self._refuse(datasets, 'config.json lacks a model_type, such as "bert". Add it.')
            return
        framework = self.framework
        doubt = _doubt(framework, model_type, head)
        if doubt and not self.insist:
            self._refuse(datasets, f"{doubt} {_way_out()}")
            return

        quirks = framework.quirks_of(model_type)
        self.apply_convention(datasets, quirks)
        if doubt:
            self.decisions.append(Notice(f"{doubt} Compare the outputs with {framework.name}'s."))
        start = ""
        if inventory := framework.inventories.get(model_type):
            start = inventory.start_of(head)
            self.outputs = {start + name: value for name, value in self.outputs.items()}
            self._note_missing(inventory)
            self._note_strangers(inventory)
            self._check_config(quirks)
        if quirks.ties is None and head and head.endswith("ForConditionalGeneration"):
            self._provide_output_matrix(quirks)
        if config.get(config_json.TIE) is False:
            self._provide_copies(quirks)
        self.decisions += map(
            Notice, config_json.correct_settings(config, quirks, self.outputs, framework.name)
        )
        for module, key in quirks.parts.items():
            self._include_part(datasets, module, config.get(key))

        # A base model is one Keras layer, such as `bert`, whose name PyTorch does not use.
        has_main_layer = len({name.partition(".")[0] for name in self.outputs}) == 1
        is_in_names = start or not quirks.keeps_main_layer
        if is_base_class(head) and has_main_layer and is_in_names:
            self.outputs = {name.split(".", 1)[-1]: value for name, value in self.outputs.items()}

    def apply_convention(self, datasets: Iterable[Dataset], quirks: Quirks) -> None:
        """Give each dataset that is in no part its name and layout in PyTorch."""
        own = (found for found in datasets if _module_of(found) not in quirks.parts)
        originals: dict[str, Dataset] = {}
        for dataset in sorted(own, key=lambda found: (not found.is_at_home, found.path)):
            path = dataset.path
            if reason := _first_match(quirks.drops, convention.pytorch_name(dataset.name)):
                self.decisions.append(Drop(path, reason))
                continue
            name = _name_of(dataset, quirks)
            layout = _first_match(quirks.layouts, name) or convention.usual_layout(dataset.name)
            first = originals.setdefault(name, dataset)
            if first is not dataset and _is_copy(dataset, first):
                self.decisions.append(Drop(path, "a second copy of a shared weight"))
            elif first is not dataset:
                self.decisions.append(Misfit((), f"{first.path} and {path} would both be {name}."))
            elif value := layout(dataset.value):
                self.outputs[name] = value
            else:
                reason = f"no layout is known for {name} of this shape"
                self.decisions.append(Unmatched(path, reason))

    def _include_part(self, datasets: Sequence[Dataset], module: str, config: object) -> None:
        inner = [
            replace(found, name=found.name.removeprefix(f"{module}/"), holder=None)
            for found in datasets
            if _module_of(found) == module
        ]
        if not isinstance(config, dict):
            self._refuse(inner, f"config.json does not describe the {module}.")
            return
        head = _class_of_part(self.framework, module, config)
        part = Translation(
            self.framework, config, head, self.insist, prefix=f"{self.prefix}{module}."
        )
        part.run(inner)
        self.outputs |= {f"{module}.{name}": value for name, value in part.outputs.items()}
        self.decisions += part.decisions
        self.config_problems += part.config_problems

    def _note_missing(self, inventory: Inventory) -> None:
        missing = inventory.missing(self.outputs, self.head)
        has_pooler = any(".pooler." in name for name in self.outputs)
        lacks_only_pooler = missing and all(".pooler." in name for name in missing)
        if is_base_class(self.head) and lacks_only_pooler and not has_pooler:
            self.decisions.append(Notice(_NO_POOLER))
        else:
            self.decisions += [Missing(self.prefix + name) for name in missing]
        is_untied = self.framework is FLAX and self.config.get(config_json.TIE) is False
        predicts_tokens = self.head and self.head.endswith(("LM", "LMHeadModel", "Generation"))
        if is_untied and predicts_tokens and inventory.tied_matrices.isdisjoint(self.outputs):
            self.decisions += map(Missing, inventory.tied_matrices)

    def _note_strangers(self, inventory: Inventory) -> None:
        """PyTorch would pass over a tensor that its class lacks, and compute something else."""
        strangers = inventory.strangers(self.outputs, self.head)
        if strangers and self.insist:
            notice = (
                f"No proven model of this class has {examples(strangers)}. The usual convention "
                "was applied, but transformers may not use the result."
            )
            self.decisions.append(Notice(notice))
            return
        reason = f"{self.head} has no place for it; {option(unproven='convert')} writes it anyway"
        for name in strangers:
            self.decisions.append(Unmatched(_path_of(self.outputs.pop(name)), reason))

    def _check_config(self, quirks: Quirks) -> None:
        shapes = {name: value.shape for name, value in self.outputs.items()}
        self.decisions += [Misfit((), wrong) for wrong in proven.wrong_depths(shapes, self.config)]
        self.config_problems += config_json.contradictions(self.config, shapes)
        if self.head and self.head.endswith("Classification"):
            self.config_problems += config_json.settle_labels(self.config, shapes)
        if not self.insist:
            unproven = config_json.unproven_settings(self.config, quirks, self.framework.name)
            self.config_problems += [f"{sentence} {_way_out()}" for sentence in unproven]

    def _provide_output_matrix(self, quirks: Quirks) -> None:
        """transformers 5 ties T5's output layer if it is absent, and never scales mT5's input."""
        shared = self.outputs.get("shared.weight")
        if "lm_head.weight" in self.outputs or shared is None:
            return
        if not self.config.get(config_json.TIE, not quirks.scales_tied_output):
            self.decisions.append(Missing(f"{self.prefix}lm_head.weight"))
        elif quirks.scales_tied_output:
            self.outputs["lm_head.weight"] = combine("multiply", shared, shared.shape[-1] ** -0.5)

    def _provide_copies(self, quirks: Quirks) -> None:
        """Without `tie_word_embeddings`, transformers 5 shares no tensor at all."""
        for name, others in quirks.untied_copies.items():
            if name in self.outputs:
                self.outputs |= dict.fromkeys(others, self.outputs[name])

    def _refuse(self, datasets: Sequence[Dataset], problem: str) -> None:
        # The problem is the one thing to report, so no dataset is left unmatched.
        self.decisions += [Drop(found.path, "refused") for found in datasets]
        self.decisions.append(Misfit((), problem))


def _path_of(output: Expr) -> str:
    """The path of the dataset that an output reads."""
    return sources(output)[0].name


def _name_of(dataset: Dataset, quirks: Quirks) -> str:
    own_name = quirks.own_copies.get(dataset.holder or "")
    if own_name and not dataset.is_at_home:
        return own_name
    name = convention.pytorch_name(dataset.name)
    for pattern, replacement in quirks.renames.items():
        name = re.sub(pattern, replacement, name)
    return name


def _is_copy(dataset: Dataset, original: Dataset) -> bool:
    # Resizing a table puts slashes in its layer's name, which then seem to be the variable's.
    shorter, longer = sorted([dataset.name, original.name], key=len)
    is_alike = f"/{longer}".endswith(f"/{shorter}") and dataset.value.shape == original.value.shape
    return is_alike and dataset.holder != original.holder


def _first_match(table: Mapping[str, Value], name: str) -> Value | None:
    return next((value for pattern, value in table.items() if re.search(pattern, name)), None)


def _is_proven(framework: Framework, config: Config, head: str | None) -> bool:
    """Whether a model of the class `head` is proven, and so is each of its parts."""
    model_type = config.get("model_type")
    if not isinstance(model_type, str) or _doubt(framework, model_type, head):
        return False
    quirks = framework.quirks_of(model_type)
    parts = {module: config.get(key) for module, key in quirks.parts.items()}
    return all(
        isinstance(part, dict)
        and _is_proven(framework, part, _class_of_part(framework, module, part))
        for module, part in parts.items()
    )


def _doubt(framework: Framework, model_type: str, head: str | None) -> str | None:
    """Says what is not proven, if anything is not."""
    inventory = framework.inventories.get(model_type)
    if inventory is None:
        return (
            f"The model type {quote(model_type)} is not proven to give {framework.name}'s outputs."
        )
    if head is None:
        return "Neither the weights nor `architectures` in config.json name the model's class."
    if head not in inventory.heads:
        others = ", ".join(inventory.heads)
        return f"The class {quote(head)} is not proven. The proven ones are {others}."
    return None


def _way_out() -> str:
    insist = option(unproven="convert")
    return f"To convert it anyway, pass {insist}, and compare the outputs yourself."


def _class_of_part(framework: Framework, module: str, config: Config) -> str | None:
    suits = is_language_model if module == "decoder" else is_base_class
    return next(filter(suits, framework.proven_classes(config) or ["Model", "ForCausalLM"]), None)


def _module_of(dataset: Dataset) -> str:
    return dataset.name.partition("/")[0]
