# yaml-language-server: $schema=../cityflow_dq/contract/contract.schema.json
# Judges a month of yellow taxi trips on six dimensions of quality, and quarantines nothing:
#
#   cityflow-dq check yellow_tripdata_2024-01.parquet --contract examples/six_dimensions.yaml
#
# Put taxi_zone_lookup.csv beside the file, or give --lookup zones=PLACE.
rows: trips
time_column: tpep_pickup_datetime
timezone: America/New_York

columns:
  VendorID: {type: integer, required: false}
  tpep_pickup_datetime: timestamp
  tpep_dropoff_datetime: timestamp
  passenger_count: integer
  trip_distance: {type: number, required: false}
  RatecodeID: integer
  store_and_fwd_flag: {type: text, required: false}
  PULocationID: integer
  DOLocationID: {type: integer, required: false}
  payment_type: integer
  fare_amount: number
  extra: {type: number, required: false}
  mta_tax: {type: number, required: false}
  tip_amount: {type: number, required: false}
  tolls_amount: {type: number, required: false}
  improvement_surcharge: {type: number, required: false}
  total_amount: {type: number, required: false}
  congestion_surcharge: {type: number, required: false}
  airport_fee: {type: number, required: false}
  cbd_congestion_fee: {type: number, required: false}

derived:
  # Elapsed time, so that a trip across the end of daylight saving does not seem to run backwards.
  trip_duration_minutes: {elapsed_minutes: [tpep_pickup_datetime, tpep_dropoff_datetime]}

lookups:
  zones:
    file: taxi_zone_lookup.csv
    key: LocationID
    columns:
      LocationID: integer

checks:
  passenger_count_not_null:
    dimension: completeness
    kind: not_null
    column: passenger_count
    fail_above: 0
  known_payment_type:
    dimension: validity
    kind: accepted_values
    column: payment_type
    values: [0, 1, 2, 3, 4, 5, 6]
    fail_above: 0
  known_rate_code:
    dimension: validity
    kind: accepted_values
    column: RatecodeID
    values: [1, 2, 3, 4, 5, 6, 99]
    fail_above: 0
  fare_not_negative:
    dimension: validity
    expect: fare_amount >= 0
    fail_above: 2%  # refunds are negative
  dropoff_not_before_pickup:
    dimension: consistency
    expect: trip_duration_minutes >= 0
    fail_above: 0.1%
  pickup_in_file_month:
    dimension: timeliness
    kind: in_file_month
    fail_above: 0.1%
  no_duplicate_rows:
    dimension: uniqueness
    kind: no_duplicate_rows
    fail_above: 0
  pickup_zone_in_lookup:
    dimension: integrity
    kind: foreign_key
    column: PULocationID
    lookup: zones
    fail_above: 0
  every_day_present:
    dimension: timeliness
    kind: every_day
    min_share_of_median: 0.7
    warn_above: 0
