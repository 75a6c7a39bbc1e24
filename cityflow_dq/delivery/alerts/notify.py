"""Send alerts after a run, or between runs, without ever failing the caller."""

from collections.abc import Callable, Sequence

from cityflow_dq.delivery.alerts.outbox import Settled
from cityflow_dq.delivery.alerts.routes import routes_of
from cityflow_dq.errors import CityFlowError
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.results import Report
from cityflow_dq.secrets import mask
from cityflow_dq.store import layout
from cityflow_dq.store.workspace import Workspace

_NO_ALERTS = "Alerts were not sent"


def alert_after_run(dataset: Dataset, workspace: Workspace, reports: Sequence[Report]) -> list[str]:
    """Alert on a run's `reports` and on what people have done. Give notes; never raise."""

    def alert() -> list[str]:
        notes = _alert(dataset, workspace, reports)
        if until := max(filter(None, (report.checked_at for report in reports)), default=None):
            dataset.home.write(layout.SETTLED, Settled(until=until))
        return notes

    return noting_failure(dataset, _NO_ALERTS, alert)


def alert_now(dataset: Dataset) -> list[str]:
    """With no run: send what is still owed, and tell of overdue data. Give notes; never raise."""

    def alert() -> list[str]:
        if not (routes_of(dataset.contract) and dataset.home.exists):
            return []
        with Workspace(dataset.home) as workspace:
            return _alert(dataset, workspace, None)

    return noting_failure(dataset, _NO_ALERTS, alert)


def _alert(dataset: Dataset, workspace: Workspace, reports: Sequence[Report] | None) -> list[str]:
    if not (routes := routes_of(dataset.contract)):
        return []
    from cityflow_dq.delivery.alerts.dispatch import send_alerts

    return send_alerts(dataset, workspace, routes, reports)


def noting_failure(dataset: Dataset, failure: str, step: Callable[[], list[str]]) -> list[str]:
    """Give a step's notes, or one that says why it failed."""
    try:
        with dataset.home.explaining_errors():
            return step()
    except CityFlowError as error:
        return [f"{failure}: {mask(str(error))}"]
    except Exception as error:  # its text is left out, since it could quote an address
        return [f"{failure}, because of an unexpected {type(error).__name__}."]
