"""Which class has a Model Garden head, and whether that class can compute it."""

from __future__ import annotations

from collections.abc import Mapping

from lightconv.core.catalog import Catalog
from lightconv.core.names import without_suffix
from lightconv.core.spelling import flag, option
from lightconv.core.text import quote
from lightconv.errors import PlanError
from lightconv.families.bert_tf2 import params
from lightconv.families.bert_tf2.variables import LOGITS, Variable
from lightconv.families.pretrained.encoder import with_tanh_gelu
from lightconv.families.pretrained.facts import SINGLE_FILE, Facts
from lightconv.families.pretrained.heads import Architecture
from lightconv.families.pretrained.model import Config
from lightconv.families.pretrained.original import OriginalConfig
from lightconv.recipes.mapper import Options

_SPANS = "BertForQuestionAnswering"
_SEQUENCES = "BertForSequenceClassification"
_TOKENS = "BertForTokenClassification"
_PRETRAINING = "BertForPreTraining"
_LAYER_OF = {
    _SPANS: "qa_outputs",
    _SEQUENCES: "classifier",
    _TOKENS: "classifier",
    "BertForMultipleChoice": "classifier",
}
_POOLER_SETTINGS = {"activation": "tanh", "cls_token_idx": 0}


def architecture(
    catalog: Catalog, variables: Mapping[str, Variable], options: Options
) -> str | None:
    """The class that the option names, or else the one that such a head shows, if there is one.

    Raises PlanError if the checkpoint does not tell.
    """
    if chosen := options.get("architecture"):
        return chosen[0]
    logits = [key for key, variable in variables.items() if variable.layer == LOGITS]
    if not logits:
        return None
    if any(variable.layer == "cls.predictions" for variable in variables.values()):
        return _PRETRAINING
    graph = catalog.object_graph()
    if graph and graph.has_attribute("span_labeling"):
        return _SPANS
    # The token classifier is a bare layer of its model. The other two are networks around it.
    owner = without_suffix(logits[0]).rpartition("/")[0]
    is_network = owner.endswith("layer_with_weights-1/layer_with_weights-0")
    if owner.endswith("layer_with_weights-1"):
        return _TOKENS
    if is_network and catalog.tensors[logits[0]].shape[-1:] != (2,):
        return _SEQUENCES
    raise PlanError(
        f"nothing in {catalog.label} tells what its head predicts. Pass "
        f"{option(architecture=_SEQUENCES)}, which is the usual one, or that option with {_SPANS} "
        f"or {_TOKENS}.",
        {"options": ["architecture"]},
    )


def logits_layer(architecture: str | None) -> str:
    """The name that the head's last layer has in this class."""
    return _LAYER_OF.get(architecture or "", "cls.seq_relationship")


def require_supported(
    facts: Facts, original: OriginalConfig, architecture: Architecture, activation: str
) -> None:
    """Raise PlanError if a head that the class loads has settings that transformers lacks.

    There, the masked language model has the blocks' `activation`, and a pooler is always the same.
    """
    for_words = original.get("mlm_activation")
    has_words = "cls.predictions.bias" in architecture.head
    if has_words and for_words and with_tanh_gelu(str(for_words)).lower() != activation:
        raise _unsupported(original, "mlm_activation", for_words, "*cls/predictions/*")
    heads = _written_heads(facts, original)
    for head in heads if architecture.has_pooler else ():
        wrong = [key for key, value in _POOLER_SETTINGS.items() if head.get(key, value) != value]
        if head.get("inner_dim") == 0:  # Such a head has no pooler, and scores every token.
            wrong.append("inner_dim")
        if wrong:
            glob = f"*{head.get('name') or 'sentence'}*"
            raise _unsupported(original, f"a head's {wrong[0]}", head[wrong[0]], glob)


def _written_heads(facts: Facts, original: OriginalConfig) -> list[Config]:
    """The configured heads whose last layer is among the outputs."""
    listed = original.get(params.HEADS)
    graph = facts.catalog.object_graph()
    if not graph or not isinstance(listed, list):
        return []
    names = (graph.full_names.get(key, "") for key in facts.written_sources)
    owners = [name.split("/")[-3] for name in names if name.endswith("/logits/kernel")]
    heads = [head for head in listed if isinstance(head, dict)]
    return [head for head in heads if owners and head.get("name") in (None, *owners)]


def _unsupported(original: OriginalConfig, setting: str, value: object, glob: str) -> PlanError:
    return PlanError(
        f"{original.label} sets {setting} to {quote(value)}, which that head in transformers "
        f"cannot do. Leave the head out with {flag('exclude', glob)}, or {SINGLE_FILE}."
    )
