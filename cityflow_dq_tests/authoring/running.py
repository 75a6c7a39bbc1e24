from cityflow_dq.pipeline.dataset import open_dataset
from cityflow_dq.pipeline.run import Run
from cityflow_dq.sql import connect


def run_days(home, contract=None, source=None, days=None, lookups=None, *, force=False):
    """The reports of a run, without Dagster."""
    with Run(open_dataset(home, contract, source, lookups)) as run, connect() as con:
        reports = list(run.execute(con, run.plan(con, days and list(map(str, days)), force=force)))
        run.finish()
        return reports
