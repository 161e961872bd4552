"""The user's headers reach the typed host alone, by the proxy that the environment names."""

import json
import os
import re
from base64 import b64encode

import pytest
from support import formats
from support.arrays import assert_same, filled
from support.server import serving

TENSORS = filled({"a": (30, 40)})
HEADERS = {"Authorization": "Bearer s3cr3t", "X-Api-Key": "s3cr3t"}


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    formats.safetensors(tmp_path / "m", TENSORS)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def other(tmp_path):
    """A second server of the same files. It also stands in for a proxy."""
    with serving(tmp_path) as site:
        yield site


def sent(site, header):
    return {request.headers.get(header) for request in site.requests}


def redirect(site, to):
    site.interfere = lambda handler, request: (
        request.name == "moved" and handler.answer(302, Location=f"{to}/m")
    )


def basic(credentials):
    return f"Basic {b64encode(credentials.encode()).decode()}"


def test_headers_follow_a_redirect_within_the_host(site, convert, monkeypatch):
    monkeypatch.setenv("LIGHTCONV_HTTP_HEADERS", json.dumps(HEADERS))
    redirect(site, site.url)
    assert_same(convert(f"{site.url}/moved"), TENSORS)
    assert {name: sent(site, name) for name in HEADERS} == {k: {v} for k, v in HEADERS.items()}


@pytest.mark.parametrize("user", ["", "me:s3cr3t@"])
def test_headers_follow_no_redirect_to_another(site, other, convert, monkeypatch, user):
    monkeypatch.setenv("LIGHTCONV_HTTP_HEADERS", json.dumps(HEADERS))
    redirect(site, other.url)
    assert_same(convert(f"{site.url}/moved".replace("://", f"://{user}")), TENSORS)
    assert sent(other, "Authorization") == sent(other, "X-Api-Key") == {None}


def test_a_password_is_sent_as_it_is_meant(site, convert):
    convert(f"{site.url}/m".replace("://", "://me:p%2Fw@ré@"))
    assert sent(site, "Authorization") == {basic("me:p/w@ré")}


def test_headers_cannot_change_which_bytes_come(site, convert, monkeypatch):
    headers = {"range": "bytes=1-2", "accept-encoding": "gzip"}
    monkeypatch.setenv("LIGHTCONV_HTTP_HEADERS", json.dumps(headers))
    assert_same(convert(f"{site.url}/m"), TENSORS)
    assert sent(site, "Accept-Encoding") == {"identity"}
    assert "bytes=1-2" not in sent(site, "Range")


@pytest.mark.parametrize(
    "text",
    ["Bearer s3cr3t", '["s3cr3t"]', '{"A": ["s3cr3t"]}', '{"A": "s3cr3t\\n"}', '{"A: s3cr3t": ""}'],
)
def test_headers_that_are_badly_written(site, cli, monkeypatch, text):
    monkeypatch.setenv("LIGHTCONV_HTTP_HEADERS", text)
    status, _, stderr = cli("inspect", f"{site.url}/m")
    assert status == 2
    assert "LIGHTCONV_HTTP_HEADERS" in stderr
    assert "s3cr3t" not in stderr


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_a_proxy_with_a_password(other, convert, monkeypatch, scheme):
    monkeypatch.setenv("HTTP_PROXY", other.url.replace("http://", f"{scheme}me:p%40ss@"))
    assert_same(convert("http://models.invalid/m"), TENSORS)
    assert sent(other, "Host") == {"models.invalid"}
    assert sent(other, "Proxy-Authorization") == {basic("me:p@ss")}


def test_each_step_of_a_redirect_takes_its_own_way(site, other, convert, monkeypatch):
    """Loopback is reached directly."""
    monkeypatch.setenv("HTTP_PROXY", other.url)
    redirect(site, "http://models.invalid")
    assert_same(convert(f"{site.url}/moved"), TENSORS)
    assert sent(other, "Host") == {"models.invalid"}


def test_a_host_that_is_exempt_from_the_proxy(site, other, convert, monkeypatch):
    monkeypatch.setattr("lightconv.storage.remote.session._LOOPBACK", re.compile("none"))
    monkeypatch.setenv("HTTP_PROXY", other.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert_same(convert(f"{site.url}/m"), TENSORS)
    assert not other.requests


def test_a_redirect_to_this_machines_disk(site, refused, tmp_path):
    redirect(site, tmp_path.as_uri())
    assert "no valid HTTP URL" in refused(f"{site.url}/moved")


def test_a_redirect_to_a_name_that_is_not_escaped(site, convert, tmp_path):
    (tmp_path / "été 1").mkdir()
    (tmp_path / "m").rename(tmp_path / "été 1" / "m")
    redirect(site, "/été 1".encode().decode("latin-1"))
    assert_same(convert(f"{site.url}/moved"), TENSORS)
