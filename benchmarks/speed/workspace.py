"""The benchmark's folder: generated data, the peers' environment, and scratch space."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from benchmarks.speed.measure import Command, say
from cityflow_dq.demo import write_month, write_zones
from cityflow_dq.sql import connect, literal

BENCHMARKS = Path(__file__).resolve().parents[1]
PLANTED_ROWS = 20  # of each flaw that the generator does not make


def remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


@dataclass(frozen=True)
class Workspace:
    root: Path
    rows: int
    repeats: int
    years: int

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

    def orders(self, years: int) -> Path:
        """A folder with a file of hourly orders for each month of the years up to 2023."""
        folder = self.root / "data" / f"orders_{years}"
        folder.mkdir(parents=True, exist_ok=True)
        with connect() as con:
            for back in range(12 * years):
                month = date(2023 - back // 12, 12 - back % 12, 1)
                hours = f"range({literal(month)}, {literal(month)} + INTERVAL 1 MONTH, INTERVAL 1 HOUR)"
                query = f"""SELECT range AS placed_at, 'shop ' || hour(range) % 3 AS shop,
                    hour(range) - 0.5 AS amount FROM {hours}"""
                if not (path := folder / f"orders_{month:%Y-%m}.parquet").exists():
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
    plain, partial = (path.with_name(f".{name}.part") for name in ("plain", "flawed"))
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
    options = "FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, ROW_GROUP_SIZE 1048576"
    with connect() as con:
        con.execute("SET threads = 1")  # keeps the order, and one row group in memory
        con.execute(f"COPY ({query}) TO {literal(partial)} ({options}, WRITE_BLOOM_FILTER false)")
    partial.replace(path)
    plain.unlink()
