"""A server that falters is asked again, and one that gives something else is a clear error."""

import _thread
import os
import sys
import threading
import time

import pytest
from support import formats
from support.arrays import assert_same, filled
from support.server import serving

import lightconv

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


def test_a_server_that_asks_for_a_pause_gets_it(site, checkpoint, convert, monkeypatch):
    checkpoint(TENSORS)
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    site.interfere = lambda handler, _: (
        len(site.requests) in (1, 9) and handler.answer(429, **{"Retry-After": 40})
    )
    assert_same(convert(f"{site.url}/ckpt"), TENSORS)
    assert pauses == [40, 40]


def test_a_pause_of_hours_is_an_error(site, refused):
    site.interfere = lambda handler, _: handler.answer(429, **{"Retry-After": 7200})
    assert "a pause of over 5 minutes" in refused(f"{site.url}/ckpt")
    assert len(site.requests) == 1


def test_a_pause_that_makes_no_sense_is_ignored(site, checkpoint, convert):
    checkpoint(TENSORS)
    site.interfere = lambda handler, _: (
        len(site.requests) == 1 and handler.answer(503, **{"Retry-After": "soon"})
    )
    assert_same(convert(f"{site.url}/ckpt"), TENSORS)


def test_a_refusal_is_not_asked_again(site, checkpoint, refused):
    checkpoint(TENSORS)
    site.interfere = lambda handler, request: is_data_request(request) and handler.answer(403)
    assert "403 Forbidden" in refused(f"{site.url}/ckpt", "--threads", 1)
    assert sum(map(is_data_request, site.requests)) == 1


@pytest.mark.parametrize("stalls", ["before the reply", "within the body", "by Retry-After"])
@pytest.mark.parametrize("ranges", [True, False])
def test_ctrl_c_waits_for_no_server(site, checkpoint, out, stalls, ranges):
    """Each worker is held up by a request of its own when the signal comes."""
    checkpoint(TENSORS, shards=2)
    site.ranges = ranges
    both_wait = threading.Barrier(2, action=_thread.interrupt_main)
    over = threading.Event()
    gave_up = []

    def stall(handler, request):
        if not is_data_request(request) or over.is_set():
            return False
        if stalls == "by Retry-After":
            handler.answer(429, Connection="close", **{"Retry-After": 20})
        if stalls == "within the body":
            handler.send_response(200)
            handler.end_headers()
        both_wait.wait(20)
        gave_up.append(not over.wait(20))
        return True

    site.interfere = stall
    with pytest.raises(KeyboardInterrupt):
        lightconv.convert(f"{site.url}/ckpt", out, threads=2)
    over.set()
    assert not any(gave_up)
    assert not list(out.parent.iterdir())


def test_a_failure_in_one_worker_ends_the_wait_of_the_other(site, checkpoint, refused):
    checkpoint(TENSORS, shards=2)
    both_ask = threading.Barrier(2)
    over = threading.Event()
    gave_up = []

    def refuse_one_and_stall_one(handler, request):
        if is_data_request(request) and both_ask.wait(20):
            gave_up.append(not over.wait(20))
        return is_data_request(request) and handler.answer(403)

    site.interfere = refuse_one_and_stall_one
    assert "403 Forbidden" in refused(f"{site.url}/ckpt", "--threads", 2)
    over.set()
    assert not any(gave_up)


def test_http_needs_no_extra(site, checkpoint, convert, monkeypatch):
    checkpoint(TENSORS)
    for name in [name for name in sys.modules if name.startswith("lightconv.storage.remote.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "fsspec", None)
    assert_same(convert(f"{site.url}/ckpt"), TENSORS)
