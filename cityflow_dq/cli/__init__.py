"""The `cityflow-dq` command. Each command imports what it needs only when it runs."""

import gc
import os
import signal
import sys


def main() -> None:
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    _tune_interpreter()
    # As Ctrl-C does, so that scratch files are removed on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    from cityflow_dq.cli.app import app

    try:
        app(prog_name="cityflow-dq")
    finally:
        gc.freeze()  # or Python would search everything for garbage on its way out


def _tune_interpreter() -> None:
    gc.set_threshold(100_000)  # imports make many objects and little garbage
    sys.setswitchinterval(0.0005)  # each query of a busy thread waits this long for Python; 5 ms by default
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy would start threads that nothing uses
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # a search reads every package's metadata
