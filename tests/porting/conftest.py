import pytest

import lightconv


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "ported"


@pytest.fixture
def port(folder):
    """Port, and return the module's text."""

    def run(source, **settings):
        run.report = lightconv.port(source, folder, force=True, **settings)
        code = (folder / "model.py").read_text("ascii")
        compile(code, "model.py", "exec")
        return code

    return run


@pytest.fixture
def refusal(cli, folder):
    def run(source, *flags, status=1):
        outcome = cli("port", source, folder, *flags)
        assert (outcome.status, outcome.stdout, folder.exists()) == (status, "", False)
        assert "internal error" not in outcome.stderr
        return outcome.stderr

    return run
