"""The steps by which every language model gets its config and tokenizer."""

from __future__ import annotations

from abc import ABC, abstractmethod

from lightconv.core.blob import Blob
from lightconv.core.text import quote
from lightconv.errors import PlanError
from lightconv.families.pretrained.facts import Config, Facts, FolderFiles, OriginalConfig
from lightconv.families.pretrained.shapes import Shapes
from lightconv.families.pretrained.shipped import json_file, read_json_object
from lightconv.families.pretrained.tokenizers import Tokenizer

CLASSIFIERS = ("Classification", "MultipleChoice")
"""What the names of the classes that have labels end with."""

_NEEDS_ITS_FILES = "PreTrainedTokenizerFast"
_USUAL_HEAD_WIDTH = 64


class LanguageModel(ABC):
    """Works out the folder of one model. A family's subclass fills in the steps of `files`."""

    model_type: str
    config_files: tuple[str, ...]
    """Globs for the original config, of which the first is its usual name."""
    vocabulary_files: str
    """What a notice calls the files that give a tokenizer."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.original = self.read_original()
        self.config = self.sizes()

    @classmethod
    def files(cls, facts: Facts) -> FolderFiles:
        """The folder's files. Raises PlanError if a setting is unknown, wrong or unsupported."""
        model = cls(facts)
        model.check_sizes()
        model.add_settings()
        architecture = model.architecture()
        model.add_head_settings(architecture)
        tokenizer = model.tokenizer()
        model.original.report()
        facts.require_shapes(model.shapes(architecture) | model.heads()[architecture])

        config = {"model_type": cls.model_type, "architectures": [architecture], **model.config}
        if tokenizer is None:
            # The model's own class would load from no files, and make every word unknown.
            files = {"config.json": json_file(config | {"tokenizer_class": _NEEDS_ITS_FILES})}
            absence = f"No vocabulary ({cls.vocabulary_files}) was read"
            facts.notices.insert(0, f"{absence}, so the folder has no tokenizer.")
        else:
            files = {
                "config.json": json_file(config | dict(tokenizer.token_ids)),
                **tokenizer.files,
                "tokenizer_config.json": json_file(tokenizer.settings),
            }
        return FolderFiles(files=files, notices=facts.notices)

    def read_original(self) -> OriginalConfig:
        return OriginalConfig(self.facts, *self.config_files, read=self.read_settings)

    def read_settings(self, file: Blob) -> Config:
        return read_json_object(file)

    @abstractmethod
    def sizes(self) -> Config:
        """The config's entries that the tensors give."""

    def check_sizes(self) -> None:
        """Raise PlanError if the original config is that of another model."""
        self.original.require_sizes(self.config)

    @abstractmethod
    def add_settings(self) -> None:
        """Give the config its other entries."""

    @abstractmethod
    def heads(self) -> dict[str, Shapes]:
        """The family's classes, the likeliest first, each with the tensors that it adds.

        A classifier's tensors end with the bias of its scores.
        """

    def architecture(self) -> str:
        """The class that loads the folder. Raises PlanError if the option names one that cannot."""
        possible = [name for name, head in self.heads().items() if all(map(self.facts.has, head))]
        wanted = self.facts.option("architecture") or self.likeliest(possible)
        if wanted not in possible:
            raise PlanError(
                f"the checkpoint lacks a head that {quote(wanted)} needs. "
                f"It can be {', '.join(possible)}."
            )
        return wanted

    def likeliest(self, possible: list[str]) -> str:
        """The class to take if the option names none. `possible` are those whose head is there."""
        return possible[0]

    def add_head_settings(self, architecture: str) -> None:
        """Give a classifier's config its labels, with their names if the original has them."""
        if not architecture.endswith(CLASSIFIERS):
            return
        *_, (labels,) = self.heads()[architecture].values()
        self.config["num_labels"] = labels
        names = self.original.carry_if_set({"id2label": dict, "label2id": dict})
        if "id2label" in names and len(names["id2label"]) != labels:
            # transformers would size the head by the names, and then fail to load it.
            self.original.leave_out(*names)
        else:
            self.config |= names

    @abstractmethod
    def tokenizer(self) -> Tokenizer | None:
        """The tokenizer of the shipped vocabulary, if there is one."""

    @abstractmethod
    def shapes(self, architecture: str) -> Shapes:
        """The tensors that transformers builds from the config for this class, less its head."""

    def count_labels(self, *weights: str) -> int:
        """The rows of the first of these matrices that is written, or 0."""
        return next(map(self.facts.rows, filter(self.facts.has, weights)), 0)


def usual_heads(width: int) -> int | None:
    """The number of attention heads that most models of this width have, if any is usual."""
    return None if width % _USUAL_HEAD_WIDTH else width // _USUAL_HEAD_WIDTH
