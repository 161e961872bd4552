"""Commands and flags, typed rightly and wrongly."""

import json
import re
import shlex
import shutil
import subprocess

import pytest
from support import formats, process
from support.arrays import assert_same, filled, load
from support.systems import windows_lacks

from lightconv.cli.commands import COMMANDS
from lightconv.cli.parsing import parse


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "required"),
        (["a", "b", "--froce"], "Did you mean '--force'"),
        (["inspcet", "a"], "Did you mean 'inspect'"),
        (["a", "b", "--dtype", "fp16"], "one of float32"),
        (["a", "b", "--threads", "0"], "above zero"),
        (["a", "b", "--max-memory", "lots"], "such as 64MiB"),
        (["a", "b", "--option", "x"], "KEY=VALUE"),
        (["a", "memory://b?token=1"], "not a URL"),
        (["diff", "a", "b", "--atol", "-1"], "not negative"),
    ],
)
def test_wrong_usage(cli, words, cause):
    status, stdout, stderr = cli(*words, "--json")
    assert status == 2
    assert json.loads(stdout)["error"]["kind"] == "usage"
    assert cause in stderr


@pytest.mark.parametrize("name", ["convnet-00000-of-00001", "convnet"])
def test_a_source_that_resembles_a_command(tmp_path, monkeypatch, cli, out, name):
    tensors = filled({"w": (2, 3)})
    formats.v1(tmp_path / name, tensors)
    monkeypatch.chdir(tmp_path)
    assert cli("convnet", out).status == 0
    assert_same(load(out), tensors)


def test_only_a_dry_run_needs_no_output(checkpoint, cli):
    source = checkpoint(filled({"w": (2, 3)}))
    assert "would write  1 tensor, 24 B" in cli(source, "--dry-run").stdout
    assert cli(source).status == 2


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
def test_every_example_in_the_help_parses(capsys, command):
    with pytest.raises(SystemExit):
        parse([*command, "--help"])
    examples = re.findall(r"^  lightconv ([^>\n]*)", capsys.readouterr().out, re.MULTILINE)
    assert examples
    for example in examples:
        assert parse(shlex.split(example)).command.name == (command or ["convert"])[0]


@windows_lacks("bash")
@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize(("typed", "offered"), [("ins", "inspect"), ("inspect --tr", "--tree")])
def test_completion(typed, offered):
    script = process.run("--completion", "bash", text=True).stdout
    words = f"COMP_WORDS=(lightconv {typed}); COMP_CWORD={len(typed.split())}"
    asking = f'{script}\n{words}; _shtab_lightconv; echo "${{COMPREPLY[*]}}"'
    assert subprocess.check_output(["bash"], input=asking, text=True).strip() == offered


@pytest.mark.parametrize("name", COMMANDS)
def test_a_checkpoint_does_not_hide_the_command_of_its_name(tmp_path, monkeypatch, cli, out, name):
    tensors = filled({"a/bias": 2})
    formats.bundle(tmp_path / name, tensors)
    monkeypatch.chdir(tmp_path)
    operands = ["first", "second"] if name in ("compare", "diff", "port") else ["first"]
    assert parse([name, *operands]).command is COMMANDS[name]
    assert cli("convert", name, out).status == 0
    assert_same(load(out), tensors)
