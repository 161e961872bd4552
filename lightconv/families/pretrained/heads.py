"""Choosing the class of a BERT-like model by the heads that its checkpoint has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from lightconv.core.spelling import option
from lightconv.core.text import examples, quote
from lightconv.errors import PlanError
from lightconv.families.pretrained.facts import Facts
from lightconv.families.pretrained.model import Config, Shapes
from lightconv.families.pretrained.original import OriginalConfig
from lightconv.families.pretrained.shapes import layer_norm, linear

_CLASSIFIER = "classifier.weight"


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """A class of transformers, and what it adds to the encoder."""

    name: str
    head: Shapes
    has_pooler: bool
    labels: int | None = None
    """The number of labels, if the class is a classifier."""

    def fits(self, facts: Facts) -> bool:
        """Whether the checkpoint has every tensor of the head."""
        return all(map(facts.has, self.head))


def architectures(
    facts: Facts, model: str, *, width: int, pretraining: Sequence[Architecture]
) -> list[Architecture]:
    """The classes whose names begin with `model`, the likeliest first.

    A fine-tuned head comes before the family's own `pretraining` classes, because fine-tuning
    often keeps their tensors.
    """
    labels = facts.rows(_CLASSIFIER) if facts.has(_CLASSIFIER) else 0
    classifier = linear("classifier", inputs=width, outputs=labels)
    answers = linear("qa_outputs", inputs=width, outputs=2)
    choices = linear("classifier", inputs=width, outputs=1)
    return [
        Architecture(
            name=f"{model}ForSequenceClassification",
            head=classifier,
            has_pooler=True,
            labels=labels,
        ),
        Architecture(name=f"{model}ForQuestionAnswering", head=answers, has_pooler=False),
        *pretraining,
        Architecture(name=f"{model}Model", head={}, has_pooler=True),
        Architecture(
            name=f"{model}ForTokenClassification", head=classifier, has_pooler=False, labels=labels
        ),
        Architecture(name=f"{model}ForMultipleChoice", head=choices, has_pooler=True, labels=1),
    ]


def bert_pretraining(
    model: str, config: Config, *, other_word_tensors: Shapes
) -> list[Architecture]:
    """The classes with one or both of BERT's pretraining heads."""
    hidden = config["hidden_size"]
    words = {
        **linear("cls.predictions.transform.dense", inputs=hidden, outputs=hidden),
        **layer_norm("cls.predictions.transform.LayerNorm", hidden),
        "cls.predictions.bias": (config["vocab_size"],),
        **other_word_tensors,
    }
    sentences = linear("cls.seq_relationship", inputs=hidden, outputs=2)
    return [
        Architecture(name=f"{model}ForPreTraining", head=words | sentences, has_pooler=True),
        Architecture(name=f"{model}ForMaskedLM", head=words, has_pooler=False),
        Architecture(name=f"{model}ForNextSentencePrediction", head=sentences, has_pooler=True),
    ]


def poolerless_architectures(
    facts: Facts, model: str, *, width: int, pretraining: Sequence[Architecture]
) -> list[Architecture]:
    """As `architectures`, for a model whose sequence classifier has two layers and no pooler."""
    last_layers = filter(facts.has, ("classifier.out_proj.weight", _CLASSIFIER))
    labels = next(map(facts.rows, last_layers), 0)
    sequences = {
        **linear("classifier.dense", inputs=width, outputs=width),
        **linear("classifier.out_proj", inputs=width, outputs=labels),
    }
    classifiers = {
        f"{model}ForSequenceClassification": sequences,
        f"{model}ForTokenClassification": linear("classifier", inputs=width, outputs=labels),
    }
    answers = linear("qa_outputs", inputs=width, outputs=2)
    return [
        *(
            Architecture(name=name, head=head, has_pooler=False, labels=labels)
            for name, head in classifiers.items()
        ),
        Architecture(name=f"{model}ForQuestionAnswering", head=answers, has_pooler=False),
        *pretraining,
        Architecture(name=f"{model}Model", head={}, has_pooler=False),
    ]


def choose(
    facts: Facts, candidates: Sequence[Architecture], *, known: str | None = None
) -> Architecture:
    """The class that the option `architecture` names, or the `known` one, or the first that fits.

    Raises PlanError if the checkpoint lacks the head of the named class.
    """
    possible = {candidate.name: candidate for candidate in candidates if candidate.fits(facts)}
    wanted = facts.option("architecture") or known or next(iter(possible))
    if wanted not in possible:
        raise PlanError(
            f"the checkpoint lacks a head that {quote(wanted)} needs. "
            f"It can be {', '.join(possible)}."
        )
    return possible[wanted]


def choose_pooled(facts: Facts, candidates: Sequence[Architecture]) -> Architecture:
    """As `choose`, where `output_weights` may label sequences, through the pooler, or tokens.

    Both classes have the same tensors, so either loads the folder and is right.
    """
    chosen = choose(facts, candidates)
    if facts.option("architecture") or "ForSequence" not in chosen.name:
        return chosen
    for_tokens = chosen.name.replace("ForSequence", "ForToken")
    # Adam keeps slots only for the variables that the loss depends on.
    trained = [name for name in facts.catalog.tensors if name.endswith("/adam_m")]
    if not any(name.endswith("output_weights/adam_m") for name in trained):
        facts.notices.append(
            f"config.json names {chosen.name}. If output_weights labels tokens, load the folder "
            f"with {for_tokens}, or pass {option(architecture=for_tokens)}."
        )
        return chosen
    is_encoder_trained = any("/encoder/" in name for name in trained)
    if is_encoder_trained and not any("/pooler/" in name for name in trained):
        return choose(facts, candidates, known=for_tokens)
    return chosen


def needs_pooler(facts: Facts, architecture: Architecture, pooler: str) -> bool:
    """Whether the class needs the layer `pooler`. The bare encoder can be built without it."""
    if architecture.head or facts.has(f"{pooler}.weight"):
        return architecture.has_pooler
    facts.notices.append("The model has no pooler, so load it with add_pooling_layer=False.")
    return False


def note_kept(facts: Facts, architecture: Architecture, *prefixes: str) -> None:
    """Add a notice if tensors with these prefixes are written, and the class does not load them."""
    kept = [
        name for name in facts.shapes if name.startswith(prefixes) and name not in architecture.head
    ]
    if kept:
        facts.notices.append(
            f"transformers has no class that computes {examples(kept)}. They are in the weights, "
            f"in PyTorch's layout, for a class of your own; {architecture.name} passes over them."
        )


def settings(architecture: Architecture, original: OriginalConfig) -> Config:
    """The config's entries for this class, with the labels' names if the original has them."""
    config: Config = {"architectures": [architecture.name]}
    if architecture.labels is None:
        return config
    config["num_labels"] = architecture.labels
    names = original.carry_if_set({"id2label": dict, "label2id": dict})
    if "id2label" in names and len(names["id2label"]) != architecture.labels:
        # transformers would size the head by the names, and then fail to load it.
        original.leave_out(*names)
        return config
    return config | names
