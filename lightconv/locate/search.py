"""Choosing the one model that a path means. It never chooses silently among several."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from lightconv.core.limits import MiB
from lightconv.core.text import did_you_mean, examples, listing, printable, quote
from lightconv.errors import DamagedError, ServerFailure, SourceError
from lightconv.locate.format import Finder, Format, Found, Rank, Table
from lightconv.locate.sample import Sample
from lightconv.locate.source import Source
from lightconv.storage.opening import open_archive
from lightconv.storage.signatures import diagnose, has_tar_checksum, is_zip
from lightconv.storage.store import Scratch, Store

_DEEPEST_SUBFOLDER = 4
_MOST_SUBFOLDERS = 200
_LARGEST_WITHOUT_WEIGHTS = 32 * MiB
"""A larger file is taken to hold weights, without reading it."""


class Search:
    """One search in one store. All that it knows of formats is in the table that it is given."""

    def __init__(self, store: Store, table: Table, scratch: Scratch) -> None:
        self.store = store
        self.table = table
        self.scratch = scratch
        self.notices: list[str] = []
        self._finders = [format.find for format in table.formats]
        self._formats: dict[PurePath, Format | None] = {}
        self._verdicts: dict[PurePath, bool] = {}
        """Whether each file that was read holds weights."""

    def resolve(self, path: PurePath) -> Found:
        """The model that `path` means. Raises SourceError if there is none, or several."""
        path = self.store.as_listed(path)
        for finder in self._finders:
            if found := finder.resolve(self, path):
                return self._confirmed(found)
        if self.store.is_folder(path):
            return self._confirmed(self.in_folder(path))
        if not self.store.is_file(path):
            raise self._not_found(path)
        if format := self.format_of(path):
            return self._confirmed(Found(format, path))
        raise self._explained(path) or SourceError(f"{printable(path)} {self.describe(path)}")

    def in_folder(self, folder: PurePath, finders: Sequence[Finder] = ()) -> Found:
        """The model in `folder` or below it. `finders`, if given, alone may choose among them."""
        candidates = self._nearest(folder)
        choices = (finder.choose(self, folder, candidates) for finder in finders or self._finders)
        chosen = next(filter(None, choices), None)
        if chosen is None and not candidates:
            raise self._explained(folder) or self._nothing_in(folder)
        chosen = chosen or self._only_best(folder, candidates)
        self._name_the_others(chosen, candidates)
        return chosen

    def has_model_in(self, folder: PurePath) -> bool:
        return bool(self._nearest(folder))

    def format_of(self, file: PurePath) -> Format | None:
        """The format of a file's content."""
        if file not in self._formats:
            sample = Sample(self.store, file, self.scratch)
            # A tar begins with a member's name, which can look like anything.
            possible = () if has_tar_checksum(sample.head) else self.table.formats
            self._formats[file] = next((row for row in possible if row.sniff(sample)), None)
        return self._formats[file]

    def is_raw_part(self, file: PurePath) -> bool:
        return any(finder.is_raw_part(file.name) for finder in self._finders)

    def diagnosis(self, file: PurePath) -> str | None:
        """What a file that is no model is instead, to follow its name; None if that is unknown."""
        head = self.store.head(file)
        for lookalike in self.table.lookalikes:
            if lookalike.sniff(head):
                return lookalike.explanation
        kind = diagnose(head)
        return kind.value if kind else None

    def describe(self, file: PurePath) -> str:
        """What any file is, as the rest of a sentence that begins with its name."""
        if format := self.format_of(file):
            return f"is {format.description}."
        names = dict.fromkeys(format.name for format in self.table.formats)
        return self.diagnosis(file) or (
            "is of no known format, or is truncated or damaged near its start. "
            f"lightconv reads these formats: {', '.join(names)}."
        )

    def models_beside(self, path: PurePath) -> str:
        """A sentence that lists the models in the folder of `path`, or nothing."""
        try:
            prefixes = [found.prefix for found in self._directly_in(path.parent)]
        except (SourceError, ServerFailure):
            return ""  # Trouble with some other file is not what went wrong.
        return f" These are there:{listing(prefixes)}" if prefixes else ""

    def _confirmed(self, found: Found) -> Found:
        """The whole model. A file that was chosen by its name must also have the right content."""
        path = self.store.as_listed(found.path)
        format = self.format_of(path)
        if format is None and (diagnosis := self.diagnosis(path)):
            raise SourceError(f"{printable(path)} {diagnosis}")
        format = format or found.format  # Its reader can say better what is wrong with it.
        whole = format.find.whole(self, Found(format, path))
        return whole if whole.path == path else self._confirmed(whole)

    def _only_best(self, folder: PurePath, candidates: list[Found]) -> Found:
        paths = {found.path for found in candidates}
        distinct = [
            found
            for found in candidates
            if found.is_sharded or self.store.link_target(found.path) not in paths
        ]
        best = min(found.format.rank for found in distinct)
        rivals = [found for found in distinct if found.format.rank == best]
        if fault := next((found.fault for found in rivals if found.fault), None):
            raise fault
        if len(rivals) > 1:
            prefixes = [found.prefix for found in rivals]
            raise SourceError(
                f"{printable(folder)} holds several checkpoints. Pass one:{listing(prefixes)}"
            )
        return rivals[0]

    def _name_the_others(self, chosen: Found, candidates: list[Found]) -> None:
        others = [found.path.name for found in candidates if found.format is not chosen.format]
        if others:
            self.notices.append(
                f"Took {quote(chosen.prefix.name)} and not {examples(others)} beside it."
            )

    def _explained(self, path: PurePath) -> SourceError | None:
        errors = (finder.explain(self, path) for finder in self._finders)
        return next(filter(None, errors), None)

    def _not_found(self, path: PurePath) -> SourceError:
        names = [child.name for child in self.store.children(path.parent)]
        why = self.store.why_absent(path)
        hint = self.models_beside(path) or did_you_mean(path.name, names)
        advice = f" {why}{hint}" if why else hint or " Check the path."
        return SourceError(f"found no file, folder or checkpoint named {quote(path)}.{advice}")

    def _nothing_in(self, folder: PurePath) -> SourceError:
        entries = visible(self.store, folder)
        if len(entries) == 1:  # A wrapper.
            entries = visible(self.store, entries[0]) or entries
        files = list(filter(self.store.is_file, entries))
        for file in files:
            self._raise_if_damaged_zip(file)
        diagnoses = {file: self.diagnosis(file) for file in files}
        clues = [f"{path.name} {diagnosis}" for path, diagnosis in diagnoses.items() if diagnosis]
        advice = self.store.why_absent(folder) or "Pass the folder or file that holds the weights."
        return SourceError(f"found no checkpoint in {quote(folder)}. {advice}{listing(clues, 5)}")

    def _raise_if_damaged_zip(self, file: PurePath) -> None:
        """A zip is known by its members' names, so damage can hide that it is a model."""
        if not (is_zip(self.store.head(file)) and self.store.is_in_place(file)):
            return
        blob = self.store.blob(file)
        if blob.seeks_cheaply:
            open_archive(blob, file, self.scratch)

    def _directly_in(self, folder: PurePath) -> list[Found]:
        """The models in `folder`, each once, in the order of its listing."""
        files = self._files_in(folder)
        # Telling what a zip is may cost a download, or a pass over the archive around it.
        plain = [file for file in files if not is_zip(self.store.head(file))]
        models = self._models(folder, plain)
        outranks_any_zip = any(found.format.rank < Rank.KERAS for found in models)
        return models if outranks_any_zip or plain == files else self._models(folder, files)

    def _nearest(self, top: PurePath) -> list[Found]:
        """The shallowest models in or below `top`. Downloads wrap a model in a folder or two.

        A file that holds no weights, such as pickled labels, counts only if nothing else does.
        """
        weightless: list[Found] = []
        for level in self._levels(top):
            here = [found for folder in level for found in self._directly_in(folder)]
            if models := self._without_weightless(here):
                return models
            weightless = weightless or here
        return weightless

    def _levels(self, top: PurePath) -> Iterator[list[PurePath]]:
        """`top`, then its subfolders, then theirs, within the limits."""
        level = [top]
        yield level
        for _ in range(_DEEPEST_SUBFOLDER):
            below = (path for folder in level for path in visible(self.store, folder))
            level = list(filter(self.store.is_folder, below))
            if len(level) > _MOST_SUBFOLDERS:
                return
            yield level

    def _files_in(self, folder: PurePath) -> list[PurePath]:
        formats = self.table.formats
        self.store.look_for(folder, [name for format in formats for name in format.usual_names])
        files = filter(self.store.is_file, visible(self.store, folder))
        return [file for file in files if not self.is_raw_part(file)]

    def _models(self, folder: PurePath, files: list[PurePath]) -> list[Found]:
        sniffed = {file: self.format_of(file) for file in files}
        models: dict[PurePath, Found] = {}
        for format in sorted(self.table.formats, key=lambda format: format.rank):
            own = [Found(format, file) for file in files if sniffed[file] is format]
            for found in format.find.in_folder(self, folder, own):
                models.setdefault(found.path, found)
        return sorted(
            models.values(), key=lambda found: (found.path.parent != folder, found.path.name)
        )

    def _without_weightless(self, models: list[Found]) -> list[Found]:
        """The best rank's files that hold weights, and those of worse ranks, which are not read."""
        for rank in Rank:
            of_rank = [found for found in models if found.format.rank is rank]
            if best := list(filter(self._holds_weights, of_rank)):
                return best + [found for found in models if found.format.rank > rank]
        return []

    def _holds_weights(self, found: Found) -> bool:
        if found.fault or not found.format.may_hold_no_weights:
            return True
        if self.store.size(found.path) > _LARGEST_WITHOUT_WEIGHTS:
            return True
        if found.path not in self._verdicts:
            self._verdicts[found.path] = self._lists_numbers(found)
        return self._verdicts[found.path]

    def _lists_numbers(self, found: Found) -> bool:
        assert found.format.read
        try:
            catalog = found.format.read(Source(found, self.store, self.scratch))
        except DamagedError:
            return True  # It may have been the model, and no other file is a substitute for it.
        except SourceError:
            return False
        # A history of training holds lone numbers.
        arrays = (tensor for tensor in catalog.tensors.values() if tensor.shape)
        return bool(catalog.unread) or any(tensor.dtype.is_numeric for tensor in arrays)


def visible(store: Store, folder: PurePath) -> list[PurePath]:
    """What `folder` holds, without hidden files and the copies that macOS adds to a zip."""
    return [path for path in store.children(folder) if not path.name.startswith((".", "__MACOSX"))]
