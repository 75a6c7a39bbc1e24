"""After a run, update the home's views, the destination, the alerts and the saved health report."""

from cityflow_dq.delivery.alerts.notify import alert_after_run, noting_failure
from cityflow_dq.delivery.destinations.follower import behind, deliver
from cityflow_dq.pipeline.retention import expire
from cityflow_dq.pipeline.run import Run
from cityflow_dq.report import refresh_saved_reports, write_report


def finish_run(run: Run) -> None:
    """Bring every follower of the change log up to date, and add their notes to the run."""
    dataset = run.dataset

    def save_reports() -> list[str]:
        is_blocked = any(
            each.status == "blocked"
            for each in run.home.last_state.among(report.partition for report in run.recorded)
        )
        notes = [f"The health report is at {write_report(dataset)}"] if is_blocked else []
        refresh_saved_reports(dataset)
        return notes

    run.finish()
    run.undelivered = deliver(dataset, run.workspace)
    run.notes += alert_after_run(dataset, run.workspace, run.recorded)
    if dataset.contract.retain_days:
        run.notes += expire(dataset, run.workspace, behind(dataset, run.home.state().among(None)))
    run.notes += noting_failure(dataset, "The health report was not written", save_reports)
