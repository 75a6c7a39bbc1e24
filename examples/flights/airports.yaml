description: Airports, by their FAA code.
reading: {nulls: [NA]}
columns:
  faa: {type: text, nullable: false}
  name: text
  lat: number
  lon: number
  alt: integer
  tz: integer
  dst: text
  tzone: text
checks:
  faa_is_unique: {kind: unique, column: faa}
  is_a_latitude: {kind: range, column: lat, min: -90, max: 90, quarantine: true}
  is_a_longitude: {kind: range, column: lon, min: -180, max: 180, quarantine: true}
