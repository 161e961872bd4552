"""The command line. It calls only the public API, and no failure leaves it as a traceback."""

from __future__ import annotations

import gc
import io
import os
import sys
from collections.abc import Sequence

from lightconv.cli import arguments, console
from lightconv.errors import LightconvError, MismatchError, UsageError
from lightconv.storage import interrupts

DONE, FAILED, WRONG_USAGE, INTERRUPTED = 0, 1, 2, 130


def main() -> int:
    # NumPy's BLAS is of no use here, and its threads reserve a lot of address space.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # A large model is a million small objects without cycles, not worth searching again and again.
    gc.set_threshold(200_000)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    interrupts.raise_on_signals()
    status = run(sys.argv[1:])
    interrupts.ignore_signals()
    return status


def run(words: Sequence[str]) -> int:
    as_json = "--json" in words
    try:
        parsed = arguments.parse(words)
        from lightconv.cli import commands  # Not needed for --help.

        commands.run(parsed)
    except LightconvError as error:
        differences = error.differences if isinstance(error, MismatchError) else ()
        console.fail(error.kind, str(error), as_json, differences)
        return WRONG_USAGE if isinstance(error, UsageError) else FAILED
    except KeyboardInterrupt:
        console.fail("interrupted", "interrupted; temporary files were removed.", as_json)
        return INTERRUPTED
    except Exception as error:
        message = f"internal error, please report it: {error!r}. No partial output was kept."
        console.fail("internal", message, as_json)
        return FAILED
    return DONE
