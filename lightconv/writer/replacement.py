"""Replacing several files of a folder, so that the old model or the new one always survives.

No system call swaps several files at once. So the old files are moved aside into the workspace,
the new ones are moved in, and nothing is deleted until all have arrived. The files through which
a folder loads leave first and arrive last, so it never loads as a mix of two models.

A journal lists the moves beforehand. With it, the next run undoes the work of one that was killed.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

from lightconv.core.text import printable, quote
from lightconv.errors import OutputError
from lightconv.storage import system
from lightconv.writer.header import ENTRY_POINTS

_JOURNAL = "journal.json"
_ASIDE = "replaced"

Stamps = dict[str, str]
"""For each file's name, the size and time by which it is recognised after a move."""


def replace_files(staged: Path, old_names: Iterable[str], new_names: Iterable[str]) -> None:
    """Take `old_names` out of a model folder, and move `new_names` in from `staged`.

    `staged` lies in a workspace, which lies in the model folder. A failure is undone and then
    raised. If it cannot be undone, an OutputError says where the old files are.
    """
    workspace = staged.parent
    replacement = _Replacement(
        staged=staged, old=_stamps(workspace.parent, old_names), new=_stamps(staged, new_names)
    )
    replacement.write_journal()
    try:
        replacement.perform()
    except BaseException as failure:
        try:
            replacement.undo()
        except OSError as error:
            raise OutputError(
                f"cannot put the new model in place, nor the old one back: "
                f"{printable(error.strerror or error)}. Nothing was deleted: the old files that "
                f"were moved are in {quote(replacement.aside)}. The next conversion to this "
                "folder puts them back."
            ) from failure
        raise
    with suppress(OSError):  # A journal that stays is seen to be complete by the next run.
        replacement.journal.unlink()


def is_unfinished(workspace: Path) -> bool:
    """Whether `workspace` may hold part of the only copy of a model."""
    return os.path.exists(workspace / _JOURNAL) and os.path.exists(workspace / _ASIDE)


def recover(workspace: Path) -> None:
    """Undo what a dead run left unfinished in `workspace`. If that is not safe, it stays so."""
    if not is_unfinished(workspace):
        return
    with suppress(OSError, ValueError, LookupError, TypeError):
        replacement = _Replacement.read_journal(workspace)
        if replacement.is_complete():
            replacement.journal.unlink()
        elif not replacement.is_disturbed():
            replacement.undo()


def stays_inside(name: str) -> bool:
    """Whether `folder / name` is below `folder`."""
    path = PurePath(name)
    return bool(path.parts) and not path.anchor and ".." not in path.parts


@dataclass(frozen=True)
class _Replacement:
    staged: Path
    old: Stamps
    new: Stamps

    @property
    def folder(self) -> Path:
        return self.staged.parent.parent

    @property
    def aside(self) -> Path:
        return self.staged.with_name(_ASIDE)

    @property
    def journal(self) -> Path:
        return self.staged.with_name(_JOURNAL)

    def write_journal(self) -> None:
        with self.journal.open("x", encoding="ascii") as file:
            json.dump({"staged": self.staged.name, "old": self.old, "new": self.new}, file)
            file.flush()
            system.sync(file.fileno())
        self.aside.mkdir()  # Its presence says that the journal is whole.
        system.sync_folder(self.journal.parent)

    @staticmethod
    def read_journal(workspace: Path) -> _Replacement:
        record = json.loads((workspace / _JOURNAL).read_bytes())
        staged, old, new = record["staged"], dict(record["old"]), dict(record["new"])
        if not all(stays_inside(name) for name in (staged, *old, *new)):
            raise ValueError("the journal names a file outside its folder")
        return _Replacement(staged=workspace / staged, old=old, new=new)

    def perform(self) -> None:
        self._take_out(self.old, to=self.aside)
        self._put_in(self.new, origin=self.staged)

    def undo(self) -> None:
        """Put the old model back. This may itself be cut short and repeated."""
        arrived = [name for name in self.new if not _is_there(self.staged / name)]
        self._take_out(arrived, to=self.staged)
        for name in self.new:
            self._remove_empty_parents(name)  # A move that failed has still made its subfolder.
        moved = [name for name in self.old if _is_there(self.aside / name)]
        self._put_in(moved, origin=self.aside)
        self.journal.unlink()

    def is_complete(self) -> bool:
        return not any(_is_there(self.staged / name) for name in self.new)

    def is_disturbed(self) -> bool:
        """Whether someone has since put files of their own where ours would go."""
        present = _stamps(self.folder, [*ENTRY_POINTS, *self.old, *self.new])
        return any(
            stamp not in (self.old.get(name), self.new.get(name)) for name, stamp in present.items()
        )

    def _take_out(self, names: Iterable[str], *, to: Path) -> None:
        for name in sorted(names, key=lambda name: name not in ENTRY_POINTS):
            if _is_there(self.folder / name):
                _move(self.folder / name, to / name)
                self._remove_empty_parents(name)
            if name in ENTRY_POINTS:
                system.sync_folder(self.folder)

    def _put_in(self, names: Iterable[str], *, origin: Path) -> None:
        for name in sorted(names, key=lambda name: name in ENTRY_POINTS):
            if name in ENTRY_POINTS:
                system.sync_folder(self.folder)
            _move(origin / name, self.folder / name)
        system.sync_folder(self.folder)

    def _remove_empty_parents(self, name: str) -> None:
        with suppress(OSError):
            for parent in PurePath(name).parents[:-1]:
                (self.folder / parent).rmdir()


def _move(origin: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    system.rename(origin, target)


def _is_there(path: Path) -> bool:
    """Unlike `os.path.lexists`, this does not take a failing disk for an absent file."""
    try:
        path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def _stamps(folder: Path, names: Iterable[str]) -> Stamps:
    """The stamps of those `names` that exist."""
    stamps = {}
    for name in names:
        if _is_there(folder / name):
            status = (folder / name).lstat()
            stamps[name] = f"{status.st_size} {status.st_mtime_ns}"
    return stamps
