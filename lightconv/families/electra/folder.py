"""The config and tokenizer of ELECTRA's discriminator or generator."""

from __future__ import annotations

from lightconv.families.electra import parts
from lightconv.families.pretrained import encoder, heads, word_piece
from lightconv.families.pretrained.assembly import assemble
from lightconv.families.pretrained.facts import Facts
from lightconv.families.pretrained.heads import Architecture
from lightconv.families.pretrained.model import FolderFiles
from lightconv.families.pretrained.original import OriginalConfig
from lightconv.families.pretrained.shapes import linear


def files(facts: Facts) -> FolderFiles:
    """The folder's files. Raises PlanError if a setting is unknown, wrong or unsupported."""
    config = parts.sizes(facts, "electra")
    hidden = config["hidden_size"]
    original = parts.original_config(facts, "electra", config)
    config |= encoder.settings(
        original,
        heads=_head_count(original, hidden),
        activation=original.chosen_or("hidden_act", "gelu"),
        width=hidden,
        dropout=0.1,
    )
    config |= original.carry_if_set({"classifier_dropout": float})

    detector = {
        **linear("discriminator_predictions.dense", inputs=hidden, outputs=hidden),
        **linear("discriminator_predictions.dense_prediction", inputs=hidden, outputs=1),
    }
    pretraining = [Architecture(name="ElectraForPreTraining", head=detector, has_pooler=False)]
    architecture = parts.choose_architecture(
        facts, config, classes="Electra", pretraining=pretraining
    )
    config |= heads.settings(architecture, original)
    tokenizer = word_piece.tokenizer(facts, config, original)
    original.report()

    shapes = parts.input_shapes(facts, "electra", config)
    shapes |= encoder.layer_shapes(config, "electra.encoder.layer")
    return assemble(
        facts,
        model_type="electra",
        config=config,
        shapes=shapes | architecture.head,
        tokenizer=tokenizer,
        vocabulary_files="vocab.txt",
    )


def _head_count(original: OriginalConfig, hidden: int) -> str:
    """The releases ship no config, since their code derives the count from the width."""
    if derived := encoder.usual_heads(hidden):
        return original.chosen_or("num_attention_heads", derived)
    return original.require(num_attention_heads=None)[0]
