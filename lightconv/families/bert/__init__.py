"""The config and tokenizer of Google's BERT."""

from __future__ import annotations

from lightconv.families.pretrained.encoder import Encoder


class Bert(Encoder):
    optional_settings = {"classifier_dropout": float, "is_decoder": bool}


files = Bert.files
