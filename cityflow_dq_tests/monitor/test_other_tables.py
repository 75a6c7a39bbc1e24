"""The column monitors on tables that are not like trips: restless, clumpy, tiny or full of copies."""

from datetime import timedelta
from functools import cache

import pytest

from cityflow_dq.engine.profile import Profile
from cityflow_dq_tests.monitor.orders import TODAY, findings, profile

PAST = [TODAY - timedelta(back) for back in range(1, 29)]


@cache
def figures(columns, rows=400, hours="8 + i % 10"):
    placed = f"DATE '{TODAY}' + to_hours(({hours})::INT) AS placed"
    return profile(f"SELECT {placed}, {columns} FROM range({rows}) AS numbers(i)")


def blamed(today, past):
    return [(each.column, each.measure) for each in findings(today, past)]


def flights(left, landed):
    return figures(f"if(i < {left}, NULL, 1) AS left_at, if(i < {landed}, NULL, 1) AS landed_at")


@pytest.mark.parametrize(
    ("left", "landed", "warns"), [(100, 100, False), (4, 100, True), (400, 400, True)], ids=str
)
def test_columns_that_are_restless_together_may_move_together_but_not_alone(left, landed, warns):
    cancelled = [[1, 12, 4, 24, 4][n % 5] for n in range(len(PAST))]
    past = {day: flights(count, count) for day, count in zip(PAST, cancelled, strict=True)}
    assert bool(blamed(flights(left, landed), past)) == warns


def uploads(busiest, count):
    return figures(f"if(i < {count}, 'team {busiest}', 'team ' || (100 + i % 40)) AS author", rows=200)


def test_a_burst_of_one_value_is_news_only_where_bursts_are_not_usual():
    clumpy = {day: uploads(100 + n, 30) for n, day in enumerate(PAST)}
    assert blamed(uploads(139, 50), clumpy) == []
    assert blamed(uploads(139, 180), clumpy) == [("author", "value")]
    assert blamed(uploads(139, 50), dict.fromkeys(PAST, uploads(100, 0))) == [("author", "value")]


def test_a_single_new_label_is_news_only_in_a_short_list():
    def shops(count, newcomers):
        return figures(f"if(i < {newcomers}, 'shop 99', 'shop ' || (10 + i % {count})) AS shop")

    assert blamed(shops(5, 1), dict.fromkeys(PAST, shops(5, 0))) == [("shop", "new_values")]
    assert blamed(shops(40, 1), dict.fromkeys(PAST, shops(40, 0))) == []


def test_the_readings_of_a_few_sensors_may_cross_zero_together():
    def readings(level):
        return figures(f"({level} + i / 7)::DOUBLE AS degrees", rows=12)

    past = {day: readings([3.01, 6.01, 1.01, 5.01, 2.01][n % 5]) for n, day in enumerate(PAST)}
    assert blamed(readings(-0.81), past) == []
    assert blamed(readings(3000.01), past) == [("degrees", "size")]


def test_a_few_independent_rows_are_not_taken_for_values_that_move_together():
    def sales(seed, factor=1):
        return figures(f"{factor} * exp(hash(i, {seed}) % 1000 / 400) AS price", rows=10)

    past = {day: sales(n) for n, day in enumerate(PAST)}
    assert blamed(sales(99), past) == []
    assert blamed(sales(99, factor=8), past) == [("price", "size")]


def test_one_odd_text_in_many_rows_is_not_a_change_of_spelling():
    def matches(week, odd_rows=0):
        name = f"if(i < {odd_rows}, 'Cup & Shield ', 'Cup ') || ({1000 + 20 * week} + i // 40)"
        return figures(f"{name} AS tournament", rows=480)

    past = {day: matches(n) for n, day in enumerate(PAST)}
    assert blamed(matches(99, odd_rows=40), past) == []
    assert [column for column, _ in blamed(matches(99, odd_rows=480), past)] == ["tournament"]


def small_day(
    price="5 + i", hours="[7, 8, 9, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23][1 + i % 16]"
):
    return figures(f"({price})::DOUBLE AS price", 20, hours)


def test_a_day_of_twenty_rows_shows_a_new_unit_and_a_moved_clock():
    past = dict.fromkeys(PAST[::2], small_day()) | dict.fromkeys(PAST[1::2], small_day(hours="(6 + i) % 24"))
    assert blamed(small_day(), past) == []
    assert blamed(small_day(price="(5 + i) * 100"), past) == [("price", "size")]
    assert blamed(small_day(hours="(12 + i % 17) % 24"), past) == [("placed", "hours")]


def dates(form):
    return figures(f"strftime(DATE '2020-01-01' + 3 * i::INT, '{form}') AS born")


def test_a_date_that_keeps_its_shape_but_not_its_order_is_news():
    assert blamed(dates("%d-%m-%Y"), dict.fromkeys(PAST, dates("%Y-%m-%d"))) == [("born", "year_first")]


def test_profiles_that_lack_a_measure_still_make_a_baseline():
    stored = dates("%Y-%m-%d").model_dump()
    del stored["columns"][1]["tallies"]["year_first"]
    past = dict.fromkeys(PAST, Profile.model_validate(stored))
    assert blamed(dates("%Y-%m-%d"), past) == []
    assert blamed(dates("%Y/%m/%d"), past) == [("born", "shape")]


def test_a_sample_of_many_equal_rows_keeps_their_shares():
    found = profile("SELECT if(i % 4 = 0, 'a', 'b') AS hash FROM range(12000) AS numbers(i)")
    assert (found.sampled, found.columns[0].tallies["commonest"].counts["all"]) == (4000, 3000)
