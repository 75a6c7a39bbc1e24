"""Hand-tuned DuckDB: a reference, not a peer. Arguments: TRIPS ZONES. Prints each check's failing rows."""

import json
import sys

import duckdb
from rules import COUNTS, RULES

DIGEST = "hash(tpep_pickup_datetime, tpep_dropoff_datetime, total_amount)"

con = duckdb.connect(config={"autoinstall_known_extensions": False})
con.execute("SET enable_progress_bar = false")
con.read_parquet(sys.argv[1]).create_view("trips")
con.read_csv(sys.argv[2]).create("zones")

counts = con.execute(f"SELECT count(*), {COUNTS} FROM trips").fetchone()
# Exact: whole rows are compared, but only where a hash of three columns repeats.
(copies,) = con.execute(f"""
    WITH suspects AS (
        FROM trips WHERE {DIGEST} IN (SELECT {DIGEST} FROM trips GROUP BY ALL HAVING count(*) > 1)
    )
    SELECT count(*) - count(DISTINCT suspects) FROM suspects
""").fetchone()
print(json.dumps(dict(zip(["total_rows", *RULES, "no_duplicate_rows"], [*counts, copies], strict=True))))
