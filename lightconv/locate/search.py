"""From a typed path to the one model that it means, through any archives on the way.

It never chooses silently among several.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from lightconv.core import limits
from lightconv.core.blob import Blob
from lightconv.core.limits import MiB
from lightconv.core.text import did_you_mean, examples, listing, printable, quote
from lightconv.errors import DamagedError, ServerFailure, SourceError
from lightconv.locate.format import Finder, Format, FormatTable, Found, Rank, Source
from lightconv.locate.sample import Sample
from lightconv.storage.opening import open_archive
from lightconv.storage.signatures import diagnose, has_tar_checksum, is_archive, is_zip
from lightconv.storage.store import Scratch, Store

_DEEPEST_SUBFOLDER = 4
_MOST_SUBFOLDERS = 200
_LARGEST_WITHOUT_WEIGHTS = 32 * MiB
"""A larger file is taken to hold weights, without reading it."""


def locate(
    typed: PurePath,
    store: Store,
    table: FormatTable,
    scratch: Scratch,
    *,
    side_files: Sequence[str] = (),
    entry_points: Sequence[str] = (),
    listing_only: bool = False,
) -> Source:
    """Find the model that `typed` means, and the files near it that match the `side_files` globs.

    If `typed` is a folder or archive with a file named in `entry_points`, the first is the model.
    What has to be unpacked goes to `scratch()`. With `listing_only`, the model's other files are
    unpacked only if they are read. Raises SourceError if there is no model, or several.
    """
    if isinstance(typed, Path) and _is_special_file(typed):
        raise SourceError(f"{printable(typed)} is a pipe or device. Save it to a file first.")
    archives: dict[PurePath, Blob] = {}
    notices: list[str] = []
    while True:
        search = Searcher(store, table, scratch)
        archive = _archive_on_the_way(search, typed)
        if archive is None:
            found = search.resolve(_entry_point(store, typed, entry_points))
            notices += search.notices
            if found.format.read is not None:
                break
            archive = typed = found.path
        limits.ARCHIVE_NESTING.check(len(archives) + 1, str(archive))
        archives[archive] = store.blob(archive)
        archives[archive].copy_to_scratch()
        store = open_archive(archives[archive], archive, scratch)

    source = Source(replace(found, described_by=(*found.described_by, typed)), store, scratch)
    source.archives = archives
    source.notices = notices
    source.listing_only = listing_only
    beside = find_side_files(store, found, side_files)
    parts = [] if listing_only else found.format.find.parts(found, source.neighbours)
    files = source.fetch([*(found.path.with_name(name) for name in parts), *beside.values()])
    source.side_files = {name: files[path] for name, path in beside.items()}
    return source


class Searcher:
    """One search in one store. All that it knows of formats is in the table that it is given."""

    def __init__(self, store: Store, table: FormatTable, scratch: Scratch) -> None:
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


def _is_special_file(path: Path) -> bool:
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _entry_point(store: Store, typed: PurePath, names: Sequence[str]) -> PurePath:
    """The first of these files in the folder `typed`, or in a wrapper in it; else `typed`."""
    if not names or not store.is_folder(typed):
        return typed
    entries = visible(store, typed)
    folders = [typed, *entries] if len(entries) == 1 else [typed]
    paths = (folder / name for folder in folders for name in names)
    return next(filter(store.is_file, paths), typed)


def _archive_on_the_way(search: Searcher, typed: PurePath) -> PurePath | None:
    """`typed` may be an archive, or go on inside one to choose among its models."""
    store = search.store
    file = next(filter(store.is_file, (typed, *typed.parents)), None)
    if file is None or search.is_raw_part(file) or not is_archive(store.head(file)):
        return None
    store.blob(file).copy_to_scratch()
    is_itself_a_model = file == typed and search.format_of(file) is not None
    return None if is_itself_a_model else file


def find_side_files(store: Store, found: Found, globs: Sequence[str]) -> dict[str, PurePath]:
    """The files that match `globs`, by name. One beside the weights wins over one further off."""
    if not globs:
        return {}
    folders = [found.path.parent]
    if folders[0].name == "variables":  # A SavedModel or TF Hub module.
        folders += [folders[0].parent / "assets", folders[0].parent]
    for folder in folders:  # A server may list no files, so they are asked for by name.
        store.look_for(folder, [glob.replace("*", "") for glob in globs])
    return {
        path.name: path
        for folder in reversed(folders)
        for path in store.children(folder)
        if any(fnmatchcase(path.name, glob) for glob in globs)
        and not path.name.startswith(".")
        and store.is_file(path)
    }
