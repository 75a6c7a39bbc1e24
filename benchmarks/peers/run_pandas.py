"""The simplest pandas: ten columns, the five quarantine rules, and CSV between steps that take the whole month.

Arguments: TRIPS ZONES FOLDER. Prints the rows of January 2024, and how many are clean.
"""

import json
import sys
from pathlib import Path

import pandas as pd

SOURCE, ZONES, FOLDER = map(Path, sys.argv[1:])
PICKUP, DROPOFF = "tpep_pickup_datetime", "tpep_dropoff_datetime"
REQUIRED = ["passenger_count", "trip_distance", "fare_amount", "PULocationID", "DOLocationID"]
COLUMNS = [PICKUP, DROPOFF, *REQUIRED, "payment_type", "tip_amount", "total_amount"]


def read(step):
    return pd.read_csv(FOLDER / f"{step}.csv", parse_dates=[PICKUP, DROPOFF])


def extract():
    trips = pd.read_parquet(SOURCE, columns=COLUMNS)
    in_month = trips[PICKUP].between("2024-01-01", "2024-02-01", inclusive="left")
    trips[in_month].to_csv(FOLDER / "raw.csv", index=False)


def validate():
    trips = read("raw")
    good = (
        trips[REQUIRED].notna().all(axis="columns")
        & trips.trip_distance.between(0, 100)
        & trips.fare_amount.between(0, 500)
        & trips.passenger_count.between(0, 6)
        & (trips[DROPOFF] >= trips[PICKUP])
    )
    trips[good].to_csv(FOLDER / "clean.csv", index=False)
    trips[~good].to_csv(FOLDER / "quarantine.csv", index=False)
    return {"total_rows": len(trips), "rows_passed": int(good.sum())}


def summarise():
    trips = read("clean")
    trips["pickup_date"] = trips[PICKUP].dt.normalize()
    trips["Borough"] = trips.PULocationID.map(pd.read_csv(ZONES, index_col="LocationID").Borough)
    trips["minutes"] = (trips[DROPOFF] - trips[PICKUP]).dt.total_seconds() / 60
    summary = trips.groupby(["pickup_date", "Borough"], dropna=False).agg(
        trip_count=("fare_amount", "size"),
        avg_fare_amount=("fare_amount", "mean"),
        avg_trip_distance=("trip_distance", "mean"),
        avg_trip_duration_minutes=("minutes", "mean"),
        total_revenue=("total_amount", "sum"),
    )
    summary.round(2).to_csv(FOLDER / "summary.csv")


FOLDER.mkdir(parents=True)
extract()
counts = validate()
summarise()
print(json.dumps(counts))
