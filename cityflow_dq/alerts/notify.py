"""What follows a run: the health report of a blocked run, and alerts."""

from collections.abc import Callable, Sequence

from cityflow_dq.alerts.outbox import Settled, settled_file
from cityflow_dq.alerts.routes import routes_of
from cityflow_dq.errors import CityFlowError
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.report import write_report
from cityflow_dq.results import Report
from cityflow_dq.store.commit import Workspace

_NO_ALERTS = "Alerts were not sent"


def after_run(dataset: Dataset, workspace: Workspace, reports: Sequence[Report]) -> list[str]:
    """`reports` are those that the run added to history. Gives notes for the user, and never raises."""

    def alert() -> list[str]:
        notes = _alert(dataset, workspace, reports)
        if times := [report.checked_at for report in reports if report.checked_at]:
            with workspace.commit() as commit:
                commit.write(Settled(until=max(times)).model_dump_json(), settled_file(dataset.home))
        return notes

    def show() -> list[str]:
        if all(report.status != "blocked" for report in reports):
            return []
        return [f"The health report is at {write_report(dataset)}"]

    return _noting(dataset, _NO_ALERTS, alert) + _noting(dataset, "The health report was not written", show)


def alert_now(dataset: Dataset) -> list[str]:
    """With no run: send what is still owed, and tell of overdue data. Gives notes, and never raises."""

    def alert() -> list[str]:
        if not (routes_of(dataset.contract) and dataset.home.exists):
            return []
        with Workspace(dataset.home) as workspace:
            return _alert(dataset, workspace, None)

    return _noting(dataset, _NO_ALERTS, alert)


def _alert(dataset: Dataset, workspace: Workspace, reports: Sequence[Report] | None) -> list[str]:
    if not (routes := routes_of(dataset.contract)):
        return []
    from cityflow_dq.alerts.dispatch import send_alerts

    return send_alerts(dataset.contract, workspace, routes, reports)


def _noting(dataset: Dataset, failure: str, step: Callable[[], list[str]]) -> list[str]:
    try:
        with dataset.home.explaining_errors():
            return step()
    except CityFlowError as error:
        return [f"{failure}: {error}"]
    except Exception as error:  # its text is left out, since it could quote an address
        return [f"{failure}, because of an unexpected {type(error).__name__}."]
