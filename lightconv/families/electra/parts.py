"""What the folders of ELECTRA and ConvBERT share, as their training scripts are the same."""

from __future__ import annotations

from lightconv.core.blob import Blob
from lightconv.core.spelling import option
from lightconv.core.text import quote
from lightconv.errors import PlanError
from lightconv.families.electra.mapper import KEPT_HEAD, SEQUENCE_TASKS, task_of
from lightconv.families.pretrained import encoder, heads
from lightconv.families.pretrained.facts import SINGLE_FILE, Facts
from lightconv.families.pretrained.heads import Architecture
from lightconv.families.pretrained.model import Config, Shapes
from lightconv.families.pretrained.original import OriginalConfig
from lightconv.families.pretrained.shapes import layer_norm, linear
from lightconv.families.pretrained.shipped import read_json_object

_SIZES_OF_ONE_NETWORK = (
    "embedding_size",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_hidden_layers",
)
# The activations for which f(y) - f(-y) = y, on which the sequence classifier rests.
_ODD_DIFFERENCE = ("gelu", "gelu_fast", "gelu_new", "gelu_pytorch_tanh", "relu", "silu", "swish")


def sizes(facts: Facts, model: str) -> Config:
    """The config's entries that the tensors under the scope `model` give."""
    layers = f"{model}.encoder.layer."
    config = encoder.embedding_sizes(facts, f"{model}.embeddings", width_key="embedding_size")
    config["hidden_size"] = facts.rows(f"{layers}0.attention.output.dense.weight")
    config["num_hidden_layers"] = facts.count(layers)
    config["intermediate_size"] = facts.shape(f"{layers}0.intermediate.dense.bias", rank=1)[0]
    return config


def original_config(facts: Facts, model: str, config: Config) -> OriginalConfig:
    """The shipped config of the chosen part, checked against the sizes in `config`."""
    part = facts.option("part")
    other_part = "discriminator" if part == "generator" else "generator"
    original = OriginalConfig(
        facts,
        f"*{part}*.json",
        f"{model}_config.json",
        "config.json",
        "*bert_config*.json",
        "hparams.json",
        "*config*.json",
        unless=(f"*{other_part}*", "tokenizer*", "generation*"),
        read=_read_settings,
    )
    if part == "generator" and not _describes_generator(facts, original, config):
        original.ignore(*_SIZES_OF_ONE_NETWORK)
    original.require_sizes(config)
    return original


def _describes_generator(facts: Facts, original: OriginalConfig, config: Config) -> bool:
    """A config for the whole training run gives the discriminator's sizes."""
    if facts.file("*generator*.json"):
        return True
    if original.label.endswith("hparams.json"):
        return False
    has_depth = original.get("num_hidden_layers") in (None, config["num_hidden_layers"])
    return has_depth and original.get("hidden_size") == config["hidden_size"]


def _read_settings(file: Blob) -> Config:
    """The training scripts take the encoder's settings in a section of their own."""
    settings = read_json_object(file)
    if isinstance(settings.get("model_hparam_overrides"), dict):
        settings |= settings.pop("model_hparam_overrides")
    return settings


def choose_architecture(
    facts: Facts, config: Config, *, classes: str, pretraining: list[Architecture]
) -> Architecture:
    """The class, of those whose names begin with `classes`, that fits the heads."""
    hidden = config["hidden_size"]
    embedding = config["embedding_size"]
    words = {
        **linear("generator_predictions.dense", inputs=hidden, outputs=embedding),
        **layer_norm("generator_predictions.LayerNorm", embedding),
        "generator_lm_head.bias": (config["vocab_size"],),
    }
    generator = Architecture(name=f"{classes}ForMaskedLM", head=words, has_pooler=False)
    candidates = heads.poolerless_architectures(
        facts, classes, width=hidden, pretraining=[*pretraining, generator]
    )
    architecture = heads.choose(facts, candidates)
    if "ForSequence" in architecture.name and not facts.option("architecture"):
        _require_sequence_task(facts, classes)
    _require_activation(architecture.name, config["hidden_act"])
    heads.note_kept(facts, architecture, KEPT_HEAD)
    return architecture


def _require_sequence_task(facts: Facts, classes: str) -> None:
    """Raise PlanError for a task of the user's own, whose one dense layer may as well tag words."""
    tasks = {task_of(name) for name in facts.written_sources} - {None, *SEQUENCE_TASKS}
    if tasks:
        sequences = option(architecture=f"{classes}ForSequenceClassification")
        tokens = option(architecture=f"{classes}ForTokenClassification")
        raise PlanError(
            f"nothing tells whether the task {quote(tasks.pop())} labels sequences or tokens. Pass "
            f"{sequences}, which is the usual one, or {tokens}.",
            {"options": ["architecture"]},
        )


def _require_activation(architecture: str, activation: str) -> None:
    is_wrong_generator = architecture.endswith("ForMaskedLM") and activation != "gelu"
    is_wrong_classifier = (
        architecture == "ConvBertForSequenceClassification" and activation not in _ODD_DIFFERENCE
    )
    if is_wrong_generator or is_wrong_classifier:
        raise PlanError(
            f"the head of {architecture} cannot compute this model, whose hidden_act is "
            f"{activation}. For a model class of your own, {SINGLE_FILE}."
        )


def input_shapes(facts: Facts, model: str, config: Config) -> Shapes:
    """The tensors before the first layer. Raises PlanError if a needed projection is absent."""
    hidden = config["hidden_size"]
    embedding = config["embedding_size"]
    shapes = encoder.embedding_shapes(config, f"{model}.embeddings", width=embedding)
    if embedding != hidden:
        facts.shape(f"{model}.embeddings_project.weight", rank=2)
        shapes |= linear(f"{model}.embeddings_project", inputs=embedding, outputs=hidden)
    return shapes
