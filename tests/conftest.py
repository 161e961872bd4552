from typing import NamedTuple

import pytest
from support import formats
from support.arrays import load

import lightconv
from lightconv import cli as command_line
from lightconv.core.spelling import for_command_line


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder / "lightconv"


@pytest.fixture
def out(tmp_path_factory):
    """An output in a folder of its own, so that anything left behind shows."""
    return tmp_path_factory.mktemp("output") / "out.safetensors"


@pytest.fixture
def cli(capsys):
    def run(*words):
        capsys.readouterr()
        return Outcome(command_line.run(list(map(str, words))), *capsys.readouterr())

    return run


@pytest.fixture
def convert(out):
    """Convert, and return the tensors. The report is kept as `convert.report`.

    Its messages are spelt with flags, as on the command line.
    """

    def run(source, **settings):
        with for_command_line():
            run.report = lightconv.convert(source, out, force=True, **settings)
        run.notices = "\n".join(run.report.notices)
        assert list(out.parent.iterdir()) == [out]
        return load(out)

    return run


@pytest.fixture
def refused(cli, out):
    """Require exit status 1 and an untouched output folder, and return the message."""

    def run(source, *flags, output=out):
        def contents():
            return {path: path.is_file() and path.read_bytes() for path in out.parent.rglob("*")}

        before = contents()
        status, stdout, stderr = cli(source, output, *flags)
        assert status == 1, stderr
        assert stdout == ""
        assert "internal error" not in stderr
        assert contents() == before
        return stderr

    return run


@pytest.fixture
def checkpoint(tmp_path):
    return lambda tensors, **settings: formats.bundle(tmp_path / "ckpt", tensors, **settings)


@pytest.fixture
def recipe(tmp_path):
    def write(text, extends="weights"):
        path = tmp_path / "recipe.toml"
        path.write_text(f'format = 1\nextends = "{extends}"\n{text}', "utf-8")
        return path

    return write


@pytest.fixture(params=list(formats.WRITERS))
def write(request, tmp_path):
    """Writes tensors in each format in turn."""

    def run(tensors, path=tmp_path / "model"):
        path.parent.mkdir(exist_ok=True)
        return formats.WRITERS[request.param](path, tensors)

    run.format = request.param
    return run
