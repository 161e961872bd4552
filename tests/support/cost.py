"""A measure of work that, unlike time, is the same on every machine."""

import sys


def calls_made_by(function):
    """How often this thread enters and leaves a function while it runs this one."""
    made = 0

    def note(frame, event, argument):
        nonlocal made
        made += 1

    sys.setprofile(note)
    try:
        function()
    finally:
        sys.setprofile(None)
    return made
