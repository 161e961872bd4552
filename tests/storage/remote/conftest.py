import pytest
from support.server import serving

from lightconv.storage.remote import server


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(server, "PAUSES", (0,) * len(server.PAUSES))


@pytest.fixture
def site(tmp_path):
    """Serves `tmp_path` on loopback."""
    with serving(tmp_path) as site:
        yield site
