"""The config and tokenizer of a BERT from the Model Garden or TF Hub."""

from __future__ import annotations

from collections.abc import Mapping

from lightconv.core.blob import Blob
from lightconv.errors import PlanError
from lightconv.families.bert import folder as bert
from lightconv.families.bert_tf2 import heads as garden_heads
from lightconv.families.bert_tf2 import params, saved_model
from lightconv.families.bert_tf2.variables import Variable, identify
from lightconv.families.pretrained import encoder, heads, word_piece
from lightconv.families.pretrained.assembly import assemble
from lightconv.families.pretrained.facts import SINGLE_FILE, Facts
from lightconv.families.pretrained.model import Config, FolderFiles
from lightconv.families.pretrained.original import OriginalConfig
from lightconv.families.pretrained.shipped import read_json_object

_CONFIG_FILES = ("bert_config.json", "*bert_config*.json", "config.json", "params.yaml")


def files(facts: Facts) -> FolderFiles:
    """The folder's files. Raises PlanError if a setting is unknown, wrong or unsupported."""
    original = OriginalConfig(facts, *_CONFIG_FILES, read=_read_settings)
    variables = identify(facts.catalog, facts.written_sources)
    config = bert.sizes(facts)
    original.require_sizes(config | {"embedding_size": config["hidden_size"]})
    if original.get("encoder_type") not in (None, "bert", "bert_v2"):
        raise original.unsupported("encoder_type")
    config |= encoder.settings(
        original,
        heads=_head_count(facts, original, variables, config["hidden_size"]),
        activation=encoder.with_tanh_gelu(_activation(facts, original)),
        width=config["hidden_size"],
        dropout=0.1,
    )
    architecture = heads.choose(
        facts,
        bert.architectures(facts, config),
        known=garden_heads.architecture(facts.catalog, variables, facts.options),
    )
    garden_heads.require_supported(facts, original, architecture, config["hidden_act"])
    config |= heads.settings(architecture, original)
    tokenizer = word_piece.tokenizer(facts, config, original)
    original.report()
    return assemble(
        facts,
        model_type="bert",
        config=config,
        shapes=bert.shapes(facts, config, architecture),
        tokenizer=tokenizer,
        vocabulary_files="vocab.txt",
    )


def _read_settings(file: Blob) -> Config:
    return params.read(file) if file.label.endswith("params.yaml") else read_json_object(file)


def _activation(facts: Facts, original: OriginalConfig) -> str:
    """The blocks' activation. Raises PlanError unless their norms are known to come last."""
    if original.is_shipped:
        blocks = saved_model.BlockSettings()
    elif facts.source.path.parent.name == "variables":
        blocks = saved_model.block_settings(facts.source)
    else:  # The Model Garden ships a config with each checkpoint, so this one is the user's own.
        original.require(hidden_act="gelu", norm_first="false")
        blocks = saved_model.BlockSettings()
    if blocks.norm_first or facts.option("norm_first") == "true":
        raise PlanError(
            "the model was built with norm_first=True, which BERT in transformers cannot do. For "
            f"a model class of your own, {SINGLE_FILE}."
        )
    return original.chosen_or("hidden_act", blocks.activation)


def _head_count(
    facts: Facts, original: OriginalConfig, variables: Mapping[str, Variable], width: int
) -> str:
    """The middle axis of a query's kernel, or for the first modules a setting."""
    key = "num_attention_heads"
    shapes = [
        facts.catalog.tensors[name].shape
        for name, variable in variables.items()
        if variable.is_kernel and variable.layer.endswith(".query")
    ]
    counts = {shape[1] for shape in shapes if len(shape) == 3}
    if not counts:
        return original.require(num_attention_heads=encoder.usual_heads(width))[0]
    count = max(counts)
    original.require_sizes({key: count})
    if len(counts) > 1 or facts.option(key) not in (None, str(count)):
        found = " or ".join(map(str, sorted(counts)))
        raise PlanError(f"config.json needs one {key}, and the attention kernels have {found}.")
    return str(count)
