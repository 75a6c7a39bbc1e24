"""The floor: tuned DuckDB that only checks the month, and splits it into a clean and a quarantined file.

Arguments: TRIPS ZONES FOLDER. Prints the rows of January 2024, and how many are clean.
"""

import json
import sys
from pathlib import Path

import duckdb
from rules import COUNTS, QUARANTINING

SOURCE, ZONES, FOLDER = map(Path, sys.argv[1:])
BAD = f"coalesce({' OR '.join(QUARANTINING.values())}, false)"
OPTIONS = "COMPRESSION zstd, COMPRESSION_LEVEL 1, WRITE_BLOOM_FILTER false, DICTIONARY_SIZE_LIMIT 4096"
IN_MONTH = "tpep_pickup_datetime >= '2024-01-01' AND tpep_pickup_datetime < '2024-02-01'"

FOLDER.mkdir(parents=True)
con = duckdb.connect(config={"autoinstall_known_extensions": False, "preserve_insertion_order": False})
con.execute("SET enable_progress_bar = false")
con.read_parquet(str(SOURCE)).filter(IN_MONTH).create_view("trips")
con.read_csv(str(ZONES)).create("zones")


def write(name, condition):
    copy = f"COPY (FROM trips WHERE {condition}) TO ? ({OPTIONS})"
    return con.execute(copy, [str(FOLDER / f"{name}.parquet")]).fetchone()[0]


con.execute(f"SELECT {COUNTS} FROM trips").fetchone()
clean, quarantined = write("clean", f"NOT {BAD}"), write("quarantine", BAD)
print(json.dumps({"total_rows": clean + quarantined, "rows_passed": clean}))
