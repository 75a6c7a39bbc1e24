"""The reader on real files."""

import pandas as pd
import pytest

from cityflow_dq.contract.load import load_contract
from cityflow_dq.source.read import infer_columns
from cityflow_dq_tests.source.reading import connection, layout_of, read_data_frame, read_path

IRIS = dict.fromkeys(["Sepal.Length", "Sepal.Width", "Petal.Length", "Petal.Width"], "number")
IRIS |= {"Species": "text", "index": "integer"}


def read_trips(tmp_path, path):
    return read_path(tmp_path, path, load_contract("green" if "green" in path.name else "yellow").layout)


@pytest.mark.parametrize(
    ("name", "rows", "first_pickup"),
    [
        ("opendata_2018_download.csv", 181, "2019-01-01 00:00:05"),
        ("opendata_2019_api.csv", 10_000, "2019-10-23 16:39:42"),
        ("green_tripdata_2017-01.csv", 98, "2017-01-01 00:01:15"),
        ("yellow_tripdata_2017-01.csv", 98, "2017-01-09 11:13:28"),
    ],
)
def test_an_odd_file_is_read_whole(shared, tmp_path, name, rows, first_pickup):
    outcome = read_trips(tmp_path, shared / "data/odd" / name)
    assert outcome.unreadable == [None] * rows
    assert outcome.findings.unknown_columns == []
    assert str(list(outcome.columns.values())[1][0]) == first_pickup


@pytest.mark.parametrize("name", ["yellow_tripdata_2014-01.csv", "yellow_tripdata_2009-01.parquet"])
def test_a_layout_without_zones_is_refused(shared, tmp_path, name):
    assert "PULocationID, DOLocationID" in read_trips(tmp_path, shared / "data/odd" / name).problems


@pytest.mark.parametrize("name", ["yellow_tripdata_2023-01.parquet", "yellow_tripdata_2025-02.parquet"])
def test_parquet_csv_and_a_frame_give_the_same_rows(shared, tmp_path, name):
    frame = pd.read_parquet(path := shared / "data/yellow" / name)
    frame.to_csv(tmp_path / "yellow.csv")
    expected = read_trips(tmp_path, path).columns
    assert expected["unreadable_values"] == [None] * len(frame)
    assert read_trips(tmp_path, tmp_path / "yellow.csv").columns == expected
    assert read_data_frame(tmp_path, frame, load_contract("yellow").layout).columns == expected


def test_the_lookups_borough_stays_text(shared, tmp_path):
    layout = load_contract("yellow").lookup_layout("zones")
    columns = read_path(tmp_path, shared / "data/zones/taxi_zone_lookup.csv", layout).columns
    assert (columns["LocationID"][-1], columns["Borough"][-1]) == (265, "N/A")


@pytest.mark.parametrize(("name", "type_"), [("Species", "number"), ("Sepal.Length", "integer")])
def test_iris_is_inferred_and_refused_under_a_wrong_type(shared, tmp_path, name, type_):
    path = shared / "data/iris/iris_with_outliers.csv"
    assert infer_columns(connection(), path, tmp_path) == IRIS
    assert (
        f"{name} has an unusable type"
        in read_path(tmp_path, path, layout_of(**IRIS | {name: type_})).problems
    )
