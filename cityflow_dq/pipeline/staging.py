"""Turn plans into builds: gather each day's rows, and keep the builder ahead of whoever takes the results."""

import shutil
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from pathlib import Path
from uuid import uuid4

from cityflow_dq.checks.calendar import Calendar
from cityflow_dq.days import month_of
from cityflow_dq.engine.build import Build, DayInputs
from cityflow_dq.engine.gate import problems_of
from cityflow_dq.engine.ledger import STAGED, Ledger, calendar_of
from cityflow_dq.engine.lookup import CheckedLookups
from cityflow_dq.errors import StoreError
from cityflow_dq.pipeline.builders import Builder
from cityflow_dq.pipeline.inventory import Inventory
from cityflow_dq.pipeline.plan import DayPlan
from cityflow_dq.results import Day
from cityflow_dq.sql import Connection


class Stager:
    def __init__(
        self, con: Connection, sources: Inventory, lookups: CheckedLookups, plans: Sequence[DayPlan]
    ):
        self.con, self.sources, self.lookups, self.plans = con, sources, lookups, plans
        self.contract = sources.dataset.contract
        self._extracted: dict[str, dict[Day, list[Path]]] = {}
        self._calendars: dict[date, Calendar] = {}
        self._days_by_file: dict[str, list[Day]] = defaultdict(list)
        for plan in plans:
            for name in _files_with_rows(plan):
                self._days_by_file[name].append(plan.day)

    def builds(self, builder: Builder) -> Iterator[tuple[DayPlan, Build]]:
        """In the plans' order. A build's staged files last until the next one is asked for."""
        waiting = deque(self.plans)
        started: deque[tuple[DayPlan, DayInputs, Callable[[], Build]]] = deque()
        while waiting or started:
            while waiting and len(started) < builder.ahead:
                inputs = self._inputs(plan := waiting.popleft())
                started.append((plan, inputs, builder.start(inputs)))
            plan, inputs, wait = started.popleft()
            yield plan, wait()
            shutil.rmtree(inputs.folder, ignore_errors=True)

    def _inputs(self, plan: DayPlan) -> DayInputs:
        folder = self.sources.scratch / uuid4().hex
        folder.mkdir()
        return DayInputs(
            contract=self.contract,
            day=plan.day,
            raw_files=[self._stored_raw(plan, folder)]
            if plan.from_stored_raw
            else self._from_source(plan, folder),
            ledgers=list[Ledger](plan.ledgers),
            calendar=self._calendar(plan.day),
            lookups=self.lookups,
            now=self.contract.now(),
            folder=folder,
        )

    def _stored_raw(self, plan: DayPlan, folder: Path) -> Path:
        """A private copy, since another run may replace the published file."""
        home, raw = self.sources.dataset.home, self.contract.raw
        copy = shutil.copyfile(home.table_file(raw, plan.day), folder / f"stored.{STAGED}")
        if plan.state is None or plan.state.files[raw].damage(copy, thorough=True):
            if self._same_rows_republished(plan, copy):
                return copy
            raise StoreError(
                f"{home.table_file(raw, plan.day)} is damaged, or another run has just replaced it. "
                f"Run again{f' with the day: cityflow-dq run {plan.day}' if plan.day else ''}."
            )
        return copy

    def _same_rows_republished(self, plan: DayPlan, copy: Path) -> bool:
        now = self.sources.index.state(plan.day)
        same = now and plan.state and now.raw_origin == plan.state.raw_origin
        return bool(now and same and not now.files[self.contract.raw].damage(copy, thorough=True))

    def _from_source(self, plan: DayPlan, folder: Path) -> list[Path]:
        pieces = []
        for name in _files_with_rows(plan):
            if name not in self._extracted:  # once for all of a file's days
                self._extracted[name] = self.sources.extract(self.con, name, self._days_by_file[name])
            pieces += self._extracted[name].pop(plan.day)
        return [piece.rename(folder / f"piece-{n}.{STAGED}") for n, piece in enumerate(pieces)]

    def _calendar(self, day: Day) -> Calendar:
        if day is None:
            return Calendar()
        if (month := month_of(day)) not in self._calendars:
            # Files that have been archived away still count: their days are not missing.
            ledgers = [
                ledger
                for ledger in self.sources.stored.values()
                if ledger.month == month
                or (
                    not ledger.month
                    and any(entry.day and month_of(entry.day) == month for entry in ledger.days)
                )
            ]
            self._calendars[month] = calendar_of(ledgers, self.contract.now().date(), month)
        return self._calendars[month]


def _files_with_rows(plan: DayPlan) -> list[str]:
    if plan.from_stored_raw or problems_of(plan.ledgers):
        return []
    return [ledger.name for ledger in plan.ledgers if ledger.rows_on(plan.day)]
