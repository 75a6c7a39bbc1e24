"""What the one op does: publish the lookups and the days, or run only the checks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from dagster import AssetExecutionContext, Failure

from cityflow_dq.days import stretches
from cityflow_dq.engine.lookup import LookupTable
from cityflow_dq.errors import UsageError
from cityflow_dq.orchestration.events import Event, Events, release_downstream
from cityflow_dq.orchestration.instance import Recorded
from cityflow_dq.orchestration.names import Names
from cityflow_dq.orchestration.partitions import days_of
from cityflow_dq.orchestration.resources import CityFlowResource
from cityflow_dq.orchestration.staleness import dataset_results
from cityflow_dq.pipeline.lookups import read_lookups
from cityflow_dq.pipeline.plan import DayPlan
from cityflow_dq.pipeline.run import Run
from cityflow_dq.results import Day, Report, Result
from cityflow_dq.sql import Connection

NEWEST_DAYS = 31  # what the checks judge when they are launched without a partition
_FAILURES_SHOWN = 20
_BACKFILL_TAG = "dagster/backfill"


class Step:
    """It yields events and gathers `failures`, so that one bad day does not keep the others back."""

    def __init__(self, context: AssetExecutionContext, names: Names, run: Run, recorded: Recorded) -> None:
        self.context, self.names, self.run, self.contract = context, names, run, run.contract
        self.resource: CityFlowResource = getattr(context.resources, names.resource)
        self.events = Events(context.instance, names, run.home)
        self.recorded = recorded
        self.days = days_of(self.contract, context.run.tags)
        self.failures: list[str] = []
        self._waiting = False
        self._tables: dict[str, LookupTable] = {}

    def as_selected(self, force: bool) -> Iterator[Event]:
        """Do what the run's selection of assets and checks asks for."""
        selected = self.context.selected_asset_keys
        assets = [asset for asset in self.contract.assets if self.names.asset(asset) in selected]
        with self.resource.connect(self.run.workspace.new_path()) as con:
            if assets:
                yield from self._materialize(con, assets, force)
            else:
                yield from self._lookups(con) if selected else ()
                yield from self._only_checks(con, lookups_done=bool(selected))
        self.failures += [problem for problem in self.run.problems if problem not in str(self.failures)]
        if not (self.failures or self._waiting):
            yield from release_downstream(self.context)

    def record(self, con: Connection, plans: Sequence[DayPlan], reports: Iterable[Report]) -> Iterator[Event]:
        """A day that needed no build shows its stored verdict again, green or red."""
        if self.run.inventory.stored:
            yield from self._lookups(con)
        for report in reports:
            yield from self.events.of_day(con, report)
            if report.build_id:
                self.recorded.add(report.day, report.build_id)
            self._note_failures(report.results, report.day)
        self._note_unavailable(plans)

    def judge_dataset(self, con: Connection) -> Iterator[Event]:
        yield from self.events.of_results(self._dataset_results(con))

    def raise_for_failures(self) -> None:
        if failures := list(dict.fromkeys(self.failures)):
            more = [f"...and {len(failures) - _FAILURES_SHOWN:,} more."] * (len(failures) > _FAILURES_SHOWN)
            raise Blocked("\n".join([*failures[:_FAILURES_SHOWN], *more]), allow_retries=False)

    def _materialize(self, con: Connection, assets: list[str], force: bool) -> Iterator[Event]:
        if not self.days:
            raise UsageError("Choose a day or a range of days to materialise.")
        self.recorded.forget(self.days)
        plans = self.run.plan(con, self.days, wanted := self._with_backfill(assets), force=force)
        reports: Iterable[Report]
        reports = self.run.execute(con, plans, self.context.run.run_id, self.resource.dask_address)
        if self.contract.clean in wanted and self.contract.clean not in assets:
            # Dagster launched a later run all the same, and the first has recorded the rest.
            reports = (_only(assets, each) if each.status == "unchanged" else each for each in reports)
        yield from self.record(con, plans, reports)
        yield from self.judge_dataset(con)

    def _with_backfill(self, assets: list[str]) -> list[str]:
        """A backfill leaves what reads a lookup to later runs, which would build every day a second time."""
        backfill_id = self.context.run.tags.get(_BACKFILL_TAG)
        backfill = self.context.instance.get_backfill(backfill_id) if backfill_id else None
        later = (backfill and backfill.asset_selection) or ()
        return [each for each in self.contract.assets if each in assets or self.names.asset(each) in later]

    def _lookups(self, con: Connection) -> Iterator[Event]:
        """A day's build publishes the lookups too, so a changed one is recorded even when not selected."""
        self._tables = self.run.publish_lookups(con)
        for name, table in self._tables.items():
            asset = self.contract.lookup_assets[name]
            selected = self.names.asset(asset) in self.context.selected_asset_keys
            if selected or self.events.data_version(asset) != table.digest:
                yield from self.events.of_lookup(con, asset, table)
        results = self.run.lookup_results(con)
        yield from self.events.of_results(results)
        self._note_failures(result for result in results if self._wants(result))

    def _only_checks(self, con: Connection, lookups_done: bool) -> Iterator[Event]:
        selected = self.context.selected_asset_check_keys
        placed = [
            at.asset
            for name, at in self.contract.placements.items()
            if self.names.check(at.asset, name) in selected
        ]
        if set(placed) - set(self.contract.assets) and not lookups_done:
            yield from self._selected(self.run.lookup_results(con))
        if set(placed) & set(self.contract.assets):
            stored = list(self.run.index.states(self.days or None))
            days = stored if self.days else stored[-NEWEST_DAYS:]
            if not days:
                self.context.log.warning("There is nothing to check: materialise these days first.")
            for report in self.run.recheck(con, days, self.context.run.run_id) if days else ():
                if report.status == "stale":
                    self.failures.append(f"{_name(report.day)} was not checked again: {report.reasons[0]}")
                    continue
                daily = [result for result in report.results if result.asset in self.contract.assets]
                yield from self._selected(daily, report.day)
        if len(placed) < len(selected):
            self.run.inventory.refresh(None)
            yield from self._selected(self._dataset_results(con))

    def _selected(self, results: Iterable[Result], day: Day = None) -> Iterator[Event]:
        wanted = list(filter(self._wants, results))
        self._note_failures(wanted, day)
        yield from self.events.of_results(wanted, day)

    def _wants(self, result: Result) -> bool:
        key = self.names.check(result.asset, result.name)
        return (
            key in self.context.selected_asset_check_keys or key.asset_key in self.context.selected_asset_keys
        )

    def _dataset_results(self, con: Connection) -> list[Result]:
        run, tables = self.run, self._tables
        if len(tables) < len(self.contract.lookups):
            (scratch := run.workspace.new_path()).mkdir()
            tables = read_lookups(con, run.dataset, scratch, download=False)
        return dataset_results(self.contract, run.index, run.plan_stored(tables))

    def _note_failures(self, results: Iterable[Result], day: Day = None) -> None:
        for result in results:
            if result.status == "fail":
                self.failures.append(f"{day or result.asset} is blocked by {result.name}: {result.message}")

    def _note_unavailable(self, plans: Iterable[DayPlan]) -> None:
        """A month that is not out yet is no failure, nor is a current day whose file has been archived."""
        days: dict[tuple[str, bool], list[Day]] = defaultdict(list)
        for plan in plans:
            if why := plan.unavailable:
                harmless = why.waiting or not plan.reasons
                days[why.message, harmless].append(plan.day)
                self._waiting |= harmless and plan.state is None
        for (message, harmless), its_days in days.items():
            for name in _names(its_days):
                if harmless:
                    self.context.log.warning(f"{name}: {message}")
                else:
                    self.failures.append(f"{name} has no source: {message}")


class Blocked(Failure):
    """The run did its work, and some of the data was not fit to publish."""


def _only(assets: Sequence[str], report: Report) -> Report:
    rows = {asset: count for asset, count in report.assets.items() if asset in assets}
    results = [result for result in report.results if result.asset in assets]
    return report.model_copy(update={"assets": rows, "results": results})


def _name(day: Day) -> str:
    return str(day or "The table")


def _names(days: Sequence[Day]) -> list[str]:
    """One for each unbroken stretch, so that a year without files is one line."""
    spans = stretches(day for day in days if day)
    return [str(first) if first == last else f"{first} to {last}" for first, last in spans] or [_name(None)]
