# The contract of the homes with years of history. It is small, so that they take minutes to build.
name: orders
time_column: placed_at
columns:
  placed_at: timestamp
  shop: text
  amount: number
checks:
  amount_in_range: {kind: range, column: amount, min: 0, quarantine: true}
monitors: false
