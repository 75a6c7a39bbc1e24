"""What workspace.yaml loads: the dataset that the CITYFLOW_* variables name."""

import os

from dagster import Definitions, in_process_executor

from cityflow_dq.orchestration.graph import definitions_for
from cityflow_dq.pipeline.dataset import dataset_from_environment

defs = Definitions.merge(
    definitions_for(
        dataset_from_environment,
        dask_address=os.environ.get("CITYFLOW_DASK") or None,
        report_url=os.environ.get("CITYFLOW_REPORT_URL"),
    ),
    Definitions(executor=in_process_executor),  # there is one op, so a second process would only be slower
)
