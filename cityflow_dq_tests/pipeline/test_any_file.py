"""For any file, every row is accounted for, and the verdicts are those of a plain reading of the rules."""

import math
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from cityflow_dq_tests.engine.test_elapsed import in_python
from cityflow_dq_tests.trips import DROPOFF, PICKUP, Project, trip

NULLS = ["", "NULL", "na", "N/A", "NaN", "None", "\\N"]
UNREADABLE = object()


def cell(*values):
    return st.sampled_from([*map(str, values * 3), *NULLS, "abc", "inf"])


# Around the hour that daylight saving repeats.
times = st.integers(-150, 200).map(
    lambda minutes: str(datetime(2024, 11, 3, 0, 30) + timedelta(minutes=minutes))
)
odd_times = st.sampled_from(["", "soon", "2024-11-31 10:00:00", "2009-01-01 00:00:00", "2024-12-01 00:00:00"])
rows = st.fixed_dictionaries(
    {
        PICKUP: st.one_of(times, times, times, odd_times),
        DROPOFF: st.one_of(times, times, times, odd_times),
        "passenger_count": cell(-1, 0, 1, "6.0", 7, 1.5),
        "trip_distance": cell(-0.01, 0, 3.2, 100, 100.01),
        "fare_amount": cell(-0.01, "0E-9", 12.5, 500, 500.01),
        "PULocationID": cell(1, 2, 99),
    }
)


def number(text, whole=False):
    if text in NULLS:
        return None
    try:
        value = float(text)
    except ValueError:
        return UNREADABLE
    return value if math.isfinite(value) and not (whole and value % 1) else UNREADABLE


def time(text):
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return UNREADABLE


def verdict(row):
    """The rules that a row breaks, or "stray"."""
    pickup, dropoff = time(row[PICKUP]), time(row[DROPOFF])
    if pickup is UNREADABLE or (pickup.year, pickup.month) != (2024, 11):
        return "stray"
    limits = {"passenger_count": 6, "trip_distance": 100, "fare_amount": 500}
    values = {
        name: number(row[name], name in ("passenger_count", "PULocationID"))
        for name in [*limits, "PULocationID"]
    }
    broken = {
        f"{name}_out_of_range"
        for name, top in limits.items()
        if type(values[name]) is float and not 0 <= values[name] <= top
    }
    if None in values.values():
        broken.add("null_required_fields")
    if UNREADABLE in [*values.values(), dropoff]:
        broken.add("unreadable_value")
    if dropoff is not UNREADABLE and in_python(pickup, dropoff) < 0:
        broken.add("pickup_after_dropoff")
    return broken


@pytest.mark.slow
@settings(max_examples=4, suppress_health_check=list(HealthCheck))
@given(st.lists(rows, min_size=50, max_size=60))
@example([{PICKUP: "soon"} | {DROPOFF: ""}])
def test_rows_are_accounted_for_and_judged_as_plain_python_judges_them(generated):
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        project.extend("min_pass_rate: 0")
        project.write([trip("2024-11-03") | row for row in generated], "yellow_tripdata_2024-11.csv")
        project.run("2024-11-02", "2024-11-03")
        found = project.sql(
            """SELECT source_row, [] FROM clean_trips UNION ALL SELECT source_row, failed_checks FROM quarantine_trips
               UNION ALL SELECT source_row, NULL FROM stray_trips ORDER BY 1"""
        )
    verdicts = [(position, "stray" if checks is None else set(checks)) for position, checks in found]
    assert verdicts == [(position, verdict(row)) for position, row in enumerate(generated, 1)]
