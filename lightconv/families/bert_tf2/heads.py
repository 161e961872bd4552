"""Telling apart the Model Garden's heads whose last layer is `predictions/transform/logits`."""

from __future__ import annotations

from collections.abc import Mapping

from lightconv.core.catalog import Catalog
from lightconv.core.names import without_suffix
from lightconv.errors import PlanError
from lightconv.families.bert_tf2.variables import LOGITS, Variable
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
        f"nothing in {catalog.label} tells what its head predicts. Pass --option architecture=... "
        f"with {_SEQUENCES}, {_SPANS} or {_TOKENS}."
    )


def logits_layer(architecture: str | None) -> str:
    """The name that the head's last layer has in this class."""
    return _LAYER_OF.get(architecture or "", "cls.seq_relationship")
