"""Read and update a home's records: its days, ledgers, reports and catalog."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

from cityflow_dq.days import month_of
from cityflow_dq.errors import StoreError
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.results import Day, Report
from cityflow_dq.store.commit import Commit, put_off
from cityflow_dq.store.home import Home, day_folder
from cityflow_dq.store.records import Catalog, DayState, Manifest, Month, StoredLedger, StoredRollback, load

REPORT, PROFILE = "report", "profile.json"  # their keys among a day's files, beside the tables' names
MANIFEST = "manifest.json"


def _published(name: str, folder: str) -> str:
    """Give the path in the home of one of a day's files."""
    inside = f"{folder}/" if folder else ""
    if name == REPORT:
        return f"reports/{inside}validation_report.json"
    return f"profiles/{inside}{PROFILE}" if name == PROFILE else f"data/{name}/{inside}data.parquet"


class Index:
    """A home's records. It always answers from the disk, and only skips parsing a file that has not changed."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._months: dict[Path, tuple[bytes, dict[Day, DayState]]] = {}

    def _month_file(self, day: Day) -> Path:
        return self.home.state / "days" / (f"{day.isoformat()[:7]}.json" if day else "table.json")

    def _month(self, path: Path) -> dict[Day, DayState]:
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            return {}
        if self._months.get(path, (None,))[0] != content:
            self._months[path] = content, {state.day: state for state in (load(Month, path) or Month()).days}
        return self._months[path][1]

    def state(self, day: Day) -> DayState | None:
        return self._month(self._month_file(day)).get(day)

    def states(self, days: Iterable[Day] | None = None) -> dict[Day, DayState]:
        """Read the states of `days`, or all, in date order."""
        if days is None:
            paths = sorted((self.home.state / "days").glob("*.json"))
            return {day: state for path in paths for day, state in self._month(path).items()}
        wanted = set(days)
        paths = sorted(map(self._month_file, {day and month_of(day) for day in wanted}))
        return {day: state for path in paths for day, state in self._month(path).items() if day in wanted}

    def newest_first(self) -> Iterator[DayState]:
        """Yield the states from the latest day back, reading only as far as it is asked."""
        for path in sorted((self.home.state / "days").glob("*.json"), reverse=True):
            yield from reversed(self._month(path).values())

    def put_states(self, commit: Commit, states: Iterable[DayState]) -> None:
        by_file: dict[Path, dict[Day, DayState]] = {}
        for state in states:
            by_file.setdefault(self._month_file(state.day), {})[state.day] = state
        for path, changed in by_file.items():
            days = sorted((self._month(path) | changed).values(), key=lambda state: state.day or date.min)
            content = Month(days=days).model_dump_json()
            commit.write(content, path)
            self._months[path] = content.encode(), {state.day: state for state in days}

    def report(self, state: DayState) -> Report:
        """Read the report of a day's current build, with any rollback that put it there."""
        counts = state.model_dump(include={"total_rows", "rows_passed", "rows_failed_any_check"})
        lost = Report(day=state.day, status=state.status, notes=["its stored report is lost"], **counts)
        report = self.build_report(state.day, state.build_id) or lost
        if state.rollback:
            report.status, report.rollback = state.status, state.rollback
            report.assets = {name: rows for name, rows in report.assets.items() if name in state.files}
        return report

    def build_report(self, day: Day, build_id: str) -> Report | None:
        """Read a build's report from history, or else from the day's own copy."""
        for path in (self.home.history_file(day, build_id), self.home.report_file(day)):
            with suppress(StoreError):
                if (report := load(Report, path)) and report.build_id == build_id:
                    return report
        return None

    def file_of(self, name: str, day: Day) -> Path:
        """Give the published path of one of a day's files."""
        return self.home.root / _published(name, day_folder(day))

    def build_file(self, day: Day, build_id: str, name: str) -> Path:
        """Give the path of a table, the profile or the manifest in a build's own folder."""
        return self.home.build_folder(day, build_id) / (name if "." in name else f"{name}.parquet")

    def served_file(self, state: DayState, name: str) -> Path:
        """Give the path of a table that a state points to, which no later commit replaces."""
        path = self.build_file(state.day, state.files[name].build_id, name)
        return path if path.exists() else self.file_of(name, state.day)  # format 1 has only the latter

    def manifest(self, day: Day, build_id: str) -> Manifest | None:
        return load(Manifest, self.build_file(day, build_id, MANIFEST))

    def builds(self, day: Day) -> list[Manifest]:
        """Read the manifest of every build of a day, oldest first."""
        paths = sorted((self.home.builds / day_folder(day)).glob(f"*/{MANIFEST}"))
        return [manifest for path in paths if (manifest := load(Manifest, path))]

    def rollbacks(self, day: Day) -> list[StoredRollback]:
        """Read every rollback and withdrawal of a day, oldest first."""
        paths = sorted((self.home.rollbacks / day_folder(day)).glob("*.json"))
        return [rollback for path in paths if (rollback := load(StoredRollback, path))]

    def rollback_file(self, entry: StoredRollback) -> Path:
        return self.home.rollbacks / day_folder(entry.day) / f"{entry.at:%Y%m%dT%H%M%S%f}.json"

    def contract_file(self, name: str) -> Path:
        return self.home.builds / "contracts" / f"{name}.json"

    def served_files(self, asset: str, partitions: Sequence[str]) -> list[Path]:
        """List the asset's files for those of the partitions that are in service with rows."""
        return [
            self.home.table_file(asset, day)
            for day, state in self.states(list(map(date.fromisoformat, partitions))).items()
            if state.status != "withdrawn"
            and state.total_rows
            and asset in state.files
            and asset not in self.damage(state)
        ]

    def damage(self, state: DayState, *, thorough: bool = False) -> dict[str, str]:
        """Name, in a sentence each, the day's files that are not as they were published."""
        found = {}
        # Plain strings, since `status` comes here for every file of every day.
        root, folder = str(self.home.root), day_folder(state.day)
        for name, file in state.files.items():
            path = _published(name, folder)
            if (harm := file.damage(f"{root}/{path}", thorough=thorough)) and path not in put_off(self.home):
                found[name] = f"{path} was {harm}"
        return found

    def ledger_file(self, source_file: str) -> Path:
        return self.home.state / "ledgers" / f"{fingerprint(source_file)}.json"

    def ledger(self, source_file: str) -> StoredLedger | None:
        return load(StoredLedger, self.ledger_file(source_file))

    def ledgers(self) -> dict[str, StoredLedger]:
        found = (load(StoredLedger, path) for path in (self.home.state / "ledgers").glob("*.json"))
        return {ledger.name: ledger for ledger in found if ledger}

    @property
    def catalog_file(self) -> Path:
        return self.home.state / "catalog.json"

    def catalog(self) -> Catalog | None:
        return load(Catalog, self.catalog_file)
