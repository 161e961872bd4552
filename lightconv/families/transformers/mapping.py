"""From the paths and shapes in a `tf_model.h5`, and its config, to a PyTorch model's tensors."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from lightconv.core.spelling import option
from lightconv.core.text import examples, quote
from lightconv.families.transformers import proven, settings, sizes
from lightconv.families.transformers.convention import Shape
from lightconv.families.transformers.exceptions import EXCEPTIONS, Exceptions
from lightconv.families.transformers.proven import Inventory
from lightconv.families.transformers.settings import Config
from lightconv.families.transformers.translation import Translation, translate
from lightconv.families.transformers.variables import Variable, variables_of


def map_model(
    shapes: Mapping[str, Shape], config: Config, *, sharded: bool, insist: bool = False
) -> tuple[Translation, Config]:
    """Returns what becomes of each dataset, and the config that goes with the result.

    `shapes` is keyed by path. With `insist`, what is not proven causes a notice, not a problem.
    """
    config = copy.deepcopy(config)
    variables = variables_of(shapes, sharded=sharded)
    inventory = proven.inventories().get(str(config.get("model_type")))
    head = settings.saved_class(config, variables, inventory.heads if inventory else ())

    result = _Mapper(shapes=shapes, insist=insist).model(variables, config, head)
    stated = settings.stated_class(config)
    if stated and head != stated:
        result.notices.append(f"config.json named {stated}, but the weights are those of {head}.")
    if head:
        config["architectures"] = [head]
    return result, config


@dataclass(frozen=True)
class _Mapper:
    shapes: Mapping[str, Shape]
    insist: bool

    def model(self, variables: list[Variable], config: Config, head: str | None) -> Translation:
        """Maps a whole model, or a part that has its own config. Corrects `config`."""
        model_type = config.get("model_type")
        if not isinstance(model_type, str):
            return _refused(variables, 'config.json lacks a model_type, such as "bert". Add it.')
        exceptions = EXCEPTIONS.get(model_type, Exceptions())
        inventory = proven.inventories().get(model_type)
        doubt = _doubt(model_type, inventory, head)
        if doubt and not self.insist:
            return _refused(variables, f"{doubt} {_way_out()}")

        own = [found for found in variables if _module_of(found.name) not in exceptions.parts]
        result = translate(own, self.shapes, exceptions)
        if doubt:
            result.notices.append(f"{doubt} Compare the outputs with TensorFlow's.")
        if inventory:
            self._note_missing(result, inventory, head)
            self._note_strangers(result, inventory, head)
            result.problems += proven.wrong_depths(result.targets, config)
            result.config_problems += self._config_problems(result, config, exceptions, head)
        if exceptions.ties is None and head and head.endswith("ForConditionalGeneration"):
            _provide_output_matrix(result, config, exceptions)
        result.notices += settings.correct_settings(config, exceptions, result.targets)

        for module, key in exceptions.parts.items():
            result.include(self._part(variables, module, config.get(key)), module)
        if _is_base_class(head) and not exceptions.keeps_main_layer:
            _remove_main_layer(result)
        return result

    def _part(self, variables: list[Variable], module: str, config: object) -> Translation:
        inner = [
            replace(found, name=found.name.removeprefix(f"{module}/"), holder=None)
            for found in variables
            if _module_of(found.name) == module
        ]
        if not isinstance(config, dict):
            return _refused(inner, f"config.json does not describe the {module}.")
        inventory = proven.inventories().get(str(config.get("model_type")))
        suits = _is_language_model if module == "decoder" else _is_base_class
        heads = inventory.heads if inventory else ["Model", "ForCausalLM"]
        return self.model(inner, config, next(filter(suits, heads), None))

    def _config_problems(
        self, result: Translation, config: Config, exceptions: Exceptions, head: str | None
    ) -> Iterator[str]:
        shapes = {name: target.arrangement.shape for name, target in result.targets.items()}
        yield from sizes.contradictions(config, shapes)
        if head and head.endswith("Classification"):
            yield from sizes.settle_labels(config, shapes)
        if not self.insist:
            for sentence in settings.unproven_settings(config, exceptions):
                yield f"{sentence} {_way_out()}"

    def _note_missing(self, result: Translation, inventory: Inventory, head: str | None) -> None:
        missing = inventory.missing(result.targets, head)
        if _is_base_class(head) and _lacks_only_pooler(missing, result):
            result.notices.append(
                "The model was saved without its pooler. Load it with add_pooling_layer=False, "
                "or `pooler_output` is random."
            )
        else:
            result.missing += missing

    def _note_strangers(self, result: Translation, inventory: Inventory, head: str | None) -> None:
        """PyTorch would pass over a tensor that its class lacks, and compute something else."""
        strangers = inventory.strangers(result.targets, head)
        if strangers and self.insist:
            result.notices.append(
                f"No proven model of this class has {examples(strangers)}. The usual convention "
                "was applied, but transformers may not use the result."
            )
            return
        for name in strangers:
            reason = f"{head} has no place for it; {option(unproven='convert')} writes it anyway"
            result.unmatched[result.targets.pop(name).path] = reason


def _way_out() -> str:
    insist = option(unproven="convert")
    return f"To convert it anyway, pass {insist}, and compare the outputs yourself."


def _doubt(model_type: str, inventory: Inventory | None, head: str | None) -> str | None:
    """Says what is not proven, if anything is not."""
    if inventory is None:
        return f"The model type {quote(model_type)} is not proven to give TensorFlow's outputs."
    if head is None:
        return "Neither the weights nor `architectures` in config.json name the model's class."
    if head not in inventory.heads:
        others = ", ".join(inventory.heads)
        return f"The class {quote(head)} is not proven. The proven ones are {others}."
    return None


def _lacks_only_pooler(missing: list[str], result: Translation) -> bool:
    has_pooler = any(".pooler." in name for name in result.targets)
    return bool(missing) and not has_pooler and all(".pooler." in name for name in missing)


def _refused(variables: list[Variable], problem: str) -> Translation:
    # The problem is the one thing to report, so no dataset is left unmatched.
    dropped = {found.path: "refused" for found in variables}
    return Translation(dropped=dropped, problems=[problem], is_refused=True)


def _provide_output_matrix(result: Translation, config: Config, exceptions: Exceptions) -> None:
    """transformers 5 ties T5's output layer whenever it is absent, and never scales mT5's input."""
    shared = result.targets.get("shared.weight")
    if "lm_head.weight" in result.targets or shared is None:
        return
    if not config.get(settings.TIE, not exceptions.scales_tied_output):
        result.missing.append("lm_head.weight")
    elif exceptions.scales_tied_output:
        width = shared.arrangement.shape[-1]
        result.targets["lm_head.weight"] = replace(shared, factor=width**-0.5)


def _remove_main_layer(result: Translation) -> None:
    """A base model is one Keras layer, such as `bert`, whose name PyTorch does not use."""
    main_layers = {name.partition(".")[0] for name in result.targets}
    if len(main_layers) == 1:
        result.targets = {name.split(".", 1)[-1]: found for name, found in result.targets.items()}


def _module_of(variable: str) -> str:
    return variable.partition("/")[0]


def _is_language_model(head: str) -> bool:
    return head.endswith(("ForCausalLM", "LMHeadModel"))


def _is_base_class(head: str | None) -> bool:
    return head is not None and head.endswith("Model") and not _is_language_model(head)
