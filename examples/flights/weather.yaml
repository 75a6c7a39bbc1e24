description: Hourly weather at New York's three airports.
time_column: time_hour
timezone: America/New_York
last_day: 2013-12-31
holidays: US-NY
columns:
  origin: {type: text, nullable: false}
  time_hour: timestamp
  year: integer
  month: integer
  day_of_month: {type: integer, aliases: [day]}
  hour: integer
  temp: number
  dewp: number
  humid: number
  wind_dir: integer
  wind_speed: number
  wind_gust: number
  precip: number
  pressure: number
  visib: number
checks:
  one_reading_an_hour: {kind: unique, columns: [origin, time_hour]}
  wind_is_possible:
    description: the wind is under 200 miles an hour; one reading of 12 February says 1,048
    kind: range
    column: wind_speed
    min: 0
    max: 200
    quarantine: true
