from datetime import date
from pathlib import Path

import pytest

from cityflow_dq.partitions import Grain
from cityflow_dq.source.names import conflicts, source_file

JANUARY = date(2024, 1, 1)


def period(name):
    file = source_file(Path("somewhere/2019-07/x.csv"), name)
    return file.month, file.day


@pytest.mark.parametrize(
    "name",
    [
        "yellow_tripdata_2024-01.parquet",
        "trips_2024_01.csv.gz",
        "trips_202401.tsv",
        "trips202401.CSV",
        "trips.2024.01.csv",
        "202401-bike-tripdata_1.csv",
        "2024-01.csv",
        "trips_2024-01_part2.csv",
        "trips_2024-01part2.csv",
        "trips_2024-01_02.csv",
        "trips_2024-01-001.csv",
        "trips_2024-01_02of10.csv",
        "trips_2024_01_02of10.csv",
        "trips_2024-01-02-of-10.csv",
        "trips_2024-01 (1).csv",
        "trips_2024-01_2000rows.csv",
        "trips_2024-01_tolls.csv",
        "trips_2024-01_exported_20240315.csv",
        "Yellow_Trip_Data_2024-01.csv",
        "2023/trips_2024-01.csv",
        "year=2024/month=01/part-0.parquet",
        "year=2024/month=1/vendor=2/data_0.parquet",
        "month=2024-01/part-0.parquet",
    ],
)
def test_a_month(name):
    assert period(name) == (JANUARY, None)


@pytest.mark.parametrize(
    "name",
    [
        "orders_2024-01-15.csv",
        "orders_20240115.csv",
        "Orders_20240115.csv",
        "orders_2024_01_15.csv",
        "orders_2024-01-15_part2.csv",
        "orders_2024-01-15_0000.csv",
        "orders_2024-01-15_02of10.csv",
        "date=2024-01-15/part-0.parquet",
        "day=2024-01-15/data.parquet",
        "year=2024/month=01/day=15/part-00000-0a1b2c3d-2011-11ee-8c90-0242ac202401.snappy.parquet",
        "year=2024/month=01/orders_2024-01-15.csv",
    ],
)
def test_a_day(name):
    assert period(name) == (JANUARY, date(2024, 1, 15))


@pytest.mark.parametrize(
    "name",
    [
        "export.csv",
        "trips_2024.csv",
        "trips_2024_1.csv",
        "trips_2024_01of10.csv",
        "trips_2024_01_of_10.csv",
        "trips_2024-13.csv",
        "trips_2023-24.csv",
        "trips_2024-02-30.csv",
        "trips_2024-Q1.csv",
        "trips_week_2024-03.csv",
        "trips_15-01-2024_01.csv",
        "trips_01152024.csv",
        "trips_1705312800.csv",
        "trips_12024011.csv",
        "store_202401.csv",
        "trips_id_20240115.csv",
        "trips_3fa202401.csv",
        "trips_202401fe.csv",
        "trips_v2024.01.csv",
        "part-202401.parquet",
        "trips_2024-01_2024-03.csv",
        "trips_2024-01_to_03.csv",
        "trips_202401-03.csv",
        "trips_202401202403.csv",
        "trips_2024-01-29_2024-02-04.csv",
        "trips_2024-01-15-21.csv",
        "trips_since_2024-01.csv",
        "trips_2024-01_onwards.csv",
        "2018_Yellow_Taxi_Trip_Data_20240115.csv",
        "2018_Yellow_Taxi_Trip_Data_20240115 (1).csv",
        "2018_yellow_taxi_trip_data_20240115.csv",
        "Motor_Vehicle_Collisions_-_Crashes_20240115.csv",
        "export_2024-01-15.csv",
        "trips_downloaded_on_20240115.csv",
        "query_result_2024-01-15T10_30_00.csv",
        "trips_20240115_103000.csv",
        "2024-01/trips.csv",
        "year=2024/part-0.parquet",
        "year=2024/month=13/part-0.parquet",
        "ingest_date=2024-01-15/part-0.parquet",
        "year=2024/month=02/trips_2024-01.csv",
    ],
)
def test_a_doubtful_name_has_no_period(name):
    assert period(name) == (None, None)


@pytest.mark.parametrize(
    ("length", "name", "partitions"),
    [
        ("hour", "events_2025-03-01-13.csv", ["2025-03-01-13:00"]),
        ("hour", "events_20250301T130000_part2.csv", ["2025-03-01-13:00"]),
        ("hour", "2025030100.json.gz", ["2025-03-01-00:00"]),
        ("hour", "dt=2025-03-01/hour=7/part-0.parquet", ["2025-03-01-07:00"]),
        ("hour", "events_2025-03-01.csv", [f"2025-03-01-{hour:02}:00" for hour in range(24)]),
        ("hour", "events_2025-03-01-13-05-00.csv", []),
        ("hour", "events_2025-03-01T13Z.csv", []),
        ("day", "events_2025-03-01-13.csv", []),
        ("week", "sales_2025-W01.csv", ["2024-12-30"]),
        ("week", "sales_2025-03-05.csv", ["2025-03-03"]),
        ("week", "sales_2025-W10-W12.csv", []),
        ("week", "sales_2025-W53.csv", []),
        ("day", "sales_2025-W10.csv", []),
        ("month", "Ledger March 2025.xlsx", ["2025-03-01"]),
        ("month", "ledger_2025-dec.csv", ["2025-12-01"]),
        ("month", "ledger_jan-mar_2025.csv", []),
        ("month", "ledger_since_may_2025.csv", []),
    ],
)
def test_a_name_promises_partitions_of_the_contracts_length(length, name, partitions):
    grain = Grain(length, "Europe/Paris")
    assert source_file(Path(name), name, grain=grain).named_partitions(grain) == partitions


def test_the_name_defaults_to_the_files_own():
    file = source_file(Path("year=2020/month=05/trips_2024-01.csv"))
    assert (file.name, file.month) == ("trips_2024-01.csv", JANUARY)


def conflicts_of(*names):
    return conflicts([source_file(Path(name), name) for name in names])


@pytest.mark.parametrize(
    "names",
    [
        ("t_2024-01.csv", "t_2024-01.parquet"),
        ("t_2024-01.csv", "t_2024-01.csv.gz"),
        ("t_2024-01.csv", "T-202401.parquet"),
        ("t_2024-01.csv", "t_2024-01 (1).csv"),
        ("t_2024-01.csv.gz", "t_2024-01.csv (1).gz"),
        ("t_2024-01.csv", "t_2024-01 - Copy.csv"),
        ("t_2024-01.csv", "t_2024-01 copy 2.csv"),
        ("old/t_2024-01.csv", "new/t_2024-01.csv"),
        ("t_2024-01_part1.csv", "t_2024-01_part1.parquet"),
        ("export.csv", "export.parquet"),
        ("export.csv", "export (1).csv"),
    ],
)
def test_the_same_period_twice_is_a_conflict_for_both(names):
    found = conflicts_of(*names, "t_2024-02.csv")
    assert set(found) == set(names)
    assert all(name in message for name in names for message in found.values())


@pytest.mark.parametrize(
    "names",
    [
        ("t_2024-01_part1.csv", "t_2024-01_part2.parquet"),
        ("t_2024-01_01of02.csv", "t_2024-01_02of02.csv"),
        ("t_2024_01_01of02.csv", "t_2024_01_02of02.csv"),
        ("t_2024-01-01.csv", "t_2024-01-02.csv"),
        ("north_2024-01.csv", "south_2024-01.csv"),
        ("north/export.csv", "south/export.csv"),
        ("month=2024-01/vendor=1/part-0.parquet", "month=2024-01/vendor=2/part-0.parquet"),
    ],
)
def test_parts_are_not_conflicts(names):
    assert conflicts_of(*names) == {}
