"""Protocols other than HTTP, for which fsspec's file system in memory stands in."""

import errno
import shutil
import sys
from types import SimpleNamespace

import fsspec
import pytest
from support import formats
from support.arrays import assert_same, filled

import lightconv

TENSORS = filled({"a": (30, 40), "b": 5})


@pytest.fixture
def bucket():
    files = fsspec.filesystem("memory")
    yield files
    files.store.clear()


@pytest.fixture
def upload(bucket, tmp_path):
    def run(folder="run [1]*"):
        for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
            name = path.relative_to(tmp_path).as_posix()
            bucket.pipe_file(f"/bucket/{folder}/{name}", path.read_bytes())
        return f"memory://bucket/{folder}"

    return run


@pytest.mark.parametrize("typed", ["", "/", "/model"])
def test_every_format(write, upload, convert, typed):
    write(TENSORS)
    url = upload()
    assert_same(convert(url + typed), TENSORS)
    assert convert.report.source == f"{url}/model"


def test_an_archive(tmp_path, upload, convert):
    formats.bundle(tmp_path / "tree" / "ckpt", TENSORS)
    shutil.make_archive(tmp_path / "zoo", "gztar", tmp_path / "tree")
    assert_same(convert(f"{upload()}/zoo.tar.gz"), TENSORS)


def test_file_systems_are_not_chained(cli):
    assert "chains file systems" in cli("inspect", "memory://a::memory://b").stderr


def test_a_wrong_prefix_lists_what_is_there(checkpoint, upload, refused):
    checkpoint(TENSORS)
    url = upload()
    assert f"{url}/ckpt" in refused(f"{url}/model")


def test_a_file_that_is_replaced(tmp_path, upload, bucket):
    content = formats.safetensors(tmp_path / "m", TENSORS).read_bytes()
    with lightconv.open(upload("f")) as opened:
        bucket.pipe_file("/bucket/f/m", content + b" ")
        with pytest.raises(lightconv.SourceError, match="changed while it was being read"):
            opened["a"].numpy()


def test_a_failed_read_is_tried_again(checkpoint, upload, bucket, convert, monkeypatch):
    checkpoint(TENSORS)
    cat_file, failures = type(bucket).cat_file, [ConnectionError()] * 2

    def falter(*arguments, **keywords):
        if failures:
            raise failures.pop()
        return cat_file(*arguments, **keywords)

    monkeypatch.setattr(type(bucket), "cat_file", falter)
    assert_same(convert(upload()), TENSORS)


def test_a_missing_package_is_named(refused, monkeypatch):
    def not_installed(protocol):
        raise ImportError(protocol)

    monkeypatch.setattr(sys.modules["fsspec"], "get_filesystem_class", not_installed)
    assert "pip install '.[remote]' gcsfs" in refused("gs://bucket/ckpt")


def with_attributes(error, **attributes):
    vars(error).update(attributes)
    return error


DENIALS = {
    "s3fs": PermissionError("Access Denied"),
    "gcsfs 403": OSError("Forbidden: b/bucket/o"),
    "gcsfs 401": with_attributes(Exception("Anonymous caller"), code=401),
    "huggingface_hub": with_attributes(OSError("403"), response=SimpleNamespace(status_code=403)),
}


@pytest.fixture
def spy(bucket, monkeypatch):
    """Serves any scheme from memory, records the calls, and raises what `fail` returns."""
    spy = SimpleNamespace(calls=[], fail=lambda method, path: None)

    class Spied:
        def __init__(self, **_):
            self.invalidate_cache = bucket.invalidate_cache

        def _strip_protocol(self, address):
            return "/" + address.partition("://")[2].rstrip("/")

        def __getattr__(self, method):
            def call(address, **options):
                path = self._strip_protocol(address)
                spy.calls.append((method, path))
                if error := spy.fail(method, path):
                    raise error
                return getattr(bucket, method)(path, **options)

            return call

    monkeypatch.setattr(fsspec, "get_filesystem_class", lambda _: Spied)
    return spy


def test_a_named_file_is_read_without_a_listing(write, upload, convert, spy):
    write(TENSORS)
    assert_same(convert(f"{upload()}/model"), TENSORS)
    assert ("ls", "/bucket/run [1]*") not in spy.calls


@pytest.mark.parametrize("library", DENIALS)
@pytest.mark.parametrize("typed", ["m/", "m/model.safetensors"])
def test_a_bucket_that_denies_listings_and_absent_names(
    model_folder, upload, bucket, side_files, spy, library, typed
):
    spy.fail = lambda method, path: not bucket.isfile(path) and DENIALS[library]
    assert side_files(f"{upload()}/{typed}") == model_folder


@pytest.mark.parametrize("library", DENIALS)
@pytest.mark.parametrize("denied", [("info", "cat_file"), ("cat_file",), ("info", "ls")])
def test_a_side_file_that_is_denied(model_folder, upload, side_files, spy, library, denied):
    def deny(method, path):
        is_meant = method == "ls" or path.endswith("vocab.txt")
        return method in denied and is_meant and DENIALS[library]

    spy.fail = deny
    with pytest.raises(lightconv.SourceError, match=r"vocab\.txt.*credentials"):
        side_files(f"{upload()}/m/")
    assert spy.calls.count((denied[0], "/bucket/run [1]*/m/vocab.txt")) == 1


@pytest.mark.parametrize(
    ("error", "attempts"),
    [
        (OSError(errno.EINVAL, "Bad request"), 1),
        (OSError(errno.EBUSY, "Slow down"), 5),
        (with_attributes(Exception("Unavailable"), code=503), 5),
    ],
)
def test_only_what_may_pass_is_asked_again(refused, spy, error, attempts):
    spy.fail = lambda *_: error
    assert error.args[-1] in refused("memory://bucket/m")
    assert len(spy.calls) == attempts


def test_a_store_that_sends_other_bytes(model_folder, upload, bucket, side_files, monkeypatch):
    cat_file = type(bucket).cat_file

    def decompressing(files, path, **options):
        return cat_file(files, path, **options) * (3 if "vocab" in path else 1)

    monkeypatch.setattr(type(bucket), "cat_file", decompressing)
    with pytest.raises(lightconv.SourceError, match="keeps compressed"):
        side_files(f"{upload()}/m/")


@pytest.mark.parametrize(
    "repository",
    ["org/repo", "org/repo@v1.0", "org/repo@refs/pr/3", "datasets/org/repo", "spaces/org/repo@b"],
)
@pytest.mark.parametrize("within", ["", "/", "/model.safetensors"])
def test_nothing_outside_a_repository_is_asked_for(
    model_folder, tmp_path, bucket, side_files, spy, repository, within
):
    for path in (tmp_path / "m").iterdir():
        bucket.pipe_file(f"/{repository}/{path.name}", path.read_bytes())
    assert side_files(f"hf://{repository}{within}") == model_folder
    assert all(f"{path}/".startswith(f"/{repository}/") for _, path in spy.calls)


def test_a_repository_that_is_denied_is_asked_for_once(refused, spy):
    spy.fail = lambda *_: DENIALS["huggingface_hub"]
    assert "credentials" in refused("hf://org/repo")
    assert len(spy.calls) == 1


def test_a_bucket_takes_no_password(cli, spy):
    status, _, stderr = cli("inspect", "s3://key:s3cr3t@bucket/m")
    assert (status, spy.calls) == (2, [])
    assert "s3cr3t" not in stderr
