"""A file server on loopback that counts what it sends, and misbehaves on request."""

import re
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

LOGIN_PAGE = b'<!DOCTYPE html><html><a href="help">Sign in</a></html>'


@dataclass
class Request:
    method: str
    name: str
    query: str
    headers: object
    sent: int = 0


@dataclass
class Site:
    """Set the fields to change how the files below `root` are served."""

    root: Path
    url: str = ""
    lists: bool = False
    ranges: bool = True
    allows_head: bool = True
    tells_size: bool = True
    signature: str | None = None
    """The query without which every request is refused."""
    interfere: object = None
    """Called with the handler and the request. If it returns true, it has answered."""
    cut_after: list[int] = field(default_factory=list)
    """For each of the next long replies, the bytes after which the connection is dropped."""
    requests: list[Request] = field(default_factory=list)

    def sent(self, part=""):
        """The bytes of content sent for the files that have `part` in their names."""
        return sum(request.sent for request in self.requests if part in request.name)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        site, target = self.server.site, urlsplit(self.path)
        request = Request(self.command, unquote(target.path)[1:], target.query, self.headers)
        site.requests.append(request)
        path = site.root / request.name
        if site.interfere and site.interfere(self, request):
            return
        is_unsigned = site.signature not in (None, target.query)
        if is_unsigned or (self.command == "HEAD" and not site.allows_head):
            self.answer(403)
        elif path.is_file() and not request.name.endswith("/"):
            self.send_file(site, path, request)
        elif not (path.is_dir() and site.lists):
            self.answer(404)
        elif not target.path.endswith("/"):
            self.answer(301, Location=f"{target.path}/?{target.query}")
        else:
            names = [quote(child.name) + "/" * child.is_dir() for child in path.iterdir()]
            self.page("".join(f'<a href="{name}">x</a>' for name in ["../", *names]).encode())

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
        return True

    def page(self, body=LOGIN_PAGE):
        return self.answer(200, body, **{"Content-Type": "text/html"})

    def asked(self, size):
        """The start and end of the range that is asked of a file of this size, or None."""
        numbers = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        return numbers and (int(numbers[1]), min(int(numbers[2]) + 1, size))

    def send_bytes(self, content, **headers):
        """Answer as for a file with this content."""
        asked = self.asked(len(content))
        if not asked:
            return self.answer(200, content, **headers)
        start, end = asked
        part = {"Content-Range": f"bytes {start}-{end - 1}/{len(content)}"}
        return self.answer(206, content[start:end], **part | headers)

    def send_chunked(self, status, body, **headers):
        self.send_response(status)
        for name, value in {**headers, "Transfer-Encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body))
        return True

    def send_file(self, site, path, request):
        status = path.stat()
        start, end = 0, status.st_size
        asked = site.ranges and self.asked(end)
        if asked:
            start, end = asked
            if start >= end:
                self.answer(416)
                return
        self.send_response(206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{status.st_size}")
        self.send_header("ETag", f'"{status.st_mtime_ns}"')
        if site.tells_size:
            self.send_header("Content-Length", end - start)
        else:
            self.send_header("Connection", "close")
        self.end_headers()
        if self.command == "HEAD":
            return
        if site.cut_after and site.cut_after[0] < end - start:
            end = start + site.cut_after.pop(0)
            self.close_connection = True
        request.sent = end - start
        with path.open("rb") as file:
            if request.sent:
                self.connection.sendfile(file, start, request.sent)


@contextmanager
def serving(root):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.site = Site(root, url=f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.site
        finally:
            server.shutdown()
