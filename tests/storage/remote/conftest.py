import pytest
from support import formats
from support.arrays import filled
from support.server import serving

import lightconv
from lightconv.storage.remote import server


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(server, "FIRST_PAUSE", 0)


@pytest.fixture
def site(tmp_path):
    """Serves `tmp_path` on loopback."""
    with serving(tmp_path) as site:
        yield site


@pytest.fixture
def model_folder(tmp_path):
    """Writes a model folder `m`. Returns the content of its side files, by name."""
    (tmp_path / "m").mkdir()
    formats.safetensors(tmp_path / "m" / "model.safetensors", filled({"w": (200, 300)}))
    files = {"config.json": b"{}", "tokenizer.json": b'{"a": 1}', "vocab.txt": b"word\n" * 9000}
    for name, content in files.items():
        (tmp_path / "m" / name).write_bytes(content)
    return files


@pytest.fixture
def side_files(out):
    """Converts a source to a folder, and returns the content of the side files, by name."""

    def run(source):
        folder = out.with_name("folder")
        lightconv.convert(source, folder)
        files = (path for path in folder.iterdir() if path.name != "model.safetensors")
        return {path.name: path.read_bytes() for path in files}

    return run
