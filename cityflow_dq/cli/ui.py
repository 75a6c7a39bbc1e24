"""`ui`: serve Dagster's UI and daemon on a home, and the health report beside them."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from secrets import token_urlsafe
from threading import Lock, Thread
from typing import Any

from cityflow_dq.actions.next_steps import URL_VARIABLE
from cityflow_dq.cli.options import Options
from cityflow_dq.errors import CityFlowError, UsageError
from cityflow_dq.orchestration.instance import prepare_instance
from cityflow_dq.pipeline.dataset import Dataset, open_dataset
from cityflow_dq.pipeline.project import Project, open_project
from cityflow_dq.report.page import render_page, render_project_page
from cityflow_dq.secrets import mask
from cityflow_dq.store.home import Home

_LOOPBACK = "127.0.0.1"
_OPTIONS = ("PROJECT", "CONTRACT", "SOURCE", "LOOKUP", "PUBLISH_TO")
_GRACE_SECONDS = 15  # for Dagster to stop by itself before it is killed
_LOG_LINES_SHOWN = 5  # when it crashes; the cause is at the end
_TRACEBACK = re.compile(r"^(Traceback.*(\n  .*)*|The above exception.*|During handling.*)", re.MULTILINE)


def serve_ui(options: Options, port: int) -> int:
    """Serve until Ctrl-C or SIGTERM, and leave no process behind. Return the exit status."""
    served = _what_to_serve(options)
    os.environ.setdefault(URL_VARIABLE, f"http://{_LOOPBACK}:{port}")  # for links in alerts and in the report
    root = served.root if isinstance(served, Project) else served.home
    environment = _environment(served)
    _require_free_port(port)
    with root.explaining_errors():
        folder = prepare_instance(root.local)
        log = folder / "logs" / "cityflow-ui.log"  # Dagster repeats there what the UI shows of each run
        log.parent.mkdir(exist_ok=True)
        output = log.open("wb")
    command = [sys.executable, "-m", "dagster", "dev", "--module-name", "cityflow_dq.definitions"]
    command += ["--host", _LOOPBACK, "--port", str(port), "--log-level", "warning"]
    with output, _serve_report(served) as report_url, _signals_as_interrupts():
        environment.update(CITYFLOW_HOME=str(root), DAGSTER_HOME=str(folder), CITYFLOW_REPORT_URL=report_url)
        # In the instance's folder, so that no .env or dagster.yaml of the caller's folder is picked up.
        process = subprocess.Popen(
            command, env=environment, cwd=folder, stdout=output, stderr=output, start_new_session=True
        )
        try:
            print(f"Starting Dagster on {root} ...", flush=True)
            if _wait_until_listening(process, port):
                print(f"\n  Asset graph    http://{_LOOPBACK}:{port}/asset-groups")
                print(f"  Health report  {report_url}")
                print(f"  Dagster's log  {log}\n\nCtrl-C stops it.", flush=True)
            process.wait()
        except KeyboardInterrupt:
            return 0
        finally:
            _stop(process)
    raise CityFlowError(f"Dagster stopped by itself. {log} ends:\n{_end_of_log(log)}")


def _what_to_serve(options: Options) -> Dataset | Project:
    if options.is_whole_project:
        return options.open_project()
    dataset = options.dataset
    if dataset.project_file:  # its runs are recorded in the project's instance
        return open_project(dataset.project_file, dataset.home.parent)
    return dataset


def _wait_until_listening(process: "subprocess.Popen[bytes]", port: int) -> bool:
    while process.poll() is None:
        with suppress(OSError), socket.create_connection((_LOOPBACK, port), timeout=1):
            return True
        time.sleep(0.2)
    return False


def _end_of_log(log: Path) -> str:
    text = _TRACEBACK.sub("", mask(log.read_text(encoding="utf-8", errors="replace")))
    lines = list(dict.fromkeys(filter(None, map(str.strip, text.splitlines()))))
    return "\n".join(f"  {line[:300]}" for line in lines[-_LOG_LINES_SHOWN:])


def _environment(served: Dataset | Project) -> dict[str, str]:
    given = {"PROJECT": str(served.file)} if isinstance(served, Project) else _options_unknown_to_home(served)
    options = {f"CITYFLOW_{name}": given.get(name, "") for name in _OPTIONS}
    quiet = ",".join(filter(None, [os.environ.get("PYTHONWARNINGS"), "ignore:Function `dev_command`"]))
    return {**os.environ, **options, "DAGSTER_DISABLE_TELEMETRY": "1", "PYTHONWARNINGS": quiet}


def _options_unknown_to_home(dataset: Dataset) -> dict[str, str]:
    """Select the options to pass to Dagster. It reads the others from the home, and so follows their changes."""
    if dataset.contract_place is None:
        raise UsageError(
            "This contract is written in Python. Give it to build_definitions, and run `dagster dev`."
        )
    remembered = {}
    with suppress(CityFlowError):
        remembered = _options(open_dataset(dataset.home))
    return {name: value for name, value in _options(dataset).items() if value != remembered.get(name)}


def _options(dataset: Dataset) -> dict[str, str]:
    return {
        "CONTRACT": dataset.contract_place or "",
        "SOURCE": dataset.source or "",
        "LOOKUP": ";".join(f"{name}={place}" for name, place in dataset.lookups.items()),
        "PUBLISH_TO": dataset.publish_to or "",
    }


def _require_free_port(port: int) -> None:
    try:
        socket.create_server((_LOOPBACK, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise UsageError(f"Cannot listen on port {port}: {cause}. Give another --port.") from None


@contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """Make each signal to stop act like Ctrl-C. Under `nohup`, a hang-up is still ignored."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    earlier = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """Ask `dagster dev` to stop, then kill its process group, since code servers and runs can outlive it."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/T", "/F", "/PID", str(process.pid)], capture_output=True, check=False)
    else:
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            process.send_signal(signal.SIGINT)
            process.wait(_GRACE_SECONDS)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextmanager
def _serve_report(served: Dataset | Project) -> Iterator[str]:
    """Serve the report, since a browser will not follow a web page's link to a file, and yield its address."""
    path = f"/{token_urlsafe(9)}/health_report.html"  # random, so that another website cannot guess it
    one_at_a_time = Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if self.path != path:
                return self.send_error(HTTPStatus.NOT_FOUND)
            try:
                with one_at_a_time:
                    page = _render_report(served)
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

    with ThreadingHTTPServer((_LOOPBACK, 0), Handler) as server:
        Thread(target=server.serve_forever, name="report", daemon=True).start()
        try:
            yield f"http://{_LOOPBACK}:{server.server_port}{path}"
        finally:
            server.shutdown()


def _render_report(served: Dataset | Project) -> bytes:
    if isinstance(served, Project):
        return render_project_page(open_project(served.file, str(served.root), skip_broken=True)).encode()
    # Use the contract that the stored partitions were last built with.
    home = Home.at(str(served.home))
    with home.explaining_errors():
        return render_page(open_dataset(home) if home.settings else served).encode()
