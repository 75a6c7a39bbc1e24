-- Makes the detection benchmark's Parquet files from public ones. docs/baselines.md credits each.
-- Save the files in one folder, and run this script there with DuckDB.
-- Each comment names a repository on GitHub and the file in it.

-- The unseen tables

-- fivethirtyeight/data: polls/2024-averages/presidential_general_averages_2024-09-12_uncorrected.csv
COPY (
    SELECT date, * EXCLUDE (date) FROM read_csv('presidential_general_averages_*.csv', sample_size = -1)
    WHERE date BETWEEN '2020-06-15' AND '2020-11-03'
) TO 'polls.parquet';

-- vega/vega-datasets: data/flights-20k.json
COPY (SELECT * REPLACE (strptime(date, '%Y/%m/%d %H:%M') AS date) FROM 'flights-20k.json') TO 'delays.parquet';

-- jwardbond/Avocado-Prices-by-State: avocado.csv, without its two columns of row numbers
COPY (SELECT * EXCLUDE (column00, X) FROM 'avocado.csv' WHERE Date >= '2016-04-01') TO 'avocados.parquet';

-- JeffSackmann/tennis_atp: atp_matches_futures_2017.csv and atp_matches_futures_2018.csv
COPY (
    SELECT strptime(tourney_date::TEXT, '%Y%m%d')::DATE AS tourney_date, * EXCLUDE (tourney_date)
    FROM 'atp_matches_futures_*.csv'
) TO 'tennis.parquet';

-- datasets/exchange-rates: data/monthly.csv
COPY (FROM 'monthly.csv' WHERE year(Date) BETWEEN 2016 AND 2023) TO 'currencies.parquet';

-- martj42/international_results: results.csv
COPY (FROM read_csv('results.csv', nullstr = 'NA') WHERE year(date) BETWEEN 2012 AND 2019) TO 'football.parquet';

-- plotly/datasets: earthquakes-23k.csv
COPY (
    SELECT strptime(left(Date, 10), ['%m/%d/%Y', '%Y-%m-%d'])::DATE AS day, * EXCLUDE (Date)
    FROM read_csv('earthquakes-23k.csv', types = {'Date': 'TEXT'}) WHERE year(day) >= 2009
) TO 'earthquakes.parquet';

-- fivethirtyeight/data: twitter-ratio/realDonaldTrump.csv, without the lines that are not UTF-8
COPY (
    SELECT strptime(created_at, '%m/%d/%y %H:%M') AS created, * EXCLUDE (created_at)
    FROM read_csv('realDonaldTrump.csv', types = {'created_at': 'TEXT'}, ignore_errors = true)
    WHERE created >= '2016-08-29' AND created < '2017-10-23'
) TO 'tweets.parquet';

-- fivethirtyeight/data: rare-pepes/ordermatches_all.csv and blocks_timestamps.csv
COPY (
    SELECT make_timestamp(Timestamp * 1000000) AS traded, * EXCLUDE (Timestamp)
    FROM 'ordermatches_all.csv' JOIN 'blocks_timestamps.csv' USING (Block)
    WHERE traded >= '2017-10-01' AND traded < '2018-02-01'
) TO 'trades.parquet';

-- The development tables that are not used as they are published

-- szrlee/Stock-Time-Series-Analysis: each share's file in data/, without all_stocks_*.csv
COPY (FROM '*_2006-01-01_to_2018-01-01.csv' WHERE Date >= '2017-05-01') TO 'stocks.parquet';

-- plotly/datasets: 311_Animals_short.csv
COPY (
    SELECT strptime("Created Date", '%m/%d/%Y %H:%M') AS created, strptime("Closed Date", '%m/%d/%Y %H:%M') AS closed,
        * EXCLUDE ("Created Date", "Closed Date")
    FROM '311_Animals_short.csv' WHERE created < '2025-03-14'
) TO 'animals.parquet';

-- vega/vega-datasets: data/birdstrikes.csv
COPY (
    SELECT "Flight Date", * EXCLUDE ("Flight Date") FROM 'birdstrikes.csv'
    WHERE "Flight Date" BETWEEN '1994-01-01' AND '2002-06-30'
) TO 'birds.parquet';
