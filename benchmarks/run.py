"""Measure lightconv beside `cp` and the usual TensorFlow script. See docs/performance.md."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import report
from measure import contents, measure, set_cached
from workloads import WORKLOADS

HERE = Path(__file__).resolve().parent
LIGHTCONV = Path(sys.executable).with_name("lightconv")
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"


def write_input(kind, mib, work):
    """Only one input is kept at a time; the largest workload needs 17 GiB of disk as it is."""
    source = work / "input" / f"{kind}-{mib:.0f}"
    if not files_of(source):
        shutil.rmtree(source.parent, ignore_errors=True)
        source.parent.mkdir(parents=True)
        subprocess.run(
            [sys.executable, HERE / "inputs.py", kind, str(mib), source],
            check=True,
            capture_output=True,
        )
    return source


def files_of(source):
    return [path for path in source.parent.glob("*") if source.name in (path.name, path.stem)]


def contenders(name, workload, source, folder):
    output = folder / "out.safetensors"
    flags = {"copy": ["--recipe", "raw"], "transpose": ["--recipe", HERE / "transpose.toml"]}.get(
        workload.action, ["--recipe", "raw", "--dtype", workload.action]
    )
    usual = [sys.executable, HERE / "usual.py", workload.kind, source, output, workload.action]
    if name == "kmax":
        flags, plan = [], folder.with_name("plan.json")
        folder.mkdir(exist_ok=True)
        plan.write_bytes(
            subprocess.check_output(
                [LIGHTCONV, source, output, "--dry-run", "--json", "--quiet", "--force"]
            )
        )
        usual.append(plan)
    ours = [LIGHTCONV, source, output, *flags]
    repeated = {
        "cp": [
            "sh",
            "-c",
            'cp --reflink=never "$@" "$0" && sync "$0"/*',
            folder,
            *files_of(source),
        ],
        "lightconv": ours,
    }
    if workload.has_usual and not workload.cold:
        repeated["usual"] = usual
    once = {}
    if workload.title and not workload.cold and not name.startswith("small"):
        once["low-memory"] = [*ours, "--max-memory", "4MiB"]
    if name == "matrix":
        once["ulimit"] = ["sh", "-c", 'ulimit -v 524288 && exec "$@"', "-", *ours]
    return repeated, once


def run_workload(name, workload, source, options):
    folder = options.work / "output"
    repeated, once = contenders(name, workload, source, folder)
    if options.quick:
        repeated.pop("usual", None)
        once = {}
    runs, outputs = {}, {}
    for contender, command in [*list(repeated.items()) * options.repeats, *once.items()]:
        is_slow = contender == "usual" and workload.mib >= 1024
        if is_slow and len(runs.get(contender, [])) == options.script_repeats:
            continue
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        os.sync()
        set_cached(files_of(source), not workload.cold)
        result = measure(command)
        print(
            f"{name:12} {contender:10} {result.seconds:6.2f} s {result.peak_mib:6.0f} MiB",
            file=sys.stderr,
        )
        runs.setdefault(contender, []).append(result._asdict())
        if contender != "cp" and contender not in outputs and not options.quick:
            outputs[contender] = contents(folder / "out.safetensors")
            if contender == "lightconv" and not workload.has_usual:
                check_transposed(source, folder / "out.safetensors", outputs[contender])
    shutil.rmtree(folder)
    if any(found != outputs["lightconv"] for found in outputs.values()):
        sys.exit(f"{name}: the outputs of {', '.join(outputs)} differ")
    return runs


def check_transposed(source, output, found):
    """For a matrix too large for the usual script. Its shard holds nothing but the elements."""
    ((_, shape, _),) = found.values()
    stored = np.memmap(f"{source}.data-00000-of-00001", "<u4", "r", shape=tuple(shape[::-1]))
    written = np.memmap(output, "<u4", "r", output.stat().st_size - stored.nbytes, tuple(shape))
    for row in range(0, shape[0], 512):
        band = np.array(written[row : row + 512])
        for at in range(0, shape[1], 512):
            if not np.array_equal(
                band[:, at : at + 512], stored[at : at + 512, row : row + 512].copy().T
            ):
                sys.exit("the transposed matrix is wrong")


def run_start_up(work):
    index = f"{write_input('bert', 0, work)}.index"
    commands = {
        "numpy": [sys.executable, "-c", "import numpy"],
        "inspect": [LIGHTCONV, "inspect", index],
        "help": [LIGHTCONV, "--help"],
    }
    runs = {name: [] for name in commands}
    for name, command in list(commands.items()) * 21:
        runs[name].append(measure(command)._asdict())
    return runs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=["*"], help=f"globs of: start {' '.join(WORKLOADS)}"
    )
    parser.add_argument(
        "--work",
        type=Path,
        default=HERE.parent / "build" / "benchmarks",
        help="a folder on the disk to measure",
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--script-repeats", type=int, help="fewer for the usual script, from 1 GiB up"
    )
    parser.add_argument(
        "--kmax", type=Path, help="the prefix of a kMaX-DeepLab ResNet-50 checkpoint"
    )
    parser.add_argument("--quick", action="store_true", help="only cp and lightconv, for tuning")
    parser.add_argument("--chart", type=Path, default=HERE.parent / "docs" / "benchmark.png")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)

    results = {}
    for name in ["start", *WORKLOADS]:
        if not any(fnmatchcase(name, glob) for glob in options.names):
            continue
        if name == "start":
            results[name] = run_start_up(options.work)
        elif name == "kmax" and not options.kmax:
            print("kmax is left out: it needs --kmax", file=sys.stderr)
        else:
            workload = WORKLOADS[name]
            source = (
                options.kmax
                if name == "kmax"
                else write_input(workload.kind, workload.mib, options.work)
            )
            results[name] = run_workload(name, workload, source, options)
        (options.work / "results.json").write_text(json.dumps(results))
    print("\n".join(report.tables(results)))
    if "chart-256" in results and not options.quick:
        report.chart(results, options.chart)


if __name__ == "__main__":
    main()
