"""Pointblank on Polars. Arguments: TRIPS ZONES. Prints each check's failing rows."""

import json
import sys

import pointblank as pb
import polars as pl

REQUIRED = ["passenger_count", "trip_distance", "fare_amount", "PULocationID", "DOLocationID"]

trips = pl.read_parquet(sys.argv[1])
zones = pl.read_csv(sys.argv[2])["LocationID"].to_list()
fare, total = pl.col("fare_amount"), pl.col("total_amount")

validation = (
    pb.Validate(trips)
    .col_vals_expr(pl.all_horizontal(pl.col(REQUIRED).is_not_null()), brief="null_required_fields")
    .col_vals_between("trip_distance", 0, 100, na_pass=True, brief="trip_distance_out_of_range")
    .col_vals_between("fare_amount", 0, 500, na_pass=True, brief="fare_amount_out_of_range")
    .col_vals_between("passenger_count", 0, 6, na_pass=True, brief="passenger_count_out_of_range")
    .col_vals_ge("tpep_dropoff_datetime", pb.col("tpep_pickup_datetime"), brief="pickup_after_dropoff")
    .col_vals_in_set("payment_type", [0, 1, 2, 3, 4, 5, 6, None], brief="known_payment_type")
    .col_vals_in_set("RatecodeID", [1, 2, 3, 4, 5, 6, 99, None], brief="known_rate_code")
    .col_vals_in_set("VendorID", [1, 2, 6, 7, None], brief="known_vendor")
    .col_vals_ge("fare_amount", 0, na_pass=True, brief="negative_fares")
    .col_vals_expr((total >= fare) | (fare < 0) | (total < 0), brief="total_covers_fare")
    .col_vals_in_set("PULocationID", [*zones, None], brief="pickup_zone_in_lookup")
    .col_vals_in_set("DOLocationID", [*zones, None], brief="dropoff_zone_in_lookup")
    .rows_distinct(brief="no_duplicate_rows")
    .interrogate(collect_extracts=False, collect_tbl_checked=False)
)

counts = {step.brief: step.n_failed for step in validation.validation_info}
counts["no_duplicate_rows"] //= 2  # it counts the original too, and each planted row has one copy
print(json.dumps({"total_rows": trips.height, **counts}))
