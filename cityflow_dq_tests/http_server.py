"""A real HTTP server on loopback that serves files from memory, and misbehaves on request.

with serve(monkeypatch) as server:
    server.files["/trips_2024-01.csv"] = b"..."
    server.script += [Reply(503), Reply(body=b"...", cut_at=2)]  # answered first, whatever is asked
    fetch(f"{server.url}/trips_2024-01.csv")
"""

import hashlib
import os
import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)  # a value of None leaves that header out
    cut_at: int | None = None  # close the connection after this many bytes of the body
    stall: bool = False  # before closing it, wait for the server to stop; with no cut, send nothing at all


@dataclass
class Request:
    path: str  # with its query; a whole address when the server is asked as a proxy
    headers: dict
    status: int


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.script = []
        self.requests = []
        self.missing_status = 404
        self.upstream = None  # makes this a proxy for that one server
        self.stopped = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    @property
    def statuses(self):
        return [request.status for request in self.requests]

    def reply_to(self, target, headers):
        with suppress(IndexError):
            return self.script.pop(0)
        path = urlsplit(target).path
        if self.upstream:
            connection = HTTPConnection(*self.upstream.server_address)
            connection.request("GET", path)
            with connection.getresponse() as answer:
                return Reply(answer.status, answer.read())
        if path not in self.files:
            return Reply(self.missing_status, b"<Error>Not here</Error>")
        etag = f'"{hashlib.sha256(self.files[path]).hexdigest()}"'
        if headers.get("If-None-Match") == etag:
            return Reply(304)
        return Reply(200, self.files[path], {"ETag": etag})

    def stop(self):
        """Stop answering. The port stays ours and refuses connections, so no stranger can take it."""
        if not self.stopped.is_set():
            self.stopped.set()
            self.shutdown()
            self.server_close()
            self.socket = socket.socket()
            with suppress(OSError):
                self.server_bind()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        reply = self.server.reply_to(self.path, self.headers)
        self.server.requests.append(Request(self.path, dict(self.headers), reply.status))
        if reply.cut_at is not None or not reply.stall:
            with suppress(ConnectionError):
                self.send_response(reply.status)
                for name, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
                    if value is not None:
                        self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.body[: reply.cut_at])
        if reply.stall:
            self.server.stopped.wait()

    def log_message(self, *_):
        pass


@contextmanager
def serve(monkeypatch):
    """Run a server, and let the product use the network, without this machine's proxies or .netrc."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("CITYFLOW_OFFLINE", raising=False)
    monkeypatch.setenv("NETRC", os.devnull)
    server = Server()
    try:
        yield server
    finally:
        server.stop()
        server.socket.close()


def accept_posts(server, monkeypatch):
    """The list to which the server adds the body of each POST."""
    posts = []

    def do_post(handler):
        posts.append(handler.rfile.read(int(handler.headers["Content-Length"])))
        handler.send_response(200)
        handler.end_headers()

    monkeypatch.setattr(server.RequestHandlerClass, "do_POST", do_post, raising=False)
    return posts
