"""The yellow contract's row rules for the scripts that use SQL. Each is true for a failing row."""

QUARANTINING = {
    "null_required_fields": """passenger_count IS NULL OR trip_distance IS NULL OR fare_amount IS NULL
        OR PULocationID IS NULL OR DOLocationID IS NULL""",
    "trip_distance_out_of_range": "trip_distance NOT BETWEEN 0 AND 100",
    "fare_amount_out_of_range": "fare_amount NOT BETWEEN 0 AND 500",
    "passenger_count_out_of_range": "passenger_count NOT BETWEEN 0 AND 6",
    "pickup_after_dropoff": "tpep_dropoff_datetime < tpep_pickup_datetime",
}
RULES = QUARANTINING | {
    "known_payment_type": "payment_type NOT BETWEEN 0 AND 6",
    "known_rate_code": "RatecodeID NOT BETWEEN 1 AND 6 AND RatecodeID <> 99",
    "known_vendor": "VendorID NOT IN (1, 2, 6, 7)",
    "negative_fares": "fare_amount < 0",
    "total_covers_fare": "total_amount >= 0 AND total_amount < fare_amount",
    "pickup_zone_in_lookup": "PULocationID NOT IN (SELECT LocationID FROM zones)",
    "dropoff_zone_in_lookup": "DOLocationID NOT IN (SELECT LocationID FROM zones)",
}
COUNTS = ", ".join(f"count_if({rule})" for rule in RULES.values())
