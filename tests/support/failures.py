"""Making system calls fail, and seeing what that left on the disk."""

import itertools
import os


def os_error(code):
    return OSError(code, os.strerror(code))


def failing_at(monkeypatch, owner, name, call, error, *, keeps_failing=False):
    """Make that call of a function fail. Returns a list that says whether it was reached."""
    real, calls, reached = getattr(owner, name), itertools.count(), []

    def function(*arguments, **settings):
        if next(calls) == call or (keeps_failing and reached):
            reached.append(True)
            raise error
        return real(*arguments, **settings)

    monkeypatch.setattr(owner, name, function)
    return reached


def contents(folder):
    """Everything below `folder`: the bytes of each file, and None for each subfolder."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }
