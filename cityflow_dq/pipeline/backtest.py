"""Work out what a changed contract would have done to a dataset's days, publishing nothing."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from cityflow_dq.contract import Contract
from cityflow_dq.engine.bind import bind
from cityflow_dq.engine.lookup import check_lookups
from cityflow_dq.errors import UsageError
from cityflow_dq.pipeline.builders import open_builder
from cityflow_dq.pipeline.dataset import Dataset, given_lookups
from cityflow_dq.pipeline.history import History
from cityflow_dq.pipeline.inventory import Inventory
from cityflow_dq.pipeline.judge import judge_build
from cityflow_dq.pipeline.lookups import read_lookups
from cityflow_dq.pipeline.migration import open_home
from cityflow_dq.pipeline.plan import DayPlan
from cityflow_dq.pipeline.planner import Planner
from cityflow_dq.pipeline.project import open_project
from cityflow_dq.pipeline.publish import changes_since
from cityflow_dq.pipeline.replay import plan_from_store
from cityflow_dq.pipeline.run import Run
from cityflow_dq.pipeline.staging import Pieces, Stager
from cityflow_dq.results import Changes, Day, Record, Report, Total, add_totals
from cityflow_dq.source.download import OnProgress
from cityflow_dq.sql import Connection, connect, scratch_connection
from cityflow_dq.store.home import Home
from cityflow_dq.store.index import Index


class Flip(Record):
    """A check's status under the earlier contract and the changed one."""

    before: str | None  # None for a check that one of the contracts lacks
    after: str | None


class DayBacktest(Record):
    day: Day
    before: str
    after: str
    released: int  # rows that would leave quarantine
    newly_quarantined: int
    checks: dict[str, Flip] = {}  # those whose status would change
    totals_before: dict[str, Total] = {}  # of the summaries; empty for a blocked day
    totals_after: dict[str, Total] = {}


class Backtest(Record):
    days: list[DayBacktest] = []
    flipped: list[Day] = []  # the days that would go from published to blocked, or back
    released: int = 0
    newly_quarantined: int = 0
    totals_before: dict[str, Total] = {}
    totals_after: dict[str, Total] = {}
    skipped: dict[str, str] = {}  # the days that could not be replayed, and why

    def add(self, day: DayBacktest) -> None:
        self.days.append(day)
        self.flipped += [day.day] if day.before != day.after else []
        self.released += day.released
        self.newly_quarantined += day.newly_quarantined
        for ours, theirs in ((self.totals_before, day.totals_before), (self.totals_after, day.totals_after)):
            ours.update({name: add_totals(ours.get(name, 0.0), total) for name, total in theirs.items()})


def with_contract(dataset: Dataset, contract: Contract, lookups: Mapping[str, str]) -> Dataset:
    """Give the dataset as it would be under another contract, with those of `lookups` that this has."""
    file = dataset.project_file
    others = open_project(file, dataset.home.root.parent).datasets if file else {}
    given = {name: at for name, at in lookups.items() if name in contract.lookups}
    upstream = {
        name: others[lookup.dataset]
        for name, lookup in contract.lookups.items()
        if lookup.dataset in others and name not in given
    }
    places = {**dataset.lookups, **given_lookups(contract, given)}
    return replace(dataset, contract=contract, contract_place=None, lookups=places, upstream=upstream)


def backtest_from_source(
    earlier: Dataset,
    changed: Dataset,
    folder: Path,
    days: Collection[Day] | None,
    on_progress: OnProgress | None,
) -> Backtest:
    """Build the source's days under the earlier contract in a spare folder, and replay those."""
    _require_same_table(earlier, changed)

    def built(dataset: Dataset, days: Collection[Day] | None) -> Dataset:
        home = Home.at(folder / (dataset.name or "home"))
        dataset = replace(with_upstream_built(dataset), home=home, publish_to=None)
        with Run(dataset, on_progress) as run, connect(folder / "spill") as con:
            plans = run.plan(con, days)
            list(run.execute(con, plans))
        if dataset.name == earlier.name:
            unbuilt.update({str(plan.day): "; ".join(plan.messages) for plan in plans if plan.refused})
        return dataset

    def with_upstream_built(dataset: Dataset) -> Dataset:
        upstream = dataset.upstream.items()
        found = {name: each if Index(each.home).states() else built(each, None) for name, each in upstream}
        return replace(dataset, upstream=found)

    unbuilt: dict[str, str] = {}
    stored = built(earlier, days)
    if not Index(stored.home).states():
        raise UsageError(f"No day could be built from the source. {next(iter(unbuilt.values()), '')}".strip())
    outcome = backtest(stored, replace(with_upstream_built(changed), home=stored.home), days, on_progress)
    outcome.skipped |= unbuilt
    return outcome


def _require_same_table(stored: Dataset, changed: Dataset) -> None:
    was, now = (
        f"{each.raw} by {each.time_column or 'no time column'}"
        for each in (stored.contract, changed.contract)
    )
    if was != now:
        raise UsageError(f"The changed contract describes another table, {now}, so {was} cannot be replayed.")


def backtest(
    stored: Dataset,
    dataset: Dataset,
    days: Collection[Day] | None = None,
    on_progress: OnProgress | None = None,
) -> Backtest:
    """Replay the days of `stored` as `dataset`, which is the same one under a changed contract."""
    _require_same_table(stored, dataset)
    open_home(stored)
    if not Index(stored.home).states(days):
        raise UsageError(
            f"{dataset.home.root} has no stored days to replay there. "
            "See `cityflow-dq status`, or give --earlier and --source to do without a home."
        )
    contract, outcome = dataset.contract, Backtest()
    with (
        dataset.home.explaining_errors(),
        scratch_connection() as (con, scratch),
        open_builder(con) as builder,
    ):
        bind(con, contract)
        inventory = Inventory(dataset, scratch)
        tables = read_lookups(con, dataset, scratch, download=False)
        plans = _plans(con, Planner(inventory, tables), days)
        replayable = [plan for plan in plans if plan.assets and plan.unavailable is None]
        for plan in plans:
            if not plan.assets or plan.unavailable:
                outcome.skipped[str(plan.day)] = "; ".join(plan.messages) or "it has no raw rows"
        index, past = inventory.index, History(inventory.index)
        stager = Stager(con, Pieces(inventory, replayable), check_lookups(con, contract, tables), replayable)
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
    """Plan each day from its stored raw rows, or from the source where those cannot serve."""
    plans = {day: plan_from_store(planner, state) for day, state in planner.index.states(days).items()}
    if unserved := [day for day, plan in plans.items() if not plan.from_stored_raw]:
        inventory = planner.inventory
        inventory.refresh(unserved)
        inventory.read(con, inventory.may_hold(unserved))
        plans |= {plan.day: plan for plan in Planner(inventory, {}).plan(unserved, force=True)}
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
