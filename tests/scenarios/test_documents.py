"""The README's and the API page's examples run, and print what the pages say."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

import lightconv

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    text = (ROOT / page).read_text("utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.fixture
def in_a_clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", ["README.md", "docs/graph.md"])
def test_a_page_shows_real_output(in_a_clone, cli, page):
    (session,) = blocks(page, "console")
    for exchange in session.split("$ lightconv ")[1:]:
        words, _, shown = exchange.partition("\n")
        outcome = cli(*shlex.split(words))
        assert outcome.stderr == ""
        assert outcome.stdout.rstrip() == shown.rstrip()


def test_the_page_of_layers_has_the_codes_tables():
    page = runpy.run_path(str(ROOT / "docs/layers.py"))["page"]()
    assert (ROOT / "docs/layers.md").read_text("utf-8") == page, "run python docs/layers.py"


def test_the_examples_of_the_api_run(in_a_clone):
    exec("\n".join(blocks("docs/api.md", "python")), {})
    assert Path("stripes.safetensors").exists()


@pytest.mark.parametrize("name", sorted(set(lightconv.__all__) - {"__version__"}))
def test_every_public_name_is_documented(name):
    assert getattr(lightconv, name).__doc__
    assert re.search(rf"\b{name}\b", (ROOT / "docs/api.md").read_text("utf-8"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    for target in re.findall(r"\]\(([^):#]+)[)#]", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
