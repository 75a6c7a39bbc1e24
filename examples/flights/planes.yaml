description: Aircraft, by their tail number.
reading: {nulls: [NA]}
columns:
  tailnum: {type: text, nullable: false}
  year: integer
  type: text
  manufacturer: text
  model: text
  engines: integer
  seats: integer
  speed: integer
  engine: text
checks:
  tailnum_is_unique: {kind: unique, column: tailnum}
  has_seats: {kind: range, column: seats, min: 1, quarantine: true}
