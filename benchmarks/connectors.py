"""Time a month from and to each connector, beside a plain copy by the same library, and print Markdown.

It starts PostgreSQL and SeaweedFS on loopback. Their own CPU time and memory are not counted.
"""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from datetime import date
from functools import partial
from pathlib import Path

from benchmarks.speed.measure import Command, Entrant, output_of, race
from benchmarks.speed.workspace import Workspace, remove
from cityflow_dq_tests.connectors import servers

MEMORY_TARGET_MB = 1000
CLI = [sys.executable, "-m", "cityflow_dq"]

# Each plain copy is a program of its own, given a Parquet file and the place to copy it from or to.
_BEGIN = """import sys, pyarrow as pa, pyarrow.parquet as pq
file, place = sys.argv[1:]
def read():
    parquet = pq.ParquetFile(file)
    return pa.RecordBatchReader.from_batches(parquet.schema_arrow, parquet.iter_batches())
def write(rows):
    with pq.ParquetWriter(file, rows.schema) as writer:
        for batch in rows:
            writer.write(batch)
"""
_POSTGRES = """from adbc_driver_postgresql.dbapi import connect
with connect(place, autocommit=True) as database, database.cursor() as c: """
_S3 = "import obstore\nstore = obstore.store.from_url(place, client_options={'allow_http': True})\n"
_DELTA = "from deltalake import DeltaTable, write_deltalake\n"
COPIES = {
    "to s3": _S3 + "store.put('yellow_tripdata_2024-01.parquet', open(file, 'rb'))",
    "from s3": _S3 + "open(file, 'wb').writelines(store.get('yellow_tripdata_2024-01.parquet').stream())",
    "load postgres": _POSTGRES + "c.adbc_ingest('trips', read());"
    "c.execute('CREATE INDEX ON trips (tpep_pickup_datetime)'); c.execute('VACUUM ANALYZE')",
    "to postgres": _POSTGRES + "c.adbc_ingest('copied', read(), mode='replace')",
    "from postgres": _POSTGRES + "write(c.execute('SELECT * FROM trips').fetch_record_batch())",
    "empty postgres": _POSTGRES + "c.execute('DROP SCHEMA IF EXISTS published CASCADE')",
    "to delta": _DELTA + "write_deltalake(place, read(), mode='overwrite')",
    "from delta": _DELTA + "write(pa.RecordBatchReader.from_stream(DeltaTable(place).scan()))",
}


def cases(work: Workspace, database: str) -> Iterator[list[Entrant]]:
    """Load the sources, and give each run with its plain copy."""
    month, home, copied = work.month(date(2024, 1, 1), work.rows), work.scratch("home"), work.scratch("copy")
    table, lake, bucket = work.scratch("table"), work.scratch("lake"), f"s3://{servers.BUCKET}"

    def plain(name: str, place: str | Path) -> Command:
        return [sys.executable, "-c", _BEGIN + COPIES[name], copied if "from" in name else month, place]

    def run(name: str, source: str | Path, *options: str, reset: Command | None = None) -> Entrant:
        def before() -> None:
            remove(home)
            remove(lake)
            if reset:
                output_of(reset)

        places = ["--home", home, "--source", source, "--lookup", f"zones={work.zones()}", *options]
        return Entrant(name, [*CLI, "run", "2024-01", *places, "--json"], _rows_by_day, before)

    copy = partial(Entrant, "a plain copy")
    yield [run("from a local file", month)]
    for name, kind, place, source in [
        ("S3", "s3", f"{bucket}/trips", f"{bucket}/trips/"),
        ("PostgreSQL", "postgres", database, f"{database}?table=public.trips"),
        ("Delta", "delta", table, table),
        ("Delta on S3", "delta", f"{bucket}/table", f"{bucket}/table"),
    ]:
        output_of(plain("load postgres" if kind == "postgres" else f"to {kind}", place))
        yield [run(f"from {name}", source), copy(plain(f"from {kind}", place))]
    for name, kind, place, destination, reset in [
        (
            "PostgreSQL",
            "postgres",
            database,
            f"{database}?schema=published",
            plain("empty postgres", database),
        ),
        ("Delta", "delta", lake, f"delta://{lake}", None),
        ("Delta on S3", "delta", f"{bucket}/copied", f"delta+{bucket}/published", None),
    ]:
        ours = run(f"to {name}", month, "--publish-to", destination, reset=reset)
        yield [ours, copy(plain(f"to {kind}", place))]


def _rows_by_day(out: str) -> dict[str, tuple[str, int, int]]:
    return {
        each["day"]: (each["status"], each["total_rows"], each["rows_passed"])
        for each in json.loads(out)["days"]
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.connectors", description=__doc__)
    parser.add_argument("--rows", type=int, default=2_964_624, help="in the month (default: %(default)s)")
    parser.add_argument("--repeats", type=int, default=1, help="timed rounds (default: %(default)s)")
    parser.add_argument(
        "--work", type=Path, default="build/bench", help="keeps the data (default: %(default)s)"
    )
    options = parser.parse_args()
    work = Workspace(options.work.resolve(), options.rows, options.repeats, years=1)
    remove(work.scratch(""))
    work.scratch("").mkdir(parents=True)
    with servers.postgres_server() as postgres_port, servers.s3_server() as s3_port:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(servers.aws_settings(s3_port), AWS_ALLOW_HTTP="true")
        timed = list(cases(work, servers.postgres_url(postgres_port)))
        # One race, so that every run must give each day the same counts.
        race([entrant for pair in timed for entrant in pair], work.repeats, warm_up=False)
    print("| `run` of the month | wall s | CPU s | peak MB | a plain copy: wall s | CPU s | peak MB |")
    print("|---|" + "---:|" * 6)
    for pair in timed:
        figures = (f"{each.wall_seconds:.1f} | {each.cpu_seconds:.1f} | {each.peak_mb:.0f}" for each in pair)
        print(f"| {pair[0].name} | {' | '.join(figures)} |")
    over = [ours.name for ours, *_ in timed if ours.peak_mb > MEMORY_TARGET_MB]
    print(f"\nOver {MEMORY_TARGET_MB:,} MB: {', '.join(over) or 'none'}.")


if __name__ == "__main__":
    main()
