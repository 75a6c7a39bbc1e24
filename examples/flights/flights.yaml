description: Departures from New York in 2013.
time_column: time_hour
timezone: America/New_York
last_day: 2013-12-31
holidays: US-NY
reading: {nulls: [NA]}
columns:
  time_hour: timestamp
  year: integer
  month: integer
  day_of_month: {type: integer, aliases: [day]}
  hour: integer
  minute: integer
  carrier: text
  flight: integer
  tailnum: text
  origin: text
  dest: text
  sched_dep_time: integer
  dep_time: integer
  dep_delay: integer
  sched_arr_time: integer
  arr_time: integer
  arr_delay: integer
  air_time: integer
  distance: integer
lookups:
  airports: {dataset: airports, key: faa}
  planes: {dataset: planes, key: tailnum}
  weather: {dataset: weather, key: [origin, time_hour]}
checks:
  leaves_a_known_airport: {kind: foreign_key, column: origin, lookup: airports, quarantine: true}
  # The tables lack four Caribbean airports, and the planes of two carriers.
  lands_at_a_known_airport: {kind: foreign_key, column: dest, lookup: airports, warn_above: 5%}
  is_a_known_plane: {kind: foreign_key, column: tailnum, lookup: planes, warn_above: 25%}
  has_weather: {kind: foreign_key, columns: [origin, time_hour], lookup: weather, warn_above: 0}
  volume: {kind: volume}
summaries:
  delays_by_weather:
    join: {weather: [origin, time_hour]}
    group_by:
      airport: coalesce(weather.origin, 'unknown')
      wet: weather.precip > 0
    measures:
      flights: {function: count}
      mean_delay_minutes: {function: mean, column: dep_delay}
