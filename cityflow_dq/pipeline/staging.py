"""Turn plans into builds: gather each partition's rows, and start a few builds before they are asked for."""

import shutil
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice, takewhile
from pathlib import Path
from threading import Lock
from uuid import uuid4

from cityflow_dq.engine.build import BuildInputs, StagedBuild
from cityflow_dq.engine.ledger import FILES_AT_ONCE, SMALL_FILE_ROWS, STAGED, Ledger, PartitionRows
from cityflow_dq.engine.lookup import CheckedLookups
from cityflow_dq.errors import StoreError
from cityflow_dq.partitions import Partition, label
from cityflow_dq.pipeline.builders import Builder
from cityflow_dq.pipeline.plan import Plan
from cityflow_dq.pipeline.scanner import Scanner
from cityflow_dq.results import Decision
from cityflow_dq.source.stored import read_stored_raw
from cityflow_dq.sql import Connection, connect, write_parquet
from cityflow_dq.store.erased import drop_erased
from cityflow_dq.store.objects import link_or_copy
from cityflow_dq.store.records import Build


class Extractor:
    """Writes the planned partitions' rows to staged files, scanning each part of the source only once."""

    def __init__(self, scanner: Scanner, plans: Sequence[Plan]) -> None:
        self.scanner = scanner
        self._wanted: dict[str, set[Partition]] = defaultdict(set)  # by part
        for plan in plans:
            for name in _parts_with_rows(plan):
                self._wanted[name].add(plan.partition)
        self._unread = dict.fromkeys(self._wanted)  # in the order in which they will be needed
        self._files: dict[Partition, list[Path]] = defaultdict(list)
        self._extracting = Lock()

    def covers(self, plans: Sequence[Plan]) -> bool:
        return all(
            plan.partition in self._wanted.get(name, ()) for plan in plans for name in _parts_with_rows(plan)
        )

    def read_ahead(self) -> None:
        """Scan the first part, from any thread. If that fails, `take` tries again and raises the error."""
        for name in list(self._wanted)[:1]:
            # No extra thread, since each one buffers rows of every partition.
            with connect(self.scanner.scratch / uuid4().hex, spare_thread=False) as con:
                self._extract(con, name)

    def take(self, con: Connection, plan: Plan) -> list[Path]:
        for name in _parts_with_rows(plan):
            self._extract(con, name)
        return self._files.pop(plan.partition, [])

    def _extract(self, con: Connection, name: str) -> None:
        """Scan a part if that has not been done. A small one takes the next small ones with it."""
        with self._extracting:
            if name not in self._unread:
                return
            following = islice(self._unread, FILES_AT_ONCE if self._is_small(name) else 0)
            names = list(dict.fromkeys([name, *takewhile(self._is_small, following)]))
            partitions = {partition for each in names for partition in self._wanted[each]}
            for partition, files in self.scanner.extract(con, names, partitions).items():
                self._files[partition] += files
            for each in names:
                del self._unread[each]

    def _is_small(self, name: str) -> bool:
        return self.scanner.ledgers[name].rows <= SMALL_FILE_ROWS


class Stager:
    """Gathers the inputs of the planned partitions, and has them built."""

    def __init__(
        self,
        con: Connection,
        extractor: Extractor,
        lookups: CheckedLookups,
        plans: Sequence[Plan],
        decisions: Mapping[Partition, Sequence[Decision]],
    ) -> None:
        self.con, self.extractor, self.lookups = con, extractor, lookups
        self.plans, self.decisions = plans, decisions
        self.scanner, self.contract = extractor.scanner, extractor.scanner.contract
        self._snapshot = self.scanner.snapshot()

    def builds(self, builder: Builder) -> Iterator[tuple[Plan, StagedBuild]]:
        """Yield the builds in the plans' order. A build's staged files last until the next is asked for."""
        waiting = deque(self.plans)
        started: deque[tuple[Plan, BuildInputs, Callable[[], StagedBuild]]] = deque()
        while waiting or started:
            while waiting and len(started) < builder.ahead:
                inputs = self._inputs(plan := waiting.popleft())
                started.append((plan, inputs, builder.start(inputs)))
            plan, inputs, wait = started.popleft()
            yield plan, wait()
            shutil.rmtree(inputs.folder, ignore_errors=True)

    def _inputs(self, plan: Plan) -> BuildInputs:
        (folder := self.scanner.scratch / uuid4().hex).mkdir()
        dropped = self.scanner.memory.erased_from_landed
        ledgers = [_counting_too(ledger, dropped.get(ledger.name, {})) for ledger in plan.ledgers]
        if plan.raw_from:
            files, ledgers = self._stored_raw(plan.raw_from, ledgers, folder)
        else:
            pieces = self.extractor.take(self.con, plan)
            files = [piece.rename(folder / f"piece-{n}.{STAGED}") for n, piece in enumerate(pieces)]
        on_arrival = sum(dropped.get(ledger.name, {}).get(plan.partition, 0) for ledger in ledgers)
        erased = plan.raw_from.erased_rows if plan.raw_from else on_arrival
        erasures = self.scanner.home.last_state.erasures
        for n, file in enumerate(files):
            files[n], count = drop_erased(self.con, self.contract, file, erasures, folder)
            erased += count
        return BuildInputs(
            contract=self.contract,
            partition=plan.partition,
            raw_files=files,
            ledgers=ledgers,
            calendar=self._snapshot.calendar(plan.partition),
            lookups=self.lookups,
            now=self.contract.now(),
            folder=folder,
            decisions=self.decisions.get(plan.partition, ()),
            erased_rows=erased,
        )

    def _stored_raw(
        self, build: Build, ledgers: list[Ledger], folder: Path
    ) -> tuple[list[Path], list[Ledger]]:
        """Copy a build's raw rows, so that no other run can prune them, and convert them to today's columns."""
        contract, home = self.contract, self.scanner.home
        if harm := home.build_harm(build, contract.raw):
            raise StoreError(
                f"{harm}, or another run has just pruned it. "
                f"Run {label(build.partition).lower()} again with --force."
            )
        path = link_or_copy(home.build_file(build, contract.raw), folder / f"stored.{STAGED}")
        if build.reading == contract.reading_fingerprint:
            return [path], ledgers
        rows, declared = read_stored_raw(self.con, path, contract.layout, folder), []
        for ledger in ledgers:
            absent = sorted(
                {*rows.findings.absent_columns, *ledger.findings.absent_columns} & contract.columns.keys()
            )
            found = {key: getattr(rows.findings, key) for key in ("problems", "unknown_columns")}
            findings = ledger.findings.model_copy(update=found | {"absent_columns": absent})
            declared.append(ledger.model_copy(update={"findings": findings}))
        if rows.findings.problems:
            return [], declared
        return [write_parquet(self.con, rows.query, folder / f"conformed.{STAGED}")], declared


def _counting_too(ledger: Ledger, erased: Mapping[Partition, int]) -> Ledger:
    """Add to a landed file's ledger the erased rows that were taken out of the file."""
    if not erased:
        return ledger
    added = {key: PartitionRows(ledger.rows_in(key) + rows, digest=0) for key, rows in erased.items()}
    total = ledger.rows + sum(erased.values())
    return ledger.model_copy(update={"rows": total, "partitions": ledger.partitions | added})


def _parts_with_rows(plan: Plan) -> list[str]:
    if plan.raw_from or any(ledger.findings.problems for ledger in plan.ledgers):
        return []
    return [ledger.name for ledger in plan.ledgers if ledger.rows_in(plan.partition)]
