"""The reader on real files."""

import json
import math
from contextlib import suppress
from datetime import datetime, timedelta

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cityflow_dq.contract.load import load_contract
from cityflow_dq.errors import SourceError
from cityflow_dq.source.infer import infer_layout
from cityflow_dq.source.rows import Part
from cityflow_dq_tests.source.reading import connection, layout_of, read_data_frame, read_path

pytestmark = pytest.mark.slow

IRIS = dict.fromkeys(["Sepal.Length", "Sepal.Width", "Petal.Length", "Petal.Width"], "number")
IRIS |= {"Species": "text", "index": "integer"}


def inferred(tmp_path, path):
    return infer_layout(connection(), [Part(path.name, path)], tmp_path).columns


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
    assert {name: column.type for name, column in inferred(tmp_path, path).items()} == IRIS
    assert (
        f"{name} has an unusable type"
        in read_path(tmp_path, path, layout_of(**IRIS | {name: type_})).problems
    )


def test_the_public_csv_files_give_their_answers(shared, tmp_path):
    paths = sorted((shared / "formats/csv").glob("*.csv"))
    assert paths
    for path in paths:
        answer = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
        if b"\r" not in path.read_bytes():  # a copy whose line ends were changed
            answer = [{name: text.replace("\r", "") for name, text in row.items()} for row in answer]
        layout = layout_of({name: {"type": "text", "trim": False} for name in answer[0]})
        columns = read_path(tmp_path, path, layout).columns
        for name in answer[0]:
            assert columns[name] == [row[name] for row in answer], path.name


UNREAD_PARQUET = {
    "byte_stream_split_extended.gzip": "does not support.*BYTE_STREAM_SPLIT",
    "int96_from_spark": "does not support.*out of range",
    "map_no_value": "does not support.*MAP_KEY_VALUE",
    "column_chunk_key_value_metadata": "no data rows",
}


def test_the_public_parquet_files_read_as_in_pyarrow_or_are_told_why(shared, tmp_path):
    paths = sorted((shared / "formats/parquet").glob("*.parquet"))
    assert paths
    for path in paths:
        if cause := UNREAD_PARQUET.get(path.stem):
            with pytest.raises(SourceError, match=cause):
                inferred(tmp_path, path)
            continue
        columns, table = inferred(tmp_path, path), pq.read_table(path)
        outcome = read_path(tmp_path, path, layout_of(columns), timezone="America/New_York")
        assert not outcome.problems, path.name
        while any(map(pa.types.is_struct, table.schema.types)):
            table = table.flatten()
        expected = {name.strip(): table[name] for name in table.column_names}
        for name, column in columns.items():
            if column.type == "timestamp":  # Python has no year beyond 9999, and such a time is unreadable
                micros = expected[name].cast(pa.timestamp("us")).cast(pa.int64()).to_pylist()
                assert outcome.columns[name] == [as_time(count) for count in micros], (path.name, name)
            elif column.type != "json":
                values = [as_read(value, column) for value in expected[name].to_pylist()]
                assert outcome.columns[name] == values, (path.name, name)


def as_read(value, column):
    """What PyArrow read, in the form that the column's type gives it."""
    if isinstance(value, list):
        return [as_read(item, column) for item in value]
    if isinstance(value, bytes) and column.type != "binary":
        value = value.decode()
    if isinstance(value, str) and column.type == "date":
        return datetime.strptime(value, "%m/%d/%y").date()
    if isinstance(value, str):
        return value.strip(" ") or None if column.trim else value
    if isinstance(value, float):
        return pytest.approx(value, rel=1e-7) if math.isfinite(value) else None
    return value


def as_time(microseconds):
    with suppress(OverflowError):
        return datetime(1970, 1, 1) + timedelta(microseconds=microseconds)
