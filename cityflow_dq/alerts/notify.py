"""What follows a run: alerts, and the saved health report."""

from collections.abc import Callable, Sequence

from cityflow_dq.alerts.outbox import Settled, settled_file
from cityflow_dq.alerts.routes import routes_of
from cityflow_dq.errors import CityFlowError
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.report import refresh_saved_reports, write_report
from cityflow_dq.results import Report
from cityflow_dq.secrets import mask
from cityflow_dq.store.commit import Workspace

_NO_ALERTS = "Alerts were not sent"


def after_run(dataset: Dataset, workspace: Workspace, reports: Sequence[Report]) -> list[str]:
    """Alert on the run's `reports` and on any rollback, and save the health report. Give notes; never raise."""

    def alert() -> list[str]:
        notes = _alert(dataset, workspace, reports)
        times = [each.rollback.at if each.rollback else each.checked_at for each in reports]
        if until := max(filter(None, times), default=None):
            with workspace.commit() as commit:
                commit.write(Settled(until=until).model_dump_json(), settled_file(dataset.home))
        return notes

    def show() -> list[str]:
        blocked = any(report.status == "blocked" for report in reports)
        notes = [f"The health report is at {write_report(dataset)}"] if blocked else []
        refresh_saved_reports(dataset)
        return notes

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

    return send_alerts(dataset, workspace, routes, reports)


def _noting(dataset: Dataset, failure: str, step: Callable[[], list[str]]) -> list[str]:
    try:
        with dataset.home.explaining_errors():
            return step()
    except CityFlowError as error:
        return [f"{failure}: {mask(str(error))}"]
    except Exception as error:  # its text is left out, since it could quote an address
        return [f"{failure}, because of an unexpected {type(error).__name__}."]
