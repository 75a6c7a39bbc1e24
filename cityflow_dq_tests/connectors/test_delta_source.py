"""Delta tables are read as the protocol defines them."""

import json
import struct
import zlib
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from cityflow_dq.contract.columns import Column, Layout
from cityflow_dq.errors import SourceError
from cityflow_dq.source.base import FileRules
from cityflow_dq.source.place import open_place
from cityflow_dq.sql import scratch_connection

deltalake = pytest.importorskip("deltalake")
pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
LAST_MOMENT = datetime(9999, 12, 31, 23, 59, 59, 999999)


def write(folder, values, **options):
    rows = pa.table({"id": range(len(values)), "p": values})
    deltalake.write_deltalake(folder, rows, **{"partition_by": "p", "mode": "append"} | options)
    layout = Layout({"p": Column(type="timestamp")}, time_column="p", timezone="America/New_York")
    return open_place(str(folder), FileRules(layout), None, None)


def read(source):
    rows = []
    with scratch_connection() as (con, scratch):
        for part in source.listing().files:
            source.fetch(con, part, scratch / "part.parquet")
            rows += pq.read_table(scratch / "part.parquet").to_pylist()
    return [row["p"] for row in sorted(rows, key=lambda row: row["id"])]


def versions(source):
    return {part.name.partition("[")[2]: source.version(part) for part in source.listing().files}


def commit(folder, version):
    return folder / "_delta_log" / f"{version:020}.json"


def added_files(folder):
    return [
        action["add"]
        for action in map(json.loads, commit(folder, 0).read_text().splitlines())
        if "add" in action
    ]


@pytest.mark.parametrize(
    "values",
    [
        pa.array(["IE", "", "", None, "it's"]),
        pa.array([b"ab", b"\0\xff", b"", None]),
        pa.array([True, False, None]),
        pa.array([Decimal(0), Decimal("-1.5"), Decimal("123456789012.12345678")], pa.decimal128(20, 8)),
        pa.array([0.5, -0.0, 0.0, float("inf")], pa.float32()),
        pa.array([LAST_MOMENT, datetime(2025, 3, 1), None]),
        pa.array([LAST_MOMENT, datetime(2025, 3, 1)], pa.timestamp("us", "UTC")),
        pa.array([date.max, date(2025, 3, 1)]),
    ],
    ids=lambda values: str(values.type),
)
def test_every_partition_is_read_and_an_empty_value_is_null(tmp_path, values):
    assert read(write(tmp_path, values)) == [
        None if each in ("", b"") else each for each in values.to_pylist()
    ]


def test_renamed_columns_are_read_under_their_logical_names(tmp_path):
    values = [date(2025, 3, 2), date(2025, 3, 1)]
    source = write(tmp_path, values, configuration={"delta.columnMapping.mode": "name"})
    assert (read(source), source.first_day()) == (values, values[1])


def test_statistics_give_the_first_day_and_may_lie_beyond_the_calendar(tmp_path):
    times = [datetime(2025, 3, 1, 3, tzinfo=UTC), LAST_MOMENT.replace(tzinfo=UTC)]
    source = write(tmp_path, times, partition_by=None)
    log = commit(tmp_path, 0)
    log.write_text(log.read_text().replace("23:59:59.999Z", "23:59:59.999-08:00"))
    assert (source.first_day(), read(source)) == (date(2025, 2, 28), times)


def test_files_that_disagree_with_the_log_are_refused(tmp_path):
    source = write(tmp_path, ["a", "a"])
    log = commit(tmp_path, 0)
    log.write_text(log.read_text().replace(r"numRecords\":2", r"numRecords\":3"))
    with pytest.raises(SourceError, match=r"counts 3 rows .* gave 2"):
        read(source)


def test_only_an_append_or_a_deletion_vector_gives_a_partition_a_new_version(tmp_path):
    source = write(tmp_path, ["a", "a", "b"], configuration={"delta.enableDeletionVectors": "true"})
    before, token = versions(source), source.change_token()
    write(tmp_path, ["c"])
    assert before.items() < versions(source).items() and source.change_token() != token

    # A 64-bit roaring bitmap that holds only the row 0, in the file that the protocol describes.
    bitmap = struct.pack("<iqiiiHHiH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, 0)
    vector = tmp_path / "vector.bin"
    vector.write_bytes(
        b"\1" + struct.pack(">i", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    )
    [file] = [file for file in added_files(tmp_path) if file["partitionValues"] == {"p": "a"}]
    hiding = {"storageType": "p", "pathOrInlineDv": vector.as_uri(), "offset": 1, "sizeInBytes": len(bitmap)}
    actions = [
        {"remove": {"path": file["path"], "dataChange": True}},
        {"add": file | {"deletionVector": hiding | {"cardinality": 1}}},
    ]
    commit(tmp_path, 2).write_text("\n".join(map(json.dumps, actions)))
    assert [name for name, version in versions(source).items() if before.get(name, version) != version] == [
        "p a]"
    ]
    assert sorted(read(source)) == ["a", "b", "c"]
