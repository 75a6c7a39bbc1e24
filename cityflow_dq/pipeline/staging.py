"""Turn plans into builds: gather each day's rows, and keep the builder ahead of whoever takes the results."""

import shutil
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from functools import cached_property
from pathlib import Path
from threading import Lock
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
from cityflow_dq.sql import Connection, connect
from cityflow_dq.store.commit import link_or_copy


class Pieces:
    """The source's rows in staged files, by part and day. A part is scanned once for all its planned days."""

    def __init__(self, inventory: Inventory, plans: Sequence[DayPlan]) -> None:
        self.inventory = inventory
        self._days_by_part: dict[str, list[Day]] = defaultdict(list)
        for plan in plans:
            for name in _parts_with_rows(plan):
                self._days_by_part[name].append(plan.day)
        self._extracted: dict[str, dict[Day, list[Path]]] = {}
        self._extracting = Lock()

    def read_ahead(self) -> None:
        """Scan the first part, from any thread. If that fails, `take` tries again and raises the error."""
        for name in list(self._days_by_part)[:1]:
            # Each thread would hold rows of every day.
            with connect(self.inventory.scratch / uuid4().hex, spare_thread=False) as con:
                self._of_part(con, name)

    def take(self, con: Connection, plan: DayPlan) -> list[Path]:
        return [file for name in _parts_with_rows(plan) for file in self._of_part(con, name).pop(plan.day)]

    def _of_part(self, con: Connection, name: str) -> dict[Day, list[Path]]:
        with self._extracting:
            if name not in self._extracted:
                self._extracted[name] = self.inventory.extract(con, name, self._days_by_part[name])
            return self._extracted[name]


class Stager:
    """Gathers the inputs of the planned days, and has them built."""

    def __init__(self, con: Connection, pieces: Pieces, lookups: CheckedLookups, plans: Sequence[DayPlan]):
        self.con, self.pieces, self.lookups, self.plans = con, pieces, lookups, plans
        self.inventory, self.contract = pieces.inventory, pieces.inventory.contract
        self._calendars: dict[date, Calendar] = {}

    def builds(self, builder: Builder) -> Iterator[tuple[DayPlan, Build]]:
        """Yield the builds in the plans' order. A build's staged files last until the next is asked for."""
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
        folder = self.inventory.scratch / uuid4().hex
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
            decisions=plan.decisions,
        )

    def _stored_raw(self, plan: DayPlan, folder: Path) -> Path:
        """Link to the day's stored raw rows, which another run could otherwise prune."""
        assert plan.state is not None
        path = self.inventory.index.served_file(plan.state, self.contract.raw)
        if plan.state.files[self.contract.raw].damage(path, thorough=True):
            raise StoreError(
                f"{path} is damaged, or another run has just removed it. "
                f"Run again with --force{f' and the day, {plan.day}' if plan.day else ''}."
            )
        return link_or_copy(path, folder / f"stored.{STAGED}")

    def _from_source(self, plan: DayPlan, folder: Path) -> list[Path]:
        pieces = self.pieces.take(self.con, plan)
        return [piece.rename(folder / f"piece-{n}.{STAGED}") for n, piece in enumerate(pieces)]

    def _calendar(self, day: Day) -> Calendar:
        if day is None:
            return Calendar()
        if (month := month_of(day)) not in self._calendars:
            # Files that have been archived away still count: their days are not missing.
            ledgers = self._ledgers_by_month.get(month, [])
            self._calendars[month] = calendar_of(ledgers, self.contract.now().date(), month)
        return self._calendars[month]

    @cached_property
    def _ledgers_by_month(self) -> dict[date, list[Ledger]]:
        found = defaultdict[date, list[Ledger]](list)
        for ledger in self.inventory.stored.values():
            for month in {
                month_of(day) for day in (ledger.month, *(each.day for each in ledger.days)) if day
            }:
                found[month].append(ledger)
        return found


def _parts_with_rows(plan: DayPlan) -> list[str]:
    if plan.from_stored_raw or problems_of(plan.ledgers):
        return []
    return [ledger.name for ledger in plan.ledgers if ledger.rows_on(plan.day)]
