"""Read and update a home's records: its days, ledgers, reports and catalog."""

from collections.abc import Iterable, Iterator
from datetime import date
from pathlib import Path

from cityflow_dq.days import month_of
from cityflow_dq.errors import StoreError
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.results import Day, Report
from cityflow_dq.store.commit import Commit
from cityflow_dq.store.home import Home, day_folder
from cityflow_dq.store.records import Catalog, DayState, Month, StoredLedger, load

REPORT = "report"  # its key among a day's files


class Index:
    """Always answers from what is on disk; it only skips parsing a file that has not changed."""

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
        """In date order: those of `days`, or all."""
        if days is None:
            paths = sorted((self.home.state / "days").glob("*.json"))
            return {day: state for path in paths for day, state in self._month(path).items()}
        wanted = set(days)
        paths = sorted(map(self._month_file, {day and month_of(day) for day in wanted}))
        return {day: state for path in paths for day, state in self._month(path).items() if day in wanted}

    def newest_first(self) -> Iterator[DayState]:
        """It reads only as far back as it is asked."""
        for path in sorted((self.home.state / "days").glob("*.json"), reverse=True):
            yield from reversed(self._month(path).values())

    def put_states(self, commit: Commit, states: Iterable[DayState]) -> None:
        by_file: dict[Path, dict[Day, DayState]] = {}
        for state in states:
            by_file.setdefault(self._month_file(state.day), {})[state.day] = state
        for path, changed in by_file.items():
            days = sorted((self._month(path) | changed).values(), key=lambda state: state.day or date.min)
            commit.write(Month(days=days).model_dump_json(), path)

    def report(self, state: DayState) -> Report:
        """The report of a day's last build. The history's copy stands in for a damaged one."""
        for path in (self.home.history_file(state.day, state.build_id), self.home.report_file(state.day)):
            try:
                if (report := load(Report, path)) and report.build_id == state.build_id:
                    return report
            except StoreError:
                continue
        counts = state.model_dump(include={"total_rows", "rows_passed", "rows_failed_any_check"})
        return Report(day=state.day, status=state.status, notes=["its stored report is lost"], **counts)

    def file_of(self, name: str, day: Day) -> Path:
        return self.home.report_file(day) if name == REPORT else self.home.table_file(name, day)

    def damage(self, state: DayState, *, thorough: bool = False) -> dict[str, str]:
        """For each of the day's files that is not as it was published, a sentence that names it."""
        found = {}
        root, folder = str(self.home.root), day_folder(state.day)
        for name, file in state.files.items():
            # Plain strings, since `status` comes here for every file of every day.
            path = (
                f"reports/{folder}/validation_report.json"
                if name == REPORT
                else f"data/{name}/{folder}/data.parquet"
            )
            if harm := file.damage(f"{root}/{path}", thorough=thorough):
                found[name] = f"{Path(path).as_posix()} was {harm}"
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
