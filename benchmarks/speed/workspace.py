"""The benchmark's folder: generated data, the peers' environment, and scratch space."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from benchmarks.speed.measure import Command, Entrant, execute, say
from cityflow_dq.demo import write_month, write_zones
from cityflow_dq.sql import connect, literal

BENCHMARKS = Path(__file__).resolve().parents[1]
CLI = Path(sys.executable).with_name("cityflow-dq")
PLANTED_ROWS = 20  # of each flaw that the generator does not make
ROWS_OF_A_SMALL_MONTH = 31 * 2000


def remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


@dataclass(frozen=True)
class Checkout:
    """A version of the source. Each runs with this environment's packages."""

    name: str
    folder: Path

    def output_of(self, *arguments: str | Path) -> str:
        return execute([CLI, *arguments], {"PYTHONPATH": str(self.folder)})[1]

    def entrant(
        self,
        name: str,
        command: Command,
        answer: Callable[[str], object] = lambda _: None,
        before: Callable[[], object] = lambda: None,
    ) -> Entrant:
        return Entrant(f"{name} ({self.name})", command, answer, before, {"PYTHONPATH": str(self.folder)})


@dataclass(frozen=True)
class Workspace:
    root: Path
    rows: int
    repeats: int
    years: int
    files: int
    release: Path | None

    @property
    def checkouts(self) -> list[Checkout]:
        """This checkout, and then the release if one was given."""
        released = [Checkout("release", self.release)] if self.release else []
        return [Checkout("current", BENCHMARKS.parent), *released]

    def scratch(self, name: str) -> Path:
        return self.root / "scratch" / name

    def zones(self) -> Path:
        path = self.root / "data" / "taxi_zone_lookup.csv"
        if not path.exists():
            write_zones(path)
        return path

    def month(self, month: date, rows: int) -> Path:
        path = self.root / "data" / str(rows) / f"yellow_tripdata_{month:%Y-%m}.parquet"
        if not path.exists():
            say(f"  Generating {rows:,} trips for {month:%Y-%m}")
            _write_flawed_month(path, month, rows)
        return path

    def ten_times(self, month: Path) -> Path:
        """One file with ten copies of a month's trips, each a microsecond later, so that none is a duplicate."""
        path = month.parent.with_name(f"{month.parent.name}_ten_times") / month.name
        if not path.exists():
            say("  Generating ten times the trips")
            path.parent.mkdir(exist_ok=True)
            copies = (_moved(f"{literal(month)} AS trips", f"INTERVAL {n} MICROSECOND") for n in range(10))
            _write_like_the_tlc(" UNION ALL ".join(copies), path)
        return path

    def years_of_trips(self, years: int) -> Path:
        """A folder with a small file for each month of the years up to 2023. Every day has the same trips."""
        folder = self.root / "data" / f"years_{years}"
        folder.mkdir(parents=True, exist_ok=True)
        model = date(2024, 1, 10)
        small_month = self.month(model.replace(day=1), ROWS_OF_A_SMALL_MONTH)
        with connect() as con:
            on_the_day = f"tpep_pickup_datetime::DATE = {literal(model)}"
            con.execute(f"CREATE TABLE trips AS FROM {literal(small_month)} WHERE {on_the_day} LIMIT 200")
            for back in range(12 * years):
                month = date(2023 - back // 12, 12 - back % 12, 1)
                days = f"range({literal(month)}, {literal(month)} + INTERVAL 1 MONTH, INTERVAL 1 DAY)"
                path = folder / f"yellow_tripdata_{month:%Y-%m}.parquet"
                query = _moved(f"trips, {days}", f"(range - {literal(model)})")
                con.execute(f"COPY ({query}) TO {literal(path)}")
        return folder

    def peer(self, script: str, *arguments: Path) -> Command:
        return [self._peers_python(), BENCHMARKS / "peers" / f"{script}.py", *arguments]

    def _peers_python(self) -> Path:
        folder, wanted = self.root / "peers", BENCHMARKS / "requirements.txt"
        python, installed = folder / "bin" / "python", folder / wanted.name
        if not installed.exists() or installed.read_text() != wanted.read_text():
            say("  Installing the peers")
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            install = [python, "-m", "pip", "install", "--quiet", "--requirement", wanted]
            subprocess.run(install, check=True, stdout=sys.stderr)
            shutil.copyfile(wanted, installed)
        return python


def _write_flawed_month(path: Path, month: date, rows: int) -> None:
    """Add copies, unknown zones and codes, and short totals, so that no check's count is simply zero."""
    plain = path.with_name(".plain.part")
    write_month(plain, month, rows - PLANTED_ROWS)
    step = (rows - PLANTED_ROWS) // PLANTED_ROWS
    trips = f"read_parquet({literal(plain)}, file_row_number = true)"

    def planted(flaw: int) -> str:
        return f"file_row_number % {step} = {step - flaw}"

    flaws = {"PULocationID": 999, "DOLocationID": 999, "VendorID": 9, "RatecodeID": 9, "payment_type": 9}
    replaced = ", ".join(
        f"if({planted(flaw)}, {value}, {column}) AS {column}"
        for flaw, (column, value) in enumerate({**flaws, "total_amount": 1}.items(), start=2)
    )
    query = f"""SELECT * EXCLUDE (file_row_number) REPLACE ({replaced}) FROM {trips}
        UNION ALL SELECT * EXCLUDE (file_row_number) FROM {trips} WHERE {planted(1)}"""
    _write_like_the_tlc(query, path)
    plain.unlink()


def _write_like_the_tlc(query: str, path: Path) -> None:
    partial = path.with_name(".month.part")
    options = "FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, ROW_GROUP_SIZE 1048576"
    with connect() as con:
        con.execute("SET threads = 1")  # keeps the order, and one row group in memory
        con.execute(f"COPY ({query}) TO {literal(partial)} ({options}, WRITE_BLOOM_FILTER false)")
    partial.replace(path)


def _moved(trips: str, interval: str) -> str:
    """A query for the trips, that much later."""
    times = (f"{time} + {interval} AS {time}" for time in ("tpep_pickup_datetime", "tpep_dropoff_datetime"))
    return f"SELECT trips.* REPLACE ({', '.join(times)}) FROM {trips}"
