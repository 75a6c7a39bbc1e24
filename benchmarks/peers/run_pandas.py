"""pandas with CSV between steps, a day at a time. Arguments: TRIPS ZONES FOLDER.

Prints each day's counts and the summary of January 2024.
"""

import json
import sys
from pathlib import Path

import pandas as pd

SOURCE, ZONES, FOLDER = map(Path, sys.argv[1:])
PICKUP, DROPOFF = "tpep_pickup_datetime", "tpep_dropoff_datetime"
REQUIRED = ["passenger_count", "trip_distance", "fare_amount", "PULocationID", "DOLocationID"]


def file(step, day):
    return FOLDER / f"{step}_{day:%F}.csv"


def read(step, day):
    return pd.read_csv(file(step, day), parse_dates=[PICKUP, DROPOFF], dtype={"store_and_fwd_flag": "str"})


def extract(day):
    filters = [(PICKUP, ">=", day), (PICKUP, "<", day + pd.Timedelta(days=1))]
    pd.read_parquet(SOURCE, filters=filters).to_csv(file("raw", day), index=False)


def validate(day, zones):
    trips = read("raw", day)

    def outside(column, low, high):
        return (trips[column] < low) | (trips[column] > high)

    def unknown(column, values):
        return trips[column].notna() & ~trips[column].isin(values)

    quarantining = pd.DataFrame(
        {
            "null_required_fields": trips[REQUIRED].isna().any(axis="columns"),
            "trip_distance_out_of_range": outside("trip_distance", 0, 100),
            "fare_amount_out_of_range": outside("fare_amount", 0, 500),
            "passenger_count_out_of_range": outside("passenger_count", 0, 6),
            "pickup_after_dropoff": trips[DROPOFF] < trips[PICKUP],
        }
    )
    failures = quarantining.assign(
        known_payment_type=unknown("payment_type", range(7)),
        known_rate_code=unknown("RatecodeID", [1, 2, 3, 4, 5, 6, 99]),
        known_vendor=unknown("VendorID", [1, 2, 6, 7]),
        negative_fares=trips.fare_amount < 0,
        total_covers_fare=(trips.total_amount >= 0) & (trips.total_amount < trips.fare_amount),
        pickup_zone_in_lookup=unknown("PULocationID", zones.index),
        dropoff_zone_in_lookup=unknown("DOLocationID", zones.index),
        no_duplicate_rows=trips.duplicated(),
    )
    bad = quarantining.any(axis="columns")
    reasons = quarantining[bad].dot(quarantining.columns + ";")
    trips[~bad].to_csv(file("clean", day), index=False)
    trips[bad].assign(failed_checks=reasons).to_csv(file("quarantine", day), index=False)
    return {"total_rows": len(trips), "rows_passed": int((~bad).sum()), **failures.sum().to_dict()}


def summarise(day, zones):
    trips = read("clean", day)
    trips["pickup_date"] = f"{day:%F}"
    trips["Borough"] = trips.PULocationID.map(zones.Borough).fillna("Unknown")  # N/A is read as null
    trips["minutes"] = (trips[DROPOFF] - trips[PICKUP]).dt.total_seconds() / 60
    summary = trips.groupby(["pickup_date", "Borough"], as_index=False).agg(
        trip_count=("fare_amount", "size"),
        avg_fare_amount=("fare_amount", "mean"),
        avg_trip_distance=("trip_distance", "mean"),
        avg_trip_duration_minutes=("minutes", "mean"),
        total_revenue=("total_amount", "sum"),
    )
    summary = summary.round(2)
    summary.to_csv(file("summary", day), index=False)
    return summary.to_dict("records")


FOLDER.mkdir(parents=True)
zones = pd.read_csv(ZONES, index_col="LocationID")
days, summary = {}, []
for day in pd.date_range("2024-01-01", "2024-01-31"):
    extract(day)
    days[f"{day:%F}"] = validate(day, zones)
    summary += summarise(day, zones)
print(json.dumps({"days": days, "summary": summary}))
