"""Finding the checkpoint that a path means."""

from pathlib import Path

import pytest
from support import formats
from support.arrays import assert_same, filled
from support.formats import field
from support.systems import IS_WINDOWS, symlink

TENSORS = filled({"a/kernel": (4, 4), "a/bias": 4})
META_GRAPH = field(1, field(2, field(1, field(1, "Add"))) + field(5, "1.15.0")) + field(2, b"")


@pytest.mark.parametrize(
    "typed", ["ckpt", "ckpt.", "ckpt.index", "ckpt.meta", "ckpt.data-00001-of-00002", "."]
)
def test_any_of_its_files(tmp_path, checkpoint, cli, out, typed):
    source = checkpoint(TENSORS, shards=2)
    (tmp_path / "ckpt.meta").write_bytes(META_GRAPH)
    cli(source, out)
    expected = out.read_bytes()
    assert f"{source} (bundle)" in cli(tmp_path / typed, out, "--force").stdout
    assert out.read_bytes() == expected


def test_the_folder_of_any_format(tmp_path, write, convert):
    write(TENSORS, tmp_path / "download" / "model.txt")
    (tmp_path / "README").write_text("Hello")
    assert_same(convert(tmp_path), TENSORS)
    assert convert.report.format == write.format


def test_the_meta_file_of_a_v1_checkpoint(tmp_path, convert):
    formats.v1(tmp_path / "export-00000-of-00001", TENSORS)
    (tmp_path / "export.meta").write_bytes(META_GRAPH)
    assert_same(convert(tmp_path / "export.meta"), TENSORS)


@pytest.mark.parametrize("typed", ["model.ckpt", "."])
def test_several_are_listed(tmp_path, write, refused, typed):
    for step in (999, 1000):
        write(TENSORS, tmp_path / f"model.ckpt-{step}")
    message = refused(tmp_path / typed)
    assert "model.ckpt-999\n" in message
    assert "model.ckpt-1000\n" in message


@pytest.mark.parametrize("writer", [formats.bundle, formats.v1])
@pytest.mark.parametrize("typed", [".", "checkpoint"])
@pytest.mark.parametrize("path", ["/home/x/é-2", r"C:\\x\\\303\251-2", "gs://b/é-2", "../x/é-2"])
def test_a_state_file_from_another_machine(tmp_path, convert, writer, typed, path):
    writer(tmp_path / "é-2", TENSORS)
    writer(tmp_path / "é-9", filled({"other": 1}))
    (tmp_path / "checkpoint").write_bytes(
        f'\ufeff# c\r\nmodel_checkpoint_path: "{path}"\r\n'.encode()
    )
    assert_same(convert(tmp_path / typed), TENSORS)
    assert "took 'é-2' beside it" in convert.notices


@pytest.mark.parametrize("state", ['model_checkpoint_path: "gone"', 'model_checkpoint_path: "', ""])
def test_a_useless_state_file(tmp_path, checkpoint, convert, refused, state):
    checkpoint(TENSORS)
    (tmp_path / "checkpoint").write_text(state)
    assert_same(convert(tmp_path), TENSORS)
    assert "state file" in convert.notices
    formats.bundle(tmp_path / "second", TENSORS)
    assert "several checkpoints" in refused(tmp_path)


@pytest.mark.parametrize("typed", [".", "variables", "saved_model.pb", "tfhub_module.pb"])
def test_a_saved_model(tmp_path, convert, typed):
    formats.bundle(tmp_path / "variables" / "variables", TENSORS)
    (tmp_path / "saved_model.pb").write_bytes(field(1, 1) + field(2, META_GRAPH))
    (tmp_path / "tfhub_module.pb").write_bytes(field(1, 3))
    assert_same(convert(tmp_path / typed), TENSORS)


@pytest.mark.parametrize(("ours", "theirs"), [(".", "."), ("a", "b")])
def test_a_checkpoint_beats_a_frozen_graph_that_is_as_near(tmp_path, convert, ours, theirs):
    formats.bundle(tmp_path / ours / "ckpt-1", filled({"older": 1}))
    formats.bundle(tmp_path / ours / "ckpt-2", TENSORS)
    (tmp_path / ours / "checkpoint").write_text('model_checkpoint_path: "ckpt-2"')
    (tmp_path / theirs).mkdir(exist_ok=True)
    formats.graph(tmp_path / theirs / "frozen.pb", filled({"other": 1}))
    assert_same(convert(tmp_path), TENSORS)
    assert "not 'frozen.pb'" in convert.notices


def test_a_nearer_frozen_graph_beats_a_checkpoint(tmp_path, convert):
    formats.bundle(tmp_path / "logs" / "ckpt", filled({"other": 1}))
    formats.graph(tmp_path / "frozen.pb", TENSORS)
    assert_same(convert(tmp_path), TENSORS)


@pytest.mark.parametrize("link", [Path.hardlink_to, symlink], ids=["hard", "symbolic"])
def test_odd_paths_and_links(tmp_path, write, convert, link):
    name = "m [1] 模型" if IS_WINDOWS else "m [1]* 模型"
    write(TENSORS, tmp_path / "blobs" / name)
    (linked := tmp_path / f"a {name}").mkdir()
    for file in (tmp_path / "blobs").iterdir():
        link(linked / file.name, file)
    linked.chmod(0o555)
    files = sorted(tmp_path.rglob("*"))
    modified = linked.stat().st_mtime_ns
    assert_same(convert(linked / name), TENSORS)
    assert sorted(tmp_path.rglob("*")) == files
    assert linked.stat().st_mtime_ns == modified


@pytest.mark.parametrize("named", [".", "/elsewhere/run/"])
def test_a_save_to_the_folder_itself_beats_an_older_one(tmp_path, convert, refused, named):
    formats.bundle(tmp_path / "epoch1", filled({"older": 1}))
    formats.bundle(tmp_path / "new", TENSORS)
    for file in list(tmp_path.glob("new.*")):
        file.rename(tmp_path / file.suffix)
    (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "{named}"')
    assert_same(convert(tmp_path), TENSORS)
    (tmp_path / ".index").unlink()
    assert ".index is missing" in refused(tmp_path)


@pytest.mark.parametrize("typed", [".", ".index", ".data-00000-of-00001"])
def test_a_bundle_without_a_name(tmp_path, checkpoint, convert, typed):
    checkpoint(TENSORS)
    for file in list(tmp_path.iterdir()):
        file.rename(tmp_path / file.suffix)
    assert_same(convert(tmp_path / typed), TENSORS)


@pytest.mark.parametrize("typed", [".", "part-00000-of-00001.index"])
def test_a_bundle_named_like_a_shard(tmp_path, convert, typed):
    formats.bundle(tmp_path / "part-00000-of-00001", TENSORS)
    assert_same(convert(tmp_path / typed), TENSORS)


@pytest.mark.parametrize(
    ("name", "text"),
    [("labels.txt", "cat\ndog\n"), ("labels.txt", "(left)\n"), ("words.index", "a 1\n")],
)
def test_text_is_no_rival_to_a_model(tmp_path, convert, name, text):
    formats.graph(tmp_path / "frozen.pb", TENSORS)
    (tmp_path / name).write_text(text)
    assert_same(convert(tmp_path), TENSORS)


@pytest.mark.parametrize("typed", ["assets", "assets/vocab.txt"])
def test_assets_point_to_their_model(tmp_path, refused, typed):
    formats.bundle(tmp_path / "variables" / "variables", TENSORS)
    (tmp_path / "assets").mkdir()
    (tmp_path / "assets" / "vocab.txt").write_text("a\n")
    assert f"pass the model's folder, '{tmp_path}'" in refused(tmp_path / typed)
