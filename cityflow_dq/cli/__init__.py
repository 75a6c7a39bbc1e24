"""The `cityflow-dq` command. Each command imports what it needs only when it runs."""

import os
import sys


def main() -> None:
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")

    from cityflow_dq.cli.app import app

    app(prog_name="cityflow-dq")
