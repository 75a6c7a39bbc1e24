"""Work out what a changed contract would have done to a dataset's days, publishing nothing."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from cityflow_dq.contract import Contract
from cityflow_dq.engine.bind import bind
from cityflow_dq.engine.lookup import check_lookups
from cityflow_dq.errors import UsageError
from cityflow_dq.partitions import Partition, label
from cityflow_dq.pipeline.builders import open_builder
from cityflow_dq.pipeline.dataset import Dataset, given_lookups
from cityflow_dq.pipeline.history import History
from cityflow_dq.pipeline.judge import changes_since, judge_build
from cityflow_dq.pipeline.lookups import read_lookups
from cityflow_dq.pipeline.migration import open_home
from cityflow_dq.pipeline.plan import Plan
from cityflow_dq.pipeline.planner import Planner
from cityflow_dq.pipeline.project import open_project
from cityflow_dq.pipeline.run import Run
from cityflow_dq.pipeline.scanner import Scanner
from cityflow_dq.pipeline.staging import Extractor, Stager
from cityflow_dq.results import Changes, Day, Record, Report, ShownPartition, Total, add_totals
from cityflow_dq.source.download import OnProgress
from cityflow_dq.sql import Connection, connect, scratch_connection
from cityflow_dq.store.decisions import decisions_in_force
from cityflow_dq.store.evidence import as_served, read_report
from cityflow_dq.store.home import Home


class Flip(Record):
    """A check's status under the earlier contract and the changed one."""

    before: str | None  # None for a check that one of the contracts lacks
    after: str | None


class DayBacktest(Record):
    day: Day
    partition: ShownPartition
    before: str
    after: str
    released: int  # rows that would leave quarantine
    newly_quarantined: int
    checks: dict[str, Flip] = {}  # those whose status would change
    totals_before: dict[str, Total] = {}  # of the summaries; empty for a blocked day
    totals_after: dict[str, Total] = {}


class Backtest(Record):
    days: list[DayBacktest] = []
    flipped: list[ShownPartition] = []  # the days that would go from published to blocked, or back
    released: int = 0
    newly_quarantined: int = 0
    totals_before: dict[str, Total] = {}
    totals_after: dict[str, Total] = {}
    skipped: dict[str, str] = {}  # the days that could not be replayed, and why

    def add(self, day: DayBacktest) -> None:
        self.days.append(day)
        self.flipped += [day.partition] if day.before != day.after else []
        self.released += day.released
        self.newly_quarantined += day.newly_quarantined
        for ours, theirs in ((self.totals_before, day.totals_before), (self.totals_after, day.totals_after)):
            ours.update({name: add_totals(ours.get(name, 0.0), total) for name, total in theirs.items()})


def with_contract(dataset: Dataset, contract: Contract, lookups: Mapping[str, str]) -> Dataset:
    """Give the dataset as it would be under another contract, with those of `lookups` that this has."""
    file = dataset.project_file
    others = open_project(file, dataset.home.parent).datasets if file else {}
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
    partitions: Collection[Partition] | None,
    on_progress: OnProgress | None,
) -> Backtest:
    """Build the source's days under the earlier contract in a spare folder, and replay those."""
    _require_same_table(earlier, changed)

    def built(dataset: Dataset, partitions: Collection[Partition] | None) -> Dataset:
        home = Home.at(folder / (dataset.name or "home"))
        dataset = replace(with_upstream_built(dataset), home=home, publish_to=None)
        with Run(dataset, on_progress) as run, connect(folder / "spill") as con:
            plans = run.plan(con, partitions)
            list(run.execute(con, plans))
        if dataset.name == earlier.name:
            unbuilt.update(
                {label(plan.partition): "; ".join(plan.messages) for plan in plans if plan.refused}
            )
        return dataset

    def with_upstream_built(dataset: Dataset) -> Dataset:
        upstream = dataset.upstream.items()
        found = {
            name: each if open_home(each).state().partitions else built(each, None) for name, each in upstream
        }
        return replace(dataset, upstream=found)

    unbuilt: dict[str, str] = {}
    stored = built(earlier, partitions)
    if not stored.home.state().partitions:
        why = next(iter(unbuilt.values()), "")
        raise UsageError(f"No {earlier.contract.partition} could be built from the source. {why}".strip())
    outcome = backtest(
        stored, replace(with_upstream_built(changed), home=stored.home), partitions, on_progress
    )
    outcome.skipped |= unbuilt
    return outcome


def _require_same_table(stored: Dataset, changed: Dataset) -> None:
    was, now = (
        f"{each.raw} by {each.time_column or 'no time column'}"
        + (f" and {each.partition}" if each.partition != "day" else "")
        for each in (stored.contract, changed.contract)
    )
    if was != now:
        raise UsageError(f"The changed contract describes another table, {now}, so {was} cannot be replayed.")


def backtest(
    stored: Dataset,
    dataset: Dataset,
    partitions: Collection[Partition] | None = None,
    on_progress: OnProgress | None = None,
) -> Backtest:
    """Replay the days of `stored` as `dataset`, which is the same one under a changed contract."""
    _require_same_table(stored, dataset)
    stored.require_rows("backtest")
    open_home(stored)
    if not stored.home.state().among(partitions):
        raise UsageError(
            f"{dataset.home} has no stored {stored.contract.partition}s to replay there. "
            "See `cityflow-dq status`, or give --earlier and --source to do without a home."
        )
    contract, outcome = dataset.contract, Backtest()
    with (
        dataset.home.explaining_errors(),
        scratch_connection() as (con, scratch),
        open_builder(con) as builder,
    ):
        bind(con, contract)
        scanner = Scanner(dataset, scratch)
        tables = read_lookups(con, dataset, scratch, download=False)
        plans = _plans(con, planner := Planner(scanner, tables), partitions)
        replayable = [plan for plan in plans if plan.assets and plan.unavailable is None]
        for plan in plans:
            if not plan.assets or plan.unavailable:
                outcome.skipped[label(plan.partition)] = "; ".join(plan.messages) or "it has no raw rows"
        home, state, history = dataset.home, planner.state, History(dataset.home, contract)
        lookups, decisions = check_lookups(con, contract, tables), decisions_in_force(home, state)
        stager = Stager(con, Extractor(scanner, replayable), lookups, replayable, decisions)
        for plan, staged in stager.builds(builder):
            assert plan.stored is not None
            report = judge_build(con, plan, staged, history, state, "backtest")
            history.replayed |= {plan.partition: staged.observations} if plan.partition else {}
            changes = changes_since(con, home, plan, staged, report, plan.stored)
            before = as_served(plan.stored, read_report(home, plan.stored.current))
            outcome.add(_compare(contract, before, report, changes))
            if on_progress:
                on_progress(f"Replaying {contract.partition}s", len(outcome.days), len(replayable))
    return outcome


def _plans(con: Connection, planner: Planner, partitions: Collection[Partition] | None) -> list[Plan]:
    """Plan each day from its stored raw rows, or from the source where those cannot be used."""
    plans = {
        stored.partition: planner.plan_replay(stored)
        for stored in planner.state.among(partitions)
        if not stored.expired
    }
    if unserved := [partition for partition, plan in plans.items() if not plan.raw_from]:
        scanner = planner.scanner
        scanner.list_parts(unserved)
        scanner.read(con, scanner.may_hold(unserved))
        plans |= {
            plan.partition: plan for plan in Planner(scanner, {}, planner.state).plan(unserved, force=True)
        }
    return list(plans.values())


def _compare(contract: Contract, before: Report, after: Report, changes: Changes) -> DayBacktest:
    old = {contract.renames.get(result.name, result.name): result.status for result in before.results}
    new = {result.name: result.status for result in after.results}
    return DayBacktest(
        day=after.day,
        partition=after.partition,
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
