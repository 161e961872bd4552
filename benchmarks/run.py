"""Measure lightconv beside `cp` and the script that it replaces. See docs/performance.md."""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import report
from inputs import source_in
from measure import MiB, contents, measure, set_cached
from workloads import MAIN, WORKLOADS

HERE = Path(__file__).resolve().parent
FLAGS = {
    "copy": ["--recipe", "raw"],
    "transpose": ["--recipe", HERE / "transpose.toml"],
    "join": ["--recipe", HERE / "joined.toml"],
    "dequantize": ["--recipe", "raw", "--dequantize"],
    "family": [],
}
START_UP_REPEATS = 11


class Bench:
    """Runs workloads in a working folder, where inputs and results are kept for the next run."""

    def __init__(self, options):
        self.options = options
        self.folder = options.work / "output"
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

    def lightconv(self, program, workload):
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

    def baseline_reads(self, workload):
        """An older version may lack the format or the recipe, which a dry run shows."""
        emptied(self.folder)
        dry_run = [*self.lightconv(self.options.baseline, workload), "--dry-run"]
        return subprocess.run(dry_run, capture_output=True).returncode == 0

    def contenders(self, workload):
        """The command of each, with the files that it reads."""
        files = copied = self.files(workload)
        if workload.action == "dequantize":  # `cp` is given as many bytes as are written.
            copied = self.files(replace(workload, kind="tflite"))
        copy = [
            "sh",
            "-c",
            'cp --reflink=never --backup=numbered "$@" "$0" && sync "$0"/*',
            self.folder,
            *copied,
        ]
        contenders = {
            "cp": (copy, copied),
            "lightconv": (self.lightconv(self.options.lightconv, workload), files),
        }
        if self.options.baseline and self.baseline_reads(workload):
            contenders["baseline"] = self.lightconv(self.options.baseline, workload), files
        if workload.action == "family":  # It is compared by wall time, so it must run beside us.
            contenders["peer"] = self.peer(workload), files
        return contenders

    def time(self, name, workload, deadline):
        """The contenders run in turn, so that a slow spell of the machine falls on all of them.

        After the first round, no round is begun that would end after `deadline`.
        """
        contenders = self.contenders(workload)
        runs = {contender: [] for contender in contenders}
        for _ in range(1 if workload.is_cold else self.options.repeats):
            began = time.monotonic()
            for contender, (command, files) in contenders.items():
                set_cached(files, not workload.is_cold)
                runs[contender].append(self.measure(name, contender, command))
            if 2 * time.monotonic() - began > deadline:
                break
        return runs

    def check(self, name, workload):
        """Run the peer once, and require that lightconv writes the same tensors."""
        set_cached(self.files(workload), True)
        self.measure(name, "lightconv", self.lightconv(self.options.lightconv, workload))
        ours = contents(self.output)
        if not workload.has_peer:
            if workload.action == "transpose":
                check_transposed(self.source(workload), self.output, ours)
            return {}
        run = self.measure(name, "peer", self.peer(workload))
        if contents(self.output) != ours:
            sys.exit(f"{name}: lightconv and its peer write different tensors")
        return {"peer": [run]}

    def measure(self, name, contender, command):
        emptied(self.folder)
        result = measure(command)
        figures = f"{result.seconds:6.2f} s {result.cpu_seconds:6.2f} s {result.peak_mib:6.0f} MiB"
        print(f"{name:12} {contender:10} {figures}", file=sys.stderr)
        return asdict(result)

    def time_start_up(self):
        index = f"{self.source(replace(WORKLOADS['copy'], kind='bert', mib=0))}.index"
        commands = {
            "numpy": [sys.executable, "-c", "import numpy"],
            "inspect": [*self.options.lightconv, "inspect", index],
            "help": [*self.options.lightconv, "--help"],
        }
        runs = {name: [] for name in commands}
        for name, command in list(commands.items()) * START_UP_REPEATS:
            runs[name].append(asdict(measure(command)))
        return runs


def emptied(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def check_transposed(source, output, found):
    """For a matrix too large for the peer. Its shard holds nothing but the elements."""
    ((_, shape, _),) = found.values()
    stored = np.memmap(f"{source}.data-00000-of-00001", "<u4", "r", shape=tuple(shape[::-1]))
    written = np.memmap(output, "<u4", "r", output.stat().st_size - stored.nbytes, tuple(shape))
    for row in range(0, shape[0], 512):
        band = np.array(written[row : row + 512])
        for column in range(0, shape[1], 512):
            square = stored[column : column + 512, row : row + 512].copy()
            if not np.array_equal(band[:, column : column + 512], square.T):
                sys.exit("the transposed matrix is wrong")


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("step", choices=["check", "time", "report"], help="see docs/performance.md")
    add("names", nargs="*", default=["start", *MAIN], help=f"of: start {' '.join(WORKLOADS)}")
    add("--work", type=Path, default=HERE.parent / "build" / "benchmarks", help="a folder")
    add("--repeats", type=int, default=3)
    add("--minutes", type=float, default=60, help="repeat less often, to end in about this time")
    add("--scale", type=float, default=1, help="a factor for the size of every input")
    add("--kmax", type=Path, help="the prefix of a kMaX-DeepLab ResNet-50 checkpoint")
    installed = [Path(sys.executable).with_name("lightconv")]
    add("--lightconv", type=shlex.split, default=installed, help="the command to measure")
    add("--baseline", type=shlex.split, help="the command of another version, to compare with")
    add("--chart", type=Path, help="a PNG file to draw")
    return parser.parse_args()


def main():
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    options = parse_options()
    bench = Bench(options)
    options.work.mkdir(parents=True, exist_ok=True)
    saved = options.work / f"results-{options.scale:g}.json"
    results = json.loads(saved.read_text()) if saved.exists() else {}

    names = options.names if options.step != "report" else []
    end = time.monotonic() + 60 * options.minutes
    for number, name in enumerate(names):
        deadline = time.monotonic() + (end - time.monotonic()) / (len(names) - number)
        if name == "start":
            runs = bench.time_start_up()
        elif name == "kmax" and not options.kmax:
            print("kmax is left out: it needs --kmax", file=sys.stderr)
            continue
        else:
            workload = replace(WORKLOADS[name], mib=WORKLOADS[name].mib * options.scale)
            if options.step == "check":
                runs = bench.check(name, workload)
            else:
                runs = bench.time(name, workload, deadline)
            runs["source_mib"] = sum(path.stat().st_size for path in bench.files(workload)) / MiB
        results[name] = results.get(name, {}) | runs
        saved.write_text(json.dumps(results))
    shutil.rmtree(bench.folder, ignore_errors=True)
    print("\n".join(report.lines(results)))
    if options.chart:
        report.chart(results, options.chart)


if __name__ == "__main__":
    main()
