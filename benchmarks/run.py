"""Measure lightconv beside a copy and beside the usual script. See docs/performance.md."""

import argparse
import json
import os
import random
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path

import numpy as np
import report
from inputs import source_in
from measure import contents, measure, set_cached
from workloads import MAIN, WORKLOADS

HERE = Path(__file__).resolve().parent
FLAGS = {
    "copy": ["--recipe", "raw"],
    "transpose": ["--recipe", HERE / "transpose.toml"],
    "join": ["--recipe", HERE / "joined.toml"],
    "dequantize": ["--recipe", "raw", "--dequantize"],
    "family": [],
}
COPY_AND_SYNC = 'cp --reflink=never "$@" "$0" && sync "$0"/*'
TOGETHER = 5
"""Workloads that share the runs of a baseline. Their sources must all fit in the page cache."""
PEER_RUNS = 3


class Bench:
    """Runs workloads. Their sources are kept in the working folder for the next time."""

    def __init__(self, options):
        self.options = options
        self.folder = (options.output or options.work) / "lightconv-output"
        self.output = self.folder / "out.safetensors"

    def source(self, workload):
        """The file or prefix of a workload, which is written if it is not there yet."""
        if workload.kind == "kmax":
            return self.options.kmax
        folder = self.options.work / "inputs" / f"{workload.kind}-{workload.mib:.0f}"
        if not folder.exists():
            unfinished = emptied(folder.with_name("unfinished"))
            script = [sys.executable, HERE / "inputs.py", workload.kind, str(workload.mib)]
            subprocess.run([*script, unfinished], check=True)
            unfinished.rename(folder)
        return source_in(folder, workload.kind)

    def files(self, workload):
        source = self.source(workload)
        pattern = f"{source.name}.*" if workload.kind == "kmax" else "**/*"
        return sorted(filter(Path.is_file, source.parent.glob(pattern)))

    def command(self, program, workload):
        if workload.action == "port":
            return [*program, "port", self.source(workload), self.folder / "ported"]
        flags = FLAGS.get(workload.action, ["--recipe", "raw", "--dtype", workload.action])
        return [*program, self.source(workload), self.output, *flags]

    def peer(self, workload):
        source = self.source(workload)
        command = [sys.executable, HERE / "peer.py", workload.kind, source, self.output]
        if workload.action != "family":
            return [*command, workload.action]
        plan = self.options.work / "plan.json"
        dry_run = [*self.options.lightconv, source, "--dry-run", "--json", "--quiet"]
        plan.write_bytes(subprocess.check_output(dry_run))
        return [*command, workload.action, plan]

    def time(self, workloads):
        """For each of some named workloads that have one reference, the runs of each contender.

        Every round is shuffled anew, so that no contender always follows the same one.
        """
        (reference,) = {workload.reference for workload in workloads.values()}
        copy = ["sh", "-c", COPY_AND_SYNC, self.folder, *self.files(reference)]
        contenders = [
            ("baseline", "cp", reference, copy),
            ("baseline", "plain copy", reference, self.command(self.options.lightconv, reference)),
        ]
        programs = {"lightconv": self.options.lightconv, "other": self.options.other}
        for name, workload in workloads.items():
            for contender, program in programs.items():
                if program:
                    contenders.append((name, contender, workload, self.command(program, workload)))

        runs = defaultdict(lambda: defaultdict(list))
        for _ in range(self.options.repeats):
            random.shuffle(contenders)
            for name, contender, workload, command in contenders:
                runs[name][contender].append(self.measure(name, contender, workload, command))
        return {name: runs["baseline"] | runs[name] for name in workloads}

    def check(self, name, workload):
        """Require that lightconv writes the tensors that the peer does. Returns the peer's runs."""
        self.measure(name, "lightconv", workload, self.command(self.options.lightconv, workload))
        if not workload.has_peer:
            if workload.action == "transpose":
                check_transposed(self.source(workload), self.output)
            return {}
        ours = contents(self.output)
        count = PEER_RUNS if workload.action == "family" else 1
        runs = [self.measure(name, "peer", workload, self.peer(workload)) for _ in range(count)]
        if contents(self.output) != ours:
            sys.exit(f"{name}: lightconv and its peer write different tensors")
        return {"peer": runs}

    def measure(self, name, contender, workload, command):
        set_cached(self.files(workload), not self.options.cold)
        emptied(self.folder)
        result = measure(command)
        figures = f"{result.seconds:6.2f} s {result.cpu_seconds:6.2f} s {result.peak_mib:6.0f} MiB"
        print(f"{name:12} {contender:10} {figures}", file=sys.stderr)
        return asdict(result)


def emptied(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def check_transposed(source, output):
    """For a matrix too large for the peer. Its shard holds nothing but the elements."""
    ((_, shape, _),) = contents(output).values()
    stored = np.memmap(f"{source}.data-00000-of-00001", "<u4", "r", shape=tuple(shape[::-1]))
    written = np.memmap(output, "<u4", "r", output.stat().st_size - stored.nbytes, tuple(shape))
    for row in range(0, shape[0], 512):
        band = np.array(written[row : row + 512])
        for column in range(0, shape[1], 512):
            square = stored[column : column + 512, row : row + 512].copy()
            if not np.array_equal(band[:, column : column + 512], square.T):
                sys.exit("the transposed matrix is wrong")


def chosen_workloads(options):
    chosen = {}
    for name in options.names:
        if name == "kmax" and not options.kmax:
            print("kmax is left out: it needs --kmax", file=sys.stderr)
        else:
            chosen[name] = replace(WORKLOADS[name], mib=WORKLOADS[name].mib * options.scale)
    return chosen


def groups(workloads):
    """Those that are timed together: neighbours that have the same reference."""
    for _, group in groupby(workloads, key=lambda name: workloads[name].reference):
        names = list(group)
        for start in range(0, len(names), TOGETHER):
            yield {name: workloads[name] for name in names[start : start + TOGETHER]}


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("step", choices=["check", "time", "report"], help="see docs/performance.md")
    add("names", nargs="*", default=list(MAIN), help=f"of: {' '.join(WORKLOADS)}")
    add("--work", type=Path, default=HERE.parent / "build" / "benchmarks", help="a folder")
    add("--output", type=Path, help="a folder on another disk, to write to instead")
    add("--repeats", type=int, default=7)
    add("--scale", type=float, default=1, help="a factor for the size of all but real models")
    add("--cold", action="store_true", help="drop each source from the page cache first")
    add("--kmax", type=Path, help="the prefix of a kMaX-DeepLab ResNet-50 checkpoint")
    installed = [Path(sys.executable).with_name("lightconv")]
    add("--lightconv", type=shlex.split, default=installed, help="the command to measure")
    add("--other", type=shlex.split, help="the command of another version, to time as well")
    add("--results", type=Path, default="results.json", help="a file in the working folder")
    return parser.parse_args()


def main():
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    options = parse_options()
    bench = Bench(options)
    options.work.mkdir(parents=True, exist_ok=True)
    saved = options.work / options.results
    results = json.loads(saved.read_text()) if saved.exists() else {}

    workloads = chosen_workloads(options) if options.step != "report" else {}
    for group in groups(workloads):
        if options.step == "check":
            measured = {name: bench.check(name, workload) for name, workload in group.items()}
        else:
            measured = bench.time(group)
        for name, runs in measured.items():
            results[name] = results.get(name, {}) | runs
        saved.write_text(json.dumps(results))
    shutil.rmtree(bench.folder, ignore_errors=True)
    timed = {name: runs for name, runs in results.items() if "lightconv" in runs}
    print("\n".join(report.lines(timed)))


if __name__ == "__main__":
    main()
