"""Fuzz the parsers with atheris: `python fuzz/run.py [NAME ...] [--seconds 600]`.

An input that raises anything but a LightconvError, runs for 10 seconds or takes 1 GiB is saved
under build/fuzz/NAME/. `python fuzz/run.py NAME --replay FILE` runs it again.
"""

import argparse
import importlib
import os
import pkgutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))
NAMES = [
    *("table", "snappy", "bundle", "v1", "graph", "pickle", "safetensors", "pytorch", "archive"),
    *("flax", "state", "pattern"),
]
_NOT_FUZZED = (".keras", ".remote")
"""They leave the parsing to h5py and urllib3."""


def fuzz(name, seconds, replay):
    import atheris

    with atheris.instrument_imports(include=["lightconv"]):
        import targets

        import lightconv

        # Readers are loaded when first used, which would be too late to instrument them.
        for package in (lightconv.formats, lightconv.storage):
            for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
                if not any(part in module.name for part in _NOT_FUZZED):
                    importlib.import_module(module.name)
    targets.accept_any_checksum()

    home = ROOT / "build" / "fuzz" / name
    (corpus := home / "corpus").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for number, seed in enumerate(targets.seeds(Path(folder))[name]):
            (corpus / f"seed-{number}").write_bytes(seed)
    work = Path(tempfile.mkdtemp())

    def run_one(data):
        with suppress(lightconv.LightconvError):
            targets.TARGETS[name](data, work)

    flags = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1024", "-max_len=4096"]
    atheris.Setup(
        [sys.argv[0], *flags, f"-artifact_prefix={home}/", replay or str(corpus)], run_one
    )
    atheris.Fuzz()


def run_apart(name, seconds):
    """libFuzzer ends the process, so each harness has its own, and cannot clean up after itself."""
    with tempfile.TemporaryDirectory() as work:
        done = subprocess.run(
            [sys.executable, __file__, name, "--seconds", str(seconds), "--replay", ""],
            env=os.environ | {"TMPDIR": work},
            capture_output=True,
            text=True,
            errors="replace",
        )
    lines = done.stderr.splitlines()
    print(
        f"{name}: {lines[-1]}"
        if done.returncode == 0
        else f"{name} FAILED\n{done.stdout[-3000:]}\n{lines[-2:]}",
        flush=True,
    )
    return done.returncode


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help=" ".join(NAMES))
    parser.add_argument("--seconds", type=int, default=600, help="for each parser")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--replay", metavar="FILE")
    options = parser.parse_args()
    if options.replay is not None:
        fuzz(options.names[0], options.seconds, options.replay)
    with ThreadPoolExecutor(options.jobs) as pool:
        sys.exit(any(list(pool.map(lambda name: run_apart(name, options.seconds), options.names))))
