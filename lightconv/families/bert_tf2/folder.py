"""The config and tokenizer of a BERT from the Model Garden or TF Hub."""

from __future__ import annotations

from collections.abc import Mapping

from lightconv.core.blob import Blob
from lightconv.errors import PlanError
from lightconv.families.bert import folder as bert
from lightconv.families.bert_tf2 import heads as garden_heads
from lightconv.families.bert_tf2 import params
from lightconv.families.bert_tf2.variables import Variable, identify
from lightconv.families.hub import encoder, heads, word_piece
from lightconv.families.hub.assembly import assemble
from lightconv.families.hub.facts import Facts
from lightconv.families.hub.model import Config, FolderFiles
from lightconv.families.hub.original import OriginalConfig
from lightconv.families.hub.shipped import read_json_object

_CONFIG_FILES = ("bert_config.json", "*bert_config*.json", "config.json", "params.yaml")


def files(facts: Facts) -> FolderFiles:
    """The folder's files. Raises PlanError if a setting is unknown, wrong or unsupported."""
    original = OriginalConfig(facts, *_CONFIG_FILES, read=_read_settings)
    variables = identify(facts.catalog, facts.written_sources)
    config = bert.sizes(facts)
    original.require_sizes(config | {"embedding_size": config["hidden_size"]})
    original.require_supported({"encoder_type": "bert", "norm_first": False})
    if not original.is_shipped:
        facts.notices.append(
            "No config is shipped, so the norms are taken to follow their layers, as in BERT. A "
            "model that was built with norm_first=True would load, and give wrong results."
        )
    config |= encoder.settings(
        original,
        heads=_head_count(facts, original, variables),
        activation=encoder.with_tanh_gelu(original.chosen_or_usual("hidden_act", "gelu_new")),
        width=config["hidden_size"],
        dropout=0.1,
    )
    architecture = heads.choose(
        facts,
        bert.architectures(facts, config),
        known=garden_heads.architecture(facts.catalog, variables, facts.options),
        doubtful_head=None,
    )
    config |= heads.settings(architecture, original)
    tokenizer = word_piece.tokenizer(facts, config, original)
    original.report()
    return assemble(
        facts,
        model_type="bert",
        config=config,
        shapes=bert.shapes(config, architecture),
        tokenizer=tokenizer,
        vocabulary_files="vocab.txt",
    )


def _read_settings(file: Blob) -> Config:
    return params.read(file) if file.label.endswith("params.yaml") else read_json_object(file)


def _head_count(facts: Facts, original: OriginalConfig, variables: Mapping[str, Variable]) -> str:
    """The middle axis of a query's kernel, or for the first modules a setting."""
    key = "num_attention_heads"
    shapes = [
        facts.catalog.tensors[name].shape
        for name, variable in variables.items()
        if variable.is_kernel and variable.layer.endswith(".query")
    ]
    counts = {shape[1] for shape in shapes if len(shape) == 3}
    if not counts:
        return original.require(key)[0]
    count = max(counts)
    original.require_sizes({key: count})
    if len(counts) > 1 or facts.option(key) not in (None, str(count)):
        found = " or ".join(map(str, sorted(counts)))
        raise PlanError(f"config.json needs one {key}, and the attention kernels have {found}.")
    return str(count)
