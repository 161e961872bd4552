"""docs/porting.md, and the README's port, are run as they are written."""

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
            assert bool(done.returncode) == bool(re.search("error:|outputs differ", shown)), (
                done.stdout
            )
            for line in shown.splitlines():
                assert " ".join(line.removesuffix("...").split()) in " ".join(
                    done.stdout.split()
                ), done.stdout
            commands += 1
    assert commands >= 6


def test_the_readme_imports_what_its_first_command_writes(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    readme = (ROOT / "README.md").read_text("utf-8")
    command = re.search(r"lightconv port examples/.*", readme)[0].split()
    example = readme.split("```python\n")[1].split("```")[0]
    subprocess.run([sys.executable, "-m", *command], cwd=tmp_path, check=True)
    script = f"{example}assert logits.shape == (1, 2)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
