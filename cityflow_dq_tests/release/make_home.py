"""Write the small synthetic home of the current storage format. Run it once for each new format.

python -m cityflow_dq_tests.release.make_home
"""

import csv
import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile

from cityflow_dq.store.home import FORMAT
from cityflow_dq_tests.trips import ZONES, cli, trip, trips, write_csv

CONTRACT = """extends: yellow
checks:
  tip_is_plausible: {kind: range, column: tip_amount, max: 100, repair: clamp}
waivers:
  - {check: min_pass_rate, days: 2024-01-03, reason: A test., owner: tests, expires: 2999-12-31}
"""
ERASED_ZONE = 3
REMADE = ("dagster", ".work", "warehouse.duckdb", "views", "health_report.html")


def rows_of(home, view):
    return json.loads(cli("sql", f"FROM {view} ORDER BY ALL", "--home", home, "--json").stdout)


def fill(home):
    """A repaired day, one that is blocked after it was published, a waived one, a stray, and what people did."""
    (source := home / "source").mkdir(parents=True)
    (source / "taxi_zone_lookup.csv").write_text(ZONES)
    (home / "contract.yaml").write_text(CONTRACT)
    odd = [
        trip("2024-01-01", 8, tip_amount=500),
        trip("2024-01-01", 9, fare_amount="abc"),
        trip("2009-01-01"),
        trip("2009-01-01", 1, DOLocationID=ERASED_ZONE),
    ]
    for bad in (1, 5):
        rows = [*trips("2024-01-01"), *odd, *trips("2024-01-02", 3, bad), *trips("2024-01-03", 1, 2)]
        write_csv(source / "yellow_tripdata_2024-01.csv", rows)
        cli("run", "--home", home, "--contract", home / "contract.yaml", "--source", source)
    sheet, options = home.with_name("rows.csv"), ["--reason", "A test.", "--by", "tests", "--home", home]
    cli("review", "export", "2024-01-03", "--out", sheet, "--home", home)
    write_csv(sheet, [row | {"decision": "reject"} for row in csv.DictReader(sheet.read_text().splitlines())])
    cli("review", "apply", sheet, *options)
    cli("ack", "min_pass_rate", "2024-01-02", *options)
    cli("rollback", "2024-01-03", "--withdraw", *options)
    cli("release", "2024-01-03", *options)
    cli("erase", "DOLocationID", ERASED_ZONE, *options)
    cli("run", "2024-01-01", "--force", "--home", home)
    cli("rollback", "2024-01-01", *options)


def main():
    with TemporaryDirectory() as folder:
        fill(made := Path(folder, "made").resolve())
        views = [row["name"] for row in rows_of(made, "(SHOW TABLES)")]
        home = shutil.copytree(made, Path(folder, "home"), ignore=shutil.ignore_patterns(*REMADE))
        for ledger in home.glob("state/snapshot.json"):
            ledger.write_text(ledger.read_text().replace(str(made), "/home"))
        with ZipFile(Path(__file__).with_name(f"format_{FORMAT}.zip"), "x", ZIP_DEFLATED) as archive:
            archive.writestr("views.json", json.dumps({view: rows_of(made, view) for view in views}))
            for path in sorted(home.rglob("*")):
                archive.write(path, path.relative_to(folder))


if __name__ == "__main__":
    main()
