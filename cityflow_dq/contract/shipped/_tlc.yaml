# What the yellow and green contracts share. Each adds its own columns.
rows: trips
timezone: America/New_York
holidays: US-NY

source:
  expected_delay_days: 60  # the TLC publishes a month about two months after it ends
  grace_days: 45

lookups:
  zones:
    asset: taxi_zone_lookup
    description: The TLC's taxi zones and their boroughs.
    key: LocationID
    file: taxi_zone_lookup.csv
    place: https://d37ci6vzurychx.cloudfront.net/misc/taxi_zone_lookup.csv
    columns:
      LocationID: {type: integer, nullable: false}
      Borough: {type: text, sensitive: false}
      Zone: {type: text, required: false, sensitive: false}
      service_zone: {type: text, required: false, sensitive: false}

min_pass_rate: 0.5

checks:
  # The five rules that quarantine a trip.
  null_required_fields:
    kind: not_null
    columns: [passenger_count, trip_distance, fare_amount, PULocationID, DOLocationID]
    quarantine: true
  trip_distance_out_of_range: {kind: range, column: trip_distance, min: 0, max: 100, quarantine: true}
  fare_amount_out_of_range: {kind: range, column: fare_amount, min: 0, max: 500, quarantine: true}
  passenger_count_out_of_range: {kind: range, column: passenger_count, min: 0, max: 6, quarantine: true}
  pickup_after_dropoff:
    dimension: consistency
    expect: trip_duration_minutes >= 0
    quarantine: true

  # Warnings. The codes are those of the TLC's data dictionary of March 2025.
  known_payment_type:
    {kind: accepted_values, column: payment_type, values: [0, 1, 2, 3, 4, 5, 6], warn_above: 0}
  known_rate_code:
    {kind: accepted_values, column: RatecodeID, values: [1, 2, 3, 4, 5, 6, 99], warn_above: 0}
  known_vendor: {kind: accepted_values, column: VendorID, values: [1, 2, 6, 7], warn_above: 0}
  negative_fares:
    description: the fare is not negative, as a refund's is
    expect: fare_amount >= 0
    warn_above: 2%
  total_covers_fare:
    dimension: consistency
    expect: total_amount >= fare_amount
    where: fare_amount >= 0 AND total_amount >= 0  # refunds aside
    warn_above: 0.5%
  trip_over_24_hours:
    kind: range
    description: the trip took at most 24 hours
    column: trip_duration_minutes
    max: 1440
    warn_above: 0.003%  # three trips in 100,000, which is about a day of yellow trips
  no_duplicate_rows: {kind: no_duplicate_rows, warn_above: 0}
  pickup_zone_in_lookup: {kind: foreign_key, column: PULocationID, lookup: zones, warn_above: 0}
  dropoff_zone_in_lookup: {kind: foreign_key, column: DOLocationID, lookup: zones, warn_above: 0}
  pickups_in_file_month: {kind: in_file_month, warn_above: 0.1%}
  no_missing_days: {kind: every_day, warn_above: 0}

  # Warnings against history.
  volume: {kind: volume}
  volume_by_vendor: {kind: volume, by: VendorID}
  null_required_fields_share: {kind: failing_share, check: null_required_fields, dimension: completeness}
  trip_distance_out_of_range_share: {kind: failing_share, check: trip_distance_out_of_range}
  fare_amount_out_of_range_share: {kind: failing_share, check: fare_amount_out_of_range}
  passenger_count_out_of_range_share: {kind: failing_share, check: passenger_count_out_of_range}
  pickup_after_dropoff_share: {kind: failing_share, check: pickup_after_dropoff, dimension: consistency}
  unreadable_value_share: {kind: failing_share, check: unreadable_value}
  summary_measures: {kind: summary_measures, summary: daily_borough_summary}

summaries:
  daily_borough_summary:
    description: >-
      Clean trips by pickup day and borough. Revenue is gross of refunds: a refund is a quarantined
      negative row, and the charge that it reverses is clean.
    day_column: pickup_date
    join: {zones: PULocationID}
    group_by:
      Borough: coalesce(nullif(zones.Borough, 'N/A'), 'Unknown')
    measures:
      trip_count: {function: count}
      avg_fare_amount: {function: mean, column: fare_amount}
      avg_trip_distance: {function: mean, column: trip_distance}
      avg_trip_duration_minutes: {function: mean, column: trip_duration_minutes}
      total_revenue: {function: sum, column: total_amount}
