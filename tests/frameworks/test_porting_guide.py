"""docs/porting.md is run as it is written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_step(tmp_path):
    """A block that begins with a file's name is saved; a console block is run and compared."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }
    blocks = re.findall(
        r"```(\w+)\n(.*?)```", (ROOT / "docs" / "porting.md").read_text("utf-8"), re.DOTALL
    )
    commands = 0
    for language, block in blocks:
        if language != "console":
            (tmp_path / block.splitlines()[0].removeprefix("# ")).write_text(block)
            continue
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
            done = subprocess.run(
                command,
                shell=True,
                cwd=tmp_path,
                env=environment,
                text=True,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            assert bool(done.returncode) == ("error:" in shown), done.stdout
            for line in shown.splitlines():
                assert " ".join(line.removesuffix("...").split()) in " ".join(
                    done.stdout.split()
                ), done.stdout
            commands += 1
    assert commands >= 6
