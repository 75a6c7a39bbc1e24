"""The `cityflow-dq` command."""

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
    # Treat SIGTERM like Ctrl-C, so that temporary files are removed on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    from cityflow_dq.cli.app import app

    try:
        app(prog_name="cityflow-dq")
    finally:
        gc.freeze()  # skips a slow garbage collection at exit


def _tune_interpreter() -> None:
    gc.set_threshold(100_000, 100)  # imports and a home's records make many objects, and little garbage
    sys.setswitchinterval(0.0005)  # a finished query may wait this long for the GIL; 5 ms by default
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy would start threads that nothing uses
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # finding plugins is slow
