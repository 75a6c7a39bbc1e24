"""How often the monitors warn on real tables, and how many planted faults they catch, beside three-sigma bands.

    python -m benchmarks.detection orders.parquet readings.parquet:hour sales.parquet:month
    python -m benchmarks.detection --trips FOLDER --year 2024

Each table is a Parquet file with the time in its first column, and may be followed by the length of its
partitions. FOLDER holds the TLC's green_tripdata_YYYY-MM.parquet files, in which twelve faults of their own
are planted. A fault is planted in one partition, and the history before it is real.
"""

import argparse
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from math import sqrt
from pathlib import Path
from random import Random
from statistics import fmean
from tempfile import TemporaryDirectory

from benchmarks.detection_faults import FAULTS, PICKUP, TRIP_FAULTS, Fault, Planter, changed
from cityflow_dq import check
from cityflow_dq.authoring.draft import draft_contract
from cityflow_dq.contract import Contract, load_contract
from cityflow_dq.engine.profile import ALL, Profile
from cityflow_dq.engine.profiler import profile_rows
from cityflow_dq.monitor.history import against_history
from cityflow_dq.monitor.window import SPANS
from cityflow_dq.results import Measurement, Observation, Observations
from cityflow_dq.sql import Connection, column_types, connect, ident, literal

Findings = list[tuple[str, str]]  # the column and the measure of each, in order
HALVED, DRIFT = "half the rows (not in the total)", "a slow drift (not in the total)"
HALVED_EVERY = 5
DRIFT_DAYS = 30  # over which a column grows to 1.6 times its size, at the end of each daily table
_WIDER_TYPES = {"TIMESTAMP WITH TIME ZONE": "TIMESTAMP", "TIMESTAMP_NS": "TIMESTAMP", "INTEGER": "BIGINT"}


@dataclass
class Build:
    """A partition as the monitors see it in a history."""

    stored: Profile
    build_id: str = ""
    built_at: datetime = datetime(2000, 1, 1, tzinfo=UTC)
    rows_failed_any_check: int = 0
    warnings: Sequence[str] = ()
    blocked_by: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.partition, self.total_rows = self.stored.partition, self.stored.rows

    def observations(self) -> Mapping[str, Observations]:
        return {"volume": {"": Observation(value=self.total_rows, rows=self.total_rows)}}

    def profile(self) -> Profile:
        return self.stored

    @cached_property
    def plain_figures(self) -> dict[tuple[str, str], float]:
        return _plain_figures(self.stored)


@dataclass
class Table:
    """A table's real partitions, and for some of them the profiles that faults would give."""

    name: str
    contract: Contract
    real: list[Build] = field(default_factory=list)
    planted: list[tuple[int, str, Fault, Profile]] = field(
        default_factory=list
    )  # position, kind, fault, profile
    judged: list[int] = field(default_factory=list)
    drift: list[tuple[Fault, Profile]] = field(default_factory=list)  # in the last partitions


def load(con: Connection, contract: Contract, query: str) -> list[str]:
    """Make the table `whole`, with each row's partition and luck, and list the partitions."""
    types = column_types(con, f"({query})")
    columns = ", ".join(f"{ident(x)}::{_WIDER_TYPES.get(of, of)} AS {ident(x)}" for x, of in types.items())
    key = contract.grain.key_sql(ident(contract.time_column or ""))
    con.execute(
        f"""CREATE OR REPLACE TABLE whole AS
            SELECT *, (row_number() OVER (PARTITION BY _key ORDER BY hash(*COLUMNS(*), 1)) - 0.5)
                / count(*) OVER (PARTITION BY _key) AS luck
            FROM (SELECT *, {key}::VARCHAR AS _key FROM (SELECT {columns} FROM ({query}))) ORDER BY _key"""
    )
    return [key for (key,) in con.execute("SELECT DISTINCT _key FROM whole ORDER BY 1").fetchall()]


def profiled(name: str, contract: Contract, query: str, faults: int, since: str = "") -> Table:
    """Profile each partition, and plant about `faults` of each kind, spread evenly over those that are judged."""
    table, grain = Table(name, contract), contract.grain
    with connect() as con:
        con.execute("SET TimeZone = 'UTC'")
        keys = load(con, contract, query)
        needed = SPANS[grain.length].needed * (24 if grain.length == "hour" else 1)
        table.judged = [n for n, key in enumerate(keys) if n >= needed and key >= since]
        kinds = list(TRIP_FAULTS if contract.name == "green" else FAULTS)
        due, count = defaultdict(list), faults * len(kinds)
        for step in range(count):
            due[table.judged[step * len(table.judged) // count]].append(kinds[step % len(kinds)])
        con.execute(
            "CREATE VIEW part_before AS SELECT * EXCLUDE (_key) FROM whole WHERE _key = getvariable('before')"
        )
        for n, key in enumerate(keys):
            con.execute(
                f"CREATE OR REPLACE TABLE part AS SELECT * EXCLUDE (_key) FROM whole WHERE _key = '{key}'"
            )
            table.real.append(Build(profile_rows(con, contract, "(SELECT * EXCLUDE (luck) FROM part)")))
            for kind in due[n]:
                con.execute(f"SET VARIABLE before = '{keys[n - 1]}'")
                gap, random = grain.start(key) - grain.start(keys[n - 1]), Random(f"{name} {key} {kind}")
                if fault := TRIP_FAULTS.get(kind) or FAULTS[kind](Planter(con, gap, random)):
                    con.execute(f"CREATE OR REPLACE TABLE damaged AS {fault.query}")
                    table.planted.append((n, kind, fault, profile_rows(con, contract, "damaged")))
            if grain.length == "day" and (step := n + DRIFT_DAYS + 1 - len(keys)) > 0:
                if step == 1:
                    first = FAULTS["times 1.6"](Planter(con, timedelta(), Random(name)))
                    drifting = first.columns[0] if first else None
                if drifting:
                    fault = changed({drifting: f"{ident(drifting)} * {1.6 ** (step / DRIFT_DAYS)}"})
                    table.drift.append((fault, profile_rows(con, contract, f"({fault.query})")))
    return table


def real_table(spec: str, faults: int) -> Table:
    path, _, length = spec.partition(":")
    query = f"FROM read_parquet({literal(path)})"
    with connect() as con:
        time = next(iter(column_types(con, f"({query})")))
    contract = Contract(
        name="table", time_column=time, partition=length or "day", columns={time: "timestamp"}
    )
    return profiled(Path(path).stem, contract, query, faults)


def green_trips(folder: Path, year: int, faults: int) -> Table:
    """Judge a year of trips, with the two months before it as history if they are there."""
    contract, files = load_contract("green"), literal(str(folder / "green_tripdata_*.parquet"))
    later = ("cbd_congestion_fee", "request_source")
    columns = ", ".join(
        f"{x}::{each.duckdb_type} AS {x}" for x, each in contract.columns.items() if x not in later
    )
    query = f"""SELECT {columns} FROM read_parquet({files}, union_by_name = true, filename = true)
        WHERE ends_with(filename, strftime({PICKUP}, '%Y-%m.parquet'))
            AND {PICKUP} >= '{year - 1}-11-01' AND {PICKUP} < '{year + 1}-01-01'"""
    return profiled(f"green trips of {year}", contract, query, faults, since=str(year))


def measurements(table: Table, n: int, profile: Profile) -> dict[str, Measurement]:
    observed = Build(profile).observations()
    return against_history(table.contract, table.real[n].partition, profile, observed, table.real[:n], [])


def cityflow(table: Table, n: int, profile: Profile) -> Findings:
    found = measurements(table, n, profile)
    findings = [(each.column, each.measure) for each in found["columns_as_usual"].findings]
    return findings + [("", "volume")] * found["volume"].failing_rows


def _plain_figures(profile: Profile) -> dict[tuple[str, str], float]:
    figures = {("", "volume"): float(profile.rows)}
    for column in profile.columns:
        figures[column.name, "nulls"] = column.nulls / profile.rows
        figures |= {(column.name, measure): size.mean for measure, size in column.sizes.items()}
        for measure, tally in column.tallies.items():
            if measure in ("zeros", "negatives", "commonest", "distinct"):
                figures[column.name, measure] = tally.counts.get(ALL, 0) / tally.of
            for first in range(0, 24, 3) if measure == "hours" else ():
                hours = (tally.counts.get(str(hour), 0) for hour in range(first, first + 3))
                figures[column.name, f"hours from {first}"] = sum(hours) / tally.of
    return figures


def three_sigma(table: Table, n: int, profile: Profile) -> Findings:
    """Flag a column's usual statistics beyond three deviations from the mean of the 28 like partitions before."""
    hour = table.real[n].partition[10:]
    past = [each.plain_figures for each in [x for x in table.real[:n] if x.partition[10:] == hour][-28:]]
    worst: dict[str, tuple[float, str]] = {}
    for (column, measure), value in _plain_figures(profile).items():
        if len(usual := [each[column, measure] for each in past if (column, measure) in each]) > 2:
            mean = fmean(usual)
            deviation = sqrt(sum((each - mean) ** 2 for each in usual) / (len(usual) - 1))
            worst[column] = max(worst.get(column, (0, "")), (abs(value - mean) / (deviation + 1e-9), measure))
    return [(x, worst[x][1]) for x in sorted(worst, key=lambda x: -worst[x][0]) if worst[x][0] > 3]


DETECTORS: dict[str, Callable[[Table, int, Profile], Findings]] = {
    "CityFlow DQ": cityflow,
    "3 sigma": three_sigma,
}


def is_caught(fault: Fault, findings: Findings) -> bool:
    return any(column in fault.columns or measure in fault.measures for column, measure in findings[:2])


def catches_drift(table: Table, detector: Callable[[Table, int, Profile], Findings]) -> bool:
    """Tell whether the drifting column is named on any day on which it really was not."""
    start = len(table.real) - DRIFT_DAYS
    drifted = replace(table, real=[*table.real[:start], *(Build(profile) for _, profile in table.drift)])
    return any(
        is_caught(fault, detector(drifted, n, profile))
        and not is_caught(fault, detector(table, n, table.real[n].stored))
        for n, (fault, profile) in enumerate(table.drift, start)
    )


def draft_warnings(spec: str, table: Table) -> set[int]:
    """Draft a contract from the partitions before the judged ones, and find those on which its rules warn."""
    with connect() as con, TemporaryDirectory() as folder:
        con.execute("SET TimeZone = 'UTC'")
        keys = load(con, table.contract, f"FROM read_parquet({literal(spec.partition(':')[0])})")

        def written(where: str) -> Path:
            path = Path(folder, "rows.parquet")
            con.execute(
                f"COPY (SELECT * EXCLUDE (_key, luck) FROM whole WHERE {where}) TO {literal(str(path))}"
            )
            return path

        draft = Path(folder, "draft.yaml")
        draft.write_text(draft_contract(written(f"_key < '{keys[table.judged[0]]}'")).text, encoding="utf-8")
        contract = load_contract(draft)
        return {
            n
            for n in table.judged
            if check(written(f"_key = '{keys[n]}'"), contract).with_status("warn", "fail")
        }


def share(outcomes: Iterable[bool]) -> str:
    listed = list(outcomes)
    return f"{fmean(listed):.1%}" if listed else ""


def show(header: list[str], rows: Iterable[list[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")
    print()


def score(tables: Mapping[str, Table], *, drafts: bool) -> None:
    """Print the share of warned partitions and caught faults by table, and then of caught faults by kind."""
    outcomes: dict[tuple[str, str], list[bool]] = defaultdict(list)  # by row and column of the printed tables
    for spec, table in tables.items():
        for name, detector in DETECTORS.items():
            warned = {n for n in table.judged if detector(table, n, table.real[n].stored)}
            found = {f"warned, {name}": [n in warned for n in table.judged], f"caught, {name}": []}
            if drafts and detector is cityflow:
                warned |= draft_warnings(spec, table)
                found["warned, with a draft"] = [n in warned for n in table.judged]
            for n, kind, fault, profile in table.planted:
                found[f"caught, {name}"].append(is_caught(fault, detector(table, n, profile)))
                outcomes[kind, f"caught, {name}"].append(found[f"caught, {name}"][-1])
            for n in table.judged[::HALVED_EVERY]:  # only the count is changed, so only volume can notice
                halved = table.real[n].stored.model_copy(
                    update={"rows": (table.real[n].total_rows + 1) // 2, "columns": []}
                )
                outcomes[HALVED, f"caught, {name}"].append(("", "volume") in detector(table, n, halved))
            if table.drift:
                outcomes[DRIFT, f"caught, {name}"].append(catches_drift(table, detector))
            for column, each in found.items():
                outcomes[table.name, column] += each
                outcomes["all", column] += each
    columns = sorted({column for _, column in outcomes}, key=lambda x: (x[0] == "c", "sigma" in x, x))
    counted, caught = "warned, CityFlow DQ", columns[-2:]
    show(
        ["table", "partitions", "faults", *columns],
        (
            [x, str(len(outcomes[x, counted])), str(len(outcomes[x, caught[0]]))]
            + [share(outcomes[x, column]) for column in columns]
            for x in (*(table.name for table in tables.values()), "all")
        ),
    )
    kinds = [kind for kind in (*FAULTS, *TRIP_FAULTS, HALVED, DRIFT) if (kind, caught[0]) in outcomes]
    show(
        ["fault", *caught], ([kind, *(share(outcomes[kind, column]) for column in caught)] for kind in kinds)
    )


def cached(folder: Path | None, name: str, make: Callable[[], Table]) -> Table:
    if folder is None:
        return make()
    path = folder / f"{name}.pickle"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(make()))
    return pickle.loads(path.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", metavar="FILE[:LENGTH]")
    parser.add_argument("--trips", type=Path, metavar="FOLDER")
    parser.add_argument("--year", type=int, default=2024, help="of the trips")
    parser.add_argument("--faults", type=int, default=10, help="how many of each kind to plant in each table")
    parser.add_argument("--drafts", action="store_true", help="also count the warnings of each table's draft")
    parser.add_argument("--cache", type=Path, help="a folder in which to keep the profiles")
    options = parser.parse_args()
    if options.tables:
        tables = {
            spec: cached(options.cache, Path(spec).name, lambda spec=spec: real_table(spec, options.faults))
            for spec in options.tables
        }
        score(tables, drafts=options.drafts)
    if options.trips:
        trips = cached(
            options.cache,
            f"trips{options.year}",
            lambda: green_trips(options.trips, options.year, options.faults),
        )
        score({"": trips}, drafts=False)


if __name__ == "__main__":
    main()
