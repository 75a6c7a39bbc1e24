"""Judge a build against the other days, and say in its report what it was made from."""

from pathlib import Path
from uuid import uuid4

from cityflow_dq.engine.build import Build, against_dataset
from cityflow_dq.errors import StoreError
from cityflow_dq.pipeline.history import History, against_history
from cityflow_dq.pipeline.plan import DayPlan
from cityflow_dq.results import Report
from cityflow_dq.sql import Connection


def judge_build(con: Connection, plan: DayPlan, build: Build, history: History, run_id: str) -> Report:
    """Make a build's report, which says what may be published."""
    index = history.index

    def published(asset: str) -> list[Path]:
        others = [state for day, state in index.states().items() if day != plan.day and asset in state.files]
        for state in others:
            if harm := index.damage(state).get(asset):
                raise StoreError(harm)
        return [index.served_file(state, asset) for state in others]

    report = build.report(
        against_history(build, history) | against_dataset(con, build, published), plan.assets
    )
    origin = plan.state.raw_origin if plan.state and plan.from_stored_raw else None
    report.sources = origin.sources if origin else [ledger.source_version for ledger in plan.ledgers]
    report.fingerprints, report.run_id = plan.fingerprints, run_id
    report.build_id = f"{report.checked_at:%Y%m%dT%H%M%S%f}-{uuid4().hex[:6]}"
    if lapsed := len(report.reviewed.lapsed) if report.reviewed else 0:
        report.notes.append(
            f"{lapsed:,} of the decisions on {plan.day or 'the table'} lapsed, since the source no longer has "
            "those rows, or they are now read differently. See the view decisions."
        )
    return report
