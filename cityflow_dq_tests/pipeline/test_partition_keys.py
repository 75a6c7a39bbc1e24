"""Partition keys agree between Python, SQL and Dagster."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import dagster as dg
import duckdb
import pytest

from cityflow_dq.partitions import Grain

NEW_YORK = "America/New_York"


@pytest.mark.parametrize("zone", [NEW_YORK, "Europe/Berlin", "Asia/Kolkata", "UTC"])
def test_hours_have_dagsters_keys(zone):
    theirs = dg.HourlyPartitionsDefinition("2024-03-01-00:00", "2024-11-11-00:00", timezone=zone)
    assert (
        Grain("hour", zone).overlapping(date(2024, 3, 1), date(2024, 11, 10)) == theirs.get_partition_keys()
    )


@pytest.mark.parametrize("length", ["hour", "day", "week", "month"])
@pytest.mark.parametrize("start", [datetime(2024, 3, 9, tzinfo=UTC), datetime(2024, 11, 1, tzinfo=UTC)])
def test_sql_gives_the_same_key_as_python(length, start):
    grain = Grain(length, NEW_YORK, week_start=6)
    times = [(start + timedelta(minutes=40 * n)).astimezone(ZoneInfo(NEW_YORK)) for n in range(120)]
    rows = ", ".join(f"(TIMESTAMP '{t:%F %T}', {int(t.utcoffset().total_seconds())})" for t in times)
    found = duckdb.sql(f"SELECT {grain.key_sql('t', 'o')}::VARCHAR FROM (VALUES {rows}) v(t, o)").fetchall()
    assert [key for (key,) in found] == [grain.at(t) for t in times]


def test_a_time_that_the_clock_skipped_is_in_the_next_hour():
    grain = Grain("hour", NEW_YORK)
    [(key,)] = duckdb.sql(
        f"SELECT {grain.key_sql('t')} FROM (SELECT TIMESTAMP '2024-03-10 02:30' t)"
    ).fetchall()
    assert key == grain.at(datetime(2024, 3, 10, 2, 30)) == "2024-03-10-03:00"


@pytest.mark.parametrize(
    ("length", "text", "bounds"),
    [
        ("hour", "2025-03-01-13:00", ("2025-03-01-13:00", "2025-03-01-13:00")),
        ("hour", "2025-03-01", ("2025-03-01-00:00", "2025-03-01-23:00")),
        ("week", "2025-03", ("2025-02-24", "2025-03-31")),
        ("month", "2025-03-15", ("2025-03-01", "2025-03-01")),
    ],
)
def test_a_bound_takes_every_partition_that_it_touches(length, text, bounds):
    assert Grain(length).parse(text) == bounds
