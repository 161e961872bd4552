"""A model on a server converts as it does from disk, and little more than it is fetched."""

import json
import shutil

import pytest
from support import formats, models
from support.arrays import assert_same, filled

import lightconv

TENSORS = filled({"a/kernel": (300, 400), "a/bias": 400, "b/kernel": (400, 500)})


@pytest.mark.parametrize(
    "habits",
    [
        {},
        {"lists": True},
        {"ranges": False},
        {"allows_head": False},
        {"ranges": False, "tells_size": False},
    ],
    ids=str,
)
def test_every_format_gives_the_same_file_as_from_disk(site, write, out, habits, cache):
    vars(site).update(habits)
    lightconv.convert(write(TENSORS), out, recipe="torch")
    from_disk = out.read_bytes()
    report = lightconv.convert(f"{site.url}/model", out, recipe="torch", force=True)
    assert out.read_bytes() == from_disk
    assert report.source == f"{site.url}/model"
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize("ranges", [True, False])
def test_the_data_is_fetched_once(site, checkpoint, convert, ranges):
    site.ranges = ranges
    source = checkpoint(TENSORS)
    convert(f"{site.url}/ckpt", recipe="torch")
    assert site.sent(".data-") == formats.data_file(source).stat().st_size


def test_an_excluded_tensor_is_not_fetched(site, checkpoint, convert):
    checkpoint(TENSORS)
    convert(f"{site.url}/ckpt", include="a/bias")
    assert site.sent(".data-") == TENSORS["a/bias"].nbytes


def test_inspect_fetches_the_index_and_the_object_graph(site, checkpoint, cli, tmp_path):
    weights = {f"0{formats.SUFFIX}": TENSORS["a/kernel"]}
    checkpoint(weights | formats.object_graph({"0": ["stem/kernel", "0"]}))
    (tmp_path / "ckpt.meta").write_bytes(bytes(10_000))
    assert cli("inspect", f"{site.url}/ckpt").status == 0
    assert site.sent() < 2_000


@pytest.mark.parametrize("typed", ["ckpt.index", "ckpt.data-00001-of-00002", "checkpoint", ""])
def test_a_server_that_lists_nothing(site, checkpoint, convert, tmp_path, typed):
    checkpoint(TENSORS, shards=2)
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "/home/someone/ckpt"')
    assert_same(convert(f"{site.url}/{typed}"), TENSORS)


def test_a_saved_model_on_a_server_that_lists_nothing(site, convert, tmp_path):
    formats.bundle(tmp_path / "m" / "variables" / "variables", TENSORS)
    assert_same(convert(f"{site.url}/m/"), TENSORS)


@pytest.mark.parametrize("typed", ["a%20b", "a b/", "a%20b/%C3%A9%20%231/ckpt"])
def test_a_folder_that_is_listed(site, convert, tmp_path, typed):
    site.lists = True
    formats.bundle(tmp_path / "a b" / "é #1" / "ckpt", TENSORS)
    assert_same(convert(f"{site.url}/{typed}"), TENSORS)


@pytest.mark.parametrize("typed", ["", "model-00001-of-00002.safetensors"])
def test_safetensors_shards(site, convert, tmp_path, typed):
    homes = {"a/bias": "model-00001-of-00002.safetensors", "a/kernel": "the other.safetensors"}
    for name, file in homes.items():
        formats.safetensors(tmp_path / file, {name: TENSORS[name]})
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    assert sorted(convert(f"{site.url}/{typed}")) == sorted(homes)


def test_side_files_are_found_by_name(site, checkpoint, tmp_path, out):
    source = checkpoint(filled(models.bert()))
    (tmp_path / "bert_config.json").write_text('{"num_attention_heads": 2, "hidden_act": "gelu"}')
    from_disk = lightconv.convert(source, out.with_name("local"))
    from_server = lightconv.convert(f"{site.url}/ckpt", out.with_name("remote"))
    assert len(from_server.files) == len(from_disk.files)
    config = json.loads((out.with_name("remote") / "config.json").read_text())
    assert config["num_attention_heads"] == 2


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
@pytest.mark.parametrize("inside", ["", "/m/ckpt"])
def test_an_archive_is_fetched_once(site, convert, tmp_path, kind, ranges, inside):
    site.ranges = ranges
    formats.bundle(tmp_path / "tree" / "m" / "ckpt", TENSORS)
    archive = tmp_path / shutil.make_archive(tmp_path / "zoo", kind, tmp_path / "tree")
    assert_same(convert(f"{site.url}/{archive.name}{inside}"), TENSORS)
    assert site.sent() == archive.stat().st_size


def test_open_and_verify(site, checkpoint, out):
    lightconv.convert(checkpoint(TENSORS), out)
    lightconv.verify(f"{site.url}/ckpt", out)
    with lightconv.open(f"{site.url}/ckpt") as opened:
        assert_same({name: tensor.numpy() for name, tensor in opened.items()}, TENSORS)


def test_a_redirect_is_followed(site, checkpoint, convert):
    def redirect(handler, request):
        new = request.name.removeprefix("old/")
        return new != request.name and handler.answer(302, Location=f"/{new}")

    checkpoint(TENSORS)
    site.interfere = redirect
    assert_same(convert(f"{site.url}/old/ckpt"), TENSORS)


def test_a_small_file_of_many_tensors_takes_few_requests(site, tmp_path, convert):
    tensors = filled({f"t{number}": 2000 for number in range(200)})
    formats.graph(tmp_path / "frozen.pb", tensors)
    assert_same(convert(f"{site.url}/frozen.pb"), tensors)
    assert len(site.requests) < 50
