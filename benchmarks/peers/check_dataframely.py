"""dataframely. Arguments: TRIPS ZONES. Prints each check's failing rows."""

import json
import sys

import dataframely as dy
import polars as pl

REQUIRED = ["passenger_count", "trip_distance", "fare_amount", "PULocationID", "DOLocationID"]
ZONES = pl.read_csv(sys.argv[2])["LocationID"].to_list()


class Trips(dy.Schema):
    VendorID = dy.Int32(nullable=True, is_in=[1, 2, 6, 7])
    tpep_pickup_datetime = dy.Datetime()
    tpep_dropoff_datetime = dy.Datetime()
    passenger_count = dy.Int64(nullable=True, min=0, max=6)
    trip_distance = dy.Float64(nullable=True, min=0, max=100)
    RatecodeID = dy.Int64(nullable=True, is_in=[1, 2, 3, 4, 5, 6, 99])
    store_and_fwd_flag = dy.String(nullable=True)
    PULocationID = dy.Int32(nullable=True, is_in=ZONES)
    DOLocationID = dy.Int32(nullable=True, is_in=ZONES)
    payment_type = dy.Int64(nullable=True, is_in=[0, 1, 2, 3, 4, 5, 6])
    fare_amount = dy.Float64(nullable=True, min=0, max=500)
    extra = dy.Float64(nullable=True)
    mta_tax = dy.Float64(nullable=True)
    tip_amount = dy.Float64(nullable=True)
    tolls_amount = dy.Float64(nullable=True)
    improvement_surcharge = dy.Float64(nullable=True)
    total_amount = dy.Float64(nullable=True)
    congestion_surcharge = dy.Float64(nullable=True)
    Airport_fee = dy.Float64(nullable=True)

    @dy.rule()
    def null_required_fields(cls):
        return pl.all_horizontal(pl.col(REQUIRED).is_not_null())

    @dy.rule()
    def pickup_after_dropoff(cls):
        return pl.col("tpep_dropoff_datetime") >= pl.col("tpep_pickup_datetime")

    @dy.rule()
    def total_covers_fare(cls):
        fare, total = pl.col("fare_amount"), pl.col("total_amount")
        return (total >= fare) | (fare < 0) | (total < 0)

    @dy.rule()
    def no_duplicate_rows(cls):
        return pl.struct(cls.column_names()).is_first_distinct()


RULES = {
    "null_required_fields": ["null_required_fields"],
    "trip_distance_out_of_range": ["trip_distance|min", "trip_distance|max"],
    "fare_amount_out_of_range": ["fare_amount|min", "fare_amount|max"],
    "passenger_count_out_of_range": ["passenger_count|min", "passenger_count|max"],
    "pickup_after_dropoff": ["pickup_after_dropoff"],
    "known_payment_type": ["payment_type|is_in"],
    "known_rate_code": ["RatecodeID|is_in"],
    "known_vendor": ["VendorID|is_in"],
    "negative_fares": ["fare_amount|min"],
    "total_covers_fare": ["total_covers_fare"],
    "pickup_zone_in_lookup": ["PULocationID|is_in"],
    "dropoff_zone_in_lookup": ["DOLocationID|is_in"],
    "no_duplicate_rows": ["no_duplicate_rows"],
}

trips = pl.read_parquet(sys.argv[1])
failed = Trips.filter(trips.lazy()).failure.counts()  # lazy, so the good rows are never gathered
counts = {name: sum(failed.get(rule, 0) for rule in rules) for name, rules in RULES.items()}
print(json.dumps({"total_rows": trips.height, **counts}))
