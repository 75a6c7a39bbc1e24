extends: yellow
name: yellow_flex
description: Yellow taxi trips, with Flex Fare trips and refunds kept, so that revenue is net of refunds.

derived:
  is_refund:
    sql: coalesce(total_amount < 0, false)::INTEGER
    description: 1 for a row that reverses a charge, otherwise 0.
  charged_fare_amount:
    sql: CASE WHEN total_amount < 0 THEN NULL ELSE fare_amount END
    description: The fare, or null for a refund.

checks:
  # A Flex Fare trip (payment type 0) has no passenger count, and its fare may be negative though it was paid.
  null_required_fields: {columns: [trip_distance, fare_amount, PULocationID, DOLocationID]}
  null_passenger_count:
    kind: not_null
    column: passenger_count
    where: payment_type IS DISTINCT FROM 0
    quarantine: true
  null_passenger_count_share: {kind: failing_share, check: null_passenger_count, dimension: completeness}
  fare_amount_out_of_range:
    description: the fare is from 0 to 500, or down to -500 for a refund or a Flex Fare trip
    expect: fare_amount BETWEEN if(total_amount < 0 OR payment_type = 0, -500, 0) AND 500
    quarantine: true
  negative_fares: {where: payment_type IS DISTINCT FROM 0, warn_above: 5%}

summaries:
  daily_borough_summary:
    description: >-
      Clean rows by pickup day and borough. Revenue is net of refunds. A refund is a row of its own,
      which trip_count includes and the average fare leaves out.
    measures:
      avg_fare_amount: {column: charged_fare_amount}
      refund_count: {function: sum, column: is_refund}
