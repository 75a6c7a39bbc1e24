name: orders
description: A shop's orders, which arrive as one file a day.
time_column: ordered_at
timezone: Europe/Dublin

columns:
  order_id: {type: integer, nullable: false}
  ordered_at: {type: timestamp, nullable: false}
  country: text
  amount: {type: number, description: In euros.}

checks:
  # The scope makes it see everything that is published, and not only the day's own rows.
  order_id_is_unique: {kind: primary_key, columns: [order_id], scope: dataset}
  amount_is_plausible: {kind: range, column: amount, min: 0, max: 10000, quarantine: true}
  known_country: {kind: accepted_values, column: country, values: [IE, FR, DE], warn_above: 0}

summaries:
  daily_sales:
    description: Clean orders by day and country.
    group_by: {country: country}
    measures:
      orders: {function: count}
      revenue: {function: sum, column: amount}
