"""`lightconv port`."""

from __future__ import annotations

import time

import lightconv
from lightconv.cli.command import Arguments, Command, Flags, Result
from lightconv.cli.commands.convert import dropped_rows
from lightconv.cli.console import Progress, table
from lightconv.core.text import byte_size, count


def _declare(flags: Flags) -> None:
    flags.path("source", "a model's file, folder, archive or URL")
    flags.path("folder", "where to write model.py and model.safetensors")
    flags.add("--inputs", help="take the outputs of these layers as inputs", metavar="A,B")
    flags.add("--outputs", help="return the outputs of these layers", metavar="C,D")
    flags.add("--signature", help="port this signature of the model", metavar="KEY")
    flags.switch("--channels-first", "take and return feature maps with their channels first")
    flags.add("--unknown", help="for layers with no twin (default: error)", metavar="error|stub")
    flags.ema()
    flags.dtype()
    flags.resources()
    flags.switch("--force", "replace an existing FOLDER's model, and any edits to it")


def _run(arguments: Arguments, progress: Progress) -> Result:
    started = time.perf_counter()
    report = lightconv.port(**arguments, progress=progress)
    seconds = time.perf_counter() - started
    weights, module = report.files
    contents = f"{count(len(report.tensors), 'tensor')}, {byte_size(report.nbytes)}"
    summary = [
        ("source", f"{report.source} ({report.format})"),
        ("wrote", module),
        ("", f"{weights}: {contents}, in {seconds:.1f} s"),
        *dropped_rows(report),
    ]
    return Result(data=report, summary=table(summary), notices=report.notices)


COMMAND = Command(
    name="port",
    summary="write the network as a PyTorch module, with its weights",
    examples=[
        ("port model.h5 mymodel/", "then `from mymodel.model import load`"),
        ("port model.tflite mymodel/ --channels-first", "it takes images as PyTorch has them"),
        ("port model.keras features/ --outputs avg_pool", "the network up to this layer"),
    ],
    declare=_declare,
    run=_run,
)
