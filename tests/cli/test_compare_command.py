"""What `compare` says before it has a module. tests/frameworks has the rest."""

import sys
from types import SimpleNamespace

import pytest

import lightconv


def test_without_pytorch_it_says_so(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "mine.py").write_text("import torch")
    outcome = cli("compare", "model.h5", f"{tmp_path / 'mine.py'}:model")
    assert outcome.status == 2
    assert "`lightconv compare` needs PyTorch" in outcome.stderr
    with pytest.raises(lightconv.UsageError, match="compare` needs PyTorch"):
        lightconv.compare("model.h5", None)


@pytest.mark.parametrize(
    ("reference", "status", "message"),
    [
        ("mine.py", 2, "must be FILE.py:NAME"),
        ("absent.py:model", 2, "is no file"),
        ("mine.py:modle", 2, "has no 'modle'. Did you mean 'model'?"),
        ("mine.py:broken", 1, "raised ZeroDivisionError"),
        ("mine.py:leave", 1, "raised SystemExit(0)"),
    ],
)
def test_a_module_that_cannot_be_had(cli, tmp_path, monkeypatch, reference, status, message):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(nn=SimpleNamespace(Module=dict)))
    monkeypatch.setattr(sys, "path", list(sys.path))
    lines = ["import sys", "model = {}", "broken = lambda: 1 / 0", "leave = lambda: sys.exit(0)"]
    (tmp_path / "mine.py").write_text("\n".join(lines))
    outcome = cli("compare", "model.h5", tmp_path / reference)
    assert (outcome.status, outcome.stdout) == (status, "")
    assert message in outcome.stderr
