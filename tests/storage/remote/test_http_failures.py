"""A server that falters is asked again, and one that gives something else is a clear error."""

import os
import sys

import pytest
from support import formats
from support.arrays import assert_same, filled
from support.server import serving

TENSORS = filled({"a": (300, 400), "b": (400, 500)})


def is_data_request(request):
    return request.method == "GET" and ".data-" in request.name


def test_a_dropped_connection_goes_on_where_it_stopped(site, checkpoint, convert):
    checkpoint(TENSORS)
    site.cut_after = [50_000] * 100
    assert_same(convert(f"{site.url}/ckpt"), TENSORS)
    assert len(site.cut_after) < 100


def test_a_dropped_download_without_ranges_starts_again(site, checkpoint, convert):
    checkpoint(TENSORS)
    site.ranges, site.cut_after = False, [50_000] * 2
    assert_same(convert(f"{site.url}/ckpt"), TENSORS)
    assert not site.cut_after


def test_a_busy_server_is_asked_again(site, checkpoint, convert):
    checkpoint(TENSORS)
    site.interfere = lambda handler, _: len(site.requests) in (1, 2, 9) and handler.answer(503)
    assert_same(convert(f"{site.url}/ckpt"), TENSORS)


def test_a_server_that_never_sends_the_data(site, checkpoint, refused):
    checkpoint(TENSORS)
    site.interfere = lambda handler, request: is_data_request(request) and handler.answer(500)
    assert "500 Internal Server Error, in 5 attempts" in refused(f"{site.url}/ckpt")


def test_a_server_that_has_stopped(tmp_path, refused):
    with serving(tmp_path) as site:
        pass
    assert "no connection could be made" in refused(f"{site.url}/ckpt")


def test_a_file_that_is_not_there(site, refused):
    message = refused(f"{site.url}/model.pb")
    assert f"{site.url}/model.pb" in message
    assert "404 Not Found" in message


def test_a_shard_that_is_not_there(site, checkpoint, refused):
    formats.data_file(checkpoint(TENSORS)).unlink()
    assert "ckpt.data-00000-of-00001 is missing" in refused(f"{site.url}/ckpt")


def test_a_shard_that_is_cut_short(site, checkpoint, refused):
    os.truncate(formats.data_file(checkpoint(TENSORS)), 1000)
    assert "is truncated: it has 1,000 bytes" in refused(f"{site.url}/ckpt")


@pytest.mark.parametrize("typed", ["model.pb", "folder/"])
@pytest.mark.parametrize("redirects", [True, False])
def test_a_login_page(site, refused, typed, redirects):
    def ask_for_login(handler, request):
        if redirects and request.name != "login/":
            return handler.answer(302, Location="/login/")
        return handler.page()

    site.interfere = ask_for_login
    assert "HTML page, probably to ask for a login" in refused(f"{site.url}/{typed}")


def test_a_login_page_in_place_of_the_data(site, checkpoint, refused):
    checkpoint(TENSORS)
    site.interfere = lambda handler, request: is_data_request(request) and handler.page()
    assert "login page" in refused(f"{site.url}/ckpt")


def test_a_page_for_every_absent_file_is_no_rival(site, tmp_path, convert):
    formats.graph(tmp_path / "frozen.pb", TENSORS)
    site.interfere = lambda handler, request: request.name != "frozen.pb" and handler.page()
    assert_same(convert(f"{site.url}/frozen.pb"), TENSORS)


def test_a_file_that_changes_but_keeps_its_size(site, tmp_path, refused):
    """safetensors has no checksum, so only the server's headers can tell."""
    source = formats.safetensors(tmp_path / "m", TENSORS)

    def touch_before_the_data(handler, request):
        if not handler.headers.get("Range", "bytes=0-").startswith("bytes=0-"):
            os.utime(source, (1, 1))

    site.interfere = touch_before_the_data
    assert "changed while it was being read" in refused(f"{site.url}/m")


def test_a_server_that_sends_another_range(site, tmp_path, refused):
    content = formats.safetensors(tmp_path / "m", TENSORS).read_bytes()

    def always_the_start(handler, request):
        headers = {"Content-Range": f"bytes 0-{len(content) - 1}/{len(content)}"}
        return request.method == "GET" and handler.answer(206, content, **headers)

    site.interfere = always_the_start
    assert "other bytes than were asked for" in refused(f"{site.url}/m")


def test_without_the_extra(site, refused, monkeypatch):
    monkeypatch.delitem(sys.modules, "lightconv.storage.remote.http", raising=False)
    monkeypatch.setitem(sys.modules, "fsspec", None)
    assert "pip install '.[remote]'" in refused(f"{site.url}/ckpt")
