"""A new format is one module and one row. A folder means its nearest, best ranked model."""

import json
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from support import formats
from support.arrays import assert_same, filled
from support.server import serving

import lightconv.formats
from lightconv.api.reading import read_source
from lightconv.core.catalog import Catalog
from lightconv.core.dtypes import FLOAT32
from lightconv.core.tensor import Span, Tensor, whole
from lightconv.locate.format import Format, Rank

TENSORS = filled({"a": 2, "b": 3})
OTHERS = filled({"other": 1})


def add_vectors(source, files):
    catalog = Catalog(source.format.name, source.label)
    for name, file in files.items():
        shape = (file.size // FLOAT32.size,)
        catalog.add(Tensor(name, FLOAT32, shape, whole(shape, Span(file, 0, file.size))), file)
    return catalog


def read_toy(source):
    names = json.loads(source.main.read_all().removeprefix(b"TOY"))
    return add_vectors(source, source.folder.require(names))


def read_zipped_toy(source):
    members = source.unzipped()
    return add_vectors(source, members.fetch(set(members.names()) - {"TOY"}))


TOY = Format(
    name="toy",
    description="a list of files that each hold a vector",
    rank=Rank.OTHER_MODEL,
    sniff=lambda sample: sample.head.startswith(b"TOY"),
    read=read_toy,
)
ZIPPED_TOY = Format(
    name="zipped-toy",
    description="a zip of vectors",
    rank=Rank.ARRAYS,
    sniff=lambda sample: "TOY" in sample.members,
    read=read_zipped_toy,
)


@pytest.fixture(autouse=True)
def rows(monkeypatch):
    monkeypatch.setattr(lightconv.formats, "FORMATS", [*lightconv.formats.FORMATS, TOY, ZIPPED_TOY])


def toy(path, tensors=TENSORS):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("TOY" + json.dumps(list(tensors)))
    for name, array in tensors.items():
        path.with_name(name).write_bytes(array.tobytes())
    return path


def zip_of(path, members, method=zipfile.ZIP_STORED):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def zipped_toy(path, tensors=TENSORS):
    return zip_of(path, {"TOY": b""} | {name: array.tobytes() for name, array in tensors.items()})


@pytest.mark.parametrize("writer", [toy, zipped_toy])
class TestEveryPlace:
    @pytest.mark.parametrize("typed", ["tree/m/model", "tree"])
    def test_a_file_or_folder(self, tmp_path, convert, writer, typed):
        writer(tmp_path / "tree" / "m" / "model")
        assert_same(convert(tmp_path / typed), TENSORS)

    @pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
    def test_an_archive(self, tmp_path, convert, writer, kind):
        writer(tmp_path / "tree" / "m" / "model")
        archive = tmp_path / shutil.make_archive(tmp_path / "zoo", kind, tmp_path / "tree")
        assert_same(convert(archive), TENSORS)
        assert convert.report.source == str(archive / "m" / "model")

    def test_a_server(self, tmp_path, convert, writer):
        writer(tmp_path / "model")
        with serving(tmp_path) as site:
            assert_same(convert(f"{site.url}/model"), TENSORS)


@pytest.mark.parametrize("writer", [toy, zipped_toy])
@pytest.mark.parametrize("is_zipped", [False, True], ids=["folder", "zip"])
def test_the_nearest_is_taken_whatever_its_rank(tmp_path, write, convert, writer, is_zipped):
    source = writer(tmp_path / "tree" / "toy").parent
    write(OTHERS, source / "older" / "model")
    if is_zipped:
        source = shutil.make_archive(tmp_path / "download", "zip", source)
    assert_same(convert(source), TENSORS)


@pytest.mark.parametrize("writer", [formats.bundle, formats.graph, formats.safetensors, toy])
def test_a_pickle_of_arrays_yields_to_a_model_beside_it(tmp_path, convert, writer):
    formats.pickled(tmp_path / "mean.pkl", OTHERS)
    writer(tmp_path / "model", TENSORS)
    assert_same(convert(tmp_path), TENSORS)


def test_a_zip_that_cannot_win_is_not_unpacked(tmp_path, cache):
    zipped_toy(tmp_path / "tree" / "samples", OTHERS)
    formats.safetensors(tmp_path / "tree" / "model", TENSORS)
    with lightconv.open(shutil.make_archive(tmp_path / "zoo", "gztar", tmp_path / "tree")):
        assert len(list(cache.glob("*/member-*"))) == 1


def test_the_better_rank_is_taken_with_a_notice(tmp_path, convert):
    toy(tmp_path / "plain")
    zipped_toy(tmp_path / "zipped", OTHERS)
    assert_same(convert(tmp_path), TENSORS)
    assert "Took 'plain' and not 'zipped'" in convert.notices


def test_equal_ranks_are_ambiguous(tmp_path, refused):
    toy(tmp_path / "first")
    toy(tmp_path / "second")
    assert "several checkpoints" in refused(tmp_path)


def test_a_companion_file_is_never_replaced(tmp_path, refused):
    source = toy(tmp_path / "model", {"a.safetensors": TENSORS["a"]})
    refused(source, "--force", output=tmp_path / "a.safetensors")
    assert (tmp_path / "a.safetensors").read_bytes() == TENSORS["a"].tobytes()


def test_a_companion_outside_the_folder_is_refused(tmp_path, refused):
    (tmp_path / "a").write_bytes(bytes(4))
    source = toy(tmp_path / "m" / "model")
    source.write_text('TOY["../a"]')
    assert "not in its folder" in refused(source)


@pytest.mark.parametrize("writer", [formats.graph, toy])
@pytest.mark.parametrize(
    "content",
    [["cat", "dog"], {"loss": [0.5, np.float32(1)], "best": np.float32(1)}, {"labels": range(3)}],
)
@pytest.mark.parametrize("subfolder", [".", "m"])
def test_a_pickle_without_arrays_is_no_rival(tmp_path, convert, writer, content, subfolder):
    (tmp_path / subfolder).mkdir(exist_ok=True)
    writer(tmp_path / subfolder / "model", TENSORS)
    formats.pickled(tmp_path / "labels.pkl", content)
    assert_same(convert(tmp_path), TENSORS)


def test_a_pickle_with_arrays_or_with_damage_is_a_rival(tmp_path, refused):
    formats.pickled(tmp_path / "model.pkl", TENSORS)
    rival = formats.pickled(tmp_path / "rival.pkl", {"w": np.zeros(100)})
    assert "several checkpoints" in refused(tmp_path)
    rival.write_bytes(rival.read_bytes()[:400])
    assert "several checkpoints" in refused(tmp_path)


def test_a_pickle_without_arrays_is_explained_if_it_is_alone(tmp_path, refused):
    formats.pickled(tmp_path / "labels.pkl", ["cat"])
    assert "is a pickle of a list" in refused(tmp_path)


def test_a_task_is_searched_like_an_archive(tmp_path, convert, refused):
    model = formats.safetensors(tmp_path / "model", TENSORS).read_bytes()
    inner = zip_of(tmp_path / "inner", {"a.tflite": model, "b.tflite": model}).read_bytes()
    task = zip_of(tmp_path / "download" / "hands.task", {"inner.task": inner})
    task.write_bytes(b"\0\0" + task.read_bytes())
    assert str(task / "inner.task" / "b.tflite") in refused(task.parent)
    assert_same(convert(task / "inner.task" / "b.tflite"), TENSORS)


def test_archives_within_archives_have_a_limit(tmp_path, refused):
    content = formats.safetensors(tmp_path / "model", TENSORS).read_bytes()
    for _ in range(5):
        content = zip_of(tmp_path / "task", {"inner.task": content}).read_bytes()
    assert "archives within each other" in refused(tmp_path / "task")


def test_finding_a_model_loads_no_other_reader(checkpoint):
    program = "import sys, lightconv; lightconv.open(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", program, checkpoint(TENSORS)]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "lightconv.formats.tensorflow.bundle" in loaded
    assert not {"numpy", "h5py", "fsspec", "tarfile"} & set(loaded)


@pytest.mark.parametrize("is_zipped", [False, True])
def test_an_entry_point_outranks_everything(tmp_path, is_zipped):
    toy(tmp_path / "m" / "wanted")
    formats.safetensors(tmp_path / "m" / "model.safetensors", OTHERS)
    source = tmp_path / "m"
    if is_zipped:
        source = shutil.make_archive(tmp_path / "download", "zip", tmp_path, "m")
    _, catalog = read_source(source, lambda: tmp_path, entry_points=["absent", "wanted"])
    assert list(catalog.tensors) == list(TENSORS)
