import csv
from datetime import date

import pyarrow.parquet as pq
import pytest

from cityflow_dq.demo import write_demo_source, write_month, write_zones
from cityflow_dq.sql import column_types, connect, one_row, read_parquet, scalar

JANUARY = date(2024, 1, 1)
DAY = "tpep_pickup_datetime::DATE"
MONEY = "fare_amount extra mta_tax tip_amount tolls_amount improvement_surcharge total_amount"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    incidents = write_demo_source(folder)
    with connect() as con:
        con.execute(f"CREATE TABLE everything AS FROM {read_parquet(*sorted(folder.glob('*.parquet')))}")
        con.execute(f"CREATE VIEW trips AS FROM everything WHERE {DAY} BETWEEN '2024-04-01' AND '2024-05-31'")
        con.execute(f"CREATE VIEW april AS FROM trips WHERE month({DAY}) = 4")
        yield con, folder, incidents


def days_where(con, condition):
    return {
        day for (day,) in con.execute(f"SELECT {DAY} FROM trips GROUP BY 1 HAVING {condition}").fetchall()
    }


def zone_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.slow
def test_the_layout_is_the_yellow_one_of_2024(demo):
    assert list(column_types(demo[0], "trips").items()) == [
        ("VendorID", "INTEGER"),
        ("tpep_pickup_datetime", "TIMESTAMP"),
        ("tpep_dropoff_datetime", "TIMESTAMP"),
        ("passenger_count", "BIGINT"),
        ("trip_distance", "DOUBLE"),
        ("RatecodeID", "BIGINT"),
        ("store_and_fwd_flag", "VARCHAR"),
        ("PULocationID", "INTEGER"),
        ("DOLocationID", "INTEGER"),
        ("payment_type", "BIGINT"),
        *((name, "DOUBLE") for name in [*MONEY.split(), "congestion_surcharge", "Airport_fee"]),
    ]


@pytest.mark.parametrize("rows", [0, 1, 10_001])
def test_the_number_of_rows_is_exact(tmp_path, rows):
    write_month(tmp_path / "it's [a].parquet", date(2024, 3, 1), rows)
    assert pq.read_metadata(tmp_path / "it's [a].parquet").num_rows == rows
    assert len(list(tmp_path.iterdir())) == 1


def test_a_seed_settles_the_bytes(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        write_month(tmp_path / name, JANUARY, 500, seed=seed)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() != (tmp_path / "c").read_bytes()


@pytest.mark.parametrize(
    ("measure", "low", "high"),
    [
        ("count(*) / 30", 2990, 3000),
        ("avg((payment_type = 0)::INT)", 0.04, 0.06),
        ("avg((fare_amount < 0)::INT)", 0.008, 0.016),
        ("count_if(trip_distance > 100 OR fare_amount > 500 OR passenger_count > 6)", 1, 20),
        (
            "corr(trip_distance, fare_amount) FILTER (fare_amount BETWEEN 0 AND 500 AND trip_distance < 99)",
            0.9,
            1,
        ),
        ("count_if(hour(tpep_pickup_datetime) = 18) / count_if(hour(tpep_pickup_datetime) = 4)", 8, 30),
        (f"count_if({DAY} = '2024-04-11') / count_if({DAY} = '2024-04-08')", 1.15, 1.45),
        ("list_max(map_values(histogram(PULocationID))) / count(*)", 0.04, 0.07),
    ],
)
def test_an_ordinary_month_is_realistic(demo, measure, low, high):
    assert low <= scalar(demo[0], f"SELECT {measure} FROM april") <= high


def test_a_holiday_is_quiet(demo):
    query = f"SELECT count_if({DAY} = '2024-05-27') / count_if({DAY} = '2024-05-20') FROM trips"
    assert 0.65 < scalar(demo[0], query) < 0.85


def test_flex_fares_and_only_they_have_nulls(demo):
    nullable = ["passenger_count", "RatecodeID", "store_and_fwd_flag", "congestion_surcharge", "Airport_fee"]
    wrong = " OR ".join(f"({name} IS NULL) <> (payment_type = 0)" for name in nullable)
    assert scalar(demo[0], f"SELECT count(*) FROM april WHERE {wrong}") == 0


def test_every_refund_has_a_twin_and_no_row_repeats(demo):
    trip = "tpep_pickup_datetime, tpep_dropoff_datetime, PULocationID"
    orphans = (
        f"SELECT {trip}, -fare_amount FROM april WHERE fare_amount < 0 EXCEPT SELECT {trip}, fare_amount"
    )
    assert demo[0].execute(f"{orphans} FROM april").fetchall() == []
    assert scalar(demo[0], "SELECT count(*) - count(DISTINCT everything) FROM everything") == 0


def test_each_file_has_a_few_strays_and_is_only_roughly_in_order(demo):
    con, folder, _ = demo
    file = read_parquet(folder / "yellow_tripdata_2024-04.parquet")
    assert 1 <= scalar(con, f"SELECT count_if(date_trunc('month', {DAY}) <> '2024-04-01') FROM {file}") <= 20
    steps = f"SELECT tpep_pickup_datetime - lag(tpep_pickup_datetime) OVER () AS step FROM {file}"
    back, far = one_row(
        con, f"SELECT count_if(epoch(step) < 0), count_if(epoch(step) < -3600) FROM ({steps})"
    )
    assert back > 10_000
    assert far < 5


@pytest.mark.parametrize(
    ("kind", "symptom", "count"),
    [
        ("vendor_outage", "count_if(VendorID = 1) < 300", 3),
        ("negative_fares", "avg((fare_amount < 0)::INT) > 0.02", 1),
        ("missing_passengers", "avg((passenger_count IS NULL)::INT) > 0.5", 1),
        ("lost_tips", "max(tip_amount) FILTER (VendorID = 1) = 0", 1),
    ],
)
def test_an_incident_shows_on_its_days_only_and_after_the_35th(demo, kind, symptom, count):
    con, _, incidents = demo
    planted = {incident.day for incident in incidents if incident.kind == kind}
    assert days_where(con, symptom) == planted
    assert len(planted) == count
    assert min(planted) > date(2024, 5, 5)


def test_the_zones_cover_every_trip(demo):
    con, folder, _ = demo
    zones = zone_rows(folder / "taxi_zone_lookup.csv")
    boroughs = [zone["Borough"] for zone in zones]
    assert [int(zone["LocationID"]) for zone in zones] == list(range(1, 266))
    assert len({zone["Zone"] for zone in zones}) == 265
    assert (len(set(boroughs)), boroughs.count("Unknown"), boroughs.count("N/A")) == (8, 1, 1)
    assert scalar(
        con, "SELECT bool_and(PULocationID BETWEEN 1 AND 265 AND DOLocationID BETWEEN 1 AND 265) FROM trips"
    )


def test_no_zone_has_a_real_name(shared, tmp_path):
    write_zones(tmp_path / "zones.csv")
    real = {zone["Zone"] for zone in zone_rows(shared / "data/zones/taxi_zone_lookup.csv")}
    assert not real & {zone["Zone"] for zone in zone_rows(tmp_path / "zones.csv")}


@pytest.mark.slow
def test_a_full_month_is_the_size_of_a_real_one(tmp_path):
    path = tmp_path / "month.parquet"
    write_month(path, JANUARY, 2_964_624)
    assert (pq.read_metadata(path).num_rows, pq.read_metadata(path).num_row_groups) == (2_964_624, 3)
    assert 45e6 < path.stat().st_size < 55e6
    query = "SELECT count(DISTINCT hash(t)), count_if(tpep_dropoff_datetime < tpep_pickup_datetime)"
    distinct, backwards = one_row(connect(), f"{query} FROM {read_parquet(path)} t")
    assert distinct == 2_964_624
    assert 20 < backwards < 120
