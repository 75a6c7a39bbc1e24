datasets:
  airports: {contract: airports.yaml, source: landing/airports.csv}
  planes: {contract: planes.yaml, source: landing/planes.csv}
  weather: {contract: weather.yaml, source: landing/weather.csv}
  flights: {contract: flights.yaml, source: landing/flights.csv.zip}
