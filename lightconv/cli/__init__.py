"""The command line: flags go in, and tables or JSON come out. The API does the work.

No failure leaves as a traceback.
"""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Sequence

from lightconv.cli import console, parsing
from lightconv.errors import LightconvError, UsageError, without_secrets
from lightconv.storage import interrupts

DONE, FAILED, WRONG_USAGE, INTERRUPTED = 0, 1, 2, 130


def main() -> int:
    """Set the process up, run the command in `sys.argv`, and return its exit status."""
    # NumPy's BLAS is of no use here, and its threads reserve a lot of address space.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # A large model is a million small objects without cycles, not worth searching again and again.
    gc.set_threshold(200_000)
    console.set_up_streams()
    interrupts.raise_on_signals()
    status = run(sys.argv[1:])
    interrupts.ignore_signals()
    gc.freeze()  # Or Python would search every object several more times on its way out.
    return status


def run(words: Sequence[str]) -> int:
    """Run the command that `words` spell, and return its exit status."""
    as_json = "--json" in words
    try:
        return _carry_out(parsing.parse(words))
    except LightconvError as error:
        console.fail(error.kind, str(error), as_json, details=console.details_of(error))
        return WRONG_USAGE if isinstance(error, UsageError) else FAILED
    except KeyboardInterrupt:
        console.fail("interrupted", "interrupted; temporary files were removed.", as_json)
        return INTERRUPTED
    except Exception as error:
        message = f"internal error, please report it: {error!r}. No partial output was kept."
        console.fail("internal", without_secrets(message), as_json)
        return FAILED


def _carry_out(request: parsing.Request) -> int:
    from lightconv.core.spelling import for_command_line  # It would cost --help 3 ms.

    with for_command_line():  # Lines are made while they are shown.
        with console.progress_bar(wanted=not request.quiet) as progress:
            result = request.command.run(request.arguments, progress)
        if request.as_json:
            console.show_json(result.data)
        else:
            console.show(result.details)
            console.show(() if request.quiet else result.summary)
    if not request.quiet:
        console.notify(result.notices)
    return FAILED if result.has_failed else DONE
