extends: _tlc.yaml
name: yellow
description: Yellow taxi trips, as published by the NYC Taxi and Limousine Commission.
time_column: tpep_pickup_datetime

source:
  place: https://d37ci6vzurychx.cloudfront.net/trip-data/yellow_tripdata_{year}-{month}.parquet
  ignore: ["green_tripdata*", "fhv*_tripdata*", "taxi*zone*lookup*"]

columns:
  VendorID: {type: integer, required: false, aliases: vendor_id, description: The provider of the record.}
  tpep_pickup_datetime: {type: timestamp, nullable: false, aliases: pickup_datetime}
  tpep_dropoff_datetime: {type: timestamp, nullable: false, aliases: dropoff_datetime}
  passenger_count: {type: integer, description: As entered by the driver.}
  trip_distance: {type: number, description: In miles.}
  RatecodeID: {type: integer, required: false, aliases: rate_code}
  store_and_fwd_flag: {type: text, required: false}
  PULocationID: {type: integer, description: The pickup zone.}
  DOLocationID: {type: integer, description: The drop-off zone.}
  payment_type: {type: integer, required: false, description: "0 is Flex Fare, 1 card, 2 cash."}
  fare_amount: {type: number, description: "In dollars; negative for a refund."}
  extra: {type: number, required: false}
  mta_tax: {type: number, required: false}
  tip_amount: {type: number, required: false}
  tolls_amount: {type: number, required: false}
  improvement_surcharge: {type: number, required: false}
  total_amount: {type: number, description: "In dollars, without cash tips."}
  congestion_surcharge: {type: number, required: false}
  airport_fee: {type: number, required: false}
  cbd_congestion_fee: {type: number, required: false}
  request_source: {type: text, required: false}

derived:
  trip_duration_minutes:
    elapsed_minutes: [tpep_pickup_datetime, tpep_dropoff_datetime]
    description: Elapsed time, which allows for daylight saving.
