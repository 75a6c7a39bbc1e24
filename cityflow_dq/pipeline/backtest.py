"""What a changed contract would have done to the stored days. It writes nothing to the home."""

from collections.abc import Collection
from dataclasses import replace

from cityflow_dq.contract import Contract
from cityflow_dq.engine.bind import bind
from cityflow_dq.engine.lookup import check_lookups
from cityflow_dq.errors import UsageError
from cityflow_dq.pipeline.builders import open_builder
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.history import History
from cityflow_dq.pipeline.inventory import Inventory
from cityflow_dq.pipeline.judge import judge_build
from cityflow_dq.pipeline.lookups import read_lookups
from cityflow_dq.pipeline.plan import DayPlan, Planner
from cityflow_dq.pipeline.publish import changes_since
from cityflow_dq.pipeline.replay import plan_from_store
from cityflow_dq.pipeline.staging import Stager
from cityflow_dq.pipeline.status import may_hold, months_of
from cityflow_dq.results import Changes, Day, Record, Report
from cityflow_dq.source.download import OnProgress
from cityflow_dq.sql import Connection, scratch_connection


class Flip(Record):
    before: str | None  # None for a check that one of the contracts lacks
    after: str | None


class DayBacktest(Record):
    day: Day
    before: str
    after: str
    released: int  # rows that would leave quarantine
    newly_quarantined: int
    checks: dict[str, Flip] = {}  # those whose status would change
    totals_before: dict[str, float] = {}  # of the summaries; empty for a blocked day
    totals_after: dict[str, float] = {}


class Backtest(Record):
    days: list[DayBacktest] = []
    flipped: list[Day] = []  # the days that would go from published to blocked, or back
    released: int = 0
    newly_quarantined: int = 0
    totals_before: dict[str, float] = {}
    totals_after: dict[str, float] = {}
    skipped: dict[str, str] = {}  # the days that could not be replayed, and why

    def add(self, day: DayBacktest) -> None:
        self.days.append(day)
        self.flipped += [day.day] if day.before != day.after else []
        self.released += day.released
        self.newly_quarantined += day.newly_quarantined
        for ours, theirs in ((self.totals_before, day.totals_before), (self.totals_after, day.totals_after)):
            ours.update({name: round(ours.get(name, 0) + total, 6) for name, total in theirs.items()})


def backtest(
    dataset: Dataset,
    contract: Contract,
    days: Collection[Day] | None = None,
    on_progress: OnProgress | None = None,
) -> Backtest:
    if (contract.raw, contract.time_column) != (dataset.contract.raw, dataset.contract.time_column):
        raise UsageError(
            f"The contract {contract.name} describes another table than {dataset.home.root} holds."
        )
    dataset, outcome = replace(dataset, contract=contract), Backtest()
    with (
        dataset.home.explaining_errors(),
        scratch_connection() as (con, scratch),
        open_builder(con) as builder,
    ):
        bind(con, contract)
        sources = Inventory(dataset, scratch)
        tables = read_lookups(con, dataset, scratch, download=False)
        plans = _plans(con, Planner(sources, tables), days)
        if not plans:
            raise UsageError(
                f"{dataset.home.root} has no stored days to replay there. See `cityflow-dq status`."
            )
        replayable = [plan for plan in plans if plan.assets and plan.unavailable is None]
        for plan in plans:
            if not plan.assets or plan.unavailable:
                outcome.skipped[str(plan.day)] = "; ".join(plan.reasons) or "it has no raw rows"
        index, past = sources.index, History(sources.index)
        stager = Stager(con, sources, check_lookups(con, contract, tables), replayable)
        for plan, build in stager.builds(builder):
            assert plan.state is not None
            report = judge_build(con, plan, build, past, "backtest")
            past.replayed |= {plan.day: build.observations} if plan.day else {}
            changes = changes_since(con, index, plan, build, report, plan.state)
            outcome.add(_compare(contract, index.report(plan.state), report, changes))
            if on_progress:
                on_progress("Replaying days", len(outcome.days), len(replayable))
    return outcome


def _plans(con: Connection, planner: Planner, days: Collection[Day] | None) -> list[DayPlan]:
    """From the stored raw rows; from the source only for days that those cannot serve."""
    plans = {day: plan_from_store(planner, state) for day, state in planner.index.states(days).items()}
    if unserved := [day for day, plan in plans.items() if plan.reasons]:
        months = months_of(unserved)
        planner.sources.refresh(unserved)
        planner.sources.read(con, lambda file: may_hold(file, months))
        plans |= {plan.day: plan for plan in Planner(planner.sources, {}).plan(unserved, force=True)}
    return list(plans.values())


def _compare(contract: Contract, before: Report, after: Report, changes: Changes) -> DayBacktest:
    old = {contract.renames.get(result.name, result.name): result.status for result in before.results}
    new = {result.name: result.status for result in after.results}
    return DayBacktest(
        day=after.day,
        before=before.status,
        after=after.status,
        released=max(changes.rows_passed, 0) if changes.released is None else changes.released,
        newly_quarantined=max(-changes.rows_passed, 0)
        if changes.newly_quarantined is None
        else changes.newly_quarantined,
        checks={
            name: Flip(before=old.get(name), after=new.get(name))
            for name in old | new
            if old.get(name) != new.get(name)
        },
        totals_before=before.totals if before.status == "published" else {},
        totals_after=after.totals if after.status == "published" else {},
    )
