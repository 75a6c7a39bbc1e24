"""A plain Dagster project: five assets, 25 checks, one run a day in one process. Arguments: TRIPS ZONES FOLDER.

Prints each day's counts and the summary of January 2024.
"""

import json
import os
import sys
from pathlib import Path

os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"

import dagster as dg
from dagster_duckdb import DuckDBResource
from rules import COUNTS, QUARANTINING, RULES

SOURCE, ZONES, FOLDER = map(Path, sys.argv[1:])
DAYS = dg.DailyPartitionsDefinition("2024-01-01", end_date="2024-02-01", timezone="America/New_York")
REQUIRED = {"passenger_count", "trip_distance", "fare_amount", "PULocationID", "DOLocationID"}
BAD = f"coalesce({' OR '.join(QUARANTINING.values())}, false)"


def quoted(path):
    return "'" + str(path).replace("'", "''") + "'"


def file(name, day):
    return quoted(FOLDER / f"{name}_{day}.parquet")


def one(con, query):
    return con.execute(query).fetchone()[0]


def daily_asset(name, deps=(), blocking=(), warning=()):
    """Checks are declared on their asset, which is faster than a step for each."""
    specs = [
        dg.AssetCheckSpec(check, asset=name, blocking=check in blocking, partitions_def=DAYS)
        for check in (*blocking, *warning)
    ]
    return dg.asset(name=name, deps=deps, partitions_def=DAYS, check_specs=specs)


def result(rows, blocking, warning=()):
    checks = [dg.AssetCheckResult(check_name=name, passed=passed) for name, passed in blocking.items()]
    checks += [
        dg.AssetCheckResult(
            check_name=name,
            passed=not count,
            severity=dg.AssetCheckSeverity.WARN,
            metadata={"failing": count},
        )
        for name, count in dict(warning).items()
    ]
    return dg.MaterializeResult(metadata={"rows": rows}, check_results=checks)


@dg.asset(check_specs=[dg.AssetCheckSpec("key_is_unique", asset="taxi_zone_lookup", blocking=True)])
def taxi_zone_lookup(duckdb: DuckDBResource):
    with duckdb.get_connection() as con:
        con.execute("CREATE OR REPLACE TABLE zones AS FROM read_csv(?)", [str(ZONES)])
        rows, keys = con.execute("SELECT count(*), count(DISTINCT LocationID) FROM zones").fetchone()
    return result(rows, {"key_is_unique": rows == keys})


@daily_asset("raw_trips", [taxi_zone_lookup], ["schema", "has_rows"], [*RULES, "no_duplicate_rows"])
def raw_trips(context: dg.AssetExecutionContext, duckdb: DuckDBResource):
    day = context.partition_key
    raw = file("raw", day)
    with duckdb.get_connection() as con:
        source = con.read_parquet(str(SOURCE))
        during = f"tpep_pickup_datetime >= DATE '{day}' AND tpep_pickup_datetime < DATE '{day}' + 1"
        rows = one(con, f"COPY (FROM {quoted(SOURCE)} WHERE {during}) TO {raw}")
        failing = dict(zip(RULES, con.execute(f"SELECT {COUNTS} FROM {raw}").fetchone(), strict=True))
        failing["no_duplicate_rows"] = rows - one(con, f"SELECT count(*) FROM (SELECT DISTINCT * FROM {raw})")
        return result(rows, {"schema": set(source.columns) >= REQUIRED, "has_rows": rows > 0}, failing)


@daily_asset("quarantine_trips", [raw_trips], ["has_reasons"])
def quarantine_trips(context: dg.AssetExecutionContext, duckdb: DuckDBResource):
    raw, held = (file(name, context.partition_key) for name in ("raw", "quarantine"))
    reasons = ", ".join(f"if({rule}, '{name}', NULL)" for name, rule in QUARANTINING.items())
    with duckdb.get_connection() as con:
        query = f"SELECT *, concat_ws(';', {reasons}) AS failed_checks FROM {raw} WHERE {BAD}"
        rows = one(con, f"COPY ({query}) TO {held}")
        return result(rows, {"has_reasons": not one(con, f"SELECT count_if(failed_checks = '') FROM {held}")})


@daily_asset("clean_trips", [raw_trips, quarantine_trips], ["min_pass_rate", "rows_add_up"])
def clean_trips(context: dg.AssetExecutionContext, duckdb: DuckDBResource):
    raw, held, clean = (file(name, context.partition_key) for name in ("raw", "quarantine", "clean"))
    with duckdb.get_connection() as con:
        rows = one(con, f"COPY (FROM {raw} WHERE NOT {BAD}) TO {clean}")
        total, bad = (one(con, f"SELECT count(*) FROM {each}") for each in (raw, held))
    return result(rows, {"min_pass_rate": rows >= total / 2, "rows_add_up": rows + bad == total})


@daily_asset(
    "daily_borough_summary",
    [clean_trips, taxi_zone_lookup],
    ["has_rows", "key_is_unique", "trips_add_up", "revenue_adds_up", "averages_in_range", "no_null_borough"],
)
def daily_borough_summary(context: dg.AssetExecutionContext, duckdb: DuckDBResource):
    clean, summary = (file(name, context.partition_key) for name in ("clean", "summary"))
    query = f"""
        SELECT tpep_pickup_datetime::DATE AS pickup_date, coalesce(nullif(Borough, 'N/A'), 'Unknown') AS Borough,
            count(*) AS trip_count, round(avg(fare_amount), 2) AS avg_fare_amount,
            round(avg(trip_distance), 2) AS avg_trip_distance,
            round(avg(epoch(tpep_dropoff_datetime - tpep_pickup_datetime)) / 60, 2) AS avg_trip_duration_minutes,
            round(sum(total_amount), 2) AS total_revenue
        FROM {clean} LEFT JOIN zones ON PULocationID = LocationID GROUP BY ALL"""
    with duckdb.get_connection() as con:
        rows = one(con, f"COPY ({query}) TO {summary}")
        trips, revenue = con.execute(f"SELECT count(*), sum(total_amount) FROM {clean}").fetchone()
        checks = {
            "has_rows": "count(*) > 0",
            "key_is_unique": "count(*) = count(DISTINCT Borough)",
            "trips_add_up": f"sum(trip_count) = {trips}",
            "revenue_adds_up": f"abs(sum(total_revenue) - {revenue}) < 0.01",
            "averages_in_range": "bool_and(avg_fare_amount BETWEEN 0 AND 500)",
            "no_null_borough": "count(*) = count(Borough)",
        }
        passed = con.execute(f"SELECT {', '.join(checks.values())} FROM {summary}").fetchone()
    return result(rows, dict(zip(checks, passed, strict=True)))


def counts_of(run):
    def rows(asset):
        return run.asset_materializations_for_node(asset)[0].metadata["rows"].value

    checks = [each for each in run.get_asset_check_evaluations() if each.metadata]
    failing = {each.check_name: each.metadata["failing"].value for each in checks}
    return {"total_rows": rows("raw_trips"), "rows_passed": rows("clean_trips"), **failing}


FOLDER.mkdir(parents=True)
os.environ["DAGSTER_HOME"] = str(FOLDER.resolve())
database = DuckDBResource(
    database=str(FOLDER / "zones.duckdb"), connection_config={"autoinstall_known_extensions": False}
)
job = dg.Definitions(
    assets=[taxi_zone_lookup, raw_trips, quarantine_trips, clean_trips, daily_borough_summary],
    jobs=[dg.define_asset_job("daily")],
    resources={"duckdb": database},
).resolve_job_def("daily")

with dg.DagsterInstance.get() as instance:
    days = {
        day: counts_of(job.execute_in_process(partition_key=day, instance=instance))
        for day in DAYS.get_partition_keys()
    }
with database.get_connection() as con:
    summary = con.execute(f"FROM {file('summary', '*')}").df().astype({"pickup_date": str}).to_dict("records")
print(json.dumps({"days": days, "summary": summary}))
