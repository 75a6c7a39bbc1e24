"""`report`: write the health report."""

from pathlib import Path

from cityflow_dq.cli import output
from cityflow_dq.errors import UsageError
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.report import write_report
from cityflow_dq.store.views import open_for_reading


def write_and_show(dataset: Dataset, out: Path | None, as_json: bool) -> None:
    if not dataset.home.exists:
        raise UsageError(
            f"{dataset.home.root} holds no data yet. Fill it with `cityflow-dq run`, or give another --home."
        )
    open_for_reading(dataset.home)
    path = write_report(dataset, out).absolute()
    if as_json:
        output.print_json({"path": str(path)})
    else:
        output.say(f"Health report: {path}")
