"""What workspace.yaml loads: the dataset or the project that the CITYFLOW_* variables name."""

import os

import dagster as dg

from cityflow_dq.orchestration.definitions import build_definitions
from cityflow_dq.pipeline.dataset import parse_lookups


def _option(name: str) -> str | None:
    return os.environ.get(f"CITYFLOW_{name}") or None


defs = dg.Definitions.merge(
    build_definitions(
        _option("CONTRACT"),
        home=_option("HOME"),
        source=_option("SOURCE"),
        lookups=parse_lookups([_option("LOOKUP") or ""]),
        publish_to=_option("PUBLISH_TO"),
        project=_option("PROJECT"),
        dask_address=_option("DASK"),
        report_url=_option("REPORT_URL"),
    ),
    dg.Definitions(executor=dg.in_process_executor),  # a process for each op would only be slower
)
