"""A reply gives the right bytes or an error, and any reply that HTTP allows is read."""

import gzip
import itertools

import pytest
from support import formats
from support.arrays import assert_same, filled

import lightconv

TENSORS = filled({"a": (300, 400), "b": (400, 500)})
OTHERS = {name: array + 1 for name, array in TENSORS.items()}
JANUARY, MARCH = "Mon, 01 Jan 2024 00:00:00 GMT", "Fri, 01 Mar 2024 00:00:00 GMT"


@pytest.fixture
def old(tmp_path):
    """safetensors has no checksum, so only the server's headers can tell that it is wrong."""
    return formats.safetensors(tmp_path / "old", TENSORS).read_bytes()


@pytest.fixture
def new(tmp_path):
    return formats.safetensors(tmp_path / "new", OTHERS).read_bytes()


def serve(site, answer, name="m"):
    site.interfere = lambda handler, request: request.name == name and answer(handler)


def is_past_the_start(handler):
    return not handler.headers.get("Range", "bytes=0-").startswith("bytes=0-")


@pytest.mark.parametrize(
    ("on_head", "first", "later"),
    [
        ({"ETag": '"1"'}, {"ETag": '"1"'}, {"ETag": '"2"'}),
        ({}, {"ETag": '"1"'}, {"ETag": '"2"'}),
        ({"ETag": '"1"'}, {}, {"ETag": 'W/"2"'}),
        ({}, {"Last-Modified": JANUARY}, {"Last-Modified": MARCH}),
        ({"ETag": '"1"'}, {"Last-Modified": JANUARY}, {"Last-Modified": MARCH}),
    ],
)
def test_a_file_that_changes_but_keeps_its_size(site, old, new, refused, on_head, first, later):
    def answer(handler):
        if is_past_the_start(handler):
            return handler.send_bytes(new, **later)
        return handler.send_bytes(old, **on_head if handler.command == "HEAD" else first)

    serve(site, answer)
    assert "changed while it was being read" in refused(f"{site.url}/m")


@pytest.mark.parametrize(
    ("on_head", "on_get"),
    [
        ({"Last-Modified": JANUARY}, {"Last-Modified": JANUARY, "ETag": '"1"'}),
        ({"Last-Modified": JANUARY, "ETag": '"1"'}, {"Last-Modified": MARCH, "ETag": 'W/"1"'}),
        ({"Content-Encoding": "gzip"}, {"Content-Encoding": "Identity"}),
        ({"Content-Type": "text/html"}, {"Content-Type": "text/html"}),
    ],
)
def test_headers_that_differ_for_one_file(site, old, convert, on_head, on_get):
    def answer(handler):
        return handler.send_bytes(old, **on_head if handler.command == "HEAD" else on_get)

    serve(site, answer)
    assert_same(convert(f"{site.url}/m"), TENSORS)


@pytest.mark.parametrize("status", [400, 403, 404, 405, 500, 501, 503, "hangs up"])
def test_a_head_that_fails(site, checkpoint, convert, status):
    def fail(handler, request):
        handler.close_connection = status == "hangs up"
        return request.method == "HEAD" and (handler.close_connection or handler.answer(status))

    checkpoint(TENSORS)
    site.interfere = fail
    assert_same(convert(f"{site.url}/ckpt"), TENSORS)


def test_mirrors_are_not_mixed(site, old, new, convert):
    mirrors = itertools.cycle(["/old", "/new"])
    serve(site, lambda handler: handler.answer(302, Location=next(mirrors)))
    assert_same(convert(f"{site.url}/m"), TENSORS)


@pytest.mark.parametrize("later", ["old", "new"])
def test_a_link_that_expires(site, old, new, convert, refused, later):
    """Each link to which the server redirects serves for two requests."""

    def redirect(handler, request):
        if request.name == "m":
            target = "old" if len(site.requests) == 1 else later
            return handler.answer(302, Location=f"/{target}?{len(site.requests)}")
        uses = sum(earlier.query == request.query for earlier in site.requests)
        if request.query and uses > 2:
            return handler.answer(403)
        content = {"old": old, "new": new}.get(request.name)
        return content and handler.send_bytes(content, ETag=f'"{request.name}"')

    site.interfere = redirect
    if later == "old":
        assert_same(convert(f"{site.url}/m"), TENSORS)
    else:
        assert "changed while it was being read" in refused(f"{site.url}/m")


@pytest.mark.parametrize(
    ("status", "content_range", "most", "more"),
    [
        (206, "Bytes {start}-{last}/{size}", 10**9, 0),
        (206, "bytes {start}-{last}/*", 10**9, 0),
        (200, "bytes {start}-{last}/{size}", 10**9, 0),
        (206, "bytes {start}-{last}/{size}", 100_000, 0),
        (206, "bytes {start}-{last}/*", 100_000, 0),
        (206, "bytes {start}-{last}/{size}", 10**9, 1000),
    ],
)
@pytest.mark.parametrize("allows_head", [True, False])
def test_parts_that_say_what_they_hold(
    site, old, convert, status, content_range, most, more, allows_head
):
    def answer(handler):
        if handler.command == "HEAD" and not allows_head:
            return handler.answer(405)
        if not handler.asked(len(old)):
            return handler.answer(200, old)
        start, end = handler.asked(len(old))
        body = old[start : min(end + more, start + most)]
        part = content_range.format(start=start, last=start + len(body) - 1, size=len(old))
        return handler.answer(status, body, **{"Content-Range": part})

    serve(site, answer)
    assert_same(convert(f"{site.url}/m"), TENSORS)


@pytest.mark.parametrize("send", ["answer", "send_chunked"])
@pytest.mark.parametrize(
    ("body", "content_range", "message"),
    [
        (lambda file, start, end: file, "bytes 0-{top}/{size}", "other bytes"),
        (lambda file, start, end: file[start:end], "", "other bytes"),
        (lambda file, start, end: file, "bytes {start}-{last}/{size}", "contradicts itself"),
        (lambda file, start, end: file[start + 4 : end], "bytes {start}-{last}/*", "contradicts"),
        (lambda file, start, end: file[start:end], "bytes {start}-{last}/9", "contradicts"),
        (lambda file, start, end: file[start:end], "bytes {start}-{last}/{size}0", "changed"),
    ],
)
def test_parts_that_do_not(site, old, refused, send, body, content_range, message):
    def answer(handler):
        if not is_past_the_start(handler):
            return handler.send_bytes(old)
        start, end = handler.asked(len(old))
        part = content_range.format(start=start, last=end - 1, top=len(old) - 1, size=len(old))
        return getattr(handler, send)(206, body(old, start, end), **{"Content-Range": part})

    serve(site, answer)
    assert message in refused(f"{site.url}/m")


def test_a_part_that_passes_for_the_whole_file(site, model_folder, side_files):
    def answer(handler):
        content = model_folder["vocab.txt"]
        start, end = handler.asked(len(content)) or (0, None)
        return handler.answer(200, content[start:end])

    site.allows_head = False
    serve(site, lambda handler: handler.command == "GET" and answer(handler), "m/vocab.txt")
    assert side_files(f"{site.url}/m/") == model_folder


def test_a_whole_file_that_comes_as_a_part(site, model_folder, side_files):
    part = {"Content-Range": "bytes 0-9/*"}
    serve(site, lambda handler: handler.answer(206, b"0123456789", **part), "m/vocab.txt")
    with pytest.raises(lightconv.SourceError, match="other bytes"):
        side_files(f"{site.url}/m/")


def test_an_empty_file(site, model_folder, side_files, tmp_path):
    (tmp_path / "m" / "merges.txt").touch()
    assert side_files(f"{site.url}/m/") == model_folder | {"merges.txt": b""}


@pytest.mark.parametrize("tells_on_head", [True, False])
@pytest.mark.parametrize("name", ["vocab.txt", "model.safetensors"])
def test_a_file_that_is_stored_compressed(
    site, model_folder, side_files, tmp_path, name, tells_on_head
):
    stored = gzip.compress((tmp_path / "m" / name).read_bytes())

    def answer(handler):
        is_told = tells_on_head or handler.command == "GET"
        headers = {"Content-Encoding": "gzip", "ETag": '"1"'}
        return handler.send_bytes(stored, **headers) if is_told else handler.answer(405)

    serve(site, answer, f"m/{name}")
    assert side_files(f"{site.url}/m/") == model_folder


@pytest.mark.parametrize(
    ("encoding", "cut", "message"),
    [("gzip", -9, "gzip, which is damaged"), ("compress", None, "encoded as 'compress'")],
)
def test_an_encoding_that_cannot_be_undone(site, model_folder, side_files, encoding, cut, message):
    stored = gzip.compress(model_folder["vocab.txt"])[:cut]
    headers = {"Content-Encoding": encoding}
    serve(site, lambda handler: handler.send_bytes(stored, **headers), "m/vocab.txt")
    with pytest.raises(lightconv.SourceError, match=message):
        side_files(f"{site.url}/m/")


@pytest.mark.parametrize(
    ("name", "typed"),
    [("files/3/", "/files/3/"), ("files/3/", "/files/3"), ("", "/?id=3"), ("", "?id=3")],
)
def test_a_file_at_an_address_like_a_folders(site, old, convert, name, typed):
    def answer(handler, request):
        if request.name == "files/3":
            return handler.answer(301, Location="/files/3/")
        return request.name == name and handler.send_bytes(old)

    site.interfere = answer
    assert_same(convert(site.url + typed), TENSORS)


@pytest.mark.parametrize("listing", [b"", b'[{"name": "a"}]', b"<?xml ?><ListBucketResult/>"])
def test_a_folder_that_answers_with_no_page_is_no_file(site, model_folder, side_files, listing):
    serve(site, lambda handler: handler.answer(200, listing), "m/")
    assert side_files(f"{site.url}/m/") == model_folder
