"""The checks that set a build beside what is in service: `rows_kept`, and those on the whole dataset."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cityflow_dq.checks.tables import ExtraCopies
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.engine.evaluate import dataset_checks, measure_on_dataset
from cityflow_dq.engine.judge import judge, percent
from cityflow_dq.engine.session import Session
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.expired_keys import ExpiredKeys
from cityflow_dq.results import Measurement, Result
from cityflow_dq.sql import (
    BAD_SQL,
    BAD_VALUES,
    Connection,
    column_types,
    ident,
    read_parquet,
    scalar,
    union_by_name,
)
from cityflow_dq.store import layout
from cityflow_dq.store.columns import with_present_columns
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import Build
from cityflow_dq.store.state import State
from cityflow_dq.wording import counted

_FEWEST_LOST = 10  # fewer lost rows never count, unless they are all
_MOST_SEARCHED = 31  # partitions in which lost rows are looked for, of each of two kinds
_SURELY_MOVED = 0.9  # without a key, rows can match by chance, so nearly all of the lost ones must be found

SourceRows = Callable[[Connection], Mapping[Partition, Sequence[Path]]]


@dataclass(frozen=True)
class Candidate:
    """A build that may go into service."""

    partition: Partition
    rows: int
    files: Mapping[str, Path]  # by table

    @classmethod
    def of(cls, home: Home, build: Build) -> "Candidate":
        files = {name: home.build_file(build, name) for name in build.files.keys() & build.tables.keys()}
        return cls(build.partition, build.total_rows, files)


def checks_across(contract: Contract, failed: Collection[str]) -> set[str]:
    """Name the checks whose verdict can change with other partitions. `has_rows` is one if `rows_kept` has failed."""
    names = {builtin.ROWS_KEPT} - contract.checks.keys()
    if names & set(failed):
        names.add(builtin.HAS_ROWS)
    return names | dataset_checks(contract).keys()


@dataclass(frozen=True)
class Comparison:
    """Measures a build against the partitions in service, or against `peers` that would enter service with it."""

    con: Connection
    contract: Contract
    home: Home
    state: State
    lookups: Mapping[str, Path]
    peers: Sequence[Candidate] = ()
    # Gives the source's rows by partition, which stand for those in service where no rows are stored.
    source_rows: SourceRows | None = None

    def measure(self, candidate: Candidate) -> dict[str, Measurement]:
        return self._rows_kept(candidate) | self.on_dataset(candidate)

    def judge(self, partition: Partition, measurements: Mapping[str, Measurement]) -> dict[str, Result]:
        waivers = self.contract.waivers_for(partition, self.contract.now().date())
        return {
            name: judge(self.contract, name, each, waivers.get(name)) for name, each in measurements.items()
        }

    def on_dataset(self, candidate: Candidate) -> dict[str, Measurement]:
        """Measure the checks with `scope: dataset` on all that would be in service."""
        checks = {
            name: asset for name, asset in dataset_checks(self.contract).items() if asset in candidate.files
        }
        if not (checks and candidate.rows):
            return {}
        with self.con.cursor() as cursor:
            session = Session(cursor, self.contract, self.lookups, self.contract.now())
            for name, asset in checks.items():
                if not self.contract.store_rows:
                    self._on_source(session, name, candidate)
                elif harm := self._harm_to_others(candidate, asset):
                    session.measurements[name] = Measurement(error=f"it cannot see the whole dataset: {harm}")
                else:
                    self._on_stored(session, name, asset, candidate)
        return {name: session.measurements[name] for name in checks}

    def _on_stored(self, session: Session, name: str, table: str, candidate: Candidate) -> None:
        """Measure a check on the whole dataset with the rows in service, and with the keys of expired partitions."""
        served = self._others(candidate, table, list(self.state.partitions))
        rows = self._read(session.con, table, [candidate.files[table]])
        others = [f"FROM {self._read(session.con, table, list(served.values()))}"] if served else []
        expired = [
            each
            for key, each in self.state.partitions.items()
            if each.expired_at and not each.is_withdrawn and key not in served and key != candidate.partition
        ]
        keys = ExpiredKeys.of(session, self.home, name) if expired else None
        known = keys.known(expired) if keys else {}
        others += [keys.repeats(rows, known)] if keys and known else []
        measure_on_dataset(session, name, rows, f"({union_by_name(others)})" if others else None)
        measured, noun = session.measurements[name], self.contract.partition
        measured.compared_with = f"{len(served) + len(known):,} other published {noun}s"
        if unseen := len(expired) - len(known):
            measured.compared_with += f", but not {counted(unseen, f'expired {noun}')}"
            if keys and not (measured.failing_rows or measured.error):
                measured.message = (
                    f"no key repeats, but the keys of {counted(unseen, f'expired {noun}')} are not known"
                )

    def _read(self, con: Connection, table: str, files: Sequence[Path]) -> str:
        return with_present_columns(con, self.state.catalog, table, read_parquet(*files), only_renamed=True)

    def _on_source(self, session: Session, name: str, candidate: Candidate) -> None:
        """Measure a check on the whole dataset with the other partitions as the source has them now."""
        contract = self.contract
        if contract.time_column and (
            contract.placements[name].asset in contract.summaries or not self.source_rows
        ):
            error = "it needs the stored rows of other partitions, and `store_rows` is false"
            session.measurements[name] = Measurement(error=error)
            return
        by_partition = self.source_rows(self.con) if contract.time_column and self.source_rows else {}
        others = {key: files for key, files in by_partition.items() if key != candidate.partition}
        asset = contract.placements[name].asset
        rows = read_parquet(candidate.files[asset if asset in contract.summaries else contract.raw])
        paths = [file for files in others.values() for file in files]
        measure_on_dataset(session, name, rows, read_parquet(*paths) if paths else None)
        measured = session.measurements[name]
        measured.compared_with = f"{len(others):,} other {contract.partition}s in the source"

    def _harm_to_others(self, candidate: Candidate, table: str) -> str | None:
        self.home.served_files(self.state.among(None), table)  # a bucket's are downloaded, several at a time
        for partition, stored in self.state.partitions.items():
            build = stored.serving(table) if partition != candidate.partition else None
            file = build.files.get(table) if build else None
            if build and file and (harm := self.home.harm(layout.build_file(build, table), file)):
                return f"{layout.published_file(table, partition)} was {harm}"
        return None

    def _others(self, candidate: Candidate, table: str, among: Sequence[Partition]) -> dict[Partition, Path]:
        served = ((each.partition, self.home.served_file(each, table)) for each in self.state.among(among))
        files = dict(served) | {peer.partition: peer.files.get(table) for peer in self.peers}
        return {key: path for key, path in files.items() if path and key != candidate.partition}

    def _rows_kept(self, candidate: Candidate) -> dict[str, Measurement]:
        """Compare the raw rows with those behind the clean rows in service. Rows that moved are not lost."""
        contract, stored = self.contract, self.state.partitions.get(candidate.partition)
        if builtin.ROWS_KEPT in contract.checks or contract.raw not in candidate.files:
            return {}
        served = stored and stored.serving(contract.clean)
        if stored and not (served or candidate.rows):  # the rows of a blocked partition have gone
            served = stored.serving(contract.raw)
        if not (served and served.total_rows):
            found = {builtin.ROWS_KEPT: Measurement(message="no rows are in service to compare with")}
            is_as_empty = served and served.lacks_rows and not candidate.rows
            return found | (_rightly_empty("the build in service has none either") if is_as_empty else {})
        before, lost = served.total_rows, max(served.total_rows - candidate.rows, 0)
        measured = self._loss(candidate, served, lost)
        if judge(contract, builtin.ROWS_KEPT, measured).status != "pass" and (
            moved := self._moved(candidate, served)
        ):
            measured = self._loss(candidate, served, max(lost - moved, 0))
            measured.message += f"; {moved:,} have moved to other {contract.partition}s"
            if not candidate.rows and moved >= before:
                return {builtin.ROWS_KEPT: measured} | _rightly_empty(
                    f"they have moved to other {contract.partition}s"
                )
        return {builtin.ROWS_KEPT: measured}

    def _loss(self, candidate: Candidate, served: Build, lost: int) -> Measurement:
        before = served.total_rows
        gone = lost if lost >= _FEWEST_LOST or lost == before else 0
        message = f"{counted(candidate.rows, 'row')}, against {before:,} in service"
        return Measurement(
            failing_rows=gone,
            evaluated_rows=before,
            unit="rows in service",
            message=message + (f": {gone:,} ({percent(gone / before)}) would be lost" if gone else ""),
            compared_with=f"the build {served.build_id}",
        )

    def _moved(self, candidate: Candidate, served: Build) -> int:
        """Count the rows that the partition has lost and that another has gained since `served` was built."""
        contract, raw = self.contract, self.contract.raw
        gained_in, nearby = self._where_to_look(candidate, served)
        files = self._others(candidate, raw, [*gained_in, *nearby])
        if not (raw in served.files and (gaining := [files[each] for each in gained_in if each in files])):
            return 0
        old, new = read_parquet(self.home.build_file(served, raw)), read_parquet(candidate.files[raw])
        with suppress(*BAD_SQL, *BAD_VALUES):  # a column has since been renamed, or a file is damaged
            key = _dataset_key(contract)
            timeless = [
                name for name, each in contract.columns.items() if each.type not in ("date", "timestamp")
            ]
            if not (columns := key or [name for name in timeless if name in column_types(self.con, old)]):
                return 0
            identity = (
                f"SELECT hash({', '.join(f'{ident(name)}::VARCHAR' for name in columns)}) AS _dq_id FROM"
            )
            once = "GROUP BY _dq_id HAVING count(*) = 1"
            moved: int = scalar(
                self.con,
                f"""SELECT count(*) FROM ((({identity} {old} {once}) EXCEPT ({identity} {new}))
                    INTERSECT ({identity} {read_parquet(*gaining)})
                    INTERSECT ({identity} {read_parquet(*files.values())} {once}))""",
            )
            return moved if key or moved >= _SURELY_MOVED * (served.total_rows - candidate.rows) else 0
        return 0

    def _where_to_look(self, candidate: Candidate, served: Build) -> tuple[list[Partition], list[Partition]]:
        """List the partitions that have new rows since `served` was built, and its neighbours.

        A row that a neighbour has too recurs in every partition, and so tells nothing by turning up in another.
        """
        peers, gained_in = {peer.partition for peer in self.peers}, list[Build]()
        for key, stored in self.state.partitions.items():
            build = stored.newest if key in peers else stored.serving(self.contract.clean)
            if key != candidate.partition and build and build.inputs_at > served.inputs_at:
                earlier = [each.inputs.source for each in stored.builds if each.inputs_at <= served.inputs_at]
                gained_in += [] if earlier[-1:] == [build.inputs.source] else [build]
        gained_in.sort(key=lambda build: build.checked_at)
        keys = list(self.state.partitions)
        position, reach = keys.index(candidate.partition), _MOST_SEARCHED // 2
        nearby = keys[max(position - reach, 0) : position + reach]
        return [each.partition for each in gained_in[-_MOST_SEARCHED:]], nearby


def _rightly_empty(why: str) -> dict[str, Measurement]:
    message = f"there are no rows: {why}"
    return {builtin.HAS_ROWS: Measurement(evaluated_rows=1, unit="tables", value=0, message=message)}


def _dataset_key(contract: Contract) -> list[str]:
    """Give the source's columns that a check declares to be unique over the whole dataset, if they are timeless."""
    for name in dataset_checks(contract):
        columns = getattr(check := contract.checks[name], "columns", [])
        is_timeless = set(columns) <= contract.columns.keys() - {contract.time_column}
        if isinstance(check, ExtraCopies) and columns and is_timeless:
            return list(columns)
    return []
