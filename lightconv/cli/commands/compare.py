"""`lightconv compare`. It is the only command that runs code, and that is the user's own."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from typing import Any

import lightconv
from lightconv.cli.command import Arguments, Command, Flags, Result
from lightconv.cli.console import Progress
from lightconv.core.text import did_you_mean, printable, quote
from lightconv.errors import LightconvError, UsageError


def _declare(flags: Flags) -> None:
    flags.path("source", "a model's file, folder, archive or URL")
    flags.path("module", "FILE.py:NAME, a module with its weights or a function that returns one")
    flags.add(
        "--inputs",
        help="an .npy or .npz file of inputs, or the layers whose outputs the module takes",
        metavar="FILE|A,B",
        is_path=True,
    )
    flags.add("--outputs", help="the layers whose outputs the module returns", metavar="C,D")
    flags.add("--signature", help="compare with this signature of the model", metavar="KEY")
    flags.ema()
    flags.add("--atol", help="the absolute tolerance (default: 0)", metavar="X", type=float)
    flags.add(
        "--rtol",
        help="the tolerance as a share of a layer's largest value (default: 2e-5)",
        metavar="X",
        type=float,
    )


def _run(arguments: Arguments, progress: Progress) -> Result:
    with redirect_stdout(sys.stderr):  # What the user's code prints is no result.
        result = lightconv.compare(**{**arguments, "module": _imported(arguments["module"])})
    lines = str(result).split("\n")
    return Result(
        data=result,
        details=() if result.agrees else lines,
        summary=lines if result.agrees else (),
        has_failed=not result.agrees,
    )


def _imported(reference: str) -> Any:
    """The module that `FILE.py:NAME` stands for. The file can import those beside it."""
    import runpy  # These would slow --help.
    from pathlib import Path

    from lightconv.api.arguments import pytorch

    file, _, name = reference.rpartition(":")
    if not (file and name.isidentifier()):
        raise UsageError(
            f"MODULE must be FILE.py:NAME, as in model.py:load, not {quote(reference)}."
        )
    if not Path(file).is_file():
        raise UsageError(f"{quote(file)} is no file.")
    torch = pytorch("`lightconv compare`")
    sys.path.insert(0, str(Path(file).resolve().parent))
    try:
        names = runpy.run_path(file, run_name=Path(file).stem)
        found = names.get(name)
        module = found() if callable(found) and not isinstance(found, torch.nn.Module) else found
    except (Exception, SystemExit) as error:
        raise LightconvError(
            f"{quote(reference)} raised {printable(repr(error))}. Run it in Python to see where."
        ) from None
    if name not in names:
        raise UsageError(f"{quote(file)} has no {quote(name)}.{did_you_mean(name, names)}")
    return module


COMMAND = Command(
    name="compare",
    summary="find the first layer at which a PyTorch module differs; the exit status is then 1",
    examples=[
        ("compare model.h5 twin.py:load", "load() returns the module, with its weights"),
        ("compare model.tflite twin.py:model --inputs images.npy", "on inputs of your own"),
    ],
    declare=_declare,
    run=_run,
)
