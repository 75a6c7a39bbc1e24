import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from cityflow_dq.engine.elapsed import elapsed_minutes
from cityflow_dq.sql import connect, literal


def in_duckdb(pairs, zone):
    values = ", ".join(f"({n}, {literal(a)}, {literal(b)})" for n, (a, b) in enumerate(pairs))
    query = f"SELECT {elapsed_minutes('a', 'b', zone)} FROM (VALUES {values}) AS t(n, a, b) ORDER BY n"
    return [minutes for (minutes,) in connect().execute(query).fetchall()]


def in_python(start, end, zone="America/New_York"):
    def readings(time):
        return [time.replace(tzinfo=ZoneInfo(zone), fold=fold).astimezone(UTC) for fold in (0, 1)]

    minutes = [(b - a).total_seconds() / 60 for a in readings(start) for b in readings(end)]
    return min([each for each in minutes if each >= 0] or [max(minutes)])


@pytest.mark.parametrize(
    ("start", "end", "minutes"),
    [
        ("2024-11-03 01:48", "2024-11-03 01:16", 28),
        ("2024-03-10 01:55", "2024-03-10 03:05", 10),
        ("2024-06-01 10:00", "2024-06-01 09:59", -1),
        ("2024-03-09 12:00", "2024-03-11 12:00", 47 * 60),
    ],
)
def test_known_durations(start, end, minutes):
    pair = datetime.fromisoformat(start), datetime.fromisoformat(end)
    assert in_duckdb([pair], "America/New_York") == [minutes]


@pytest.mark.parametrize(
    ("zone", "changes"),
    [
        (
            "America/New_York",
            ["2024-03-10 02:00", "2024-11-03 01:00", "1999-10-31 01:00", "2024-07-01 00:00"],
        ),
        ("America/Santiago", ["2023-04-02 00:00", "2023-09-03 00:00"]),
        ("Australia/Lord_Howe", ["2024-04-07 02:00", "2024-10-06 02:00"]),
    ],
)
def test_agrees_with_zoneinfo_around_changes_of_the_clock(zone, changes):
    rng = random.Random(0)
    pairs = [
        tuple(
            datetime.fromisoformat(change) + timedelta(minutes=rng.randint(-reach, reach)) for _ in range(2)
        )
        for change in changes
        for reach in (100, 300, 2000)
        for _ in range(40)
    ]
    assert in_duckdb(pairs, zone) == [in_python(*pair, zone) for pair in pairs]
