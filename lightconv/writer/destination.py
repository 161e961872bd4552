"""Deciding whether OUTPUT may be written, and putting finished files in its place."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from lightconv import system
from lightconv.disk import unwritable
from lightconv.errors import OutputError
from lightconv.text import quote
from lightconv.writer.header import INDEX_NAME, SHARD_NAME, SINGLE_NAME
from lightconv.writer.workspace import OWN_NAME, Workspace

_SUFFIX = ".safetensors"
_OTHER_WEIGHTS = (
    "bin ckpt gguf h5 hdf5 keras msgpack npy npz onnx pb pickle pkl pt pth sft st tflite"
)
_ENTRY_POINTS = (INDEX_NAME, SINGLE_NAME)
"""A folder loads only through one of these."""


class Destination:
    """One `.safetensors` file, or a folder in the Hugging Face layout."""

    def __init__(self, path: Path, force: bool) -> None:
        self.path, self._force = path, force
        self.is_folder = not path.name.endswith(_SUFFIX)
        if self.is_folder:
            _refuse_file_names(path)
        if not os.path.isdir(path.parent):
            raise OutputError(f"the folder {quote(path.parent)} does not exist. Create it first.")
        # An existing folder may be a mount point, or the only place that the user can write.
        self._in_place = self.is_folder and os.path.isdir(path)
        self.workspace = Workspace(path if self._in_place else path.parent, path)

    @property
    def holds_model(self) -> bool:
        return self._in_place and any(os.path.isfile(self.path / name) for name in _ENTRY_POINTS)

    def check(self, written: Collection[str], originals: Iterable[Path]) -> None:
        """Refuse unless the files `written` may be put here, leaving the `originals` alone."""
        path, identities = self.path, set(map(_identity, originals)) - {None}
        for old in self._replaced(written):
            if _identity(old) in identities:
                raise OutputError(
                    f"{quote(old)} is a file of the source, which is never replaced, even with "
                    "--force. Choose another output."
                )
            if os.path.exists(old) and not os.path.isfile(old):
                raise OutputError(f"{quote(old)} exists and is not a file. Choose another output.")
        if self._in_place:
            taken = not all(map(OWN_NAME.fullmatch, os.listdir(path)))
        else:
            taken = os.path.lexists(path)
            if taken and self.is_folder:
                raise OutputError(
                    f"{quote(path)} exists and is not a folder. For a single file, the name must "
                    f"end in {_SUFFIX}."
                )
        if taken and not self._force:
            raise OutputError(f"{quote(path)} already exists. Pass --force to replace it.")

    def _replaced(self, written: Collection[str]) -> list[Path]:
        """What installing will remove or overwrite, with a folder's entry points first."""
        if not self._in_place:
            return [self.path]
        names = sorted(os.listdir(self.path))
        stale = [name for name in names if name in written or SHARD_NAME.fullmatch(name)]
        return [self.path / name for name in dict.fromkeys([*_ENTRY_POINTS, *stale])]

    def install(self, staged: Path, ours: Collection[str]) -> None:
        """Move the files in `staged` into place. `ours` also names an earlier run's side files."""
        try:
            self.check(ours, ())  # Something may have appeared while the data was moving.
            if self._in_place:
                self._install_in_place(staged, ours)
                return
            if self.is_folder:
                system.sync_folder(staged)
            else:
                (staged,) = staged.iterdir()
                with suppress(OSError):
                    shutil.copymode(self.path, staged)
            os.replace(staged, self.path)
            system.sync_folder(self.path.parent)
        except OSError as error:
            raise unwritable(self.path, error) from error

    def _install_in_place(self, staged: Path, ours: Collection[str]) -> None:
        """Between the first removal and the last rename the folder does not load at all."""
        for old in self._replaced(ours):
            old.unlink(missing_ok=True)
        system.sync_folder(self.path)
        for name in sorted(os.listdir(staged), key=_ENTRY_POINTS.__contains__):
            if name in _ENTRY_POINTS:
                system.sync_folder(self.path)
            os.replace(staged / name, self.path / name)
        system.sync_folder(self.path)


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _refuse_file_names(path: Path) -> None:
    """A mistyped file name must not quietly become a folder."""
    from difflib import SequenceMatcher

    stem, dot, suffix = path.name.strip().rstrip(".").rpartition(".")
    suffix = suffix.lower()
    is_near_miss = SequenceMatcher(None, suffix, _SUFFIX[1:]).ratio() >= 0.75
    if dot and (is_near_miss or suffix in _OTHER_WEIGHTS.split()):
        raise OutputError(
            f"{quote(path)} looks like a file's name, but only {_SUFFIX} files and model folders "
            f"are written. Did you mean {quote(path.parent / (stem + _SUFFIX))}?"
        )
