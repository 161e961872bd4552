"""A file that a server has is never taken for absent, and none is made up."""

import pytest
from support.arrays import filled

import lightconv

TYPED = ["m/", "m/model.safetensors"]


def for_absent_names(site, answer):
    site.interfere = lambda handler, request: (
        not (site.root / request.name).is_file() and answer(handler, request)
    )


@pytest.mark.parametrize("typed", TYPED)
def test_an_index_page_is_no_whole_listing(site, model_folder, side_files, typed):
    page = b'<html><a href="model.safetensors">Download</a></html>'
    site.interfere = lambda handler, request: request.name == "m/" and handler.page(page)
    assert side_files(f"{site.url}/{typed}") == model_folder


@pytest.mark.parametrize("typed", TYPED)
@pytest.mark.parametrize("lists", [True, False])
@pytest.mark.parametrize("status", [204, 400, 401, 403, 429, 451, 500, 501, 520, "page"])
def test_a_side_file_that_is_withheld(site, model_folder, side_files, typed, lists, status):
    def withhold(handler, request):
        if request.name == "m/tokenizer.json":
            return handler.page() if status == "page" else handler.answer(status)
        return False

    site.lists, site.interfere = lists, withhold
    with pytest.raises(lightconv.SourceError, match=rf"tokenizer\.json.*{status}"):
        side_files(f"{site.url}/{typed}")


@pytest.mark.parametrize("status", [403, 500])
def test_a_graph_that_is_withheld(site, checkpoint, refused, status):
    checkpoint(filled({"dense/kernel": (3, 4)}))
    site.interfere = lambda handler, request: ".meta" in request.name and handler.answer(status)
    assert "ckpt.meta" in refused(f"{site.url}/ckpt", "--recipe", "torch")


@pytest.mark.parametrize("typed", TYPED)
@pytest.mark.parametrize(
    "answer",
    [
        lambda handler, _: handler.answer(403),
        lambda handler, _: handler.answer(401),
        lambda handler, _: handler.answer(400),
        lambda handler, _: handler.answer(410),
        lambda handler, _: handler.page(),
        lambda handler, _: handler.answer(200),
        lambda handler, _: handler.send_bytes(b'{"error": "not found"}'),
        lambda handler, request: handler.answer(200, f"no file {request.name} here".encode()),
    ],
)
def test_other_ways_to_say_not_found(site, model_folder, side_files, typed, answer):
    for_absent_names(site, answer)
    assert side_files(f"{site.url}/{typed}") == model_folder


def test_a_listed_file_is_not_absent_though_all_else_is_denied(site, model_folder, side_files):
    def deny(handler, request):
        is_allowed = request.name in ("m/", "m/model.safetensors")
        return not is_allowed and handler.answer(403)

    site.lists, site.interfere = True, deny
    with pytest.raises(lightconv.SourceError, match="403 Forbidden"):
        side_files(f"{site.url}/m/")


def test_a_query_that_picks_the_file(site, model_folder, side_files, tmp_path):
    weights = (tmp_path / "m" / "model.safetensors").read_bytes()
    site.interfere = lambda handler, _: handler.send_bytes(weights)
    assert side_files(f"{site.url}/download/model.safetensors?id=3") == {}


def test_a_server_that_makes_something_up_for_each_name(site, model_folder, side_files):
    for_absent_names(site, lambda handler, _: handler.answer(200, b"%d" % len(site.requests)))
    with pytest.raises(lightconv.SourceError, match="sends something for any name"):
        side_files(f"{site.url}/m/model.safetensors")


def test_a_folder_that_needs_a_login_says_so(site, refused):
    site.signature = "token"
    assert "403 Forbidden" in refused(f"{site.url}/m/")
