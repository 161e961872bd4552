"""Deciding whether OUTPUT may be written, writing under a temporary name, and installing."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from difflib import SequenceMatcher
from pathlib import Path, PurePath

from safetensors import SafetensorError, safe_open

from lightconv.core.spelling import flag
from lightconv.core.text import printable, quote
from lightconv.errors import OutputError
from lightconv.storage import interrupts, system
from lightconv.storage.disk import DiskFile, require_space, unwritable
from lightconv.writer.header import ENTRY_POINTS, SHARD_NAME, Shard
from lightconv.writer.replacement import replace_files, stays_inside
from lightconv.writer.workspace import OWN_NAME, Workspace, clear_abandoned

_SUFFIX = ".safetensors"
_OTHER_WEIGHT_SUFFIXES = (
    "bin ckpt gguf h5 hdf5 keras msgpack npy npz onnx pb pickle pkl pt pth sft st tflite"
)
_TYPO_SIMILARITY = 0.75
_FILE_MANAGERS_FILES = (".DS_Store", "Thumbs.db", "desktop.ini")
_APPLE_DOUBLE = "._"
"""On exFAT and network drives, macOS keeps the attributes of NAME in a file `._NAME`."""

_LONGEST_HEADER_TO_TRY = 2 << 20
"""About 20,000 tensors. The library takes ten times a header's size in memory to parse it."""


class Destination:
    """One `.safetensors` file, or a folder in the Hugging Face layout.

    With `dry_run`, an existing output is no obstacle, and nothing is created in it or beside it.
    """

    def __init__(self, path: Path, force: bool, *, dry_run: bool = False) -> None:
        self.path = path
        """As the user typed it, for messages and reports."""
        self.location = path.absolute()
        """For reading and writing, since the working directory may change."""
        self.is_folder = not path.name.endswith(_SUFFIX)
        self._may_replace = force or dry_run
        self._is_dry_run = dry_run

        if self.is_folder:
            _refuse_file_name(path)
        if not os.path.isdir(path.parent):
            raise OutputError(f"the folder {quote(path.parent)} does not exist. Create it first.")

        # An existing folder may be a mount point, or the only place that the user can write.
        self._is_existing_folder = self.is_folder and os.path.isdir(path)
        self._home = self.location if self._is_existing_folder else self.location.parent
        self.workspace = Workspace() if dry_run else Workspace(self._home, path)
        if self._is_existing_folder and not dry_run:
            # A killed run may have moved the model aside, and all that follows must see it.
            clear_abandoned(self.location)

    @property
    def holds_model(self) -> bool:
        """Whether this is a folder that already loads as a model."""
        entry_points = (self.location / name for name in ENTRY_POINTS)
        return self._is_existing_folder and any(os.path.isfile(path) for path in entry_points)

    def lock(self, originals: Iterable[Path]) -> None:
        """Keep other runs out of an existing folder, so that what is read of it stays true.

        Raises OutputError if another run is writing it, or as `check` does.
        """
        if self._is_existing_folder and not self._is_dry_run:
            self.check((), originals)  # A folder that may not be written is not touched.
            self.workspace.folder()

    def check(self, written: Collection[str], originals: Iterable[Path]) -> None:
        """Raise OutputError unless the weights and the side files `written` may be put here.

        The `originals` are the source's files, which are never replaced.
        """
        for name in written:
            if not stays_inside(name):
                raise OutputError(f"{quote(name)} would lie outside {quote(self.path)}.")

        protected = {_identity(path) for path in originals if os.path.exists(path)}
        if self._is_existing_folder:
            for name in self._replaced_names(written):
                self._check_subfolders(name)
                _check_replaceable(self.location / name, self.path / name, protected)
            is_taken = not all(_is_clutter(name) for name in os.listdir(self.location))
        elif self.is_folder:
            self._check_new_folder()
            is_taken = False
        else:
            _check_replaceable(self.location, self.path, protected)
            is_taken = os.path.lexists(self.location)

        if is_taken and not self._may_replace:
            raise OutputError(
                f"{quote(self.path)} already exists. Pass {flag('force', True)} to replace it."
            )

    def require_space(self, needed: int) -> None:
        """Raise OutputError unless the output's disk has `needed` bytes free."""
        shown = self.path if self._is_existing_folder else self.path.parent
        require_space(self._home, needed, f"writing {quote(self.path)}", place=shown)

    def install(self, staged: Path, ours: Collection[str]) -> None:
        """Move the files in `staged`, a folder of the workspace, into place: all of them or none.

        `ours` names the side files, and also those of an earlier run, which go with its weights.
        """
        try:
            self.check(ours, ())  # Something may have appeared while the data was moving.
            with interrupts.held(completes_run=True):
                if self._is_existing_folder:
                    new_names = _staged_names(staged, ours)
                    replace_files(staged, self._replaced_names({*ours, *new_names}), new_names)
                elif self.is_folder:
                    self._install_new_folder(staged)
                else:
                    self._install_file(staged / self.path.name)
        except OSError as error:
            raise unwritable(self.path, error) from error

    def _install_new_folder(self, staged: Path) -> None:
        for folder, _, _ in os.walk(staged):
            system.sync_folder(Path(folder))
        try:
            system.rename(staged, self.location)
        except OSError:
            self._check_new_folder()  # A folder that appeared just now is the better explanation.
            raise
        system.sync_folder(self._home)

    def _install_file(self, staged_file: Path) -> None:
        with suppress(OSError):
            shutil.copymode(self.location, staged_file)
        system.replace_file(staged_file, self.location)
        system.sync_folder(self._home)

    def _replaced_names(self, written: Collection[str]) -> list[str]:
        """The names in an existing folder that installing clears, whether or not they are taken."""
        shards = [name for name in os.listdir(self.location) if SHARD_NAME.fullmatch(name)]
        return sorted({*ENTRY_POINTS, *shards, *written})

    def _check_subfolders(self, name: str) -> None:
        for subfolder in PurePath(name).parents[:-1]:
            location = self.location / subfolder
            if os.path.lexists(location) and not os.path.isdir(location):
                raise OutputError(
                    f"{quote(self.path / subfolder)} exists and is not a folder, so {quote(name)} "
                    "cannot be written. Choose another output."
                )

    def _check_new_folder(self) -> None:
        if os.path.isdir(self.location):
            raise OutputError(
                f"{quote(self.path)} already exists: another run or program created it while this "
                "one was working. Choose another output, or convert again with "
                f"{flag('force', True)}."
            )
        if os.path.lexists(self.location):
            raise OutputError(
                f"{quote(self.path)} exists and is not a folder. For a single file, the name must "
                f"end in {_SUFFIX}."
            )


def _check_replaceable(location: Path, label: Path, protected: Collection[Hashable]) -> None:
    if not os.path.exists(location):
        return
    if _identity(location) in protected:
        raise OutputError(
            f"{quote(label)} is a file of the source, which is never replaced, even with "
            f"{flag('force', True)}. Choose another output."
        )
    if not os.path.isfile(location):
        raise OutputError(f"{quote(label)} exists and is not a file. Choose another output.")


def _identity(path: Path) -> Hashable:
    """A value that is equal for two paths to one file."""
    status = path.stat()
    if status.st_ino:
        return status.st_dev, status.st_ino
    # WebDAV and sshfs drives number every file 0, and may ignore case.
    return os.path.realpath(path).casefold(), status.st_size, status.st_mtime_ns


def _is_clutter(name: str) -> bool:
    """Whether a folder that holds only such names still counts as empty."""
    is_the_systems = name in _FILE_MANAGERS_FILES or name.startswith(_APPLE_DOUBLE)
    return is_the_systems or bool(OWN_NAME.fullmatch(name))


def _staged_names(staged: Path, side_files: Collection[str]) -> list[str]:
    """The files that were written to `staged`, without any that the system added."""
    names = []
    for path in staged.rglob("*"):
        name = path.relative_to(staged).as_posix()
        if path.is_file() and (name in side_files or not _is_clutter(path.name)):
            names.append(name)
    return sorted(names)


def _refuse_file_name(path: Path) -> None:
    """Raise OutputError if `path` is a mistyped file name, which must not become a folder."""
    stem, dot, suffix = path.name.strip().rstrip(".").rpartition(".")
    if not dot:
        return
    similarity = SequenceMatcher(None, suffix.lower(), _SUFFIX.removeprefix(".")).ratio()
    if similarity >= _TYPO_SIMILARITY or suffix.lower() in _OTHER_WEIGHT_SUFFIXES.split():
        raise OutputError(
            f"{quote(path)} looks like a file's name, but only {_SUFFIX} files and model folders "
            f"are written. Did you mean {quote(path.parent / (stem + _SUFFIX))}?"
        )


@contextmanager
def staged_shard(path: Path, shard: Shard, label: Path) -> Iterator[DiskFile]:
    """A file with its header in place, for the caller to fill with the tensors."""
    with DiskFile(path, shard.nbytes, label) as file:
        file.write([0], memoryview(shard.header))
        yield file
        file.sync()
    if len(shard.header) <= _LONGEST_HEADER_TO_TRY:
        _open_as_users_will(path, label)


def stage_side_file(path: Path, content: bytes, label: Path) -> None:
    """Write a whole file, and any subfolders that its name has, as `1_Pooling/config.json` does."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise unwritable(label, error) from error
    with DiskFile(path, len(content), label) as file:
        file.write([0], memoryview(content))
        file.sync()


def _open_as_users_will(path: Path, label: Path) -> None:
    try:
        with safe_open(path, "numpy"):
            pass
    except (MemoryError, OSError):
        pass  # The library maps the whole file, for which the address space may be too short.
    except SafetensorError as error:
        raise OutputError(
            f"the safetensors library rejects what was written for {printable(label)}: "
            f"{printable(error)}. Nothing was kept. Please report this."
        ) from error
