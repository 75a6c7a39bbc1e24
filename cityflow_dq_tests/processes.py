"""Start processes, and wait for what they do."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.request import ProxyHandler, Request, build_opener

import psutil


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def graphql(port, query):
    """None until the server answers."""
    body, headers = json.dumps({"query": query}).encode(), {"Content-Type": "application/json"}
    try:
        with build_opener(ProxyHandler({})).open(
            Request(f"http://127.0.0.1:{port}/graphql", body, headers)
        ) as reply:
            return json.load(reply)["data"]
    except OSError:
        return None


def python(code, *arguments):
    return [sys.executable, "-c", code, *map(str, arguments)]


def cli(*arguments):
    return python("from cityflow_dq.cli import main; main()", *arguments)


@contextmanager
def background(command, **options):
    """A process that is asked to stop at the end. Whatever it has started does not outlive it."""
    process = subprocess.Popen(command, **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            started = psutil.Process(process.pid).children(recursive=True)
            process.terminate()
            for survivor in psutil.wait_procs([psutil.Process(process.pid), *started], timeout=30)[1]:
                survivor.kill()
        process.wait()
