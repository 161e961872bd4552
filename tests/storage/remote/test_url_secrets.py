"""A URL's query reaches the server and nothing else, and no file leads anywhere else."""

import json
import traceback
from pathlib import Path

import pytest
from support import formats
from support.arrays import assert_same, filled
from support.server import serving

import lightconv

TENSORS = filled({"a": (30, 40), "b": 5})
QUERY = "X-Signature=s3cr3t%2Fx%3D&Expires=1"


def test_the_query_reaches_every_shard_and_no_output(site, checkpoint, cli, out):
    checkpoint(TENSORS, shards=2)
    site.signature, site.allows_head = QUERY, False
    url = f"{site.url}/ckpt?{QUERY}".replace("://", "://me:s3cr3t@")
    for words in ([url, out], [url, out, "--force", "--json"], ["inspect", url], ["verify", url]):
        status, stdout, stderr = cli(*words)
        assert status == 0, stderr
        assert "s3cr3t" not in stdout + stderr
    assert {request.query for request in site.requests} == {QUERY}
    assert b"s3cr3t" not in out.read_bytes()


@pytest.mark.parametrize("status", [302, 403, 404, 418, 503])
def test_no_error_quotes_the_query(site, status):
    site.interfere = lambda handler, _: handler.answer(status, Location=handler.path)
    url = f"{site.url}/ckpt?{QUERY}"
    with pytest.raises(lightconv.SourceError) as caught:
        lightconv.open(url)
    assert "s3cr3t" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "password", ["s3cr3t/x", "x/s3cr3t", "x#s3cr3t", "x?s3cr3t", "1#s3cr3t", "x@x/s3cr3t"]
)
def test_a_password_that_hides_the_host_is_refused(site, cli, password):
    status, _, stderr = cli("inspect", f"{site.url}/m".replace("://", f"://127.0.0.1:{password}@"))
    assert status == 2
    assert "%2F" in stderr
    assert "s3cr3t" not in stderr
    assert not site.requests


def test_a_password_that_begins_like_a_port_is_not_shown(site, refused):
    assert "s3cr3t" not in refused(f"{site.url}/s3cr3t@example/m")


def test_an_at_sign_in_a_path_or_query_is_text(site, tmp_path, convert):
    formats.bundle(tmp_path / "@scope" / "package@1.0" / "m", TENSORS)
    assert_same(convert(f"{site.url}/@scope/package@1.0/m?user=a@b"), TENSORS)


@pytest.mark.parametrize("user", ["me:s3cr3t", "me:x/ s3cr3t", "s3cr3t", "me@home:s3cr3t"])
@pytest.mark.parametrize(
    "words",
    [
        ["inspect", "a", "{}"],
        ["inspect", "<{}>"],
        ["inspect", "--url={}", "a"],
        ["a", " {}"],
        ["a", "b", "--dtype", "{}"],
        ["a", "b", "--recipe", "{}"],
        ["a", "b", "--option", "{}"],
        ["a", "b", "--threads", "{}", "--json"],
    ],
    ids=" ".join,
)
def test_a_url_in_the_wrong_place_is_not_shown(cli, words, user):
    url = f"HTTP://{user}@127.0.0.1:1/m?{QUERY}"
    status, stdout, stderr = cli(*(word.format(url) for word in words))
    assert status in (1, 2)
    assert "s3cr3t" not in stdout + stderr


def test_a_url_that_was_made_a_path_is_not_shown():
    with pytest.raises(lightconv.SourceError) as caught:
        lightconv.open(Path(f"http://me:s3cr3t@127.0.0.1:1/m?{QUERY}"))
    assert "s3cr3t" not in str(caught.value)


def test_space_around_a_url_is_ignored(site, checkpoint, convert):
    checkpoint(TENSORS)
    assert_same(convert(f" {site.url}/ckpt\n"), TENSORS)


def test_no_warning_is_logged_with_the_query(site, caplog):
    def hang_up(handler, _):
        handler.close_connection = True
        return True

    site.interfere = hang_up
    with caplog.at_level("INFO"), pytest.raises(lightconv.SourceError, match="was lost"):
        lightconv.open(f"{site.url}/ckpt?{QUERY}")
    assert "s3cr3t" not in caplog.text


@pytest.mark.parametrize("chain", ["simplecache::{}", "zip://m::{}", "reference://::{}"])
def test_file_systems_are_not_chained(site, cli, chain):
    status, _, stderr = cli("inspect", chain.format(f"{site.url}/m.zip?{QUERY}"))
    assert status == 2
    assert "s3cr3t" not in stderr
    assert not site.requests


def test_two_colons_in_a_name_are_text(site, tmp_path, convert):
    formats.safetensors(tmp_path / "m", TENSORS)

    def serve_under_that_name(handler, request):
        is_named = request.name == "a::b"
        return is_named and handler.answer(302, Location="/m")

    site.interfere = serve_under_that_name
    assert_same(convert(f"{site.url}/a::b"), TENSORS)


@pytest.fixture
def elsewhere(tmp_path_factory):
    """A second server, whose folder holds a sound model."""
    with serving(tmp_path_factory.mktemp("elsewhere")) as site:
        formats.safetensors(site.root / "m.safetensors", TENSORS)
        formats.bundle(site.root / "ckpt", TENSORS)
        yield site


@pytest.fixture(params=["{url}/", "//{host}/", "{folder}/", "file://{folder}/", "../{name}/"])
def way_out(request, elsewhere):
    folder = elsewhere.root
    host = elsewhere.url.removeprefix("http://")
    return request.param.format(
        url=elsewhere.url, host=host, folder=folder.as_posix(), name=folder.name
    )


def test_a_shard_index_leads_nowhere_else(site, tmp_path, refused, elsewhere, way_out):
    homes = dict.fromkeys(TENSORS, f"{way_out}m.safetensors")
    (tmp_path / "index.json").write_text(json.dumps({"weight_map": homes}))
    assert "not in its folder" in refused(f"{site.url}/index.json")
    assert not elsewhere.requests


def test_a_state_file_leads_nowhere_else(site, tmp_path, refused, elsewhere, way_out):
    (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "{way_out}ckpt"')
    assert "found no checkpoint" in refused(f"{site.url}/checkpoint")
    assert not elsewhere.requests


def test_a_listing_leads_nowhere_else(site, refused, elsewhere, way_out):
    page = f'<a href="{way_out}m.safetensors">m</a>'.encode()
    site.interfere = lambda handler, request: request.name == "f/" and handler.page(page)
    assert "found no checkpoint" in refused(f"{site.url}/f/")
    assert not elsewhere.requests
