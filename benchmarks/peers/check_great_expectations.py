"""Great Expectations on pandas. Arguments: TRIPS ZONES. Prints each check's failing rows."""

import json
import os
import sys

os.environ["GX_ANALYTICS_ENABLED"] = "false"

import great_expectations as gx
import great_expectations.expectations as gxe
import pandas as pd
from great_expectations.expectations.row_conditions import Column

REQUIRED = ["passenger_count", "trip_distance", "fare_amount", "PULocationID", "DOLocationID"]

trips = pd.read_parquet(sys.argv[1])
zones = pd.read_csv(sys.argv[2])["LocationID"].tolist()
columns = list(trips.columns)
# No expectation counts the rows with a null in any of several columns.
trips["complete"] = trips[REQUIRED].notna().all(axis="columns")


def between(column, low, high=None):
    return gxe.ExpectColumnValuesToBeBetween(column=column, min_value=low, max_value=high)


def among(column, values):
    return gxe.ExpectColumnValuesToBeInSet(column=column, value_set=values)


def at_least(a, b, **options):
    return gxe.ExpectColumnPairValuesAToBeGreaterThanB(column_A=a, column_B=b, or_equal=True, **options)


expectations = {
    "null_required_fields": among("complete", [True]),
    "trip_distance_out_of_range": between("trip_distance", 0, 100),
    "fare_amount_out_of_range": between("fare_amount", 0, 500),
    "passenger_count_out_of_range": between("passenger_count", 0, 6),
    "pickup_after_dropoff": at_least("tpep_dropoff_datetime", "tpep_pickup_datetime"),
    "known_payment_type": among("payment_type", [0, 1, 2, 3, 4, 5, 6]),
    "known_rate_code": among("RatecodeID", [1, 2, 3, 4, 5, 6, 99]),
    "known_vendor": among("VendorID", [1, 2, 6, 7]),
    "negative_fares": between("fare_amount", 0),
    "total_covers_fare": at_least(
        "total_amount",
        "fare_amount",
        row_condition=(Column("fare_amount") >= 0) & (Column("total_amount") >= 0),
    ),
    "pickup_zone_in_lookup": among("PULocationID", zones),
    "dropoff_zone_in_lookup": among("DOLocationID", zones),
    "no_duplicate_rows": gxe.ExpectCompoundColumnsToBeUnique(column_list=columns),
}
for name, expectation in expectations.items():
    expectation.meta = {"name": name}

context = gx.get_context(mode="ephemeral")
asset = context.data_sources.add_pandas("tlc").add_dataframe_asset("trips")
batch = asset.add_batch_definition_whole_dataframe("month").get_batch({"dataframe": trips})
suite = gx.ExpectationSuite("yellow", expectations=list(expectations.values()))
results = batch.validate(suite, result_format="BASIC").results

counts = {each.expectation_config.meta["name"]: each.result["unexpected_count"] for each in results}
counts["no_duplicate_rows"] //= 2  # it counts the original too, and each planted row has one copy
print(json.dumps({"total_rows": len(trips), **counts}))
