"""Serve the health report on this machine, since a browser will not follow a web page's link to a file."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from secrets import token_urlsafe
from threading import Lock, Thread
from typing import Any

from cityflow_dq.errors import CityFlowError
from cityflow_dq.pipeline.dataset import Dataset, open_dataset
from cityflow_dq.pipeline.project import Project, open_project
from cityflow_dq.report.page import render_page, render_project_page
from cityflow_dq.secrets import mask
from cityflow_dq.store.home import Home

LOOPBACK = "127.0.0.1"


@contextmanager
def serve_report(served: Dataset | Project) -> Iterator[str]:
    """Serve the report, rendered anew for each visit, and yield its address."""
    path = f"/{token_urlsafe(9)}/health_report.html"  # random, so that another website cannot guess it
    one_at_a_time = Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if self.path != path:
                return self.send_error(HTTPStatus.NOT_FOUND)
            try:
                with one_at_a_time:
                    page = _render(served)
            except CityFlowError as error:
                return self.send_error(HTTPStatus.CONFLICT, "There is no report", mask(str(error)))
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Content-Length", str(len(page)))
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(page)
            return None

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        Thread(target=server.serve_forever, name="report", daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}{path}"
        finally:
            server.shutdown()


def _render(served: Dataset | Project) -> bytes:
    if isinstance(served, Project):
        return render_project_page(open_project(served.file, str(served.root), skip_broken=True)).encode()
    # Use the contract that the stored partitions were last built with.
    home = Home.at(str(served.home))
    with home.explaining_errors():
        return render_page(open_dataset(home) if home.settings else served).encode()
