"""Partitions of an hour, a week and a month, through the command line."""

import pytest

from cityflow_dq_tests.sales import CONTRACT, Sales

TIMES = ["2025-03-31 13:10:00", "2025-03-31 14:20:00", "2025-04-01 00:30:00", "2025-04-07 09:00:00"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("length", "expected"),
    [
        (
            "hour",
            {"2025-03-31-13:00": 1, "2025-03-31-14:00": 1, "2025-04-01-00:00": 1, "2025-04-07-09:00": 1},
        ),
        ("week", {"2025-03-31": 3, "2025-04-07": 1}),
        ("month", {"2025-03-01": 2, "2025-04-01": 2}),
    ],
)
def test_each_length_is_built_shown_withdrawn_and_released(tmp_path, length, expected):
    shop, first = Sales(tmp_path, f"{CONTRACT}partition: {length}\n"), min(expected)
    shop.write([{"id": n, "at": at, "amount": 1} for n, at in enumerate(TIMES)], "all.csv")
    assert {each["partition"]: each["total_rows"] for each in shop.json("run")["days"]} == expected
    assert dict(shop.sql('SELECT "partition", total_rows FROM days')) == expected
    assert (shop.count("takings"), shop.json("run")["days"]) == (len(expected), [])
    for command in (
        ["status"],
        ["report"],
        ["explain", first],
        ["rollback", first, "--withdraw", "--reason", "a"],
    ):
        assert shop.cli(*command).exit_code == 0, command
    assert shop.count("clean_sales") == len(TIMES) - expected[first]
    assert (shop.cli("release", first, "--reason", "b").exit_code, shop.count("clean_sales")) == (
        0,
        len(TIMES),
    )

    shop.contract.write_text(CONTRACT)
    assert "needs a new home" in shop.cli("run").stderr


@pytest.mark.slow
def test_the_hours_that_daylight_saving_repeats_and_skips_lose_no_row(tmp_path):
    shop = Sales(tmp_path, f"{CONTRACT}partition: hour\ntimezone: America/New_York\n")
    times = ["2024-11-03 01:30:00-04:00", "2024-11-03 01:30:00-05:00", "2024-03-10 02:30:00"]
    shop.write([{"id": n, "at": at, "amount": 1} for n, at in enumerate(times)], "all.csv")
    built = [(each["partition"], each["status"]) for each in shop.json("run")["days"]]
    keys = ["2024-03-10-03:00", "2024-11-03-01:00", "2024-11-03-01:00-0500"]
    assert (built, shop.count("clean_sales")) == ([(key, "published") for key in keys], 3)


def test_a_waiver_can_name_one_hour(tmp_path):
    waiver = (
        "{check: min_pass_rate, days: '2025-03-31-13:00', reason: a fault, owner: ops, expires: 2999-01-01}"
    )
    shop = Sales(tmp_path, f"{CONTRACT}partition: hour\nwaivers: [{waiver}]\n")
    shop.write([{"id": n, "at": at, "amount": "x"} for n, at in enumerate(TIMES[:2])], "all.csv")
    assert [report.status for report in shop.run().values()] == ["published", "blocked"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["all.csv", "sales_2025-04.csv"])
def test_a_week_that_only_overlaps_the_first_month_is_not_missing(tmp_path, name):
    shop = Sales(tmp_path, f"{CONTRACT}partition: week\n")
    weeks = [f"2025-04-{day:02}" for day in (7, 14, 21, 28)]
    shop.write([{"id": n, "at": f"{day} 09:00:00", "amount": 1} for n, day in enumerate(weeks)], name)
    result = shop.cli("run", "2025-04")
    assert (result.exit_code, "The week of 2025-03-31 was left out" in result.output) == (0, True)
    assert shop.sql('SELECT "partition" FROM days') == [(week,) for week in weeks]
    assert shop.cli("run", "2025-04-01").exit_code
